/* SPDX-License-Identifier: MIT */
#include "daemon/lease/stake.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/nest.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/ward.h"
#include "daemon/lease/wiring.h"

struct strand *stake_add_strand(struct stake *stake)
{
    if (!ARRAY_GROW(stake->strands, stake->n_strands) ||
        !ARRAY_GROW(stake->bid.claims, stake->bid.n_claims))
        return NULL;
    stake->bid.claims[stake->bid.n_claims++] = (struct claim){0};
    stake->strands[stake->n_strands] = (struct strand){0};
    return &stake->strands[stake->n_strands++];
}

int stake_add_event(struct stake *stake, size_t strand, const struct encoding *encoding,
                    size_t event, const struct load *load)
{
    struct strand *to = &stake->strands[strand];

    if (!ARRAY_GROW(to->encodings, to->n_events) || !ARRAY_GROW(to->events, to->n_events))
        return -ENOMEM;
    to->on_counter |= (uint64_t)(load_size(load) > 0) << to->n_events;
    to->encodings[to->n_events] = *encoding;
    to->events[to->n_events++] = event;
    load_add(&stake->bid.claims[strand].load, load);
    return 0;
}

int stake_merge_strands(struct stake *stake, size_t to, size_t from)
{
    struct strand *source = &stake->strands[from];
    struct claim *claims = stake->bid.claims;
    const size_t offset = stake->strands[to].n_events;

    for (size_t e = 0; e < source->n_events; e++)
        if (stake_add_event(stake, to, &source->encodings[e], source->events[e],
                            &(struct load){0}) < 0)
            return -ENOMEM;
    stake->strands[to].on_counter |= source->on_counter << offset;
    stake->strands[to].metrics |= source->metrics << offset;
    load_add(&claims[to].load, &claims[from].load);
    free(source->encodings);
    free(source->events);
    stake->bid.n_claims = --stake->n_strands;
    memmove(source, source + 1, (stake->n_strands - from) * sizeof *source);
    memmove(&claims[from], &claims[from + 1], (stake->n_strands - from) * sizeof *claims);
    return 0;
}

static uint64_t bits_swap_with_first(uint64_t bits, size_t other)
{
    const uint64_t differ = (bits ^ bits >> other) & 1;

    return bits ^ (differ | differ << other);
}

void strand_move_to_front(struct strand *strand, size_t event)
{
    const struct encoding encoding = strand->encodings[event];
    const size_t listed = strand->events[event];

    strand->encodings[event] = strand->encodings[0];
    strand->events[event] = strand->events[0];
    strand->encodings[0] = encoding;
    strand->events[0] = listed;
    strand->on_counter = bits_swap_with_first(strand->on_counter, event);
    strand->metrics = bits_swap_with_first(strand->metrics, event);
}

static bool stake_can_share(const struct stake *stake)
{
    return !stake->bid.on_task && !stake->ward && stake->bid.mode != BID_HOLD &&
           !request_samples(&stake->lease->request);
}

int stake_enter(struct stake *stake)
{
    for (size_t s = 0; s < stake->n_strands; s++) {
        struct strand *strand = &stake->strands[s];
        struct claim *claim = &stake->bid.claims[s];

        claim->pack = claim->load;
        if (stake->bid.on_task)
            continue;
        strand->twin =
            twins_take(&stake->lease->broker->twins, strand->encodings, strand->n_events);
        if (!strand->twin)
            return -ENOMEM;
        claim->key = stake_can_share(stake) ? strand->twin->key : 0;
    }
    if (stake->pool)
        pool_add_stake(stake->pool, stake);
    /* The kernel charges a cgroup's debug registers to the whole CPU. */
    if (stake->ward && stake->pool && stake->pool->kind == POOL_CORE)
        stake_set_cgroup(stake, stake->ward->cgroup);
    return 0;
}

void stake_set_cgroup(struct stake *stake, const struct cgroup *cgroup)
{
    pool_invalidate(stake->pool);
    nest_remove(stake);
    stake->cgroup = cgroup;
    stake->bid.in_cgroup = cgroup;
    for (size_t s = 0; s < stake->n_strands; s++)
        stake->bid.claims[s].key = cgroup ? 0 : stake->strands[s].twin->key;
    nest_add(stake);
}

struct kgroup_spec stake_spec(const struct stake *stake, int cpu)
{
    const struct lease *lease = stake->lease;
    struct budget *descriptors = &lease->ledger->budgets[LIMIT_DESCRIPTORS];

    return (struct kgroup_spec){
        .pmu = lease->broker->pmu,
        .tasks = lease->broker->tasks,
        /* A shared group may outlive the lease that made it, so it is charged to everyone. */
        .descriptors = stake_can_share(stake) ? descriptors->parent : descriptors,
        .target = stake->bid.on_task ? lease->target : NULL,
        .cgroups = lease->broker->cgroups,
        .sampler = lease->sampler,
        .cgroup = stake->ward ? stake->ward->cgroup : NULL,
        .cpu = cpu,
        /* Pinning an event that needs no counter keeps it out of the kernel's rotation. */
        .pinned = stake->pool ? stake->bid.mode == BID_PINNED && stake->pool->kind != POOL_DEBUG
                              : !stake->bid.on_task,
        .on_exec = stake->awaits_exec,
        .by_open = stake->pool && stake->pool->kind == POOL_DEBUG,
    };
}

/*
 * The clock is a dummy, so it needs no counter. On a core PMU it leads a sibling that is never
 * enabled: before Linux 6.2 that is what puts it in the same context, and so on the same time, as
 * the events that it measures.
 */
static struct member *stake_new_clock(const struct stake *stake, int cpu, bool pinned)
{
    const struct encoding events[] = {encoding_dummy, stake->pool->constraints.filler};
    struct member *clock = member_new(events, stake->pool->kind == POOL_CORE ? 2 : 1);
    struct kgroup_spec spec = stake_spec(stake, cpu);

    spec.pinned = pinned;
    spec.by_open = false;
    spec.is_clock = true;
    if (clock && kgroup_form(&spec, &clock, 1) == 0) {
        clock->wanted = true;
        return clock;
    }
    member_free(clock);
    return NULL;
}

/* A cgroup's clocks stand still whenever it is idle, so they cannot show that a CPU has gone. */
static int place_add_sentinel(struct stake *stake, struct place *place)
{
    struct broker *broker = stake->lease->broker;
    const struct kgroup_spec spec = {
        .pmu = broker->pmu,
        .descriptors = &broker->ledgers.descriptors,
        .cpu = place->cpu,
        .pinned = true,
    };

    if (!stake->sentinel)
        stake->sentinel = twins_take(&broker->twins, &encoding_dummy, 1);
    if (stake->sentinel)
        place->sentinel = twins_take_member(&broker->twins, stake->sentinel, place->cpu);
    if (!place->sentinel ||
        (!place->sentinel->group && kgroup_form(&spec, &place->sentinel, 1) < 0))
        return -ENOMEM;
    place->sentinel->wanted = true;
    place->sentinel_deaths = place->sentinel->deaths;
    return 0;
}

int place_prepare(struct stake *stake, struct place *place)
{
    const struct kgroup_spec spec = stake_spec(stake, place->cpu);

    place->in_cgroup = stake->ward;
    place->is_own = !stake_can_share(stake);
    if (!ARRAY_NEW(place->taps, stake->n_strands))
        return -ENOMEM;
    for (size_t s = 0; s < stake->n_strands; s++) {
        const struct strand *strand = &stake->strands[s];
        struct tap *tap = &place->taps[s];

        tap->member = place->is_own ? member_new(strand->encodings, strand->n_events)
                                    : twins_take_member(&stake->lease->broker->twins, strand->twin,
                                                        place->cpu);
        if (!tap->member)
            return -ENOMEM;
        for (size_t e = 0; place->is_own && e < strand->n_events; e++)
            tap->member->events[e].tag = (uint32_t)strand->events[e];
        if (strand->wiring && !place->in_cgroup)
            member_watch(tap->member, strand->wiring);
        if (!ARRAY_NEW(tap->events, strand->n_events) ||
            (strand->twin && !tap->member->group && kgroup_form(&spec, &tap->member, 1) < 0))
            return -ENOMEM;
    }
    if (!place->in_cgroup)
        return 0;
    place->clock = stake->pool ? stake_new_clock(stake, place->cpu, true) : NULL;
    return stake->pool && !place->clock ? -ENOMEM : place_add_sentinel(stake, place);
}

void place_release(struct stake *stake, struct place *place)
{
    struct twins *twins = &stake->lease->broker->twins;

    for (size_t s = 0; place->taps && s < stake->n_strands; s++) {
        struct member *member = place->taps[s].member;

        if (member && member->references <= 1)
            stake_note_vacancy(stake, member);
        if (member && stake->strands[s].wiring && !place->in_cgroup)
            member_unwatch(member);
        if (place->is_own)
            member_free(member);
        else
            twins_release_member(twins, member);
        free(place->taps[s].events);
    }
    free(place->taps);
    member_free(place->clock);
    twins_release_member(twins, place->sentinel);
    *place = (struct place){.cpu = place->cpu};
}

int stake_prepare(struct stake *stake)
{
    const struct lease *lease = stake->lease;
    const bool anywhere = stake->bid.on_task && !lease->by_cpu;
    struct cpuset cpus = stake->bid.cpus;

    if (!stake->n_strands || stake->bid.mode == BID_HOLD)
        return 0;
    stake->awaits_exec = stake->bid.on_task && (lease->request.flags & PMUC_ON_EXEC);
    if (!ARRAY_NEW(stake->places, anywhere ? 1 : cpuset_count(&cpus)))
        return -ENOMEM;
    for (int cpu = anywhere ? -1 : cpuset_next(&cpus, -1); anywhere ? !stake->n_places : cpu >= 0;
         cpu = cpuset_next(&cpus, cpu)) {
        struct place *place = &stake->places[stake->n_places++];

        place->cpu = cpu;
        if (place_prepare(stake, place) < 0)
            return -ENOMEM;
    }
    stake->is_open = !stake->bid.on_task;
    stake->opened_at = pmu_now(lease->broker->pmu);
    return 0;
}

int stake_add_cpu(struct stake *stake, int cpu)
{
    struct place place = {.cpu = cpu, .is_new = true};
    size_t at = stake->n_places;

    if (stake->is_open) {
        struct place *places = reallocarray(stake->places, at + 1, sizeof *places);

        stake->places = places ? places : stake->places;
        if (!places || place_prepare(stake, &place) < 0) {
            place_release(stake, &place);
            return -ENOMEM;
        }
        for (stake->n_places++; at > 0 && places[at - 1].cpu > cpu; at--)
            places[at] = places[at - 1];
        places[at] = place;
        place_rebase(stake, &places[at], ++stake->lease->broker->epoch);
    }
    if (stake->pool)
        pool_invalidate(stake->pool);
    cpuset_add(&stake->bid.cpus, cpu);
    return 0;
}

struct place *stake_find_place(const struct stake *stake, int cpu)
{
    size_t low = 0, high = stake->n_places;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (stake->places[middle].cpu < cpu)
            low = middle + 1;
        else
            high = middle;
    }
    return low < stake->n_places && stake->places[low].cpu == cpu ? &stake->places[low] : NULL;
}

/*
 * A flexible clock cannot fail, but it takes a turn in the kernel's rotation and may not get to
 * run. So it is pinned where the kernel will rotate, and where only its running time tells how long
 * the target was on these CPUs. It then fails with any older pin of the task's, unseen in a child,
 * which would look idle; so it has a flexible guard.
 */
int stake_add_clocks(struct stake *stake)
{
    const bool pinned = stake->pool->kind == POOL_CORE &&
                        (stake->lease->by_cpu || stake->pool->is_hybrid || stake->bid.contended);

    for (size_t p = 0; p < stake->n_places; p++) {
        struct place *place = &stake->places[p];

        place->clock = stake_new_clock(stake, place->cpu, pinned);
        if (!place->clock)
            return -ENOMEM;
    }
    if (!pinned)
        return 0;
    stake->guard = stake_new_clock(stake, -1, false);
    if (!stake->guard)
        return -ENOMEM;
    stake->guard->wanted = stake_needs_guard(stake);
    return 0;
}

int stake_open_events(struct stake *stake, const pid_t *tasks, size_t n)
{
    for (size_t p = 0; p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct member *member = stake->places[p].taps[s].member;
            struct kgroup *group = member->group;

            /* One that could not be opened on an earlier thread waits for the next switch. */
            if (member != group->members[0] || (group->spec.by_open && !group->is_open &&
                                                (!member->wanted || group->error == -ENOSPC)))
                continue;
            const int error = kgroup_open(group, tasks, n);
            /* A debugger may have some registers; a flexible lease makes do with the rest. */
            if (error && (error != -ENOSPC || stake->bid.mode == BID_PINNED))
                return error;
        }
    }
    return 0;
}

int stake_open_clocks(struct stake *stake, const pid_t *tasks, size_t n)
{
    int error = 0;

    for (size_t p = 0; !error && p < stake->n_places; p++)
        if (stake->places[p].clock)
            error = kgroup_open(stake->places[p].clock->group, tasks, n);
    return error || !stake->guard ? error : kgroup_open(stake->guard->group, tasks, n);
}

void stake_close_on(const struct stake *stake, pid_t task)
{
    for (size_t p = 0; p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++)
            kgroup_close_on(stake->places[p].taps[s].member->group, task);
        if (stake->places[p].clock)
            kgroup_close_on(stake->places[p].clock->group, task);
    }
    if (stake->guard)
        kgroup_close_on(stake->guard->group, task);
}

void stake_withdraw(struct stake *stake)
{
    if (!list_is_empty(&stake->link)) {
        pool_invalidate(stake->pool);
        stake_unfold(stake);
    }
    for (size_t p = 0; p < stake->n_places; p++)
        place_release(stake, &stake->places[p]);
    member_free(TAKE(stake->guard));
    free(TAKE(stake->places));
    stake->n_places = 0;
    stake->is_open = false;
    stake->bid.standing = BID_QUEUED;
    for (size_t c = 0; c < stake->bid.n_claims; c++)
        stake->bid.claims[c].pack = stake->bid.claims[c].load;
}

void stake_free(struct stake *stake)
{
    stake_withdraw(stake);
    if (!list_is_empty(&stake->link))
        pool_remove_stake(stake->pool, stake);
    for (size_t s = 0; s < stake->n_strands; s++) {
        wiring_release(stake->strands[s].wiring);
        twins_release(&stake->lease->broker->twins, stake->strands[s].twin);
        free(stake->strands[s].encodings);
        free(stake->strands[s].events);
    }
    twins_release(&stake->lease->broker->twins, stake->sentinel);
    list_remove(&stake->ward_link);
    free(stake->strands);
    free(stake->bid.claims);
    free(stake);
}
