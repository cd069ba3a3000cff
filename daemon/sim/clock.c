/* SPDX-License-Identifier: MIT */
#include "daemon/sim/clock.h"

#include "daemon/base/time.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/sched.h"
#include "daemon/sim/tracer.h"

/* The kernel's perf_event_mux_interval_ms with HZ=250. */
#define ROTATION (4 * MILLISECOND)

void sim_rotate(struct sim *sim, int cpu)
{
    list_each_safe(sched, &sim->rotating, struct sched, rotating_link)
        if (sched->cpu == cpu)
            sched_rotate(sim, sched);
}

void sim_advance(struct sim *sim, uint64_t nanoseconds)
{
    const uint64_t end = time_after(sim->now, nanoseconds);

    sim_trace(sim, nanoseconds);

    while (!list_is_empty(&sim->rotating) && end - sim->now >= ROTATION - sim->now % ROTATION) {
        sim_samples_take(sim, ROTATION - sim->now % ROTATION);
        sim->now += ROTATION - sim->now % ROTATION;
        list_each_safe(sched, &sim->rotating, struct sched, rotating_link)
            sched_rotate(sim, sched);
    }
    sim_samples_take(sim, end - sim->now);
    sim->now = end;
}
