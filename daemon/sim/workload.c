/* SPDX-License-Identifier: MIT */
#include "daemon/sim/workload.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"

static uint64_t phase_effort(const struct sim_phase *phase, uint64_t length)
{
    return (uint64_t)((double)length * phase->intensity);
}

/* Nanoseconds of running time, weighted by intensity. */
static uint64_t workload_effort(const struct workload *workload, uint64_t ran)
{
    uint64_t left = ran - workload->start, effort = workload->effort_before;

    if (!workload->loop_length)
        return effort + left;
    effort += left / workload->loop_length * workload->loop_effort;
    left %= workload->loop_length;
    for (const struct sim_phase *phase = workload->phases; left; phase++) {
        const uint64_t length = left < phase->length ? left : phase->length;

        effort += phase_effort(phase, length);
        left -= length;
    }
    return effort;
}

uint64_t workload_work(const struct workload *workload, uint64_t ran)
{
    return workload_effort(workload, ran) / MICROSECOND;
}

int workload_set(struct workload *workload, uint64_t ran, const struct sim_phase *phases, size_t n)
{
    struct workload next = {
        .n_phases = n,
        .start = ran,
        .effort_before = workload_effort(workload, ran),
    };

    for (size_t p = 0; p < n; p++) {
        if (!phases[p].length || !(phases[p].intensity >= 0 && phases[p].intensity <= 1e6))
            return -EINVAL;
        next.loop_length += phases[p].length;
        next.loop_effort += phase_effort(&phases[p], phases[p].length);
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
