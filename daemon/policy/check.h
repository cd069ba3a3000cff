/* SPDX-License-Identifier: MIT */
/* Checks a request and its events against a client's rights. */
#pragma once

#include "daemon/events/event_list.h"
#include "daemon/policy/identity.h"
#include "pmuclient.h"

static inline bool request_samples(const struct pmuc_request *request)
{
    return request->sample_period || request->sample_frequency;
}

/* Fails with -EACCES and the message "may not `what` `subject`" unless the client has `right`. */
int policy_require(const struct identity *identity, enum right right, const char *what,
                   const char *subject, struct errmsg *errmsg);

/* Checks the scope, the mode and the priority. */
int policy_check_request(const struct identity *identity, const struct pmuc_request *request,
                         struct errmsg *errmsg);

/* Everything that decides whether an event is allowed. */
struct event_policy {
    const struct identity *owner;
    const struct pmuc_request *request;
    bool kernel_breakpoints; /* the configuration allows breakpoints on kernel addresses */
    bool no_tracepoints;     /* the configuration has turned tracepoints off */
    bool counts_kernel;      /* the kernel lets the broker count in kernel mode */
};

/*
 * Refuses modifiers that contradict the request. Limits events without a :u or :k to user mode if
 * the client may count only that.
 */
int policy_narrow_events(const struct event_policy *policy, const struct event_list *list,
                         struct errmsg *errmsg);

int policy_check_events(const struct event_policy *policy, const struct event_list *list,
                        struct errmsg *errmsg);

/* Returns whether the event also counts the sibling hyperthread, whoever runs there. */
bool part_counts_any_thread(const struct event_part *part);
bool encoding_watches_kernel(const struct encoding *encoding);
