/* SPDX-License-Identifier: MIT */
/* Sums the rows of CPUs by core, die or socket. */
#pragma once

#include "client/cli/sheet.h"

enum place_kind {
    PLACE_CPU, /* nothing to sum */
    PLACE_CORE,
    PLACE_DIE,
    PLACE_SOCKET,
};

struct place {
    long socket, die, core; /* 0 below the kind's level */
    unsigned *cpus;         /* by event: how many of its CPUs count that one */
    size_t n_events;
};

/* All zero but `kind` is empty. */
struct places {
    enum place_kind kind;
    struct place *items;
    size_t count;
    size_t *of_cpu; /* an index in `items`, plus 1; 0 until the CPU is seen */
    size_t n_cpus;
    struct sheet sheet; /* after places_sum(): place by place, with `cpu` an index in `items` */
};

/* `rows` are for single CPUs. */
int places_sum(struct places *places, const struct pmuc_count *rows, size_t n_rows);

void places_clear(struct places *places);
