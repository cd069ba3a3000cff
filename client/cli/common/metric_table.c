/* SPDX-License-Identifier: MIT */
#include "client/cli/common/metric_table.h"

#include <string.h>

#include "client/cli/common/alloc.h"

size_t metric_table_find(const struct metric_table *table, const struct pmuc_count *row,
                         size_t guess)
{
    for (size_t step = 0; step < table->n_sections; step++) {
        const size_t index = (guess + step) % table->n_sections;
        const struct pmuc_count *known = metric_table_section(table, index);

        if (known->cpu == row->cpu && known->cgroup_id == row->cgroup_id)
            return index;
    }
    return table->n_sections;
}

/* An event that has no row in the section stays not counted. */
static void metric_table_add_section(struct metric_table *table, const struct pmuc_count *row)
{
    table->rows = exit_if_null(
        reallocarray(table->rows, (table->n_sections + 1) * table->n_events, sizeof *table->rows));

    struct pmuc_count *section = metric_table_section(table, table->n_sections++);
    for (size_t e = 0; e < table->n_events; e++) {
        section[e] = *row;
        section[e].status = PMUC_NOT_COUNTED;
    }
}

struct metric_table metric_table_make(const struct pmuc_count *rows, size_t n_rows, size_t n_events)
{
    struct metric_table table = {.n_events = n_events};
    size_t end = 0, index = 0;

    for (size_t r = 0; r < n_rows; r++)
        end = rows[r].event >= end ? rows[r].event + 1 : end;
    for (const struct pmuc_count *row = rows; n_events && end >= n_events && row < rows + n_rows;
         row++) {
        if (row->event < end - n_events)
            continue;
        index = metric_table_find(&table, row, index);
        if (index == table.n_sections)
            metric_table_add_section(&table, row);
        metric_table_section(&table, index)[row->event - (end - n_events)] = *row;
    }
    return table;
}

void metric_table_clear(struct metric_table *table)
{
    free(table->rows);
    *table = (struct metric_table){0};
}

bool metric_value_belongs(const struct pmuc_metric_value *value, const struct pmuc_count *section)
{
    return value->event < 0 || !(section[value->event].flags & PMUC_ROW_ELSEWHERE);
}
