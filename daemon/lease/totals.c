/* SPDX-License-Identifier: MIT */
/* The names here end up in people's queries and alerts: add to them, and never change one. */
#include "daemon/lease/totals.h"

#include <errno.h>

#include "daemon/lease/status.h"

const char *condition_name(enum condition condition)
{
    static const char *const names[CONDITIONS] = {
        [CONDITION_QUEUED] = "queued",   [CONDITION_ACTIVE] = "active",
        [CONDITION_STOPPED] = "stopped", [CONDITION_PREEMPTED] = "preempted",
        [CONDITION_LOST] = "lost",       [CONDITION_STARVED] = "starved",
    };

    return names[condition];
}

static enum refusal refusal_of(int error)
{
    switch (-error) {
    case EBUSY:
        return REFUSAL_BUSY;
    case EACCES:
    case EPERM:
        return REFUSAL_DENIED;
    case EDQUOT:
        return REFUSAL_QUOTA;
    case EMFILE:
    case ENOMEM:
        return REFUSAL_RESOURCES;
    case EINVAL:
    case ENOENT:
    case ESRCH:
    case E2BIG:
    case ERANGE:
    case EOPNOTSUPP:
        return REFUSAL_INVALID;
    case ECANCELED:
        return REFUSAL_CANCELLED;
    default:
        return REFUSAL_OTHER;
    }
}

void totals_add_refusal(struct totals *totals, int error)
{
    totals->refusals[refusal_of(error)]++;
}

static void sink_add(struct status_sink *sink, const char *name, const char *kind, uint64_t value)
{
    sink->total(sink, &(struct pmuc_total){name, kind, "", value});
}

void totals_report(const struct totals *totals, const struct headcount *live,
                   struct status_sink *sink)
{
    static const char *const reasons[REFUSALS] = {
        [REFUSAL_BUSY] = "busy",       [REFUSAL_DENIED] = "denied",
        [REFUSAL_QUOTA] = "quota",     [REFUSAL_RESOURCES] = "resources",
        [REFUSAL_INVALID] = "invalid", [REFUSAL_CANCELLED] = "cancelled",
        [REFUSAL_OTHER] = "other",
    };
    static const char *const causes[RECLAIMS] = {
        [RECLAIM_RELEASED] = "released",       [RECLAIM_OWNER_GONE] = "owner-gone",
        [RECLAIM_TARGET_GONE] = "target-gone", [RECLAIM_TIME_LIMIT] = "time-limit",
        [RECLAIM_REVOKED] = "revoked",         [RECLAIM_POLICY] = "policy",
    };

    for (enum pmuc_mode mode = PMUC_FLEXIBLE; mode <= PMUC_HOLD; mode++)
        sink_add(sink, "grants", mode_name(mode), totals->grants[mode]);
    for (size_t r = 0; r < REFUSALS; r++)
        sink_add(sink, "refusals", reasons[r], totals->refusals[r]);
    for (size_t c = 0; c < RECLAIMS; c++)
        sink_add(sink, "reclaims", causes[c], totals->reclaims[c]);
    sink_add(sink, "preemptions", "", totals->troubles[PMUC_PREEMPTED]);
    sink_add(sink, "losses", "", totals->troubles[PMUC_LOST]);
    sink_add(sink, "starvations", "", totals->troubles[PMUC_STARVED]);
    for (enum pmuc_mode mode = PMUC_FLEXIBLE; mode <= PMUC_HOLD; mode++)
        for (enum condition c = CONDITION_QUEUED; c < CONDITIONS; c++)
            sink->total(sink, &(struct pmuc_total){"leases", mode_name(mode), condition_name(c),
                                                   live->leases[mode][c]});
}
