/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/row_table.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

struct row_table_entry {
    struct pmuc_count row;
    size_t rank;
};

struct pmuc_count row_copy(const struct pmuc_count *row)
{
    struct pmuc_count copy = *row;

    copy.name = exit_if_null(strdup(row->name));
    copy.unit = exit_if_null(strdup(row->unit));
    copy.note = exit_if_null(strdup(row->note));
    copy.cgroup = exit_if_null(strdup(row->cgroup));
    copy.cgroup_labels = exit_if_null(strdup(row->cgroup_labels ? row->cgroup_labels : ""));
    return copy;
}

void row_free(struct pmuc_count *row)
{
    free((char *)row->name);
    free((char *)row->unit);
    free((char *)row->note);
    free((char *)row->cgroup);
    free((char *)row->cgroup_labels);
}

void row_table_add(struct row_table *table, const struct pmuc_count *row, size_t rank)
{
    if (table->n_entries == table->capacity) {
        table->capacity = table->capacity ? 2 * table->capacity : 16;
        table->entries =
            exit_if_null(reallocarray(table->entries, table->capacity, sizeof *table->entries));
    }
    table->entries[table->n_entries++] = (struct row_table_entry){*row, rank};
}

void row_table_add_copy(struct row_table *table, const struct pmuc_count *row, size_t rank)
{
    ARRAY_APPEND(table->kept, table->n_kept, row_copy(row));
    row_table_add(table, &table->kept[table->n_kept - 1], rank);
}

static int entry_compare(const void *left, const void *right)
{
    const struct row_table_entry *a = left;
    const struct row_table_entry *b = right;

    if (a->rank != b->rank)
        return ORDER(a->rank, b->rank);
    if (a->row.cgroup_id != b->row.cgroup_id) {
        int names = strcmp(a->row.cgroup, b->row.cgroup);

        return names ? names : ORDER(a->row.cgroup_id, b->row.cgroup_id);
    }
    if (a->row.event != b->row.event)
        return ORDER(a->row.event, b->row.event);
    /* With --no-merge, one event has a name for each PMU. perf prints cpu_core first. */
    if (a->row.name != b->row.name && strcmp(a->row.name, b->row.name) != 0) {
        const int cores = ORDER(!strstr(a->row.name, "cpu_core"), !strstr(b->row.name, "cpu_core"));

        return cores ? cores : strverscmp(a->row.name, b->row.name);
    }
    return ORDER(a->row.cpu, b->row.cpu);
}

static void row_table_free_summed(struct row_table *table)
{
    for (size_t i = 0; i < table->n_kept; i++) {
        if (i < table->n_summed)
            row_free(&table->kept[i]);
        else
            table->kept[i - table->n_summed] = table->kept[i];
    }
    table->n_summed = table->n_kept -= table->n_summed;
}

int row_table_sum(struct row_table *table)
{
    const struct row_table_entry *entries = table->entries;
    size_t count = table->n_entries;
    int result = 0;

    row_table_free_summed(table);
    table->n_entries = table->n_rows = 0;
    table->rows = exit_if_null(reallocarray(table->rows, count + 1, sizeof *table->rows));
    if (count > 0)
        qsort(table->entries, count, sizeof *entries, entry_compare);
    for (size_t i = 0; i < count && result == 0; i++) {
        if (i > 0 && entry_compare(&entries[i - 1], &entries[i]) == 0)
            result = pmuc_add(&table->rows[table->n_rows - 1], &entries[i].row);
        else
            table->rows[table->n_rows++] = entries[i].row;
    }
    return print_if_failed(result);
}

void row_table_clear(struct row_table *table)
{
    for (size_t i = 0; i < table->n_kept; i++)
        row_free(&table->kept[i]);
    free(table->kept);
    free(table->entries);
    free(table->rows);
    *table = (struct row_table){0};
}
