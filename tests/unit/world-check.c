/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-check.h"

#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/lease/cpuset.h"
#include "tests/unit/world-cgroups.h"
#include "tests/unit/world-dedup.h"
#include "tests/unit/world-limits.h"
#include "tests/unit/world-room.h"

/* The kernel can leave a group waiting that the plan has room for, as when a new pin displaces it.
 */
static bool entry_may_wait(const struct pool_entry *entry)
{
    const struct allocation *allocation = &entry->set.allocation;

    if (allocation->contended || allocation->is_denied || allocation->meets_pins)
        return true;
    cpuset_each(cpu, entry->set.spec.cpus)
        if (entry->pool && sim_usage(rig.sim, entry->pool->source->name, cpu).waiting)
            return true;
    return false;
}

static void world_note_slicing(struct world *world)
{
    if (!(world->features & WORLD_HAS_CRASHES))
        return;
    for (struct world_client *client = world->clients; client < world->clients + WORLD_CLIENTS;
         client++)
        for (size_t e = 0; client->lease && !client->may_be_sliced && e < client->lease->n_entries;
             e++)
            client->may_be_sliced = entry_may_wait(client->lease->entries[e]);
}

static void world_digest(struct world *world, uint64_t value)
{
    world->digest = (world->digest ^ value) * UINT64_C(0x100000001b3) + world->step;
}

static void world_note_answers(struct world *world)
{
    for (unsigned t = 0; t < WORLD_CLIENTS; t++) {
        struct world_client *client = &world->clients[t];
        const struct pmuc_request *request = &client->request;

        world_require(world, client->user->answers <= 1, "a request was answered twice");
        if (!client->waiting || client->user->error == -EINPROGRESS)
            continue;
        client->waiting = false;
        client->lease = client->user->lease;
        client->id = client->user->lease_id;
        client->counting = true;
        world_digest(world, (uint64_t)client->user->error);
        client->granted_at = world->last_answer_at = pmu_now(rig.pmu);
        world->seen[client->lease ? SEEN_GRANT : SEEN_REFUSAL]++;
        world_check_answer(world, client);
        for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
            if (client->lease && task->tid &&
                (request->scope == PMUC_THREAD ? task->tid : task->pid) == request->pid)
                task->covered_by |= 1U << t;
    }
}

/* Returns the CPUs on which a lease counts one part of an event. */
static struct cpuset part_cpus(const struct lease *lease, const struct event *event,
                               const struct source *source)
{
    struct cpuset cpus = *lease->cpus;

    /* A package of four CPUs counts once, on its first CPU, if the lease has any of its CPUs. */
    if (source && source->kind == SOURCE_UNCORE)
        cpus.words[0] = (cpus.words[0] & 0x0f ? 0x01 : 0) | (cpus.words[0] & 0xf0 ? 0x10 : 0);
    else if (source && source->has_cpus && event->n_parts > 1)
        cpuset_intersect(&cpus, &source->cpus);
    return cpus;
}

/*
 * Adds the simulator's totals for one part of an event to a row, or with a `sign` of -1 subtracts
 * them. The difference between two calls is right as long as no task has changed its CPU.
 */
static void row_add_part(struct world_row *row, const struct world *world,
                         const struct world_client *client, int cgroup,
                         const struct event_part *part, const struct cpuset *cpus, uint64_t sign)
{
    const struct identity *identity = &client->user->client.identity;
    const bool is_uncore = part->source && part->source->kind == SOURCE_UNCORE;

    if (cgroup) {
        cpuset_each(cpu, cpus)
            row->truth += sign * sim_cgroup_truth(rig.sim, cgroup, cpu, &part->encoding);
        world_each_task(task, world)
            if (task->tid && task->uid != identity->uid && !(identity->rights & RIGHT_ANY_CGROUP) &&
                world_path_contains(world->path_of[cgroup], task->path) &&
                cpuset_has(cpus, task->cpu))
                row->private += sign * sim_task_truth(rig.sim, task->tid, &part->encoding);
    } else if (client->request.scope == PMUC_SYSTEM || is_uncore) {
        cpuset_each(cpu, cpus)
            row->truth += sign * sim_cpu_truth(rig.sim, cpu, &part->encoding);
    } else {
        world_each_task(task, world)
            if (task->tid && task->covered_by & 1U << (client - world->clients) &&
                cpuset_has(cpus, task->cpu))
                row->truth += sign * sim_task_truth(rig.sim, task->tid, &part->encoding);
    }
}

/* `cgroup` is 0 for a lease that is not on cgroups. */
static void client_add_truth(const struct world *world, struct world_client *client, int cgroup,
                             uint64_t sign)
{
    const struct event_list *events = &client->lease->events;
    struct world_row *rows = client->rows[client->request.cgroup_pattern ? cgroup : 0];

    for (size_t e = 0; e < events->n_events; e++) {
        const struct event *event = &events->events[e];

        for (size_t p = 0; p < event->n_parts; p++) {
            const struct cpuset cpus = part_cpus(client->lease, event, event->parts[p].source);

            row_add_part(&rows[e], world, client, cgroup, &event->parts[p], &cpus, sign);
        }
    }
}

static void world_add_truth(struct world *world, int sign)
{
    for (unsigned t = 0; t < WORLD_CLIENTS; t++) {
        struct world_client *client = &world->clients[t];

        if (!client->lease || !client->counting || client->lease->state != LEASE_ACTIVE)
            continue;
        if (client->request.scope != PMUC_CGROUP)
            client_add_truth(world, client, 0, (uint64_t)sign);
        for (unsigned path = 0; path < WORLD_PATHS; path++)
            if (world_counted_cgroup(world, client, path))
                client_add_truth(world, client, world->cgroup_at[path], (uint64_t)sign);
    }
}

void world_pass_downtime(struct world *world, uint64_t nanoseconds)
{
    world_note_answers(world);
    world_note_slicing(world);
    world_add_truth(world, -1);
    sim_advance(rig.sim, nanoseconds);
    world_add_truth(world, 1);
}

/* Leases begin and end only at a timer or at housekeeping, so the clock stops at each of those. */
void world_pass_time(struct world *world, uint64_t nanoseconds)
{
    const uint64_t end = pmu_now(rig.pmu) + nanoseconds;

    world_note_answers(world);
    world_note_slicing(world);
    while (pmu_now(rig.pmu) < end) {
        const struct lease *timed = list_first(&rig.broker->timers, const struct lease, timer_link);
        uint64_t stop = MIN(end, MIN(rig.broker->housekeeping_at, timed ? timed->deadline : NEVER));

        /* A restore can grant or end a lease in any turn. */
        if (!list_is_empty(&rig.broker->queue) || world->features & WORLD_HAS_CRASHES)
            stop = MIN(stop, broker_deadline(rig.broker));
        world_add_truth(world, -1);
        if (stop > pmu_now(rig.pmu)) {
            rig_run(stop - 1 - pmu_now(rig.pmu));
            sim_advance(rig.sim, 1);
        }
        world_add_truth(world, 1);
        rig_run(0);
        world_note_answers(world);
        world_note_slicing(world);
    }
}

/* Checks that a row admits a loss only where the world knows of a cause. */
static void check_row_status(const struct world *world, const struct world_client *client,
                             const struct pmuc_count *row)
{
    const struct identity *identity = &client->user->client.identity;
    const unsigned long id = (unsigned long)client->lease->id;
    /* Without BPF, or at a memory quota, a pattern's new cgroup may be counted late or never. */
    const bool may_be_late = client->request.cgroup_pattern &&
                             row->cgroup_id > (uint64_t)client->newest_cgroup &&
                             (!client->used_bpf || client->has_lost_notice);
    const bool hides_tasks =
        row->reasons == PMUC_GAP_PRIVATE_TASK && !(identity->rights & RIGHT_ANY_CGROUP);

    /* The end of a lease at max_lease_time is a revocation, which its rows admit. */
    const bool ran_out =
        row->reasons & PMUC_GAP_REVOKED && identity->is_limited &&
        (int64_t)(pmu_now(rig.pmu) - client->requested_at) >= identity->limits[LIMIT_LEASE_TIME];

    if (ran_out || client->may_lose || world->has_faults || may_be_late || hides_tasks)
        return;
    world_require(world, client->request.mode != PMUC_PINNED || row->status == PMUC_EXACT,
                  "pinned lease %lu lost time on %s, for reasons %#x", id, row->name, row->reasons);
    /* If calls take time, a lease loses some even to a request that is refused. */
    if ((world->features & (WORLD_HAS_CRASHES | WORLD_IS_SLOW)) == WORLD_HAS_CRASHES &&
        !client->may_be_sliced && !client->was_being_switched)
        world_require(world, row->status == PMUC_EXACT,
                      "lease %lu fits, but lost time on %s, for reasons %#x", id, row->name,
                      row->reasons);
    if (row->reasons & PMUC_GAP_RESTART && client->was_being_switched)
        return;
    world_require(world, !(row->reasons & PMUC_GAP_RESTART),
                  "lease %lu: %s has a gap for a crash that came during no switch", id, row->name);
    world_require(world, !row->gaps || sim_stats(rig.sim).pin_failures,
                  "lease %lu: %s has a gap with no cause, for reasons %#x", id, row->name,
                  row->reasons);
}

static void check_row(struct world *world, const struct world_client *client,
                      const struct pmuc_count *row, struct world_row *expected)
{
    const unsigned long id = (unsigned long)client->lease->id;
    const bool is_exact = row->status == PMUC_EXACT;

    world_digest(world, row->value);
    world->seen[SEEN_EXACT] += is_exact && row->value;
    world->seen[SEEN_EXACT_CONFINED] += is_exact && row->value && lease_is_confined(client->lease);
    world->seen[SEEN_CPUSET_GAP] += (row->reasons & PMUC_GAP_CPUSET) != 0;
    world->seen[SEEN_INSIDE_HOLD] += row->value && lease_is_inside_hold(client->lease);
    world->seen[SEEN_RESTART_GAP] += (row->reasons & PMUC_GAP_RESTART) != 0;
    world->seen[client->request.mode == PMUC_PINNED ? SEEN_EXACT_PIN_AFTER_CRASH
                                                    : SEEN_EXACT_FIT_AFTER_CRASH] +=
        is_exact && row->value && client->has_met_crash;
    world->seen[SEEN_SCALED] += row->status == PMUC_SCALED;
    world->seen[SEEN_PARTIAL] += row->status == PMUC_PARTIAL;
    world->seen[SEEN_PRIVATE_TASK] += expected->private > 0;
    world->seen[SEEN_FINAL_ROW] += row->flags & PMUC_ROW_FINAL && row->value;
    if (client->request.scope == PMUC_CGROUP && is_exact && row->value) {
        world->seen[client->used_bpf ? SEEN_EXACT_BY_BPF : SEEN_EXACT_BY_KERNEL]++;
        world->seen[SEEN_NEW_CGROUP] += row->cgroup_id > (uint64_t)client->newest_cgroup;
    }
    check_row_status(world, client, row);
    world_require(world, row->value >= expected->last_value, "lease %lu: %s fell", id, row->name);
    expected->last_value = row->value;
    if (world->features & WORLD_IS_SLOW)
        return;
    world_require(world, !is_exact || row->value == expected->truth,
                  "lease %lu: %s in cgroup %lu is an exact %lu, but the truth is %lu", id,
                  row->name, (unsigned long)row->cgroup_id, (unsigned long)row->value,
                  (unsigned long)expected->truth);
    world_require(world, row->raw <= expected->truth - expected->private,
                  "lease %lu: %s saw %lu, of the %lu that it may see", id, row->name,
                  (unsigned long)row->raw, (unsigned long)(expected->truth - expected->private));
    if (row->reasons != PMUC_GAP_PRIVATE_TASK || row->gaps ||
        row->running_ns + row->lost_ns != row->enabled_ns)
        return;
    world_require(world, row->value == expected->truth - expected->private,
                  "lease %lu: %s is %lu, but its user's own tasks made %lu", id, row->name,
                  (unsigned long)row->value, (unsigned long)(expected->truth - expected->private));
}

/* Each cgroup that has counted something must have had rows, unless a row admits the omission. */
static void check_no_cgroup_is_omitted(const struct world *world, const struct world_client *client)
{
    for (int id = 1; id <= world->newest_cgroup && !client->has_missed_row; id++)
        for (size_t e = 0; e < client->lease->events.n_events; e++)
            world_require(world, !client->rows[id][e].truth || client->reported & 1U << id,
                          "lease %lu has no row for cgroup %d", (unsigned long)client->lease->id,
                          id);
}

void world_check_rows(struct world *world, struct world_client *client)
{
    static struct pmuc_count rows[WORLD_CGROUPS * WORLD_EVENTS];
    const bool has_pattern = client->request.cgroup_pattern;

    /* The server, too, lets the broker see new cgroups before it serves a request. */
    if (has_pattern)
        rig_poll();
    const size_t n =
        client->request.mode == PMUC_HOLD ? 0 : rig_read_all(client->lease, rows, COUNT_OF(rows));

    cr_assert_leq(n, COUNT_OF(rows));
    world->seen[SEEN_PREEMPTION] += client->lease->health == PMUC_PREEMPTED;
    for (const struct pmuc_count *row = rows; row < rows + n; row++) {
        const uint64_t cgroup = has_pattern ? row->cgroup_id : 0;

        if (cgroup == PMUC_CGROUPS_MISSED) {
            client->has_missed_row = true;
            continue;
        }
        world_require(world,
                      !has_pattern ||
                          (cgroup < WORLD_CGROUPS && client->paths & 1U << world->path_of[cgroup]),
                      "lease %lu has a row for cgroup %lu", (unsigned long)client->lease->id,
                      (unsigned long)cgroup);
        client->reported |= 1U << cgroup;
        if (row->status != PMUC_NOT_SUPPORTED)
            check_row(world, client, row, &client->rows[cgroup][row->event]);
    }
    if (has_pattern)
        check_no_cgroup_is_omitted(world, client);
}

static void world_note_methods(struct world *world)
{
    for (unsigned t = 0; t < WORLD_CLIENTS; t++) {
        struct world_client *client = &world->clients[t];

        if (!client->lease || client->lease->state != LEASE_ACTIVE)
            continue;
        world->seen[SEEN_MIGRATION] += client->used_bpf && !client->lease->uses_bpf;
        client->used_bpf = client->lease->uses_bpf;
    }
}

static bool world_has_unknown_descendant(const struct world *world)
{
    for (const struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
        if (task->tid && task->ancestry_lost && (task->covered_by & (task->covered_by - 1)))
            return true;
    return false;
}

void world_check_machine(struct world *world)
{
    /* A pin may have failed in the same step that ended the overlap. */
    const bool had_unknown_overlap = world->has_unknown_overlap;

    world_note_answers(world);
    world_note_methods(world);
    world->has_unknown_overlap = world_has_unknown_descendant(world);
    world_note_slicing(world);
    for (size_t p = 0; p < rig.broker->pools.n; p++)
        world_check_dedup(world, rig.broker->pools.list[p]);
    world_check_quotas(world);
    if (!world->has_faults && !world->has_unknown_overlap && !world->has_unseen_cpuset) {
        world_require(world,
                      had_unknown_overlap || sim_stats(rig.sim).pin_failures == world->pin_failures,
                      "a pin found no counter");
        for (size_t p = 0; p < rig.broker->pools.n; p++)
            for (int c = 0; c < WORLD_CPUS; c++)
                world_check_room(world, rig.broker->pools.list[p]->source, world->cpus[c]);
    }
    world->pin_failures = sim_stats(rig.sim).pin_failures;
}
