/* SPDX-License-Identifier: MIT */
/* Sums the rows of CPUs by core, die or socket. */
#pragma once

#include "client/cli/measure/row_table.h"

enum aggr_mode {
    AGGR_CPU, /* nothing to sum */
    AGGR_CORE,
    AGGR_DIE,
    AGGR_SOCKET,
};

struct aggr_unit {
    long socket, die, core; /* the ids below the aggr_mode's level are 0 */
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

void topology_clear(struct topology *topology);
