/* SPDX-License-Identifier: MIT */
/* Loads and attaches the programs of counter.bpf.c, for counter.c. */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/pmu/bpf/counter_maps.h" /* the skeleton uses these types */
#include "proto/cpuset.h"

#include <counter.skel.h>

struct counter_programs {
    struct cpuset possible;
    unsigned n_cpus; /* one more than the highest possible CPU number */
    struct counter_bpf *skeleton;
    struct bpf_link *ipi_link, *switch_in_link; /* further links of counter_recheck() */
    struct bpf_link **switch_links;             /* links of counter_sw_out(), indexed by CPU */
};

/* Sets `*capacity` to the number of cgroups that can be watched. Unload even after a failure. */
int programs_load(struct counter_programs *self, size_t *capacity, struct errmsg *errmsg);
void programs_unload(struct counter_programs *self);

int programs_attach(struct counter_programs *self);
void programs_detach(struct counter_programs *self);

/* Hooks each CPU's context-switches event, which ends when its CPU goes offline. On a CPU without
 * the event, a skipped sched_switch is detected but not made up for. */
void programs_attach_to_switches(struct counter_programs *self);
