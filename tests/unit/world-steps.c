/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-steps.h"

#include <stdio.h>

#include "tests/unit/keeper.h"
#include "tests/unit/world-cgroups.h"
#include "tests/unit/world-check.h"
#include "tests/unit/world-crashes.h"
#include "tests/unit/world-limits.h"

static struct world_client *world_pick_client(struct world *world)
{
    return &world->clients[dice_roll(&world->dice, WORLD_CLIENTS)];
}

static bool request_inherits(const struct pmuc_request *request)
{
    return request->scope == PMUC_PROCESS ? !(request->flags & PMUC_NO_INHERIT)
                                          : request->flags & PMUC_INHERIT;
}

static void step_spawn(struct world *world)
{
    const struct world_task *creator =
        dice_one_in(&world->dice, 4) ? NULL : world_pick_task(world, true);
    struct world_task *task = world_pick_task(world, false);
    const bool is_thread = creator && dice_one_in(&world->dice, 3);

    if (!task)
        return;
    uid_t uid = creator ? creator->uid : 1000;
    if (world->features & WORLD_HAS_LIMITS && !is_thread && dice_one_in(&world->dice, 2))
        uid = 1000 + dice_roll(&world->dice, 2);
    const pid_t tid = is_thread ? sim_start_thread(rig.sim, creator->tid)
                                : sim_fork(rig.sim, creator ? creator->tid : 0, uid);
    world_require(world, tid > 0, "a fork failed with %d", tid);
    *task = (struct world_task){
        .tid = tid, .pid = is_thread ? creator->pid : tid, .uid = uid, .cpu = -1};
    if (!creator)
        return;
    task->parent = is_thread ? creator->parent : creator->pid;
    task->path = creator->path;
    task->ancestry_lost = creator->ancestry_lost;
    for (unsigned t = 0; t < WORLD_CLIENTS; t++)
        if (request_inherits(&world->clients[t].request))
            task->covered_by |= creator->covered_by & 1U << t;
}

static void world_orphan(struct world *world, pid_t parent)
{
    for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++) {
        if (task->tid && task->parent == parent && !task->ancestry_lost) {
            task->ancestry_lost = true;
            world_orphan(world, task->pid);
        }
    }
}

/* Ends one thread. If that is the first thread of a process, the others exit before it. */
static void step_exit(struct world *world)
{
    const struct world_task *chosen = world_pick_task(world, true);

    if (!chosen)
        return;
    const struct world_task leaving = *chosen;
    for (int first = 0; first < 2; first++) {
        for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++) {
            if (task->tid && (task->tid == task->pid) == first &&
                (task->tid == leaving.tid || task->pid == leaving.tid)) {
                sim_exit(rig.sim, task->tid);
                *task = (struct world_task){0};
            }
        }
    }
    world_orphan(world, leaving.tid);
    rig_poll();
    world_each_client(client, world) {
        world->seen[SEEN_TIED_EXIT] += client->tied_to == leaving.tid;
        world_require(world, client->tied_to != leaving.tid || client->lease->state == LEASE_ENDED,
                      "a lease outlived the process that it is tied to");
    }
}

static void world_clear_cpu(struct world *world, int cpu)
{
    for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
        if (task->cpu == cpu)
            task->cpu = -1;
}

static void step_schedule(struct world *world)
{
    struct world_task *task = world_pick_task(world, true);
    const unsigned choice = dice_roll(&world->dice, WORLD_CPUS + 1);
    const int cpu =
        choice == WORLD_CPUS || (choice == 1 && world->offline) ? -1 : world->cpus[choice];

    if (!task)
        return;
    if (cpu >= 0 && !sim_may_run(rig.sim, task->tid, cpu))
        return;
    world_clear_cpu(world, cpu);
    task->cpu = cpu;
    sim_run(rig.sim, task->tid, cpu);
}

static void step_wait(struct world *world)
{
    const uint64_t longest = dice_one_in(&world->dice, 100) ? 1500000 : 6000;

    world_pass_time(world, (1 + dice_roll(&world->dice, (unsigned)longest)) * MICROSECOND);
}

static void world_choose_events(struct world *world, unsigned n, char *text, size_t size)
{
    unsigned n_choices = 1;
    size_t used = 0;

    while (world->events[n_choices])
        n_choices++;
    for (unsigned i = 0; i < n; i++) {
        const char *choice = world->events[dice_roll(&world->dice, n_choices)];

        i += *choice == '{'; /* each group has two events */
        used += (size_t)snprintf(text + used, size - used, "%s%s", used ? "," : "", choice);
    }
}

static struct pmuc_request world_choose_terms(struct world *world)
{
    static const enum pmuc_mode modes[] = {PMUC_FLEXIBLE, PMUC_FLEXIBLE, PMUC_FLEXIBLE, PMUC_PINNED,
                                           PMUC_PINNED,   PMUC_PINNED,   PMUC_PINNED,   PMUC_HOLD};
    struct dice *dice = &world->dice;
    struct pmuc_request request = PMUC_REQUEST(.mode = modes[dice_roll(dice, 8)]);

    request.scope = (enum pmuc_scope)dice_roll(dice, PMUC_SYSTEM + 1);
    request.priority = dice_one_in(dice, 3) ? (int)dice_roll(dice, 3) - 1 : 0;
    if (request.scope == PMUC_PROCESS && dice_one_in(dice, 6))
        request.flags |= PMUC_NO_INHERIT;
    if (request.mode == PMUC_PINNED && dice_one_in(dice, 3))
        request.flags |= PMUC_PREEMPTIBLE;
    if (dice_one_in(dice, 6)) {
        request.flags |= PMUC_WAIT;
        request.wait_ns = dice_roll(dice, 3) * (20 * MILLISECOND);
    }
    if (request.mode == PMUC_FLEXIBLE) {
        request.weight = dice_roll(dice, 4);
        request.min_share = dice_one_in(dice, 5) ? dice_roll(dice, 101) : 0;
    }
    if (request.mode == PMUC_HOLD)
        request.hold_counters = 1 + dice_roll(dice, 3);
    if (dice_one_in(dice, 8))
        request.time_limit_ns = (1 + dice_roll(dice, 40)) * MILLISECOND;
    return request;
}

static void step_request(struct world *world)
{
    struct world_client *client = world_pick_client(world);
    const struct world_task *target = world_pick_task(world, true);
    struct pmuc_request request = world_choose_terms(world);
    char events[1024], cpus[32];

    if (client->lease || client->waiting)
        return;
    const bool is_equal = world->has_equal_leases && !dice_one_in(&world->dice, 4);
    if (is_equal)
        request = PMUC_REQUEST(.mode = request.mode, .scope = PMUC_PROCESS,
                               .hold_counters = request.mode == PMUC_HOLD);
    const bool on_cgroups = world->features & WORLD_HAS_CGROUPS &&
                            !dice_one_in(&world->dice, world->features & WORLD_HAS_CPUSETS ? 2 : 4);
    if (!target || on_cgroups)
        request.scope = PMUC_SYSTEM, request.flags &= ~(uint32_t)PMUC_NO_INHERIT;
    if (request.scope != PMUC_SYSTEM)
        request.pid = request.scope == PMUC_THREAD ? target->tid : target->pid;
    if (request.scope == PMUC_THREAD && world->features & WORLD_EXTENSIONS &&
        dice_one_in(&world->dice, 2))
        request.flags |= PMUC_INHERIT;
    if (request.mode != PMUC_HOLD) {
        world_choose_events(world, 1 + dice_roll(&world->dice, request.mode ? 4 : WORLD_EVENTS - 1),
                            events, sizeof events);
        request.events = is_equal ? "cycles,r110,mem:0x1000:w" : events;
    }
    if (!is_equal && dice_one_in(&world->dice, 3)) {
        snprintf(cpus, sizeof cpus, "%d,%d", world->cpus[dice_roll(&world->dice, WORLD_CPUS)],
                 world->cpus[dice_roll(&world->dice, WORLD_CPUS)]);
        request.cpus = cpus;
    }
    *client = (struct world_client){
        .user = client->user,
        .request = request,
        .waiting = true,
        .requested_at = pmu_now(rig.pmu),
        .may_lose = (request.flags & PMUC_PREEMPTIBLE) ||
                    (request.scope != PMUC_SYSTEM && target->ancestry_lost),
    };
    if (on_cgroups)
        world_choose_cgroups(world, client);
    client->is_forbidden |= world_forbids(client, request.pid ? target : NULL);
    if (world->has_faults && dice_one_in(&world->dice, 8))
        sim_fail_after(rig.sim, dice_roll(&world->dice, 30), -EMFILE);
    client->user->answers = 0;
    rig_request_cgroup(client->user, &client->request, on_cgroups ? client->base : -1);
    sim_stop_failing(rig.sim);
    client->request.events = client->request.cpus = NULL;
    world->seen[SEEN_QUEUED] += client->user->error == -EINPROGRESS;
}

static void step_release(struct world *world)
{
    struct world_client *client = world_pick_client(world);
    const uint32_t bit = 1U << (client - world->clients);

    if (client->lease)
        world_check_rows(world, client);
    *client = (struct world_client){.user = client->user};
    for (struct world_task *task = world->tasks; task < world->tasks + WORLD_TASKS; task++)
        task->covered_by &= ~bit;
    rig_leave(client->user);
}

static void step_control(struct world *world)
{
    struct world_client *client = world_pick_client(world);
    const unsigned choice = dice_roll(&world->dice, 16);

    if (!client->lease)
        return;
    world_check_rows(world, client);
    if (world->has_faults && client->request.scope == PMUC_CGROUP)
        sim_fail_after(rig.sim, dice_roll(&world->dice, 30), -ENOMEM);
    if (choice == 0) {
        client->may_lose = true;
        rig_revoke(client->lease);
    } else if (choice <= 2) {
        rig_reset(client->lease);
        memset(client->rows, 0, sizeof client->rows);
    } else if (choice <= 6) {
        rig_set_counting(client->lease, choice > 3);
        client->counting = choice > 3;
    }
    sim_stop_failing(rig.sim);
    rig_settle();
}

static bool client_covers_a_descendant(const struct world *world, const struct world_client *client)
{
    world_each_task(task, world)
        if (task->tid && task->tid != client->request.pid &&
            task->covered_by & 1U << (client - world->clients))
            return true;
    return false;
}

/* After a refusal the expected rows stay as they are, so the old counts must go on. */
static void step_set_events(struct world *world)
{
    struct world_client *client = world_pick_client(world);
    char events[1024];

    if (!client->lease || client->request.mode == PMUC_HOLD ||
        client->request.scope == PMUC_PROCESS || client->request.cgroup_pattern)
        return;
    const uint64_t id = client->lease->id;
    const bool fails_a_call = world->has_faults && dice_one_in(&world->dice, 3);

    world_check_rows(world, client);
    world_choose_events(world,
                        1 + dice_roll(&world->dice, client->request.mode ? 5 : WORLD_EVENTS - 1),
                        events, sizeof events);
    if (fails_a_call)
        sim_fail_after(rig.sim, dice_roll(&world->dice, 30), -EMFILE);
    client->user->answers = 0;

    const int error = rig_set_events(&client->lease, events);
    sim_stop_failing(rig.sim);
    world->last_answer_at = pmu_now(rig.pmu);
    world_require(world, client->lease->id == id, "lease %lu changed its id", (unsigned long)id);
    world_require(world, client_covers_a_descendant(world, client) ? error != 0 : error != -ESTALE,
                  "lease %lu: %d for new events", (unsigned long)id, error);
    world_require(world,
                  error || !strstr(events, ":k") ||
                      client->user->client.identity.rights & RIGHT_KERNEL,
                  "lease %lu gained kernel mode", (unsigned long)id);
    world->seen[SEEN_NEW_EVENTS] += !error;
    world->seen[SEEN_OLD_EVENTS_KEPT] += error == -EBUSY;
    /* A quota on descriptors shows only at the opens, when the old events have made room. */
    client->may_lose |= error == -EDQUOT && world->features & WORLD_IS_SLOW;
    if (!error)
        memset(client->rows, 0, sizeof client->rows);
}

static void step_tie(struct world *world)
{
    struct world_client *client = world_pick_client(world);
    const struct world_task *task = world_pick_task(world, true);

    if (client->lease && task && !client->tied_to && rig_tie(client->lease, task->pid) == 0)
        client->tied_to = task->pid;
}

static void step_fault(struct world *world)
{
    const unsigned choice = dice_roll(&world->dice, 8);
    const int cpu = world->cpus[dice_one_in(&world->dice, 2) ? 0 : 2];

    if (!world->has_faults)
        return;
    if (choice == 0) {
        world->offline = !world->offline;
        world_clear_cpu(world, world->cpus[1]);
        sim_set_online(rig.sim, world->cpus[1], !world->offline);
        if (dice_one_in(&world->dice, 2))
            rig_poll(); /* Otherwise the broker hears of the change late. */
        /* Real hotplug takes time, by which the broker notices that BPF has lost a CPU's events. */
        if (world->features & WORLD_HAS_CGROUPS)
            world_pass_time(world, MILLISECOND);
    } else if (choice == 1) {
        sim_set_watchdog(rig.sim, dice_one_in(&world->dice, 2));
    } else if (choice <= 4 && world->n_outsiders < WORLD_OUTSIDERS) {
        const struct encoding event = {.type = rig.broker->pools.list[0]->source->type,
                                       .config = 0x10};
        const int handle =
            rig.pmu->ops->open(rig.pmu, &(struct pmu_open){.encoding = &event,
                                                           .task = -1,
                                                           .cpu = cpu,
                                                           .leader = -1,
                                                           .flags = choice < 4 ? PMU_PINNED : 0});

        if (handle >= 0)
            world->outsiders[world->n_outsiders++] = handle;
    } else if (world->n_outsiders) {
        rig_withdraw(world->outsiders[--world->n_outsiders]);
    }
}

static void world_start(struct world *world, const char *machine)
{
    (world->features & WORLD_HAS_CRASHES ? keeper_start_rig : rig_start)(machine);

    const int n_cpus = (int)cpuset_count(&rig.pmu->possible_cpus);
    for (int c = 0; c < WORLD_CPUS; c++)
        world->cpus[c] = c < WORLD_CPUS / 2 ? c : n_cpus - WORLD_CPUS + c;
    for (unsigned t = 0; t < WORLD_CLIENTS; t++) {
        world->clients[t].user = rig_user(1000 + (world->has_equal_leases ? t == 0 : t % 4));
        if (world->features & WORLD_HAS_LIMITS)
            world_limit_user(world->clients[t].user);
    }
    if (world->features & WORLD_HAS_CGROUPS)
        world_start_cgroups(world);
    /* The cost of calls makes the broker lengthen its slices, as on a real machine. */
    sim_set_call_cost(rig.sim, 2 * MICROSECOND);
    if (world->features & WORLD_IS_SLOW)
        rig_slow_calls();
    if (world->features & WORLD_HAS_CRASHES)
        world_start_crashes(world);
}

static void world_step(struct world *world)
{
    static void (*const steps[])(struct world *) = {
        step_spawn,   step_spawn,   step_exit,    step_schedule, step_schedule, step_schedule,
        step_wait,    step_wait,    step_wait,    step_request,  step_request,  step_request,
        step_release, step_release, step_control, step_control,  step_fault,
    };

    world->step++;
    if (world->features & WORLD_HAS_CRASHES)
        world_plan_crash(world);
    if (world->features & WORLD_HAS_CGROUPS && dice_one_in(&world->dice, 6))
        world_step_cgroups(world);
    else if (world->features & WORLD_EXTENSIONS && dice_one_in(&world->dice, 7))
        (dice_one_in(&world->dice, 8) ? step_tie : step_set_events)(world);
    else
        steps[dice_roll(&world->dice, sizeof steps / sizeof *steps)](world);
    if (world->features & WORLD_HAS_CPUSETS)
        world_step_cpusets(world);
    world_check_machine(world);
}

void world_run(struct world *world, const char *machine, const char *const *events, uint64_t seed,
               unsigned features)
{
    *world = (struct world){
        .dice = {seed},
        .crash_dice = {~seed},
        .events = events,
        .features = features,
        .has_faults = seed % 2,
        .has_equal_leases = seed % 8 >= 6,
        .seed = seed,
    };
    world_start(world, machine);
    while (world->step < WORLD_STEPS)
        world_step(world);
    if (features & WORLD_HAS_CRASHES)
        world_end_crashes(world);
    while (world->n_outsiders)
        rig_withdraw(world->outsiders[--world->n_outsiders]);
    for (unsigned t = 0; t < WORLD_CLIENTS; t++)
        rig_leave(world->clients[t].user);
    world_require(world, sim_stats(rig.sim).handles == 0, "events outlived their clients");
    world_require(world, broker_deadline(rig.broker) == NEVER, "an idle broker would wake");
    (features & WORLD_HAS_CRASHES ? keeper_stop : rig_stop)();
}
