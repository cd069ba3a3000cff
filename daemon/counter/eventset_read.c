/* SPDX-License-Identifier: MIT */
#include "daemon/counter/eventset_read.h"

#include <math.h>
#include <sys/param.h>

#include "daemon/base/time.h"
#include "daemon/counter/bpf_slots.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/perf_group.h"
#include "daemon/counter/perf_group_switch.h"

/* The first rotation after the broker shortens the interval can still come a whole tick later. */
#define LONGEST_TICK (10 * MILLISECOND)

/*
 * Returns whether the events' time_enabled is too long to use. A task's event that is bound to some
 * CPUs counts as enabled while the task runs on the others too.
 */
static bool eventset_cpu_is_filtered(const struct eventset *set, const struct eventset_cpu *on_cpu)
{
    return set->demand.on_task && (on_cpu->cpu >= 0 || set->spec.is_hybrid);
}

/*
 * Returns how long the kernel takes to rotate through all groups, or 0 if it does not rotate them.
 */
static uint64_t eventset_cycle(const struct eventset *set, const struct group_counter *counter)
{
    if (!set->rotated)
        return 0;
    const size_t per_group = counter->perf_group->n_counters;
    const size_t own_turns = (set->n_groups + per_group - 1) / per_group;
    const double share = set->share > 0 ? set->share : set->allocation.groups[0].share;
    const size_t all_turns = share > 0 ? (size_t)lround(1 / share) : 0;

    return set->spec.times->rotation * MAX(own_turns, all_turns);
}

static uint64_t eventset_cpu_read_clock(const struct eventset *set,
                                        const struct eventset_cpu *on_cpu)
{
    if (!set->demand.on_task && !on_cpu->in_cgroup)
        return pmu_now(set->spec.context->backend->pmu);
    if (!on_cpu->ref_clock)
        return 0;
    perf_group_read(on_cpu->ref_clock->perf_group, 0);
    return eventset_cpu_is_filtered(set, on_cpu) ? on_cpu->ref_clock->running
                                                 : on_cpu->ref_clock->enabled;
}

/*
 * Returns how far `covered` falls short of `elapsed`. `*ahead` carries any surplus from one call to
 * the next, where it offsets a shortfall.
 */
static uint64_t shortfall_after_credit(uint64_t *ahead, uint64_t covered, uint64_t elapsed)
{
    const uint64_t have = *ahead + covered;

    *ahead = time_since(elapsed, have);
    return time_since(have, elapsed);
}

static void group_reader_take_baseline(struct group_reader *reader, uint64_t clock)
{
    const struct group_counter *counter = reader->counter;

    for (size_t e = 0; e < counter->n_events; e++)
        reader->events[e].baseline = counter->events[e].total;
    reader->enabled = counter->enabled;
    reader->running = counter->running;
    reader->stops = counter->stops;
    reader->losses = counter->losses;
    reader->clock = clock;
    reader->pending = 0;
    reader->stale = false;
}

static void group_reader_add(const struct eventset *set, struct group_reader *reader,
                             struct window window)
{
    window.traps = set->spec.by_open;
    for (size_t e = 0; set->counting && e < reader->counter->n_events; e++) {
        window.count =
            reader->stale ? 0 : reader->counter->events[e].total - reader->events[e].baseline;
        estimate_add(&reader->events[e].estimate, &window);
    }
}

static uint32_t eventset_why_lost(const struct eventset *set)
{
    if (!eventset_has_pool(set))
        return set->uses_bpf ? PMUC_GAP_SWITCH : PMUC_GAP_CPU_OFFLINE;
    if (set->exceeds_budget || set->exceeded_budget)
        return PMUC_GAP_CPUSET;
    return set->was_denied || set->allocation.is_denied ? PMUC_GAP_PREEMPTED : PMUC_GAP_OUTSIDER;
}

/*
 * Only time missed through the broker's slices or the kernel's rotation can be scaled for, because
 * only then is the counted time a fair sample. Other missing time is lost.
 */
struct window eventset_window(const struct eventset *set, size_t group,
                              const struct group_counter *counter, uint64_t running,
                              struct shortfall shortfall)
{
    struct window window = {
        .running = running, .lost = shortfall.missing, .reasons = eventset_why_lost(set)};

    if (set->demand.mode == DEMAND_PINNED || !eventset_has_pool(set) || set->exceeds_budget)
        return window;

    const uint64_t stalls = eventset_stalled_time(set);
    const uint64_t off = shortfall.missing - shortfall.displaced;
    /*
     * The kernel keeps rotating while the broker is stalled, so a brief pause to repack is no loss.
     */
    const uint64_t stalled = set->rotated && !slice_times_exceeded_by(set->spec.times, off)
                                 ? 0
                                 : MIN(time_since(*shortfall.stalls_seen, stalls), off);
    const uint64_t pinned = set->met_pins && !set->rotated ? shortfall.displaced : 0;

    *shortfall.stalls_seen = stalls;
    window.reasons = PMUC_GAP_NO_ROOM;
    if (set->groups[group].was_starved && !running)
        return window;
    window.lost = stalled + pinned;
    window.reasons = (stalled ? PMUC_GAP_STALL : 0U) | (pinned ? PMUC_GAP_TASK_PIN : 0U);
    window.missed = shortfall.missing - window.lost;
    window.cycle = eventset_cycle(set, counter);
    /*
     * An outsider may have rotated fairly with the group, or pinned a counter for one long span.
     * The missed time may therefore be unlike the counted time.
     */
    window.blind = !set->rotated && shortfall.displaced - pinned > window.missed / 2;
    return window;
}

static struct window group_reader_measure(const struct eventset *set,
                                          const struct eventset_cpu *on_cpu,
                                          struct group_reader *reader, uint64_t elapsed)
{
    const struct group_counter *counter = reader->counter;
    const bool steady = counter->on && counter->stops == reader->stops;
    const uint64_t running = counter->running - reader->running;
    const uint64_t covered = eventset_cpu_is_filtered(set, on_cpu)
                                 ? running
                                 : MAX(running, counter->enabled - reader->enabled);
    const bool was_lost = counter->losses != reader->losses || counter->perf_group->is_offline;
    uint64_t missing = covered - running;

    /*
     * A task's placeholder runs on every core type, but its reference clock runs only on this one.
     * The clock's time is therefore used.
     */
    if (set->demand.on_task && set->groups[reader - on_cpu->readers].is_placeholder)
        return (struct window){.running = elapsed};
    /*
     * A cgroup's pin cannot fail unseen, so its own time is trusted. The reference clock may
     * disagree, because before Linux 6.2 each perf context advances the cgroup's time at a switch.
     */
    if (on_cpu->in_cgroup && steady &&
        (counter->perf_group->spec.pinned || counter->perf_group->spec.by_open))
        return (struct window){.running = covered};
    if (on_cpu->in_cgroup && !(on_cpu->ref_clock && on_cpu->ref_clock->on))
        missing += !counter->on;
    else if (on_cpu->ref_clock)
        missing += shortfall_after_credit(&reader->ahead, covered, elapsed);
    else if (!set->demand.on_task && !steady)
        missing += time_since(covered, elapsed);
    if (was_lost && !missing && counter->losses != reader->losses)
        missing = 1;
    if (was_lost)
        return (struct window){.running = running,
                               .lost = missing,
                               .reasons = counter->perf_group->is_offline || on_cpu->offline
                                              ? PMUC_GAP_CPU_OFFLINE
                                          : set->is_restored ? PMUC_GAP_RESTART
                                                             : PMUC_GAP_OUTSIDER};
    if (on_cpu->cpu >= 0 && !cpuset_has(set->demand.cpus, on_cpu->cpu))
        return (struct window){.running = running, .lost = missing, .reasons = PMUC_GAP_CPUSET};

    /*
     * An event that is bound to CPUs does not report how long it was enabled on just those, so all
     * the time that it missed while on counts as displaced.
     */
    const uint64_t displaced =
        eventset_cpu_is_filtered(set, on_cpu) && steady ? missing : covered - running;
    struct window window =
        eventset_window(set, (size_t)(reader - on_cpu->readers), counter, running,
                        (struct shortfall){missing, displaced, &reader->stalls_seen});

    if (on_cpu->is_new && window.reasons == PMUC_GAP_OUTSIDER)
        window.reasons = PMUC_GAP_CPU_ONLINE;
    return window;
}

static void read_result_suspect(struct read_result *result, const struct eventset *set,
                                const struct eventset_cpu *on_cpu)
{
    if (on_cpu->cpu >= 0)
        cpuset_add(&result->suspect_cpus, on_cpu->cpu);
    else
        cpuset_unite(&result->suspect_cpus, set->demand.cpus);
}

/* If flexible events that the plan has room for do not run, an outsider has the counters. */
static void group_reader_look_for_outsider(const struct eventset *set,
                                           const struct eventset_cpu *on_cpu,
                                           struct group_reader *reader, const struct window *window,
                                           struct read_result *result)
{
    const struct group_counter *counter = reader->counter;
    const uint64_t enabled =
        eventset_cpu_is_filtered(set, on_cpu)
            ? (counter->stops == reader->stops && counter->on ? window->missed : 0)
            : counter->enabled - reader->enabled;

    if (!eventset_has_pool(set) || set->demand.mode != DEMAND_FLEXIBLE || set->met_pins)
        return;
    const uint64_t idle_max =
        3 * (eventset_cycle(set, counter) + set->spec.times->rotation) + LONGEST_TICK;

    reader->idle = window->running ? 0 : reader->idle + enabled;
    if (reader->idle > idle_max && perf_group_is_pack(counter->perf_group)) {
        result->crowded = true;
        reader->idle = 0;
    }
    if (reader->idle > idle_max || (!set->rotated && window->running < enabled - enabled / 8))
        read_result_suspect(result, set, on_cpu);
}

/*
 * The plan keeps a minimum share to within a few slices, so an outsider caused any larger deficit.
 */
static void group_reader_check_min_share(const struct eventset *set, struct group_reader *reader,
                                         const struct window *window)
{
    const double due = set->demand.min_share / 100.0 * (double)(window->running + window->missed);
    const double limit = fmax(50 * MILLISECOND, 6 * set->spec.times->slice);

    reader->owed = fmin(fmax(reader->owed + due - (double)window->running, -limit), 1.5 * limit);
    if (window->running && !window->missed && !set->allocation.contended)
        reader->owed = 0;
    if (reader->owed > limit || reader->owed < limit / 2)
        reader->is_short = reader->owed > limit;
}

/* Returns true if the group lost time that the plan had given it. */
static bool group_reader_update(struct eventset *set, const struct eventset_cpu *on_cpu,
                                struct group_reader *reader, uint64_t clock, bool *ran,
                                struct read_result *result)
{
    const struct group_counter *counter = reader->counter;
    const uint64_t elapsed = time_since(reader->clock, clock);
    const bool meant_on = reader->was_wanted && counter->wanted;

    reader->was_wanted = counter->wanted;
    if (counter->perf_group->unreadable) {
        /* The group keeps its earlier counts, and a read after it recovers will get them. */
        reader->pending = MAX(elapsed, 1);
        result->is_unreadable = true;
        return true;
    }
    const struct window window =
        reader->stale ? (struct window){.lost = MAX(elapsed, counter->running - reader->running),
                                        .reasons = eventset_why_lost(set)}
                      : group_reader_measure(set, on_cpu, reader, elapsed);

    group_reader_look_for_outsider(set, on_cpu, reader, &window, result);
    if (eventset_has_pool(set) && set->demand.min_share)
        group_reader_check_min_share(set, reader, &window);
    group_reader_add(set, reader, window);
    *ran |= window.running > 0;
    group_reader_take_baseline(reader, clock);
    return reader->is_short || counter->perf_group->is_offline ||
           (window.lost && meant_on &&
            !(window.reasons &
              (PMUC_GAP_STALL | PMUC_GAP_TASK_PIN | PMUC_GAP_NO_ROOM | PMUC_GAP_RESTART)));
}

/*
 * Returns whether a pinned reference clock has failed. In a task's child, a failure shows only as
 * falling behind the backup clock or behind a flexible event, neither of which can fail.
 * `flexible_enabled` is the longest time that a flexible event has been enabled since the last
 * check.
 */
static bool eventset_cpu_check_clock(struct eventset *set, struct eventset_cpu *on_cpu,
                                     uint64_t flexible_enabled)
{
    struct group_counter *clock = on_cpu->ref_clock;

    if (!clock || !clock->perf_group->spec.pinned)
        return false;
    const uint64_t since = on_cpu->clock_seen;
    bool failed = clock->stops != on_cpu->clock_stops;

    on_cpu->clock_seen = clock->enabled;
    if (set->backup_clock) {
        failed |= shortfall_after_credit(&on_cpu->backup_ahead, clock->enabled - since,
                                         set->backup_clock->enabled - on_cpu->backup_seen) > 0;
        on_cpu->backup_seen = set->backup_clock->enabled;
    }
    if (set->backup_clock && !set->backup_clock->on && flexible_enabled > clock->enabled - since) {
        perf_group_read(clock->perf_group, 0);
        failed |= flexible_enabled > clock->enabled - since;
    }
    on_cpu->clock_stops = clock->stops;
    if (failed) {
        gaps_add(set->spec.gaps, set->counting,
                 set->is_restored ? PMUC_GAP_RESTART : PMUC_GAP_OUTSIDER);
        perf_group_reenable(clock->perf_group);
    }
    return failed;
}

static void eventset_cpu_rebase_clock(const struct eventset *set, struct eventset_cpu *on_cpu)
{
    const uint64_t clock = eventset_cpu_read_clock(set, on_cpu);

    for (size_t g = 0; g < set->n_groups; g++) {
        if (on_cpu->readers[g].pending)
            continue;
        on_cpu->readers[g].clock = clock;
        on_cpu->readers[g].ahead = 0;
    }
}

static void eventset_cpu_check_hotplug(const struct eventset *set, struct eventset_cpu *on_cpu,
                                       uint64_t epoch)
{
    perf_group_read(on_cpu->hotplug_clock->perf_group, epoch);
    if (on_cpu->hotplug_clock->losses == on_cpu->hotplug_losses)
        return;
    for (size_t g = 0; g < set->n_groups; g++)
        perf_group_read(on_cpu->readers[g].counter->perf_group, epoch);
    eventset_cpu_close_offline(set, on_cpu);
}

static void eventset_cpu_read(struct eventset *set, struct eventset_cpu *on_cpu, uint64_t epoch,
                              struct read_result *result)
{
    const uint64_t clock = eventset_cpu_read_clock(set, on_cpu);
    uint64_t flexible_enabled = 0;
    bool losing = false, ran = false, has_stopped = false;

    if (on_cpu->hotplug_clock)
        eventset_cpu_check_hotplug(set, on_cpu, epoch);

    for (size_t g = 0; g < set->n_groups; g++) {
        struct group_reader *reader = &on_cpu->readers[g];

        perf_group_read(reader->counter->perf_group, epoch);
        group_counter_start_bpf(reader->counter); /* retries an attach that has failed */
        if (!on_cpu->switched && reader->was_wanted && !reader->pending && !reader->stale &&
            !set->groups[g].is_placeholder)
            flexible_enabled =
                MAX(flexible_enabled, reader->counter->enabled - reader->enabled_at_check);
        reader->enabled_at_check = reader->counter->enabled;
        has_stopped |= reader->counter->stops != reader->stops;
        /*
         * To the BPF counter, an event on an offline CPU seems to count nothing, so add a gap here.
         */
        if (set->groups[g].bpf_slots && reader->counter->losses != reader->losses)
            gaps_add(set->spec.gaps, set->counting,
                     set->is_restored ? PMUC_GAP_RESTART : PMUC_GAP_CPU_OFFLINE);
        on_cpu->offline |= reader->counter->perf_group->is_offline;
        if (reader->counter->perf_group->is_offline &&
            cpuset_has(&set->spec.context->backend->online_cpus, on_cpu->cpu))
            result->cpu_was_offline = true;
        if (!group_reader_update(set, on_cpu, reader, clock, &ran, result))
            continue;
        losing = true;
        if (set->demand.on_task)
            perf_group_reenable(reader->counter->perf_group);
    }
    losing |= eventset_cpu_check_clock(set, on_cpu, flexible_enabled);
    on_cpu->switched = set->switching;
    on_cpu->is_new &= !ran;
    if (losing && !on_cpu->offline)
        read_result_suspect(result, set, on_cpu);
    if (on_cpu->ref_clock && set->demand.mode == DEMAND_PINNED && (losing || has_stopped))
        eventset_cpu_rebase_clock(set, on_cpu);
    on_cpu->awaits_room =
        on_cpu->losing && !losing && !ran && cpuset_is_empty(&result->suspect_cpus);
    result->awaits_room |= on_cpu->awaits_room;
    if (losing != on_cpu->losing && (losing || ran)) {
        on_cpu->losing = losing;
        result->health_changed = true;
    }
}

struct read_result eventset_read(struct eventset *set, uint64_t epoch)
{
    struct read_result result = {0};

    /* A switch does not read the backup clock, because the next full read sees the same totals. */
    if (set->backup_clock && set->backup_clock->on && !set->switching)
        perf_group_read(set->backup_clock->perf_group, 0);
    for (size_t c = 0; c < set->n_cpus; c++)
        eventset_cpu_read(set, &set->cpus[c], epoch, &result);
    return result;
}

void eventset_end_read(struct eventset *set)
{
    set->is_restored = false;
    set->met_pins = set->allocation.meets_pins;
    set->rotated = set->allocation.rotates;
    set->share = set->rotated ? set->allocation.groups[0].share : 0;
    set->was_denied = set->allocation.is_denied;
    set->exceeded_budget = set->exceeds_budget;
    for (size_t g = 0; g < set->n_groups; g++)
        set->groups[g].was_starved = set->allocation.groups[g].share == 0;
    eventset_check_exec(set);
}

void eventset_confirm_room(struct eventset *set)
{
    for (size_t c = 0; c < set->n_cpus; c++)
        set->cpus[c].losing &= !set->cpus[c].awaits_room;
}

bool eventset_can_read_quickly(const struct eventset *set)
{
    return set->demand.on_task && !eventset_cpu_is_filtered(set, set->cpus) && !set->awaits_exec;
}

struct read_result eventset_read_quickly(struct eventset *set, uint64_t epoch)
{
    struct eventset_cpu *on_cpu = set->cpus;
    struct read_result result = {0};

    /* All groups stay enabled, so their own times can be trusted until the next full read. */
    for (size_t g = 0; g < set->n_groups; g++) {
        struct group_reader *reader = &on_cpu->readers[g];
        bool ran = false;

        perf_group_read(reader->counter->perf_group, epoch);
        if (!reader->pending && !reader->stale && reader->counter->stops == reader->stops &&
            !reader->counter->perf_group->unreadable)
            group_reader_update(set, on_cpu, reader, reader->clock, &ran, &result);
    }
    return result;
}

void eventset_cpu_rebase(struct eventset *set, struct eventset_cpu *on_cpu, uint64_t epoch)
{
    if (on_cpu->ref_clock && on_cpu->ref_clock->perf_group->spec.pinned) {
        perf_group_read(on_cpu->ref_clock->perf_group, 0);
        on_cpu->clock_seen = on_cpu->ref_clock->enabled;
        on_cpu->clock_stops = on_cpu->ref_clock->stops;
        on_cpu->switched = false;
    }
    for (size_t g = 0; g < set->n_groups; g++) {
        struct group_reader *reader = &on_cpu->readers[g];

        perf_group_read(reader->counter->perf_group, epoch);
        group_reader_take_baseline(reader, 0);
        reader->enabled_at_check = reader->enabled;
        reader->stalls_seen = eventset_stalled_time(set);
        reader->stale = reader->counter->perf_group->unreadable;
        reader->was_wanted = reader->counter->wanted;
    }
    eventset_cpu_rebase_clock(set, on_cpu);
}

void eventset_rebase_backup_clock(const struct eventset *set)
{
    perf_group_read(set->backup_clock->perf_group, 0);
    for (size_t c = 0; c < set->n_cpus; c++) {
        set->cpus[c].backup_ahead = 0;
        set->cpus[c].backup_seen = set->backup_clock->enabled;
    }
}

void eventset_rebase(struct eventset *set)
{
    const uint64_t epoch = ++set->spec.context->epoch;

    for (size_t g = 0; eventset_has_pool(set) && g < set->n_groups; g++)
        set->groups[g].was_starved = set->allocation.groups[g].share == 0;
    for (size_t c = 0; c < set->n_cpus; c++)
        eventset_cpu_rebase(set, &set->cpus[c], epoch);
    if (!set->backup_clock)
        return;
    eventset_rebase_backup_clock(set);
    for (size_t c = 0; set->backup_clock->on && c < set->n_cpus; c++) {
        struct eventset_cpu *on_cpu = &set->cpus[c];

        /*
         * The reference clock was read again after the events. The next check against the backup
         * clock must start from that later value.
         */
        on_cpu->clock_seen = on_cpu->ref_clock->enabled;
        on_cpu->switched = true;
    }
}

void eventset_write_off(struct eventset *set)
{
    for (size_t c = 0; c < set->n_cpus; c++) {
        for (size_t g = 0; g < set->n_groups; g++) {
            struct group_reader *reader = &set->cpus[c].readers[g];

            if (!reader->pending)
                continue;
            reader->stale = true;
            group_reader_add(
                set, reader,
                (struct window){.lost = reader->pending, .reasons = eventset_why_lost(set)});
            reader->clock += reader->pending;
            reader->pending = 0;
        }
    }
}

void eventset_zero(struct eventset *set)
{
    for (size_t c = 0; c < set->n_cpus; c++)
        for (size_t g = 0; g < set->n_groups; g++)
            for (size_t e = 0; e < set->groups[g].n_events; e++)
                set->cpus[c].readers[g].events[e].estimate = (struct estimate){0};
}
