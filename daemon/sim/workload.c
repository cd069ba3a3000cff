/* SPDX-License-Identifier: MIT */
#include "daemon/sim/workload.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"

static uint64_t phase_weighted_time(const struct sim_phase *phase, uint64_t length)
{
    return (uint64_t)((double)length * phase->intensity);
}

/* Returns the first `ran` nanoseconds of running time, weighted by each phase's intensity. */
static uint64_t workload_weighted_time(const struct workload *workload, uint64_t ran)
{
    uint64_t left = ran - workload->start, weighted_time = workload->weighted_time_before;

    if (!workload->loop_length)
        return weighted_time + left;
    weighted_time += left / workload->loop_length * workload->loop_weighted_time;
    left %= workload->loop_length;
    for (const struct sim_phase *phase = workload->phases; left; phase++) {
        const uint64_t length = left < phase->length ? left : phase->length;

        weighted_time += phase_weighted_time(phase, length);
        left -= length;
    }
    return weighted_time;
}

uint64_t workload_work(const struct workload *workload, uint64_t ran)
{
    return workload_weighted_time(workload, ran) / MICROSECOND;
}

int workload_set(struct workload *workload, uint64_t ran, const struct sim_phase *phases, size_t n)
{
    struct workload next = {
        .n_phases = n,
        .start = ran,
        .weighted_time_before = workload_weighted_time(workload, ran),
    };

    for (size_t p = 0; p < n; p++) {
        if (!phases[p].length || !(phases[p].intensity >= 0 && phases[p].intensity <= 1e6))
            return -EINVAL;
        next.loop_length += phases[p].length;
        next.loop_weighted_time += phase_weighted_time(&phases[p], phases[p].length);
    }
    if (!ARRAY_NEW(next.phases, n))
        return -ENOMEM;
    for (size_t p = 0; p < n; p++)
        next.phases[p] = phases[p];
    workload_clear(workload);
    *workload = next;
    return 0;
}

void workload_clear(struct workload *workload)
{
    free(workload->phases);
    *workload = (struct workload){0};
}
