/* SPDX-License-Identifier: MIT */
#include "tests/unit/world.h"

#include <stdio.h>

struct world_task *world_pick_task(struct world *world, bool alive)
{
    const unsigned start = dice_roll(&world->dice, WORLD_TASKS);

    for (unsigned i = 0; i < WORLD_TASKS; i++) {
        struct world_task *task = &world->tasks[(start + i) % WORLD_TASKS];

        if ((task->tid != 0) == alive)
            return task;
    }
    return NULL;
}

bool lease_is_inside_hold(const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->set.demand.hold)
            return true;
    return false;
}

void world_describe(const struct world *world)
{
    struct cpuset_text text;

    fprintf(stderr, "seed %lu, step %lu\n", (unsigned long)world->seed, (unsigned long)world->step);
    world_each_client(client, world) {
        const struct lease *lease = client->lease;

        if (lease)
            fprintf(stderr,
                    "lease %lu: uid %u, state %d, mode %d, scope %d, pid %d, paths %#x, BPF %d, "
                    "flags %#x, CPUs %s, %s\n",
                    (unsigned long)lease->id, lease->owner.uid, lease->state, lease->request.mode,
                    lease->request.scope, lease->request.pid, client->paths, lease->uses_bpf,
                    lease->request.flags, cpuset_format(lease->cpus, &text), lease->request.events);
        for (size_t e = 0; lease && e < lease->n_entries; e++) {
            const struct demand *demand = &lease->entries[e]->set.demand;

            if (lease->entries[e]->pool)
                fprintf(stderr, "    %s on CPUs %s, inside hold %lu\n",
                        lease->entries[e]->pool->name, cpuset_format(demand->cpus, &text),
                        demand->hold ? (unsigned long)demand->hold->lease : 0);
        }
    }
    for (int c = 0; c < WORLD_CPUS; c++)
        for (size_t p = 0; p < rig.broker->pools.n; p++) {
            const struct pool *pool = rig.broker->pools.list[p];
            const struct sim_usage usage = sim_usage(rig.sim, pool->source->name, world->cpus[c]);

            if (usage.waiting)
                fprintf(stderr, "%s on CPU %d: %u running, %u waiting\n", pool->name,
                        world->cpus[c], usage.running, usage.waiting);
        }
    for (const struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
        if (task->tid)
            fprintf(stderr, "task %d of %d, child of %d, uid %u, at path %u, on CPU %d\n",
                    task->tid, task->pid, task->parent, task->uid, task->path, task->cpu);
}
