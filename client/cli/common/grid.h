/* SPDX-License-Identifier: MIT */
/* A table for people, whose columns are as wide as their contents. */
#pragma once

#include "client/cli/common/alloc.h"

struct grid {
    size_t columns;
    char **cells;
    size_t n_cells;
};

#define GRID_WITH_HEADINGS(...) grid_new((const char *const[]){__VA_ARGS__, NULL})
struct grid grid_new(const char *const *headings);

/* Adds the next cell, row by row. */
#define grid_add(grid, ...) ARRAY_APPEND((grid)->cells, (grid)->n_cells, xasprintf(__VA_ARGS__))

/* Prints the cells, safe for a terminal and with "-" for an empty one, and frees them. */
void grid_flush(struct grid *grid, FILE *out);
