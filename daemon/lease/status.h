/* SPDX-License-Identifier: MIT */
/* What the broker shows of its pools and leases. */
#pragma once

#include "daemon/lease/lease.h"

struct status_sink {
    void (*pool)(struct status_sink *sink, const struct pmuc_pool_info *info);
    void (*lease)(struct status_sink *sink, const struct pmuc_lease_info *info);
    void (*total)(struct status_sink *sink, const struct pmuc_total *total); /* may be NULL */
};

int broker_report(struct broker *broker, const struct identity *viewer, struct status_sink *sink,
                  struct errmsg *errmsg);

bool identity_may_see(const struct identity *viewer, const struct lease *lease);

/* Whether it is in another user or pid namespace than the broker. */
bool identity_is_contained(const struct identity *identity);

/* "" if it is not known. */
const char *identity_cgroup(const struct identity *identity);

/* How many counters a stake would fill on one CPU. */
unsigned stake_counters(const struct stake *stake);
