/* SPDX-License-Identifier: MIT */
#include "daemon/sim/clock.h"

#include <sys/param.h>

#include "daemon/base/time.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/sched.h"
#include "daemon/sim/tracer.h"

void sim_set_rotation(struct sim *sim, uint64_t nanoseconds)
{
    if (nanoseconds == sim->rotation)
        return;
    sim->rotation = nanoseconds;
    cpuset_each(cpu, &sim->online)
        sim->scheds[cpu].rotation = nanoseconds;
}

static uint64_t sim_next_rotation(const struct sim *sim)
{
    uint64_t next = NEVER;

    list_each(sched, &sim->rotating, const struct sched, rotating_link)
        next = MIN(next, sched->rotate_at);
    return next;
}

void sim_advance(struct sim *sim, uint64_t nanoseconds)
{
    const uint64_t end = time_after(sim->now, nanoseconds);

    sim_trace(sim, nanoseconds);

    for (uint64_t next; (next = sim_next_rotation(sim)) != NEVER && next <= end;) {
        sim_samples_take(sim, next - sim->now);
        sim->now = next;
        list_each_safe(sched, &sim->rotating, struct sched, rotating_link)
            if (sched->rotate_at == next)
                sched_rotate(sim, sched);
    }
    sim_samples_take(sim, end - sim->now);
    sim->now = end;
}
