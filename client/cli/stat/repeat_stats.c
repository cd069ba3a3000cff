/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/repeat_stats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/measure/row_table.h"

static void running_mean_add(struct running_mean *stats, double value)
{
    double step = value - stats->mean;

    stats->mean += step / (double)++stats->count;
    stats->squares += step * (value - stats->mean);
}

double running_mean_error(const struct running_mean *stats)
{
    double count = (double)stats->count;

    return count < 2 ? 0 : sqrt(stats->squares / (count - 1) / count);
}

double running_mean_percent(const struct running_mean *stats)
{
    return stats->mean > 0 ? 100 * running_mean_error(stats) / stats->mean : 0;
}

/* Returns the row's index, or n_rows if new. Runs rarely differ, so `guess` is tried first. */
static size_t repeat_stats_find(const struct repeat_stats *repeat_stats,
                                const struct pmuc_count *row, size_t guess)
{
    for (size_t step = 0; step < repeat_stats->n_rows; step++) {
        size_t i = (guess + step) % repeat_stats->n_rows;
        const struct pmuc_count *known = &repeat_stats->rows[i];

        if (known->event == row->event && known->cpu == row->cpu &&
            known->cgroup_id == row->cgroup_id && strcmp(known->name, row->name) == 0)
            return i;
    }
    return repeat_stats->n_rows;
}

static void repeat_stats_append(struct repeat_stats *repeat_stats, const struct pmuc_count *row)
{
    size_t i = repeat_stats->n_rows++;

    repeat_stats->rows =
        exit_if_null(reallocarray(repeat_stats->rows, i + 1, sizeof *repeat_stats->rows));
    repeat_stats->values =
        exit_if_null(reallocarray(repeat_stats->values, i + 1, sizeof *repeat_stats->values));
    repeat_stats->rows[i] = row_copy(row);
    /* A cgroup counted nothing in the runs before it was made. */
    repeat_stats->values[i] = (struct running_mean){.count = repeat_stats->elapsed_ns.count};
}

int repeat_stats_add(struct repeat_stats *repeat_stats, const struct pmuc_count *rows,
                     size_t n_rows, uint64_t elapsed_ns)
{
    size_t next = 0;

    for (const struct pmuc_count *row = rows; row < rows + n_rows; row++) {
        size_t i = repeat_stats_find(repeat_stats, row, next);
        int result = 0;

        if (i == repeat_stats->n_rows)
            repeat_stats_append(repeat_stats, row);
        else
            result = print_if_failed(pmuc_add(&repeat_stats->rows[i], row));
        if (result < 0)
            return result;
        repeat_stats->rows[i].flags |= row->flags;
        running_mean_add(&repeat_stats->values[i], (double)row->value);
        next = i + 1;
    }
    ARRAY_APPEND(repeat_stats->runs_ns, repeat_stats->n_runs, elapsed_ns);
    running_mean_add(&repeat_stats->elapsed_ns, (double)elapsed_ns);
    for (size_t i = 0; i < repeat_stats->n_rows; i++)
        if (repeat_stats->values[i].count < repeat_stats->elapsed_ns.count)
            running_mean_add(&repeat_stats->values[i], 0);
    return 0;
}

static uint64_t rounded_quotient(uint64_t sum, uint64_t count)
{
    return sum / count + (sum % count >= count - count / 2);
}

void repeat_stats_average(struct repeat_stats *repeat_stats)
{
    uint64_t runs = repeat_stats->elapsed_ns.count;

    for (size_t i = 0; i < repeat_stats->n_rows; i++) {
        struct pmuc_count *row = &repeat_stats->rows[i];

        row->value = rounded_quotient(row->value, runs);
        row->raw = rounded_quotient(row->raw, runs);
        row->enabled_ns = rounded_quotient(row->enabled_ns, runs);
        row->running_ns = rounded_quotient(row->running_ns, runs);
        row->lost_ns = rounded_quotient(row->lost_ns, runs);
        row->variance /= (double)runs * (double)runs;
        row->error /= (double)runs;
    }
}

void repeat_stats_clear(struct repeat_stats *repeat_stats)
{
    for (size_t i = 0; i < repeat_stats->n_rows; i++)
        row_free(&repeat_stats->rows[i]);
    free(repeat_stats->rows);
    free(repeat_stats->values);
    free(repeat_stats->runs_ns);
    *repeat_stats = (struct repeat_stats){0};
}
