/* SPDX-License-Identifier: MIT */
/*
 * Loads and attaches the programs of counter.bpf.c, for counter.c. Only descriptors are kept, so
 * another process can take the programs over while they run.
 */
#pragma once

#include <stddef.h>

#include "daemon/base/errmsg.h"
#include "proto/cpuset.h"

/* This order is part of the saved state's format. */
enum counter_object {
    MAP_CONTROL,
    MAP_CPUS,
    MAP_EVENTS,
    MAP_TOTALS,
    MAP_OWNER_TOTALS,
    MAP_FLUSH_REQUESTS,
    MAP_NOTICES,
    PROGRAM_SWITCH,
    PROGRAM_MKDIR,
    PROGRAM_RMDIR,
    PROGRAM_MOVE,
    PROGRAM_RECHECK,
    PROGRAM_SWITCH_OUT,
    PROGRAM_FLUSH,
    COUNTER_OBJECTS,
};

enum {
    COUNTER_TRACEPOINT_LINKS = 7,
};

struct counter_programs {
    struct cpuset possible;
    unsigned n_cpus; /* one more than the highest possible CPU number */

    /* A descriptor is -1 while it is not open. */
    int objects[COUNTER_OBJECTS];
    int *links; /* the links to tracepoints, and then each CPU's context-switches event */
    size_t n_links;
    bool has_switch_in; /* sched_exit_tp is hooked, so no context-switches event is needed */
};

/* Opens nothing. Fails only when out of memory. */
int programs_init(struct counter_programs *self, const struct cpuset *possible);

/* Sets `*capacity` to the number of cgroups that can be watched. Unload even after a failure. */
int programs_load(struct counter_programs *self, size_t *capacity, struct errmsg *errmsg);
void programs_unload(struct counter_programs *self);

int programs_attach(struct counter_programs *self);
void programs_detach(struct counter_programs *self);

/* Hooks each CPU's context-switches event, which ends when its CPU goes offline. On a CPU without
 * the event, a skipped sched_switch is detected but not made up for. */
void programs_attach_to_switches(struct counter_programs *self);
