/* SPDX-License-Identifier: MIT */
/* Admission: can a bid be granted without breaking a promise, or delaying the queue? */
#pragma once

#include "daemon/arbiter/bid.h"

enum {
    VERDICT_NESTED_MAX = 4,
};

struct verdict {
    bool admitted;

    /* Of a refusal. */
    bool hopeless;            /* it would not fit even if every lease ended */
    struct cpuset short_cpus; /* where it does not fit */
    unsigned free;            /* general counters to be had on the worst of those */
    struct load wanted;       /* every pin, hold and outsider there, with the bid's own */

    /* Of an admission. */
    unsigned spare; /* the fewest general counters left where it is */
    /* The different loads of task and cgroup pins and holds that it can meet. */
    struct load nested[VERDICT_NESTED_MAX];
    size_t n_nested; /* VERDICT_NESTED_MAX + 1 if there are more */
};

/* `bid` is one of the market's queued bids. A refusal marks the bids in its way as blamed. */
int admit_bid(const struct market *market, const struct bid *bid, struct verdict *verdict);

/* Whether every promise can still be kept, after granted bids have been changed. */
bool admit_all_granted(const struct market *market);

/* What a zone of CPUs has to spare, for the status. */
struct usage {
    struct cpuset cpus;
    struct taken outsiders;
    unsigned taken;    /* general counters, by outsiders */
    unsigned kept;     /* empty, by the configuration */
    unsigned pinned;   /* by leases, in the fullest scene */
    unsigned flexible; /* wanted, in the fullest scene */
    unsigned free;
    bool recorder_is_pinned; /* or held, in any scene */
    unsigned filters;        /* different ones that flexible leases want, in the fullest scene */
};

int admit_survey(const struct market *market, struct usage **usages, size_t *n);
