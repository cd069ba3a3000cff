/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-cgroups.h"

#include <stdio.h>

#include "daemon/base/cleanup.h"
#include "daemon/lease/cpuset.h"

enum {
    ROOT,
    A,
    A_X,
    A_Y,
    B,
    B_X,
    C
};

static const struct {
    const char *text;
    unsigned parent;
    uid_t owner; /* of the subtree, which has been delegated at its top */
} paths[WORLD_PATHS] = {
    [ROOT] = {"/", ROOT, 0},   [A] = {"/a", ROOT, 1000}, [A_X] = {"/a/x", A, 1000},
    [A_Y] = {"/a/y", A, 1000}, [B] = {"/b", ROOT, 1001}, [B_X] = {"/b/x", B, 1001},
    [C] = {"/c", ROOT, 0},
};

/* The matches are written out, so that the check does not depend on the broker's matching. */
static const struct {
    unsigned base;
    const char *text;
    uint32_t matches;
} patterns[] = {
    {ROOT, "*", 1 << A | 1 << B | 1 << C}, {ROOT, "**", (1 << WORLD_PATHS) - 2},
    {ROOT, "*/x", 1 << A_X | 1 << B_X},    {ROOT, "[a],b/*", 1 << A | 1 << B_X},
    {A, "*", 1 << A_X | 1 << A_Y},
};

bool world_path_contains(unsigned outer, unsigned inner)
{
    while (inner != outer && inner != ROOT)
        inner = paths[inner].parent;
    return inner == outer;
}

int world_counted_cgroup(const struct world *world, const struct world_client *client,
                         unsigned path)
{
    const bool base_exists =
        client->base && world->cgroup_at[world->path_of[client->base]] == client->base;

    return base_exists && client->paths & 1U << path ? world->cgroup_at[path] : 0;
}

static void world_mkdir(struct world *world, unsigned path)
{
    if (!world->cgroup_at[paths[path].parent] || world->newest_cgroup == WORLD_CGROUPS - 1)
        return;
    const int id = sim_cgroup_create(rig.sim, paths[path].text,
                                     paths[path].parent == ROOT ? paths[path].owner : 0);

    cr_assert_gt(id, 0);
    world->cgroup_at[path] = world->newest_cgroup = id;
    world->path_of[id] = path;
}

/* After a change, a confined lease may lose time, and tasks that have lost their CPU sleep. */
static void world_note_cpuset_change(struct world *world)
{
    if (!(world->features & WORLD_HAS_CPUSETS))
        return;
    world->has_unseen_cpuset = true;
    /* The broker cannot know how long ago a cpuset grew, so even a prompt look may add a gap. */
    for (struct world_client *client = world->clients; client < world->clients + WORLD_CLIENTS;
         client++)
        client->may_lose |= client->lease && client->request.mode == PMUC_FLEXIBLE &&
                            lease_is_confined(client->lease);
    for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
        if (task->tid && !sim_may_run(rig.sim, task->tid, task->cpu))
            task->cpu = -1;
}

static void world_write_cpuset(struct world *world, unsigned path)
{
    char cpus[32];

    /* The first CPU is one that never goes offline, so that hotplug never empties a cpuset. */
    snprintf(cpus, sizeof cpus, "%d,%d", world->cpus[dice_one_in(&world->dice, 2) ? 0 : 2],
             world->cpus[dice_roll(&world->dice, WORLD_CPUS)]);
    if (path != ROOT && world->cgroup_at[path])
        cr_assert_eq(sim_cgroup_set_cpus(rig.sim, world->cgroup_at[path], cpus), 0);
    world_note_cpuset_change(world);
}

/* Returns whether the lease covers a CPU that the broker has not budgeted, for want of room. */
static bool lease_exceeds_budget(const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->set.exceeds_budget)
            return true;
    return false;
}

void world_step_cpusets(struct world *world)
{
    if (world->step == 1)
        for (unsigned path = A; path < WORLD_PATHS; path++)
            world_write_cpuset(world, path);
    if (dice_one_in(&world->dice, 25))
        world_write_cpuset(world, dice_roll(&world->dice, WORLD_PATHS));

    const bool is_seen = !dice_one_in(&world->dice, 4);
    if (is_seen && world->has_unseen_cpuset) {
        rig_follow_cpusets();
        world->has_unseen_cpuset = false;
        world->pin_failures = sim_stats(rig.sim).pin_failures;
    }
    /* Only a confined lease may lose time to a change. Every other pin must stay exact. */
    for (struct world_client *client = world->clients; client < world->clients + WORLD_CLIENTS;
         client++) {
        const struct lease *lease = client->waiting ? client->user->lease : client->lease;

        if (lease)
            client->may_lose |= lease_exceeds_budget(lease) ||
                                (world->has_unseen_cpuset && lease_is_confined(lease));
    }
}

/*
 * When a running task changes cgroup, the kernel schedules the new cgroup's events without taking
 * the task's own off the PMU. A pinned event can lose its counter then, which the manual admits.
 */
static void world_move(struct world *world, pid_t process, unsigned path)
{
    const uint64_t pin_failures = sim_stats(rig.sim).pin_failures;
    bool runs_with_events = false;

    cr_assert_eq(sim_cgroup_move(rig.sim, world->cgroup_at[path], process), 0);
    for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++) {
        if (task->pid != process)
            continue;
        task->path = path;
        runs_with_events |= task->cpu >= 0 && task->covered_by;
    }
    world_note_cpuset_change(world);
    if (!runs_with_events || sim_stats(rig.sim).pin_failures == pin_failures)
        return;
    world->pin_failures = sim_stats(rig.sim).pin_failures;
    for (unsigned t = 0; t < WORLD_CLIENTS; t++)
        world->clients[t].may_lose |= !world->clients[t].request.pid;
}

/* Removes a subtree, after moving its processes to the parent. */
static void world_rmdir(struct world *world, unsigned path)
{
    world_each_task(task, world)
        if (task->tid && world_path_contains(path, task->path))
            world_move(world, task->pid, paths[path].parent);
    for (unsigned inner = WORLD_PATHS - 1; inner >= path; inner--) {
        if (!world->cgroup_at[inner] || !world_path_contains(path, inner))
            continue;
        cr_assert_eq(sim_cgroup_remove(rig.sim, world->cgroup_at[inner]), 0);
        world->cgroup_at[inner] = 0;
    }
}

void world_start_cgroups(struct world *world)
{
    world->cgroup_at[ROOT] = SIM_ROOT_CGROUP;
    for (unsigned path = A; path < WORLD_PATHS; path++)
        world_mkdir(world, path);
    if (world->seed % 5 == 3)
        rig.settings.cgroup_method = CGROUPS_KERNEL;
    /* With so small a table, only some leases can use BPF, and some new cgroups find no room. */
    if (world->seed % 10 == 9)
        sim_bpf_counter(rig.sim)->capacity = 4;
    rig_reconfigure();
}

void world_step_cgroups(struct world *world)
{
    const unsigned path = dice_roll(&world->dice, WORLD_PATHS);
    const struct world_task *task = world_pick_task(world, true);

    if (!world->cgroup_at[path]) {
        world_mkdir(world, path);
    } else if (path != ROOT && dice_one_in(&world->dice, 8)) {
        world_rmdir(world, path);
        task = NULL;
    }
    if (task && world->cgroup_at[path])
        world_move(world, task->pid, path);
    /* Otherwise the broker hears of the change late. */
    if (dice_one_in(&world->dice, 2))
        rig_poll();
}

void world_choose_cgroups(struct world *world, struct world_client *client)
{
    const struct identity *identity = &client->user->client.identity;
    const unsigned choice = dice_roll(&world->dice, 4 * COUNT_OF(patterns));
    const bool has_pattern = choice < COUNT_OF(patterns) && client->request.mode != PMUC_HOLD &&
                             world->cgroup_at[patterns[choice].base];
    unsigned base = has_pattern ? patterns[choice].base : dice_roll(&world->dice, WORLD_PATHS);

    if (!world->cgroup_at[base])
        base = ROOT;
    client->request.scope = PMUC_CGROUP;
    client->request.cgroup_pattern = has_pattern ? patterns[choice].text : NULL;
    client->base = world->cgroup_at[base];
    client->newest_cgroup = world->newest_cgroup;
    client->paths = has_pattern ? patterns[choice].matches : 1U << base;
    for (unsigned path = ROOT; path < WORLD_PATHS; path++)
        if (!(identity->rights & RIGHT_ANY_CGROUP) && paths[path].owner != identity->uid)
            client->paths &= ~(1U << path);
    client->is_forbidden = !has_pattern && !client->paths;
}
