/* SPDX-License-Identifier: MIT */
/* Turning a stake's members on and off as the plan says. */
#include <errno.h>

#include "daemon/arbiter/plan.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/recorder.h"
#include "daemon/lease/stake.h"

void stake_check_exec(struct stake *stake)
{
    if (!stake->awaits_exec || !stake->is_open || !stake->pool)
        return;
    struct member *clock = stake->places[0].clock;
    kgroup_read(clock->group, 0);
    if (!clock->enabled)
        return;
    stake->awaits_exec = false;
    for (size_t p = 0; p < stake->n_places; p++) {
        stake->places[p].clock->group->spec.on_exec = false;
        for (size_t s = 0; s < stake->n_strands; s++)
            if (stake->places[p].taps[s].member->group->spec.on_exec)
                kgroup_note_exec(stake->places[p].taps[s].member->group);
    }
    if (stake->guard)
        kgroup_note_exec(stake->guard->group);
}

void stake_forget_wishes(struct stake *stake)
{
    for (size_t p = 0; p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            struct member *member = stake->places[p].taps[s].member;

            member->wanted = member->wanted_pinned = false;
        }
    }
}

/*
 * A flexible event that stays enabled watches the clock as well as the guard does, and the guard
 * would then take a turn from it if the kernel were to rotate them.
 */
bool stake_needs_guard(const struct stake *stake)
{
    if (stake->bid.mode == BID_PINNED || (stake->bid.contended && !stake->bid.rotates))
        return true;
    for (size_t s = 0; s < stake->n_strands; s++)
        if (stake->places[0].taps[s].member->wanted && !stake->strands[s].is_placeholder)
            return false;
    return true;
}

/*
 * From Linux 6.2, a switch to a task that has any pin restarts the CPU's flexible groups on every
 * PMU. An uncore counter would miss what the other CPUs do meanwhile, so it is pinned while all
 * fit.
 */
static bool stake_wants_pinning(const struct stake *stake)
{
    return stake->bid.mode == BID_PINNED || (stake->pool && stake->pool->kind == POOL_UNCORE &&
                                             !stake->bid.contended && !stake->pool->doubts_plan);
}

void stake_make_wishes(struct stake *stake)
{
    for (size_t p = 0; p < stake->n_places; p++) {
        const struct place *place = &stake->places[p];

        for (size_t s = 0; s < stake->n_strands; s++) {
            struct member *member = place->taps[s].member;

            if (stake->pool && !plan_runs(stake->pool->plan, &stake->bid, s, place->cpu))
                continue;
            member->wanted = true;
            member->wanted_pinned |= stake_wants_pinning(stake);
        }
    }
    if (stake->guard)
        stake->guard->wanted = stake_needs_guard(stake);
}

void stake_note_vacancy(const struct stake *stake, const struct member *member)
{
    if (!stake->pool || stake->pool->kind != POOL_CORE || stake->bid.on_task || !member->on)
        return;
    bool matters = member->group->spec.pinned;
    for (size_t c = 0; !matters && c < stake->bid.n_claims; c++)
        matters = load_is_constrained(&stake->bid.claims[c].load);
    if (matters)
        cpuset_add(&stake->pool->vacated, member->group->spec.cpu);
}

/*
 * A shared group is pinned in the kernel when any lease pins it. When the last pin leaves, the
 * group stays as it is for as long as that harms nobody, since a change costs its riders a gap.
 */
static void member_match_pinning(const struct member *member, const struct stake *stake)
{
    struct kgroup *group = member->group;

    if (!stake->pool || group->spec.target || group->spec.by_open)
        return;
    if (member->wanted_pinned && !group->spec.pinned) {
        kgroup_repin(group, true, !stake->pool->resets_at_open);
    } else if (!member->wanted_pinned && group->spec.pinned && stake->bid.mode == BID_FLEXIBLE &&
               (stake->bid.contended || stake->pool->has_task_pins || stake->pool->doubts_plan)) {
        stake_note_vacancy(stake, member);
        kgroup_repin(group, false, false);
    }
}

void stake_lower(struct stake *stake, uint64_t epoch)
{
    for (size_t p = 0; stake->is_open && p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct member *member = stake->places[p].taps[s].member;

            if (!member->wanted)
                stake_note_vacancy(stake, member);
            kgroup_lower(member->group, epoch);
            if (!member->wanted_pinned)
                member_match_pinning(member, stake);
        }
    }
    if (stake->is_open && stake->guard)
        kgroup_lower(stake->guard->group, epoch);
}

/* The time that it has yet to account for was lost to the CPU's absence, and is no new trouble. */
static void place_note_return(const struct stake *stake, struct place *place)
{
    for (size_t s = 0; s < stake->n_strands; s++)
        if (place->taps[s].member->group->dead)
            return;
    for (size_t s = 0; s < stake->n_strands; s++)
        place->taps[s].was_wanted = false;
    place->offline = place->losing = false;
    place->is_new = true;
}

void place_start_clocks(const struct place *place)
{
    if (!place->in_cgroup)
        return;
    kgroup_raise(place->sentinel->group);
    if (place->clock)
        kgroup_raise(place->clock->group);
}

void place_bury(const struct stake *stake, struct place *place)
{
    for (size_t s = 0; s < stake->n_strands; s++)
        kgroup_bury(place->taps[s].member->group);
    if (place->clock)
        kgroup_bury(place->clock->group);
    if (place->sentinel)
        place->sentinel_deaths = place->sentinel->deaths;
}

/*
 * The clocks have just been read. What they gained while it was off must not hide a later loss, nor
 * must what it gained pass for one: a child that was being forked can have missed its stop.
 */
static void stake_raise_guard(const struct stake *stake)
{
    if (!stake->is_open || !stake->guard || stake->guard->on || !stake->guard->wanted)
        return;
    kgroup_raise(stake->guard->group);
    stake_rebase_guard(stake);
}

void stake_raise(struct stake *stake)
{
    const struct broker *broker = stake->lease->broker;
    bool crowded = false;

    stake_raise_guard(stake);
    if (stake->is_open && stake_filter(stake))
        stake_wipe_and_raise(stake);

    for (size_t p = 0; stake->is_open && p < stake->n_places; p++) {
        struct place *place = &stake->places[p];

        if (!stake->bid.on_task && !cpuset_has(&broker->online_cpus, place->cpu))
            continue;
        place_start_clocks(place);
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct member *member = place->taps[s].member;

            member_match_pinning(member, stake);
            kgroup_raise(member->group);
            crowded |= member->wanted && member->group->error == -ENOSPC;
        }
        if (place->offline)
            place_note_return(stake, place);
    }
    if (crowded && stake->pool)
        stake->crowded = true;
}

bool stake_is_stalled(const struct stake *stake)
{
    for (size_t p = 0; stake->is_open && p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct member *member = stake->places[p].taps[s].member;

            if (member->wanted && !member->group->is_open && !member->group->dead)
                return true;
        }
    }
    return stake->is_unwiped;
}

void stake_drop_offline(struct stake *stake)
{
    for (size_t p = 0; p < stake->n_places; p++) {
        struct place *place = &stake->places[p];

        if (cpuset_has(&stake->lease->broker->online_cpus, place->cpu))
            continue;
        if (place->sentinel)
            kgroup_bury(place->sentinel->group);
        place_bury(stake, place);
        place->offline = place->losing = true;
    }
}
