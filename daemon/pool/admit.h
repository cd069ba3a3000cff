/* SPDX-License-Identifier: MIT */
/* Decides whether a queued entry fits: the arbiter answers first, and a probe then checks a pin. */
#pragma once

#include "daemon/arbiter/admit.h"
#include "daemon/pool/pool.h"

struct admission {
    struct verdict verdict;
    bool probe_failed;         /* the arbiter admitted the pin, but its events did not all run */
    struct cpuset failed_cpus; /* the CPUs on which they did not run */
};

/* Asks the arbiter alone. A refusal sets `in_the_way` in the entries that cause it. */
int pool_ask(const struct pool_entry *entry, struct verdict *verdict);

/* Asks the arbiter as if `reserve` were kept free for other leases. */
int pool_ask_beside(const struct pool_entry *entry, const struct headroom *reserve,
                    struct verdict *verdict);

/* Extends a granted entry to those of `cpus` on which it fits beside `reserve`. */
int pool_extend(struct pool_entry *entry, struct cpuset cpus, const struct headroom *reserve);

/* Asks the arbiter and probes, and looks for outsiders again if either answer is no. */
int pool_admit(const struct pool_entry *entry, struct admission *admission);

/*
 * Returns 1 if a flexible group would run on each of `cpus` now, beside outsiders, the
 * configuration's headroom and CPU-wide pins. Otherwise returns 0, or -ENOMEM.
 */
int pool_has_room_for(struct pool *pool, const struct load *group, const struct cpuset *cpus);
