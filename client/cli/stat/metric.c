/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/metric.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/common/alloc.h"

/* Names that mean the same event are separated by spaces. */
#define CLOCKS "task-clock cpu-clock"
#define CYCLES "cycles cpu-cycles"

static const struct ratio {
    const char *event;
    const char *per;
    double factor;
    const char *unit;
    int decimals;
} ratios[] = {
    {CYCLES, CLOCKS, 1, "GHz", 3},
    {"instructions", CYCLES, 1, "insn per cycle", 2},
    {"branch-misses", "branches branch-instructions", 100, "of all branches", 2},
    {"cache-misses", "cache-references", 100, "of all cache refs", 3},
    {"L1-dcache-load-misses", "L1-dcache-loads", 100, "of all L1-dcache accesses", 2},
    {"L1-icache-load-misses", "L1-icache-loads", 100, "of all L1-icache accesses", 2},
    {"LLC-load-misses", "LLC-loads", 100, "of all LL-cache accesses", 2},
    {"dTLB-load-misses", "dTLB-loads", 100, "of all dTLB cache accesses", 2},
    {"iTLB-load-misses", "iTLB-loads", 100, "of all iTLB cache accesses", 2},
    {"stalled-cycles-frontend idle-cycles-frontend", CYCLES, 100, "frontend cycles idle", 2},
    {"stalled-cycles-backend idle-cycles-backend", CYCLES, 100, "backend cycles idle", 2},
    {"topdown-retiring", "slots", 100, "Retiring", 1},
    {"topdown-bad-spec", "slots", 100, "Bad Speculation", 1},
    {"topdown-fe-bound", "slots", 100, "Frontend Bound", 1},
    {"topdown-be-bound", "slots", 100, "Backend Bound", 1},
    {"topdown-heavy-ops", "slots", 100, "Heavy Operations", 1},
    {"topdown-br-mispredict", "slots", 100, "Branch Mispredict", 1},
    {"topdown-fetch-lat", "slots", 100, "Fetch Latency", 1},
    {"topdown-mem-bound", "slots", 100, "Memory Bound", 1},
};

/* Returns the length of "PMU/" in a name such as cpu_core/cycles/u, or 0. */
static size_t row_pmu_length(const struct pmuc_count *row)
{
    const char *slash = strchr(row->name, '/');

    return slash ? (size_t)(slash + 1 - row->name) : 0;
}

static const char *row_modifiers(const struct pmuc_count *row)
{
    return strchrnul(row->name + row_pmu_length(row), row_pmu_length(row) ? '/' : ':');
}

static bool row_is(const struct pmuc_count *row, const char *names)
{
    const char *event = row->name + row_pmu_length(row);
    const size_t length = (size_t)(row_modifiers(row) - event);

    while (*names) {
        size_t name_length = strcspn(names, " ");

        if (name_length == length && strncasecmp(names, event, length) == 0)
            return true;
        names += name_length + (names[name_length] == ' ');
    }
    return false;
}

static bool row_is_whole(const struct pmuc_count *row)
{
    return row->status == PMUC_EXACT || row->status == PMUC_SCALED;
}

/*
 * Returns a row of one of `names` with `row`'s CPU, cgroup and (clocks aside) PMU and modifiers, or
 * NULL. An exact or scaled one is preferred.
 */
static const struct pmuc_count *rows_find(const struct pmuc_count *row,
                                          const struct pmuc_count *rows, size_t n_rows,
                                          const char *names)
{
    const bool clock = strcmp(names, CLOCKS) == 0;
    const struct pmuc_count *found = NULL;

    for (const struct pmuc_count *other = rows; other < rows + n_rows; other++) {
        if (other->cpu != row->cpu || strcmp(other->cgroup, row->cgroup) != 0 ||
            !row_is(other, names) ||
            (!clock && (strcmp(row_modifiers(other), row_modifiers(row)) != 0 ||
                        strncmp(other->name, row->name, row_pmu_length(row)) != 0)))
            continue;
        if (row_is_whole(other))
            return other;
        found = other;
    }
    return found;
}

static enum pmuc_status rows_worst_status(const struct pmuc_count *a, const struct pmuc_count *b)
{
    static const enum pmuc_status worst_first[] = {PMUC_NOT_SUPPORTED, PMUC_NOT_COUNTED,
                                                   PMUC_PARTIAL, PMUC_SCALED};

    for (size_t i = 0; i < COUNT_OF(worst_first); i++)
        if (a->status == worst_first[i] || b->status == worst_first[i])
            return worst_first[i];
    return PMUC_EXACT;
}

struct metric metric_derive_ratio(const struct pmuc_count *row, const struct pmuc_count *rows,
                                  size_t n_rows, struct pmuc_metric_value *value)
{
    for (const struct ratio *ratio = ratios; ratio < ratios + COUNT_OF(ratios); ratio++) {
        const struct pmuc_count *base =
            row_is(row, ratio->event) ? rows_find(row, rows, n_rows, ratio->per) : NULL;

        if (!base)
            continue;
        const double lowest = MAX((double)base->value - base->error, (double)base->raw);
        const double quotient =
            base->value ? ratio->factor * (double)row->value / (double)base->value : NAN;

        *value = (struct pmuc_metric_value){
            .value = quotient,
            .error = ratio->factor * ((double)row->value + row->error) / lowest - quotient,
            .reasons = row->reasons | base->reasons,
            .status = rows_worst_status(row, base),
            .event = -1};
        return (struct metric){quotient, ratio->unit, ratio->decimals};
    }
    return (struct metric){0, "", 0};
}

static struct metric metric_rate(double per_second)
{
    static const char *const units[] = {"/sec", "K/sec", "M/sec", "G/sec"};
    size_t i = 0;

    for (; per_second >= 1000 && i + 1 < COUNT_OF(units); i++)
        per_second /= 1000;
    return (struct metric){per_second, units[i], 3};
}

struct metric metric_derive(const struct pmuc_count *row, const struct pmuc_count *rows,
                            size_t n_rows, uint64_t elapsed_ns)
{
    const struct metric none = {0, "", 0};
    double value = (double)row->value;

    if (!row_is_whole(row) || elapsed_ns == 0)
        return none;
    if (row_is(row, CLOCKS))
        return (struct metric){value / (double)elapsed_ns, "CPUs utilized", 3};

    struct pmuc_metric_value quality;
    const struct metric ratio = metric_derive_ratio(row, rows, n_rows, &quality);
    if (*ratio.unit && quality.status <= PMUC_SCALED && !isnan(ratio.value))
        return ratio;

    const struct pmuc_count *clock = *row->unit ? NULL : rows_find(row, rows, n_rows, CLOCKS);
    const double clock_ns = clock && row_is_whole(clock) ? (double)clock->value : 0;
    return clock_ns > 0 ? metric_rate(1e9 * value / clock_ns) : none;
}
