/* SPDX-License-Identifier: MIT */
#include "daemon/lease/policy.h"

#include <errno.h>

#include "daemon/lease/broker.h"

/* Intel's AnyThread bit counts the sibling hyperthread, whoever runs there. */
#define X86_ANY_THREAD (UINT64_C(1) << 21)

void policy_assign(struct identity *identity, bool is_root)
{
    identity->rights = is_root ? RIGHTS_ALL : RIGHT_OWN_TASKS | RIGHT_RAW | RIGHT_HOLD;
    identity->weight = 1;
    identity->max_priority = is_root ? INT32_MAX : 0;
}

static int identity_require(const struct identity *identity, enum right right, const char *what,
                            const char *subject, struct fault *fault)
{
    if (identity->rights & right)
        return 0;
    return fault_set(fault, -EACCES, "permission denied: uid %u may not %s%s; that needs root",
                     identity->uid, what, subject);
}

int policy_check_request(const struct identity *identity, const struct pmuc_request *request,
                         struct fault *fault)
{
    int error = request->scope == PMUC_SYSTEM
                    ? identity_require(identity, RIGHT_SYSTEM, "count whole CPUs", "", fault)
                    : identity_require(identity, RIGHT_OWN_TASKS, "count processes", "", fault);

    if (!error && request->mode == PMUC_HOLD)
        error = identity_require(identity, RIGHT_HOLD, "hold counters", "", fault);
    if (!error && request->priority > identity->max_priority)
        error = fault_set(fault, -EACCES, "permission denied: uid %u may use priorities up to %d",
                          identity->uid, identity->max_priority);
    return error;
}

/* These happen only in the kernel, and /proc already shows a task's own. */
static bool encoding_is_scheduling(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_SOFTWARE &&
           (encoding->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
            encoding->config == PERF_COUNT_SW_CPU_MIGRATIONS);
}

static int part_check(const struct identity *identity, const struct event *event,
                      const struct event_part *part, struct fault *fault)
{
    const enum source_kind kind = part->source ? part->source->kind : SOURCE_CORE;
    const uint32_t type = part->encoding.type;

    if (kind == SOURCE_TRACEPOINT)
        return identity_require(identity, RIGHT_TRACEPOINTS, "count the tracepoint ", event->name,
                                fault);
    if (kind == SOURCE_UNCORE)
        return identity_require(identity, RIGHT_UNCORE, "count the uncore event ", event->name,
                                fault);
    if (kind == SOURCE_OTHER)
        return identity_require(identity, RIGHT_KERNEL, "count in kernel mode, as with ",
                                event->name, fault);
    if (kind == SOURCE_CORE && type == PERF_TYPE_RAW && (part->encoding.config & X86_ANY_THREAD))
        return identity_require(identity, RIGHT_SYSTEM, "count the sibling thread, as with ",
                                event->name, fault);
    return event->raw
               ? identity_require(identity, RIGHT_RAW, "count the raw event ", event->name, fault)
               : 0;
}

static int event_check_levels(const struct lease *lease, struct event *event, struct fault *fault)
{
    const struct event_part *part = event->parts;
    const enum source_kind kind = part->source ? part->source->kind : SOURCE_CORE;
    const bool entitled =
        (lease->owner.rights & RIGHT_KERNEL) || kind == SOURCE_TRACEPOINT ||
        (lease->request.scope != PMUC_SYSTEM && encoding_is_scheduling(&part->encoding));

    if (kind == SOURCE_UNCORE || kind == SOURCE_OTHER || (entitled && lease->broker->counts_kernel))
        return 0;
    if (!event->has_levels)
        return event_narrow_to_user(event) < 0 ? fault_no_memory(fault) : 0;
    if ((part->encoding.exclude & (EXCLUDE_KERNEL | EXCLUDE_HV)) == (EXCLUDE_KERNEL | EXCLUDE_HV))
        return 0;
    return entitled ? fault_explain_open(-EACCES, fault)
                    : identity_require(&lease->owner, RIGHT_KERNEL,
                                       "count in kernel mode, as with ", event->name, fault);
}

int policy_check_events(struct lease *lease, struct fault *fault)
{
    int error = 0;

    for (size_t e = 0; !error && e < lease->events.n_events; e++) {
        struct event *event = &lease->events.events[e];

        if (event->pinned && lease->request.mode != PMUC_PINNED)
            return fault_set(fault, -EINVAL,
                             "%s asks to be pinned, but the lease is flexible; put it in a pinned "
                             "lease of its own",
                             event->name);
        for (size_t p = 0; !error && p < event->n_parts; p++)
            error = part_check(&lease->owner, event, &event->parts[p], fault);
        if (!error)
            error = event_check_levels(lease, event, fault);
    }
    return error;
}
