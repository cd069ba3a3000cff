/* SPDX-License-Identifier: MIT */
#include <stdio.h>
#include <sys/param.h>

#include "tests/unit/world.h"

void world_digest(struct world *world, uint64_t value)
{
    world->digest = (world->digest ^ value) * UINT64_C(0x100000001b3) + world->step;
}

void world_describe(const struct world *world)
{
    struct cpuset_text text;

    fprintf(stderr, "seed %lu, step %lu\n", (unsigned long)world->seed, (unsigned long)world->step);
    list_each(lease, &rig.broker->leases, const struct lease, link)
        fprintf(stderr, "lease %lu: state %d, mode %d, scope %d, pid %d, flags %#x, CPUs %s, %s\n",
                (unsigned long)lease->id, lease->state, lease->request.mode, lease->request.scope,
                lease->request.pid, lease->request.flags, cpuset_format(&lease->cpus, &text),
                lease->request.events);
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
            fprintf(stderr, "task %d of %d, child of %d, on CPU %d\n", task->tid, task->pid,
                    task->parent, task->cpu);
}

static void world_note_answers(struct world *world)
{
    for (unsigned t = 0; t < WORLD_TENANTS; t++) {
        struct tenant *tenant = &world->tenants[t];
        const struct pmuc_request *request = &tenant->request;

        if (!tenant->waiting || tenant->user->error == -EINPROGRESS)
            continue;
        tenant->waiting = false;
        tenant->lease = tenant->user->lease;
        tenant->counting = true;
        world_digest(world, (uint64_t)tenant->user->error);
        ++*(tenant->lease ? &world->seen.grants : &world->seen.refusals);
        for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
            if (tenant->lease && task->tid &&
                (request->scope == PMUC_THREAD ? task->tid : task->pid) == request->pid)
                task->covered_by |= 1U << t;
    }
}

/* What an event's row should have grown by so far, less a constant while no task changes CPU. */
static uint64_t world_truth(const struct world *world, unsigned t, const struct event *event)
{
    const struct lease *lease = world->tenants[t].lease;
    uint64_t total = 0;

    for (const struct event_part *part = event->parts; part < event->parts + event->n_parts;
         part++) {
        const struct source *source = part->source;
        struct cpuset cpus = lease->cpus;

        /* A package counts once, if the lease has any of its CPUs. Its first CPU stands for it. */
        if (source && source->kind == SOURCE_UNCORE)
            cpus.words[0] = (cpus.words[0] & 0x0f ? 0x01 : 0) | (cpus.words[0] & 0xf0 ? 0x10 : 0);
        else if (source && source->has_cpus && event->n_parts > 1)
            cpuset_intersect(&cpus, &source->cpus);
        if (lease->request.scope == PMUC_SYSTEM || (source && source->kind == SOURCE_UNCORE)) {
            cpuset_each(cpu, &cpus)
                total += sim_cpu_truth(rig.sim, cpu, &part->encoding);
            continue;
        }
        for (const struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS;
             task++)
            if (task->tid && (task->covered_by & 1U << t) && cpuset_has(&cpus, task->cpu))
                total += sim_task_truth(rig.sim, task->tid, &part->encoding);
    }
    return total;
}

static void world_add_truth(struct world *world, int sign)
{
    for (unsigned t = 0; t < WORLD_TENANTS; t++) {
        struct tenant *tenant = &world->tenants[t];

        if (!tenant->lease || !tenant->counting || tenant->lease->state != LEASE_ACTIVE)
            continue;
        for (size_t e = 0; e < tenant->lease->events.n_events; e++)
            tenant->truth[e] +=
                (uint64_t)sign * world_truth(world, t, &tenant->lease->events.events[e]);
    }
}

/* Leases begin and end only at a timer or a round of housekeeping, so time stops at each. */
void world_pass_time(struct world *world, uint64_t nanoseconds)
{
    const uint64_t end = pmu_now(rig.pmu) + nanoseconds;

    while (pmu_now(rig.pmu) < end) {
        const struct lease *timed = list_first(&rig.broker->timers, const struct lease, timer_link);
        uint64_t stop = MIN(end, MIN(rig.broker->housekeeping_at, timed ? timed->deadline : NEVER));

        if (!list_is_empty(&rig.broker->queue))
            stop = MIN(stop, broker_deadline(rig.broker));
        world_add_truth(world, -1);
        if (stop > pmu_now(rig.pmu)) {
            rig_run(stop - 1 - pmu_now(rig.pmu));
            sim_advance(rig.sim, 1);
        }
        world_add_truth(world, 1);
        rig_run(0);
        world_note_answers(world);
    }
}

void world_check_rows(struct world *world, struct tenant *tenant)
{
    const struct lease *lease = tenant->lease;
    const bool protected =
        lease->request.mode == PMUC_PINNED && !tenant->may_lose && !world->has_faults;
    const bool is_undisturbed =
        !tenant->may_lose && !world->has_faults && !sim_stats(rig.sim).pin_failures;

    if (lease->n_rows)
        rig_read(tenant->lease, 0);
    world->seen.preemptions += lease->health == PMUC_PREEMPTED;
    for (size_t e = 0; e < lease->n_rows; e++) {
        const struct pmuc_count *row = &lease->rows[e];

        if (row->status == PMUC_NOT_SUPPORTED)
            continue;
        world_digest(world, row->value);
        world->seen.exact += row->status == PMUC_EXACT && row->value;
        world->seen.scaled += row->status == PMUC_SCALED;
        world->seen.partial += row->status == PMUC_PARTIAL;
        world_require(world, !protected || row->status == PMUC_EXACT,
                      "pinned lease %lu lost time on %s", (unsigned long)lease->id, row->name);
        world_require(world, !row->gaps || !is_undisturbed, "lease %lu: %s has a gap with no cause",
                      (unsigned long)lease->id, row->name);
        world_require(world, row->value >= tenant->last_value[e], "%s fell", row->name);
        tenant->last_value[e] = row->value;
        if (world->is_slow)
            continue;
        world_require(world, row->status != PMUC_EXACT || row->value == tenant->truth[e],
                      "lease %lu: %s is an exact %lu, but the truth is %lu",
                      (unsigned long)lease->id, row->name, (unsigned long)row->value,
                      (unsigned long)tenant->truth[e]);
        world_require(world, row->raw <= tenant->truth[e], "lease %lu: %s saw %lu of %lu",
                      (unsigned long)lease->id, row->name, (unsigned long)row->raw,
                      (unsigned long)tenant->truth[e]);
    }
}

static bool world_has_unknown_descendant(const struct world *world)
{
    for (const struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
        if (task->tid && task->ancestry_lost && (task->covered_by & (task->covered_by - 1)))
            return true;
    return false;
}

/*
 * More may be enabled than fits only where the kernel is meant to choose: it rotates a lone lease,
 * displaces flexible events for a task's pin, and leaves a task's off on CPUs that pins have
 * filled.
 */
static bool pool_leaves_it_to_the_kernel(const struct pool *pool)
{
    bool has_task = false, has_pin = false;

    list_each(entry, &pool->entries, const struct pool_entry, link) {
        if (entry->set.allocation.rotates)
            return true;
        has_task |= entry->set.demand.on_task && entry->set.demand.mode != DEMAND_HOLD;
        has_pin |= entry->set.demand.mode == DEMAND_PINNED;
    }
    return has_task && has_pin;
}

static void world_check_room(const struct world *world, const struct pool *pool, int cpu)
{
    if (!sim_usage(rig.sim, pool->source->name, cpu).waiting || pool_leaves_it_to_the_kernel(pool))
        return;
    sim_rotate(rig.sim, cpu); /* the kernel refills a counter only then, and moves no pin */
    world_require(world, !sim_usage(rig.sim, pool->source->name, cpu).waiting,
                  "more is enabled than fits");
}

void world_check_machine(struct world *world)
{
    const bool had_clash = world->has_clash; /* its pin may have failed as this step ended it */

    world_note_answers(world);
    world->has_clash = world_has_unknown_descendant(world);
    for (size_t p = 0; p < rig.broker->pools.n; p++)
        world_check_dedup(world, rig.broker->pools.list[p]);
    if (!world->has_faults && !world->has_clash) {
        world_require(world, had_clash || sim_stats(rig.sim).pin_failures == world->pin_failures,
                      "a pin found no counter");
        for (size_t p = 0; p < rig.broker->pools.n; p++)
            for (int c = 0; c < WORLD_CPUS; c++)
                world_check_room(world, rig.broker->pools.list[p], world->cpus[c]);
    }
    world->pin_failures = sim_stats(rig.sim).pin_failures;
}
