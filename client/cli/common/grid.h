/* SPDX-License-Identifier: MIT */
/* A table for people, whose columns are as wide as their contents. */
#pragma once

#include <stdio.h>

struct grid {
    size_t columns;
    char **cells;
    size_t n_cells;
};

struct grid grid_new(const char *const *headings, size_t count);

/* Adds the next cell, row by row. */
__attribute__((format(printf, 2, 3))) void grid_add(struct grid *grid, const char *format, ...);

/* Prints the cells, safe for a terminal and with "-" for an empty one, and frees them. */
void grid_flush(struct grid *grid, FILE *out);
