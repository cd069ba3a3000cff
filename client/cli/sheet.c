/* SPDX-License-Identifier: MIT */
#include "client/cli/sheet.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/array.h"
#include "client/cli/complain.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

struct sheet_entry {
    struct pmuc_count row;
    size_t rank;
};

struct pmuc_count row_copy(const struct pmuc_count *row)
{
    struct pmuc_count copy = *row;

    copy.name = complain_if_null(strdup(row->name));
    copy.unit = complain_if_null(strdup(row->unit));
    copy.note = complain_if_null(strdup(row->note));
    copy.cgroup = complain_if_null(strdup(row->cgroup));
    return copy;
}

void row_free(struct pmuc_count *row)
{
    const char *const strings[] = {row->name, row->unit, row->note, row->cgroup};

    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        char *owned;

        /* The public struct has them const. */
        memcpy(&owned, &strings[i], sizeof owned);
        free(owned);
    }
}

void sheet_add(struct sheet *sheet, const struct pmuc_count *row, size_t rank)
{
    if (sheet->n_entries == sheet->capacity) {
        sheet->capacity = sheet->capacity ? 2 * sheet->capacity : 16;
        sheet->entries =
            complain_if_null(reallocarray(sheet->entries, sheet->capacity, sizeof *sheet->entries));
    }
    sheet->entries[sheet->n_entries++] = (struct sheet_entry){*row, rank};
}

void sheet_keep(struct sheet *sheet, const struct pmuc_count *row, size_t rank)
{
    sheet->kept = complain_if_null(reallocarray(sheet->kept, sheet->n_kept + 1, sizeof *row));
    sheet->kept[sheet->n_kept] = row_copy(row);
    sheet_add(sheet, &sheet->kept[sheet->n_kept++], rank);
}

static int entry_compare(const void *left, const void *right)
{
    const struct sheet_entry *a = left;
    const struct sheet_entry *b = right;

    if (a->rank != b->rank)
        return ORDER(a->rank, b->rank);
    if (a->row.cgroup_id != b->row.cgroup_id) {
        int names = strcmp(a->row.cgroup, b->row.cgroup);

        return names ? names : ORDER(a->row.cgroup_id, b->row.cgroup_id);
    }
    if (a->row.event != b->row.event)
        return ORDER(a->row.event, b->row.event);
    return ORDER(a->row.cpu, b->row.cpu);
}

int sheet_sum(struct sheet *sheet)
{
    const struct sheet_entry *entries = sheet->entries;
    size_t count = sheet->n_entries;
    int result = 0;

    sheet->n_entries = sheet->n_rows = 0;
    sheet->rows = complain_if_null(reallocarray(sheet->rows, count + 1, sizeof *sheet->rows));
    if (count > 0)
        qsort(sheet->entries, count, sizeof *entries, entry_compare);
    for (size_t i = 0; i < count && result == 0; i++) {
        if (i > 0 && entry_compare(&entries[i - 1], &entries[i]) == 0)
            result = pmuc_add(&sheet->rows[sheet->n_rows - 1], &entries[i].row);
        else
            sheet->rows[sheet->n_rows++] = entries[i].row;
    }
    return complain_if_failed(result);
}

void sheet_clear(struct sheet *sheet)
{
    for (size_t i = 0; i < sheet->n_kept; i++)
        row_free(&sheet->kept[i]);
    free(sheet->kept);
    free(sheet->entries);
    free(sheet->rows);
    *sheet = (struct sheet){0};
}
