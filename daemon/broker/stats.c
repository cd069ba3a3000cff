/* SPDX-License-Identifier: MIT */
/* Users' queries and alerts depend on these names, so a name may be added but never changed. */
#include "daemon/broker/stats.h"

#include "proto/request.h"

const char *condition_name(enum condition condition)
{
    static const char *const names[CONDITIONS] = {
        [CONDITION_QUEUED] = "queued",   [CONDITION_ACTIVE] = "active",
        [CONDITION_STOPPED] = "stopped", [CONDITION_PREEMPTED] = "preempted",
        [CONDITION_LOST] = "lost",       [CONDITION_STARVED] = "starved",
    };

    return names[condition];
}

const char *reclaim_name(enum reclaim cause)
{
    static const char *const causes[RECLAIMS] = {
        [RECLAIM_RELEASED] = "released",       [RECLAIM_OWNER_GONE] = "owner-gone",
        [RECLAIM_TARGET_GONE] = "target-gone", [RECLAIM_TIME_LIMIT] = "time-limit",
        [RECLAIM_REVOKED] = "revoked",         [RECLAIM_POLICY] = "policy",
    };

    return causes[cause];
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
    case ENODEV:
    case ENXIO:
    case ENOSPC:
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

static void sink_add(struct record_sink *sink, const char *name, const char *kind,
                     const char *state, uint64_t value)
{
    sink->add(sink, &(struct record){.kind = RECORD_TOTAL, .total = {name, kind, state, value}});
}

void totals_report(const struct totals *totals, const struct lease_counts *live,
                   struct record_sink *sink)
{
    static const char *const reasons[REFUSALS] = {
        [REFUSAL_BUSY] = "busy",       [REFUSAL_DENIED] = "denied",
        [REFUSAL_QUOTA] = "quota",     [REFUSAL_RESOURCES] = "resources",
        [REFUSAL_INVALID] = "invalid", [REFUSAL_CANCELLED] = "cancelled",
        [REFUSAL_OTHER] = "other",
    };

    for (enum pmuc_mode mode = PMUC_FLEXIBLE; mode <= PMUC_HOLD; mode++)
        sink_add(sink, "grants", mode_name(mode), "", totals->grants[mode]);
    for (size_t r = 0; r < REFUSALS; r++)
        sink_add(sink, "refusals", reasons[r], "", totals->refusals[r]);
    for (enum reclaim c = RECLAIM_RELEASED; c < RECLAIMS; c++)
        sink_add(sink, "reclaims", reclaim_name(c), "", totals->reclaims[c]);
    sink_add(sink, "preemptions", "", "", totals->health_changes[PMUC_PREEMPTED]);
    sink_add(sink, "losses", "", "", totals->health_changes[PMUC_LOST]);
    sink_add(sink, "starvations", "", "", totals->health_changes[PMUC_STARVED]);
    for (enum pmuc_mode mode = PMUC_FLEXIBLE; mode <= PMUC_HOLD; mode++)
        for (enum condition c = CONDITION_QUEUED; c < CONDITIONS; c++)
            sink_add(sink, "leases", mode_name(mode), condition_name(c), live->leases[mode][c]);
}
