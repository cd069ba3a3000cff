/* SPDX-License-Identifier: MIT */
#include "client/cli/common/lease_flags.h"

#include "proto/deadline.h"
#include "proto/request.h"

void lease_flags_init(struct lease_flags *flags)
{
    *flags = (struct lease_flags){
        .table = {
            {"pinned", NULL, "have the counters all the time, or be refused", .on = &flags->pinned},
            {"share-weight", "N", "flexible: this lease's weight among yours",
             .number = &flags->weight, .min = 1, .max = REQUEST_WEIGHT_MAX},
            {"min-share", "PCT", "flexible: be refused unless each event gets this",
             .number = &flags->min_share, .max = REQUEST_MIN_SHARE_MAX},
            {"preemptible", NULL, "pinned: yield to other requests, then resume",
             .on = &flags->preemptible},
            {"priority", "N", "the order for queueing and preemption", .number = &flags->priority,
             .min = INT32_MIN, .max = INT32_MAX},
            {"wait", "TIME", "queue for room, for ever or for TIME (seconds)",
             .time_ns = &flags->wait_ns, .unit_ns = NS_PER_SECOND, .optional = true},
            {"family", NULL, "last until the target's last descendant exits", .on = &flags->family},
            {"time-limit", "TIME", "end the lease this long (seconds) after its grant",
             .time_ns = &flags->time_limit_ns, .unit_ns = NS_PER_SECOND},
            {"label", "TEXT", "name the lease in the broker's status", .text = &flags->label},
        }};
}

bool lease_flags_given(const struct lease_flags *flags)
{
    return flags->pinned || flags->preemptible || flags->family || flags->weight ||
           flags->min_share || flags->priority || flags->wait_ns || flags->time_limit_ns ||
           flags->label;
}

struct pmuc_request lease_flags_request(const struct lease_flags *flags)
{
    return PMUC_REQUEST(.mode = flags->pinned ? PMUC_PINNED : PMUC_FLEXIBLE,
                        .lifetime = flags->family ? PMUC_FAMILY : PMUC_OWNER,
                        .flags = (flags->preemptible ? PMUC_PREEMPTIBLE : 0U) |
                                 (flags->wait_ns ? PMUC_WAIT : 0U),
                        .priority = (int32_t)flags->priority, .label = flags->label,
                        .time_limit_ns = flags->time_limit_ns,
                        .wait_ns = flags->wait_ns == FLAG_FOREVER ? 0 : flags->wait_ns,
                        .weight = (uint32_t)flags->weight, .min_share = (uint32_t)flags->min_share);
}
