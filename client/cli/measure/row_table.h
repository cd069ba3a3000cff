/* SPDX-License-Identifier: MIT */
/* Puts the rows of several leases in the user's order, and sums those that belong together. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

/* pmuctl's own flags in a row, beside those of enum pmuc_row_flag. */
enum {
    ROW_HIDDEN = 1 << 28,   /* another row shows this count */
    ROW_PER_CORE = 1 << 29, /* the event has the term percore */
};

struct row_table_entry;

/* Returns a copy of the row with its own strings, which row_free() frees. */
struct pmuc_count row_copy(const struct pmuc_count *row);
void row_free(struct pmuc_count *row);

struct row_table {
    struct row_table_entry *entries;
    size_t n_entries;
    size_t capacity;
    struct pmuc_count *kept; /* the copies made by row_table_add_copy() */
    size_t n_kept;
    size_t n_summed; /* how many of them are in `rows`, and are freed by the next sum */

    /* row_table_sum() fills these. */
    struct pmuc_count *rows;
    size_t n_rows;
};

/* Rows are sorted by `rank`, then cgroup, event, name and CPU. No string is copied. */
void row_table_add(struct row_table *table, const struct pmuc_count *row, size_t rank);

/* Like row_table_add(), for a row whose strings will be freed before row_table_sum(). */
void row_table_add_copy(struct row_table *table, const struct pmuc_count *row, size_t rank);

/* Turns what has been added since the last call into one row for each cgroup, event and CPU. */
int row_table_sum(struct row_table *table);

void row_table_clear(struct row_table *table);
