/* SPDX-License-Identifier: MIT */
#include "daemon/lease/inheritance.h"

#include <errno.h>

#include "daemon/events/trace_device.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/policy.h"

enum {
    AT_NO_LEVEL = -2,
    AT_ANY_LEVEL = INT32_MAX,
};

/* The highest kernel.perf_event_paranoid at which the driver lets an ordinary task open it. */
static int part_paranoid_limit(const struct event_part *part)
{
    if (encoding_watches_kernel(&part->encoding))
        return AT_NO_LEVEL;
    if (part_counts_any_thread(part))
        return 0;
    if (part->source && part->source->kind == SOURCE_TRACE &&
        trace_source_checks_opener(part->source, part->encoding))
        return 1;
    return AT_ANY_LEVEL;
}

int lease_check_inheritance(const struct lease *lease, struct errmsg *errmsg)
{
    struct pmu *pmu = lease->broker->pmu;

    if (!lease->target || !lease->target->inherit || lease->request.mode == PMUC_HOLD)
        return 0;
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];
        const int limit = part_paranoid_limit(event->parts);

        if (limit == AT_ANY_LEVEL || (limit != AT_NO_LEVEL && pmu->ops->paranoid(pmu) <= limit))
            continue;
        errmsg_write(
            errmsg,
            "%.200s cannot be inherited: the kernel checks the target's own privilege for it "
            "at each fork, and would fail the fork; count without inheritance "
            "(--no-inherit), or on whole CPUs",
            event->name);
        if (limit != AT_NO_LEVEL)
            errmsg_append(errmsg, ", or set kernel.perf_event_paranoid to %d", limit);
        return -EOPNOTSUPP;
    }
    return 0;
}
