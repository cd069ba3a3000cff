/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-crashes.h"

#include "tests/unit/keeper.h"
#include "tests/unit/world-check.h"

static struct world *crashing_world;

/* Steps have from two crash points to thousands, so each order of magnitude is as likely. */
static void world_arm(struct world *world)
{
    keeper_crash_after(dice_roll(&world->crash_dice, 1U << dice_roll(&world->crash_dice, 10)));
}

static bool lease_has_group(const struct lease *lease, const struct perf_group *group)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        eventset_each_counter(counter, &lease->entries[e]->set)
            if (counter->perf_group == group)
                return true;
    return group->spec.owner == &lease->saved;
}

static void client_find_lease(const struct world *world, struct world_client *client,
                              const struct crash *crash)
{
    client->lease = broker_find_lease(rig.broker, client->id);
    world_require(world, client->lease && client->lease->client == &client->user->client,
                  "lease %lu did not come back to its owner", (unsigned long)client->id);
    client->has_met_crash = true;
    client->has_lost_notice |= crash->has_lost_notices;
    for (size_t g = 0; crash->was_in_turn && g < crash->recovery->n_unsettled; g++)
        client->was_being_switched |= lease_has_group(client->lease, crash->recovery->unsettled[g]);
    /* A request can move a lease from BPF to the kernel's events, which closes the old ones. */
    client->may_lose |= client->was_being_switched && client->used_bpf && crash->turn->request &&
                        !client->request.cgroup_pattern && !client->lease->owner.is_limited;
}

static void world_note_crash(const struct crash *crash)
{
    struct world *world = crashing_world;
    struct dice *dice = &world->crash_dice;
    const unsigned longest = dice_one_in(dice, 20) ? 200000 : 3000;

    world->seen[SEEN_CRASH_BETWEEN_TURNS] += !crash->was_in_turn;
    world->seen[SEEN_CRASH_IN_SWITCH] += crash->recovery->n_unsettled > 0;
    world->seen[SEEN_CRASH_IN_RESTORE] += crash->was_restoring;
    for (struct world_client *client = world->clients; client < world->clients + WORLD_CLIENTS;
         client++)
        if (client->lease)
            client_find_lease(world, client, crash);
    world_pass_downtime(world,
                        crash->turn->follows_answer ? 0 : dice_roll(dice, longest) * MICROSECOND);
    world->last_answer_at = pmu_now(rig.pmu); /* A restore plans afresh, as a request does. */
    if (dice_one_in(dice, 5))
        world_arm(world);
}

void world_start_crashes(struct world *world)
{
    crashing_world = world;
    keeper_start(world_note_crash);
}

void world_plan_crash(struct world *world)
{
    keeper_stop_crashing();
    if (dice_one_in(&world->crash_dice, 4))
        world_arm(world);
}

void world_end_crashes(struct world *world)
{
    keeper_restart(0);
    keeper_stop_crashing();
    world_check_machine(world);
    for (struct world_client *client = world->clients; client < world->clients + WORLD_CLIENTS;
         client++)
        if (client->lease)
            world_check_rows(world, client);
}
