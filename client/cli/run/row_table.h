/* SPDX-License-Identifier: MIT */
/* Puts the rows of several leases in the user's order, and sums those that belong together. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct row_table_entry;

/* A row with strings of its own, which row_free() frees. */
struct pmuc_count row_copy(const struct pmuc_count *row);
void row_free(struct pmuc_count *row);

/* All zero is empty. */
struct row_table {
    struct row_table_entry *entries;
    size_t n_entries;
    size_t capacity;
    struct pmuc_count *kept; /* copies, whose strings the entries use */
    size_t n_kept;

    /* After sheet_sum(). */
    struct pmuc_count *rows;
    size_t n_rows;
};

/*
 * A row with a `cgroup_id` goes with the rest of its cgroup, and cgroups go by `rank`, then name.
 */
void row_table_add(struct row_table *table, const struct pmuc_count *row, size_t rank);

/* The same for a row whose strings will be gone before sheet_sum(). */
void row_table_add_copy(struct row_table *table, const struct pmuc_count *row, size_t rank);

/* Turns what has been added since the last call into one row for each cgroup, event and CPU. */
int row_table_sum(struct row_table *table);

void row_table_clear(struct row_table *table);
