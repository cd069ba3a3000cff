/* SPDX-License-Identifier: MIT */
/* An event list as a user types it, resolved to encodings. */
#pragma once

#include "daemon/events/event.h"

struct event_list {
    struct event *events;
    size_t n_events;
    unsigned n_groups;
    bool awaits_pmu; /* after a failure: the name may be of a PMU whose driver is not loaded yet */
};

/* No exclude bit is set unless the text or the PMU asks. On failure `list` is empty. */
int event_list_parse(struct event_list *list, const char *text, const struct catalog *catalog,
                     struct errmsg *errmsg);
void event_list_clear(struct event_list *list);

/*
 * Limits an event to user mode, and shows that in its name as perf does ("cycles:u", "cpu/.../u").
 * -EINVAL if its text asks for another level; -E2BIG if that takes it past EVENT_NAME_MAX.
 */
int event_narrow_to_user(struct event *event);
