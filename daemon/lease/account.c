/* SPDX-License-Identifier: MIT */
/*
 * From a member's totals to a lease's tallies.
 *
 * The kernel's own times cannot be trusted to show a loss: both stop when an event is disabled, or
 * when a pin fails in a child. So time is taken from a second clock. On a target that is a dummy
 * event; on a CPU it is the wall clock, needed only when the member has not been on throughout.
 *
 * A running target moves on between two reads. A baseline reads the events and then the clock, and
 * every later account the clock and then the events. An event that missed nothing can then only be
 * ahead of the clock, so any time that it is behind is a real loss, with no tolerance.
 */
#include <math.h>
#include <sys/param.h>

#include "daemon/arbiter/admit.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/gaps.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/stake.h"

/* An event that is bound to some CPUs is "enabled" on all the others too. */
static bool place_is_filtered(const struct stake *stake, const struct place *place)
{
    return stake->bid.on_task && (place->cpu >= 0 || (stake->pool && stake->pool->is_hybrid));
}

/* How long the kernel takes to give each of a stake's groups a turn; 0 unless it rotates them. */
static uint64_t stake_cycle(const struct stake *stake, const struct member *member)
{
    if (!stake->bid.rotates)
        return 0;
    const size_t per_group = member->group->n_members;
    const size_t own_turns = (stake->n_strands + per_group - 1) / per_group;
    const double share = stake->bid.claims[0].share;
    const size_t all_turns = share > 0 ? (size_t)lround(1 / share) : 0;

    return stake->pool->source->rotation * MAX(own_turns, all_turns);
}

static uint64_t place_read_clock(const struct stake *stake, const struct place *place)
{
    if (!stake->bid.on_task && !place->in_cgroup)
        return pmu_now(stake->lease->broker->pmu);
    if (!place->clock)
        return 0;
    kgroup_read(place->clock->group, 0);
    return place_is_filtered(stake, place) ? place->clock->running : place->clock->enabled;
}

/* How far `covered` falls short of `elapsed`, after using up what it was ahead before. */
static uint64_t lead_spend(uint64_t *lead, uint64_t covered, uint64_t elapsed)
{
    const uint64_t have = *lead + covered;

    *lead = time_since(elapsed, have);
    return time_since(have, elapsed);
}

static void tap_take_baseline(struct tap *tap, uint64_t clock)
{
    const struct member *member = tap->member;

    for (size_t e = 0; e < member->n_events; e++)
        tap->events[e].baseline = member->events[e].total;
    tap->enabled = member->enabled;
    tap->running = member->running;
    tap->breaks = member->breaks;
    tap->deaths = member->deaths;
    tap->clock = clock;
    tap->pending = 0;
    tap->stale = false;
}

static void tap_add(const struct stake *stake, struct tap *tap, struct window window)
{
    window.traps = stake->pool && stake->pool->kind == POOL_DEBUG;
    for (size_t e = 0; stake->lease->counting && e < tap->member->n_events; e++) {
        window.count = tap->stale ? 0 : tap->member->events[e].total - tap->events[e].baseline;
        tally_add(&tap->events[e].tally, &window);
    }
}

static uint32_t stake_why_lost(const struct stake *stake)
{
    if (!stake->pool)
        return stake->lease->uses_bpf ? PMUC_GAP_SWITCH : PMUC_GAP_CPU_OFFLINE;
    return stake->was_denied || stake->bid.is_denied ? PMUC_GAP_PREEMPTED : PMUC_GAP_OUTSIDER;
}

/* Only the turns that the broker or the kernel gives out are a fair sample of the target's time. */
struct window strand_window(const struct stake *stake, size_t strand, const struct member *member,
                            uint64_t running, struct shortfall shortfall)
{
    struct window window = {
        .running = running, .lost = shortfall.missing, .reasons = stake_why_lost(stake)};

    if (stake->bid.mode == BID_PINNED || !stake->pool)
        return window;

    const uint64_t stalls = pool_stalled_time(stake->pool);
    const uint64_t stalled =
        MIN(time_since(*shortfall.stalls_seen, stalls), shortfall.missing - shortfall.displaced);
    const uint64_t pinned = stake->met_pins && !stake->rotated ? shortfall.displaced : 0;

    *shortfall.stalls_seen = stalls;
    window.reasons = PMUC_GAP_NO_ROOM;
    if (stake->strands[strand].was_starved && !running)
        return window;
    window.lost = stalled + pinned;
    window.reasons = (stalled ? PMUC_GAP_STALL : 0U) | (pinned ? PMUC_GAP_TASK_PIN : 0U);
    window.missed = shortfall.missing - window.lost;
    window.cycle = stake_cycle(stake, member);
    /* An outsider's turns may be fair, or all the time that it pinned a counter. */
    window.blind = !stake->rotated && shortfall.displaced - pinned > window.missed / 2;
    return window;
}

static struct window tap_measure(const struct stake *stake, const struct place *place,
                                 struct tap *tap, uint64_t elapsed)
{
    const struct member *member = tap->member;
    const bool steady = member->on && member->breaks == tap->breaks;
    const uint64_t running = member->running - tap->running;
    const uint64_t covered =
        place_is_filtered(stake, place) ? running : MAX(running, member->enabled - tap->enabled);
    const bool died = member->deaths != tap->deaths || member->group->dead;
    uint64_t missing = covered - running;

    /* On a task the placeholder runs on every core type, but the clock only on this one. */
    if (stake->bid.on_task && stake->strands[tap - place->taps].is_placeholder)
        return (struct window){.running = elapsed};
    /*
     * A cgroup's pin cannot fail unseen. Its times can disagree: before Linux 6.2 each context
     * moves the cgroup's clock on as it switches.
     */
    if (place->in_cgroup && steady && (member->group->spec.pinned || member->group->spec.by_open))
        return (struct window){.running = covered};
    if (place->in_cgroup && !(place->clock && place->clock->on))
        missing += !member->on;
    else if (place->clock)
        missing += lead_spend(&tap->lead, covered, elapsed);
    else if (!stake->bid.on_task && !steady)
        missing += time_since(covered, elapsed);
    if (died && !missing && member->deaths != tap->deaths)
        missing = 1;
    if (died)
        return (struct window){.running = running,
                               .lost = missing,
                               .reasons = member->group->dead || place->offline
                                              ? PMUC_GAP_CPU_OFFLINE
                                              : PMUC_GAP_OUTSIDER};

    /* An event that is bound to CPUs has no time of its own for being enabled there. */
    const uint64_t displaced =
        place_is_filtered(stake, place) && steady ? missing : covered - running;
    struct window window = strand_window(stake, (size_t)(tap - place->taps), member, running,
                                         (struct shortfall){missing, displaced, &tap->stalls_seen});

    if (place->is_new && window.reasons == PMUC_GAP_OUTSIDER)
        window.reasons = PMUC_GAP_CPU_ONLINE;
    return window;
}

/* Has the pool look for outsiders where a place is. */
static void stake_suspect(const struct stake *stake, const struct place *place)
{
    if (!stake->pool)
        return;
    if (place->cpu >= 0)
        cpuset_add(&stake->pool->suspect, place->cpu);
    else
        cpuset_unite(&stake->pool->suspect, &stake->bid.cpus);
}

/* Flexible events that the plan has room for, yet that do not run, point to an outsider. */
static void tap_look_for_outsider(struct stake *stake, const struct place *place, struct tap *tap,
                                  const struct window *window)
{
    const struct member *member = tap->member;
    const uint64_t enabled =
        place_is_filtered(stake, place)
            ? (member->breaks == tap->breaks && member->on ? window->missed : 0)
            : member->enabled - tap->enabled;
    const uint64_t patience =
        stake->pool ? 3 * (stake_cycle(stake, member) + stake->pool->source->rotation) : 0;

    if (!stake->pool || stake->bid.mode != BID_FLEXIBLE || stake->met_pins)
        return;
    tap->idle = window->running ? 0 : tap->idle + enabled;
    if (tap->idle > patience && member->group->n_members > 1) {
        stake->crowded = true;
        tap->idle = 0;
    }
    if (tap->idle > patience || (!stake->rotated && window->running < enabled - enabled / 8))
        stake_suspect(stake, place);
}

/* The plan keeps a minimum share to within a few slices, so a larger debt is an outsider's. */
static void tap_audit_share(const struct stake *stake, struct tap *tap, const struct window *window)
{
    const double due = stake->bid.min_share / 100.0 * (double)(window->running + window->missed);
    const double limit = fmax(50 * MILLISECOND, 6 * stake->pool->pace.slice);

    tap->owed = fmin(fmax(tap->owed + due - (double)window->running, -limit), 1.5 * limit);
    if (window->running && !window->missed && !stake->bid.contended)
        tap->owed = 0;
    if (tap->owed > limit || tap->owed < limit / 2)
        tap->is_short = tap->owed > limit;
}

/* Returns true if time was lost that the plan did not mean to be. */
static bool tap_account(struct stake *stake, const struct place *place, struct tap *tap,
                        uint64_t clock, bool *ran)
{
    const struct member *member = tap->member;
    const uint64_t elapsed = time_since(tap->clock, clock);
    const bool meant_on = tap->was_wanted && member->wanted;

    tap->was_wanted = member->wanted;
    if (member->group->unreadable) {
        /* What it counted before it failed is still in there, to be had when it recovers. */
        tap->pending = MAX(elapsed, 1);
        stake->crowded |= stake->pool && stake->pool->kind == POOL_UNCORE &&
                          stake->bid.mode == BID_FLEXIBLE && !stake->pool->doubts_plan;
        return true;
    }
    const struct window window =
        tap->stale ? (struct window){.lost = MAX(elapsed, member->running - tap->running),
                                     .reasons = stake_why_lost(stake)}
                   : tap_measure(stake, place, tap, elapsed);

    tap_look_for_outsider(stake, place, tap, &window);
    if (stake->pool && stake->bid.min_share)
        tap_audit_share(stake, tap, &window);
    tap_add(stake, tap, window);
    *ran |= window.running > 0;
    tap_take_baseline(tap, clock);
    return tap->is_short || member->group->dead ||
           (window.lost && meant_on &&
            !(window.reasons & (PMUC_GAP_STALL | PMUC_GAP_TASK_PIN | PMUC_GAP_NO_ROOM)));
}

/*
 * A pinned clock can fail like any pin. In a task's child that shows only as falling behind the
 * guard or, while that is off, behind a flexible event, which cannot fail. `witness` is how long
 * the longest of those has been enabled since a read that followed the clock's. Returns whether
 * the clock has failed.
 */
static bool place_check_clock(struct stake *stake, struct place *place, uint64_t witness)
{
    struct member *clock = place->clock;

    if (!clock || !clock->group->spec.pinned)
        return false;
    const uint64_t since = place->clock_seen;
    bool failed = clock->breaks != place->clock_breaks;

    place->clock_seen = clock->enabled;
    if (stake->guard) {
        failed |= lead_spend(&place->guard_lead, clock->enabled - since,
                             stake->guard->enabled - place->guard_seen) > 0;
        place->guard_seen = stake->guard->enabled;
    }
    if (stake->guard && !stake->guard->on && witness > clock->enabled - since) {
        kgroup_read(clock->group, 0);
        failed |= witness > clock->enabled - since;
    }
    place->clock_breaks = clock->breaks;
    if (failed) {
        gaps_add(&stake->lease->gaps, stake->lease, PMUC_GAP_OUTSIDER);
        kgroup_revive(clock->group);
    }
    return failed;
}

static void place_rebase_clock(const struct stake *stake, struct place *place)
{
    const uint64_t clock = place_read_clock(stake, place);

    for (size_t s = 0; s < stake->n_strands; s++) {
        if (place->taps[s].pending)
            continue;
        place->taps[s].clock = clock;
        place->taps[s].lead = 0;
    }
}

/* A sleeping target cannot show that its pins run again, so the pool has to vouch for them. */
static bool stake_has_room_again(const struct stake *stake)
{
    struct cpuset cpus;

    if (!stake->pool || !stake->bid.on_task ||
        cpuset_overlaps(&stake->pool->suspect, &stake->bid.cpus))
        return false;
    pool_outside_cpus(stake->pool, &cpus);
    if (!cpuset_overlaps(&cpus, &stake->bid.cpus))
        return true;

    /* The NMI watchdog is an outsider that stays. */
    const struct market *market = pool_market(stake->pool);
    return market && admit_all_granted(market);
}

static void place_check_sentinel(const struct stake *stake, struct place *place, uint64_t epoch)
{
    kgroup_read(place->sentinel->group, epoch);
    if (place->sentinel->deaths == place->sentinel_deaths)
        return;
    for (size_t s = 0; s < stake->n_strands; s++)
        kgroup_read(place->taps[s].member->group, epoch);
    place_bury(stake, place);
}

static void place_account(struct stake *stake, struct place *place, uint64_t epoch)
{
    const uint64_t clock = place_read_clock(stake, place);
    uint64_t witness = 0;
    bool losing = false, ran = false, broken = false;

    if (place->sentinel)
        place_check_sentinel(stake, place, epoch);

    for (size_t s = 0; s < stake->n_strands; s++) {
        struct tap *tap = &place->taps[s];

        kgroup_read(tap->member->group, epoch);
        if (!place->switched && tap->was_wanted && !tap->pending && !tap->stale &&
            !stake->strands[s].is_placeholder)
            witness = MAX(witness, tap->member->enabled - tap->witnessed);
        tap->witnessed = tap->member->enabled;
        broken |= tap->member->breaks != tap->breaks;
        /* The meter cannot tell a dead event from one that has nothing to count. */
        if (stake->strands[s].wiring && tap->member->deaths != tap->deaths)
            gaps_add(&stake->lease->gaps, stake->lease, PMUC_GAP_CPU_OFFLINE);
        place->offline |= tap->member->group->dead;
        if (tap->member->group->dead && cpuset_has(&stake->lease->broker->online_cpus, place->cpu))
            stake->lease->broker->cpus_are_stale = stake->lease->broker->unsettled = true;
        if (!tap_account(stake, place, tap, clock, &ran))
            continue;
        losing = true;
        if (stake->bid.on_task)
            kgroup_revive(tap->member->group);
    }
    losing |= place_check_clock(stake, place, witness);
    place->switched = stake->switching;
    place->is_new &= !ran;
    if (losing && !place->offline)
        stake_suspect(stake, place);
    if (place->clock && stake->bid.mode == BID_PINNED && (losing || broken))
        place_rebase_clock(stake, place);
    if (losing != place->losing && (losing || ran || stake_has_room_again(stake))) {
        place->losing = losing;
        stake->troubled = true;
    }
}

void stake_account(struct stake *stake, uint64_t epoch)
{
    if (!stake->is_open)
        return;
    /* A switch is spared this read: the guard's totals will tell the next account as much. */
    if (stake->guard && stake->guard->on && !stake->switching)
        kgroup_read(stake->guard->group, 0);
    for (size_t p = 0; p < stake->n_places; p++)
        place_account(stake, &stake->places[p], epoch);
    if (stake->lease->uses_bpf && (stake->bid.contended || stake->switching))
        portions_account(stake->lease, epoch);
    stake->met_pins = stake->bid.meets_pins;
    stake->rotated = stake->bid.rotates;
    stake->was_denied = stake->bid.is_denied;
    for (size_t s = 0; s < stake->n_strands; s++)
        stake->strands[s].was_starved = stake->bid.claims[s].share == 0;
    stake_check_exec(stake);
    if (stake->fold.is_folded && (stake->troubled || stake->crowded))
        stake_unfold(stake);
}

void stake_sample(struct stake *stake, uint64_t epoch)
{
    struct place *place = stake->places;

    if (!stake->bid.on_task || place_is_filtered(stake, place) || stake->awaits_exec) {
        stake_account(stake, epoch);
        return;
    }
    /* All is enabled, so the events keep their own time; the next account reads the clock. */
    for (size_t s = 0; s < stake->n_strands; s++) {
        struct tap *tap = &place->taps[s];
        bool ran = false;

        kgroup_read(tap->member->group, epoch);
        if (!tap->pending && !tap->stale && tap->member->breaks == tap->breaks &&
            !tap->member->group->unreadable)
            tap_account(stake, place, tap, tap->clock, &ran);
    }
}

void stake_brief_witnesses(struct stake *stake)
{
    if (!stake->is_open || !stake->guard || stake->guard->on)
        return;
    stake_account(stake, ++stake->lease->broker->epoch);
    for (size_t p = 0; p < stake->n_places; p++)
        stake->places[p].switched = false;
}

void place_rebase(struct stake *stake, struct place *place, uint64_t epoch)
{
    if (place->clock && place->clock->group->spec.pinned) {
        kgroup_read(place->clock->group, 0);
        place->clock_seen = place->clock->enabled;
        place->clock_breaks = place->clock->breaks;
        place->switched = false;
    }
    for (size_t s = 0; s < stake->n_strands; s++) {
        struct tap *tap = &place->taps[s];

        kgroup_read(tap->member->group, epoch);
        tap_take_baseline(tap, 0);
        tap->witnessed = tap->enabled;
        tap->stalls_seen = stake->pool ? pool_stalled_time(stake->pool) : 0;
        tap->stale = tap->member->group->unreadable;
        tap->was_wanted = tap->member->wanted;
    }
    place_rebase_clock(stake, place);
}

void stake_rebase_guard(const struct stake *stake)
{
    kgroup_read(stake->guard->group, 0);
    for (size_t p = 0; p < stake->n_places; p++) {
        stake->places[p].guard_lead = 0;
        stake->places[p].guard_seen = stake->guard->enabled;
    }
}

void stake_rebase(struct stake *stake)
{
    const uint64_t epoch = ++stake->lease->broker->epoch;

    for (size_t s = 0; stake->pool && s < stake->n_strands; s++)
        stake->strands[s].was_starved = stake->bid.claims[s].share == 0;
    for (size_t p = 0; p < stake->n_places; p++)
        place_rebase(stake, &stake->places[p], epoch);
    if (!stake->guard)
        return;
    stake_rebase_guard(stake);
    for (size_t p = 0; stake->guard->on && p < stake->n_places; p++) {
        struct place *place = &stake->places[p];

        /* The guard is held to the clock's later read, which the events' baselines precede. */
        place->clock_seen = place->clock->enabled;
        place->switched = true;
    }
}

void stake_write_off(struct stake *stake)
{
    for (size_t p = 0; p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            struct tap *tap = &stake->places[p].taps[s];

            if (!tap->pending)
                continue;
            tap->stale = true;
            tap_add(stake, tap,
                    (struct window){.lost = tap->pending, .reasons = stake_why_lost(stake)});
            tap->clock += tap->pending;
            tap->pending = 0;
        }
    }
}

void stake_zero(struct stake *stake)
{
    for (size_t p = 0; p < stake->n_places; p++)
        for (size_t s = 0; s < stake->n_strands; s++)
            for (size_t e = 0; e < stake->strands[s].n_events; e++)
                stake->places[p].taps[s].events[e].tally = (struct tally){0};
}
