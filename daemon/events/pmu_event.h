/* SPDX-License-Identifier: MIT */
/* Events that sysfs defines: PMU/TERMS/, and a PMU's event by its bare name. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/term_list.h"

/* Adds a part for each PMU that `pmu` stands for. -ENOENT, with no sentence, if there is none. */
int pmu_event_resolve(struct event *event, const char *pmu, const struct term_list *terms,
                      const struct catalog *catalog, struct errmsg *errmsg);

/* Adds a part for each PMU with an event `name`. -ENOENT, with no sentence, if there is none. */
int pmu_event_resolve_alias(struct event *event, const char *name, const struct catalog *catalog,
                            struct errmsg *errmsg);

/* Applies a term that is no part of an encoding, such as name=. -ENOENT for any other. */
int pmu_event_apply_option(struct event *event, const struct term *term, struct errmsg *errmsg);
