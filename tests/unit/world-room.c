/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-room.h"

#include "tests/unit/world-cgroups.h"

bool world_lease_is_on(const struct world *world, const struct world_client *client, int cpu)
{
    const struct world_task *running = NULL;

    if (!client->lease || client->lease->state != LEASE_ACTIVE ||
        !cpuset_has(client->lease->cpus, cpu))
        return false;
    world_each_task(task, world)
        if (task->tid && task->cpu == cpu)
            running = task;
    if (client->used_bpf)
        return true; /* BPF counts with CPU-wide events. */
    if (client->request.pid)
        return running && running->covered_by & 1U << (client - world->clients);
    for (unsigned path = 0; path < WORLD_PATHS; path++)
        if (world_counted_cgroup(world, client, path) &&
            world_path_contains(path, running ? running->path : 0))
            return true;
    return client->request.scope == PMUC_SYSTEM;
}

static const struct encoding *event_encoding_on(const struct event *event, const struct source *pmu)
{
    for (size_t p = 0; p < event->n_parts; p++)
        if (event->parts[p].source == pmu)
            return &event->parts[p].encoding;
    return NULL;
}

static bool client_is_cpu_wide(const struct world_client *client)
{
    return client->request.scope == PMUC_SYSTEM || client->used_bpf;
}

/* Whether a pinned CPU-wide lease counts this encoding on `cpu`. */
static bool world_pins(const struct world *world, const struct source *pmu,
                       const struct encoding *encoding, int cpu)
{
    world_each_client(client, world) {
        if (client->request.mode != PMUC_PINNED || !client_is_cpu_wide(client) ||
            !world_lease_is_on(world, client, cpu))
            continue;
        for (size_t e = 0; e < client->lease->events.n_events; e++) {
            const struct encoding *pinned =
                event_encoding_on(&client->lease->events.events[e], pmu);

            if (pinned && pinned->type == encoding->type && pinned->config == encoding->config)
                return true;
        }
    }
    return false;
}

/* Whether a lease has flexible events on the PMU, apart from those that share a pin's counters. */
static bool client_competes(const struct world *world, const struct world_client *client,
                            const struct source *pmu, int cpu)
{
    if (client->request.mode != PMUC_FLEXIBLE || !world_lease_is_on(world, client, cpu))
        return false;
    for (size_t e = 0; e < client->lease->events.n_events; e++) {
        const struct encoding *encoding = event_encoding_on(&client->lease->events.events[e], pmu);

        if (encoding && !(client_is_cpu_wide(client) && world_pins(world, pmu, encoding, cpu)))
            return true;
    }
    return false;
}

/*
 * More may be enabled than fits only while the plan leaves some lease to the kernel's rotation. The
 * suite `rivals` checks that the rotation is then fair.
 */
static bool kernel_may_rotate(const struct world *world, const struct source *pmu, int cpu)
{
    world_each_client(client, world) {
        for (size_t e = 0; world_lease_is_on(world, client, cpu) && e < client->lease->n_entries;
             e++) {
            const struct pool_entry *entry = client->lease->entries[e];

            if (entry->pool && entry->pool->source == pmu && entry->set.allocation.rotates)
                return true;
        }
    }
    return false;
}

/*
 * A task's events are enabled on all CPUs at once, even on one where CPU-wide pins leave no room.
 */
static bool task_meets_pins(const struct world *world, const struct source *pmu, int cpu)
{
    bool has_task = false, has_pin = false;

    world_each_client(client, world) {
        has_task |= client->request.pid && client_competes(world, client, pmu, cpu);
        has_pin |= client->request.mode == PMUC_PINNED && world_lease_is_on(world, client, cpu);
    }
    return has_task && has_pin;
}

void world_check_room(struct world *world, const struct source *pmu, int cpu)
{
    const struct sim_usage usage = sim_usage(rig.sim, pmu->name, cpu);
    /*
     * Deciding on a request can leave a flexible group off the PMU until the kernel's next tick,
     * as when the broker pins a shared group, or disables some groups that the kernel was rotating.
     */
    const bool has_just_answered = pmu_now(rig.pmu) - world->last_answer_at < 4 * MILLISECOND;

    /*
     * The broker lets the pins of tasks and cgroups displace flexible events. A failed pin was
     * checked in the step in which it failed.
     */
    if (usage.waiting == usage.failed || usage.was_displaced)
        return;
    if (usage.overcommitted) {
        world_require(world, kernel_may_rotate(world, pmu, cpu) || task_meets_pins(world, pmu, cpu),
                      "more is enabled than fits in %s on CPU %d", pmu->name, cpu);
        if (task_meets_pins(world, pmu, cpu))
            world->task_met_pins_at = pmu_now(rig.pmu);
        return;
    }
    /* If a new plan disables the group that did not fit, those behind it wait for the next tick. */
    if (pmu_now(rig.pmu) - world->task_met_pins_at < 4 * MILLISECOND &&
        task_meets_pins(world, pmu, cpu))
        return;
    /* Arm's driver never moves a running event, so its PMU can be full although all would fit. */
    world_require(world, usage.is_full || has_just_answered,
                  "an event waits beside an idle counter of %s on CPU %d", pmu->name, cpu);
}
