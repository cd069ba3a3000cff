/* SPDX-License-Identifier: MIT */
/* Sums the rows of CPUs by core, die, socket or NUMA node. */
#pragma once

#include "client/cli/measure/row_table.h"

enum aggr_mode {
    AGGR_CPU, /* nothing to sum */
    AGGR_CORE,
    AGGR_DIE,
    AGGR_SOCKET,
    AGGR_NODE,
};

extern const char *const aggr_names[AGGR_NODE + 1];

struct aggr_unit {
    long socket, die, core; /* the ids below the aggr_mode's level are 0; a node is a socket */
    unsigned *cpus;         /* indexed by event: how many of the unit's CPUs count that event */
    size_t n_events;
};

struct topology {
    enum aggr_mode mode;
    struct aggr_unit *items;
    size_t count;
    size_t *of_cpu; /* an index in `items`, plus 1; 0 until the CPU is seen */
    size_t n_cpus;
    struct row_table table; /* the sums, in which a row's `cpu` is an index in `items` */
};

/* Sums `rows`, which must be per CPU, into topology->table. */
int topology_sum(struct topology *topology, const struct pmuc_count *rows, size_t n_rows);

/*
 * Gives each row with ROW_PER_CORE the sum over its core. Unless `shows_threads`, the flag stays on
 * one row of each core, and the others are hidden.
 */
int topology_share_cores(struct pmuc_count *rows, size_t n_rows, bool shows_threads);

/* Returns the ids of the core, die, socket or node that a CPU is in. */
struct aggr_unit topology_unit_of(enum aggr_mode mode, size_t cpu);

void topology_clear(struct topology *topology);
