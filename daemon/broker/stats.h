/* SPDX-License-Identifier: MIT */
/* Counts the outcomes of requests and leases. Any client may read these, so they name nobody. */
#pragma once

#include "daemon/broker/client.h"

enum {
    MODES = PMUC_HOLD + 1,
};

enum refusal {
    REFUSAL_BUSY,
    REFUSAL_DENIED,
    REFUSAL_QUOTA,
    REFUSAL_RESOURCES,
    REFUSAL_INVALID,
    REFUSAL_CANCELLED,
    REFUSAL_OTHER,
    REFUSALS,
};

enum reclaim {
    RECLAIM_RELEASED,
    RECLAIM_OWNER_GONE,
    RECLAIM_TARGET_GONE,
    RECLAIM_TIME_LIMIT,
    RECLAIM_REVOKED,
    RECLAIM_POLICY,
    RECLAIMS,
};

/* A live lease's state, as the status shows it. */
enum condition {
    CONDITION_QUEUED,
    CONDITION_ACTIVE,
    CONDITION_STOPPED,
    CONDITION_PREEMPTED,
    CONDITION_LOST,
    CONDITION_STARVED,
    CONDITIONS,
};

struct totals {
    uint64_t grants[MODES];
    uint64_t refusals[REFUSALS];
    uint64_t reclaims[RECLAIMS];
    uint64_t health_changes[PMUC_RESUMED + 1]; /* how often a lease has entered each state */
};

struct lease_counts {
    uint64_t leases[MODES][CONDITIONS];
};

const char *condition_name(enum condition condition);
const char *reclaim_name(enum reclaim cause);

/* `error` is the negative errno that the client gets. */
void totals_add_refusal(struct totals *totals, int error);

/* Zeros are reported too, so that a monitor sees the first occurrence as an increase. */
void totals_report(const struct totals *totals, const struct lease_counts *live,
                   struct record_sink *sink);
