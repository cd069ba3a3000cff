/* SPDX-License-Identifier: MIT */
#include "client/cli/series.h"

#include <math.h>
#include <stdlib.h>

#include "client/cli/complain.h"
#include "client/cli/sheet.h"

void scatter_add(struct scatter *scatter, double value)
{
    double step = value - scatter->mean;

    scatter->mean += step / (double)++scatter->count;
    scatter->squares += step * (value - scatter->mean);
}

double scatter_error(const struct scatter *scatter)
{
    double count = (double)scatter->count;

    return count < 2 ? 0 : sqrt(scatter->squares / (count - 1) / count);
}

double scatter_percent(const struct scatter *scatter)
{
    return scatter->mean > 0 ? 100 * scatter_error(scatter) / scatter->mean : 0;
}

/* Runs mostly have the same rows, so the search starts at `guess`. n_rows if it is new. */
static size_t series_find(const struct series *series, const struct pmuc_count *row, size_t guess)
{
    for (size_t step = 0; step < series->n_rows; step++) {
        size_t i = (guess + step) % series->n_rows;
        const struct pmuc_count *known = &series->rows[i];

        if (known->event == row->event && known->cpu == row->cpu &&
            known->cgroup_id == row->cgroup_id)
            return i;
    }
    return series->n_rows;
}

static void series_append(struct series *series, const struct pmuc_count *row)
{
    size_t i = series->n_rows++;

    series->rows = complain_if_null(reallocarray(series->rows, i + 1, sizeof *series->rows));
    series->scatters =
        complain_if_null(reallocarray(series->scatters, i + 1, sizeof *series->scatters));
    series->rows[i] = row_copy(row);
    /* A cgroup counted nothing in the runs before it was made. */
    series->scatters[i] = (struct scatter){.count = series->elapsed_ns.count};
}

int series_add(struct series *series, const struct pmuc_count *rows, size_t n_rows,
               uint64_t elapsed_ns)
{
    size_t next = 0;

    for (const struct pmuc_count *row = rows; row < rows + n_rows; row++) {
        size_t i = series_find(series, row, next);
        int result = 0;

        if (i == series->n_rows)
            series_append(series, row);
        else
            result = complain_if_failed(pmuc_add(&series->rows[i], row));
        if (result < 0)
            return result;
        series->rows[i].flags |= row->flags;
        scatter_add(&series->scatters[i], (double)row->value);
        next = i + 1;
    }
    scatter_add(&series->elapsed_ns, (double)elapsed_ns);
    for (size_t i = 0; i < series->n_rows; i++)
        if (series->scatters[i].count < series->elapsed_ns.count)
            scatter_add(&series->scatters[i], 0);
    return 0;
}

static uint64_t rounded_quotient(uint64_t sum, uint64_t count)
{
    return sum / count + (sum % count >= count - count / 2);
}

void series_average(struct series *series)
{
    uint64_t runs = series->elapsed_ns.count;

    for (size_t i = 0; i < series->n_rows; i++) {
        struct pmuc_count *row = &series->rows[i];

        row->value = rounded_quotient(row->value, runs);
        row->raw = rounded_quotient(row->raw, runs);
        row->enabled_ns = rounded_quotient(row->enabled_ns, runs);
        row->running_ns = rounded_quotient(row->running_ns, runs);
        row->lost_ns = rounded_quotient(row->lost_ns, runs);
        row->variance /= (double)runs * (double)runs;
        row->error /= (double)runs;
    }
}

void series_clear(struct series *series)
{
    for (size_t i = 0; i < series->n_rows; i++)
        row_free(&series->rows[i]);
    free(series->rows);
    free(series->scatters);
    *series = (struct series){0};
}
