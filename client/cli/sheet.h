/* SPDX-License-Identifier: MIT */
/* Puts the rows of several leases in the user's order, and sums those that belong together. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct sheet_entry;

/* A row with strings of its own, which row_free() frees. */
struct pmuc_count row_copy(const struct pmuc_count *row);
void row_free(struct pmuc_count *row);

/* All zero is empty. */
struct sheet {
    struct sheet_entry *entries;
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
void sheet_add(struct sheet *sheet, const struct pmuc_count *row, size_t rank);

/* The same for a row whose strings will be gone before sheet_sum(). */
void sheet_keep(struct sheet *sheet, const struct pmuc_count *row, size_t rank);

/* Turns what has been added since the last call into one row for each cgroup, event and CPU. */
int sheet_sum(struct sheet *sheet);

void sheet_clear(struct sheet *sheet);
