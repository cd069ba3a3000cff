/* SPDX-License-Identifier: MIT */
/* Sums the rows of CPUs by core, die or socket. */
#pragma once

#include "client/cli/run/row_table.h"

enum aggr_mode {
    AGGR_CPU, /* nothing to sum */
    AGGR_CORE,
    AGGR_DIE,
    AGGR_SOCKET,
};

struct aggr_unit {
    long socket, die, core; /* 0 below the kind's level */
    unsigned *cpus;         /* by event: how many of its CPUs count that one */
    size_t n_events;
};

/* All zero but `kind` is empty. */
struct topology {
    enum aggr_mode mode;
    struct aggr_unit *items;
    size_t count;
    size_t *of_cpu; /* an index in `items`, plus 1; 0 until the CPU is seen */
    size_t n_cpus;
    struct row_table table; /* after places_sum(): place by place, with `cpu` an index in `items` */
};

/* `rows` are for single CPUs. */
int topology_sum(struct topology *topology, const struct pmuc_count *rows, size_t n_rows);

void topology_clear(struct topology *topology);
