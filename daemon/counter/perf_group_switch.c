/* SPDX-License-Identifier: MIT */
#include "daemon/counter/perf_group_switch.h"

#include "daemon/base/time.h"
#include "daemon/counter/bpf_slots.h"
#include "daemon/counter/group_fds.h"
#include "daemon/counter/perf_group.h"

static bool perf_group_enable_at(struct perf_group *group, size_t index, bool on)
{
    struct pmu *pmu = group->spec.backend->pmu;
    /*
     * A child that is being forked can miss an ioctl. It seldom misses two in a row, so the ioctl
     * is repeated where a miss would matter.
     */
    const int rounds =
        group->spec.target && group->spec.target->inherit && (group->spec.pinned || index > 0) ? 2
                                                                                               : 1;

    bool done = true;

    perf_group_note_switch(group);
    for (int round = 0; round < rounds; round++)
        for (size_t f = 0; f < group->n_fds; f++)
            done &= pmu->ops->enable(pmu, group->fds[f].events[index].handle, on) == 0;
    return done;
}

/* Reopens the group on the target's living tasks. A child that is missed shows as lost time. */
static void perf_group_reopen(struct perf_group *group)
{
    struct tasks *tasks = group->spec.backend->tasks;
    struct target *target = group->spec.target;
    const pid_t *list = NULL;
    size_t n = 0;
    struct errmsg ignored;

    perf_group_close(group);
    group->was_reopened = true;
    if (!target) {
        perf_group_open(group, NULL, 0);
        return;
    }
    for (int tries = 3; tries-- > 0;) {
        int result = tasks->ops->list(tasks, target, &list, &n);

        if (!result)
            result = perf_group_open(group, list, n);
        if (!result)
            result = tasks->ops->check_new_tasks(tasks, target, &ignored);
        if (result == NEW_NOTHING || (result > 0 && !tries))
            return;
        perf_group_close(group);
        if (result < 0 && result != -ECHILD && result != -EAGAIN)
            return;
    }
}

static bool perf_group_any(const struct perf_group *group, bool wanted, bool on)
{
    for (size_t c = 0; c < group->n_counters; c++)
        if (group->counters[c]->wanted == wanted && group->counters[c]->on == on)
            return true;
    return false;
}

static void perf_group_switch_siblings(struct perf_group *group, bool on)
{
    for (size_t c = 0; group->has_dummy && c < group->n_counters; c++) {
        struct group_counter *counter = group->counters[c];

        if (counter->wanted != on || counter->events_enabled == on)
            continue;
        for (size_t e = 0; e < counter->n_events; e++)
            perf_group_enable_at(group, counter->offset + e, on);
        counter->events_enabled = on;
    }
}

void perf_group_disable(struct perf_group *group, uint64_t epoch)
{
    if (!perf_group_any(group, false, true))
        return;
    perf_group_note_switch(group);
    for (size_t c = 0; c < group->n_counters; c++)
        if (!group->counters[c]->wanted)
            group_counter_stop_bpf(group->counters[c]);
    if (group->spec.by_open) {
        perf_group_read(group, epoch);
        perf_group_close(group);
    } else if (group->spec.on_exec) {
        perf_group_reopen(group); /* disabling would not stop the exec from enabling it */
    } else if (perf_group_is_wanted(group)) {
        perf_group_read(group, epoch);
        perf_group_switch_siblings(group, false);
    } else {
        const bool stopped = perf_group_enable_at(group, 0, false);

        group->leader_on = false;
        perf_group_read_all(group);
        group->has_stale_counts = group->unreadable || !stopped;
        group->unreadable = false;
    }
    for (size_t c = 0; c < group->n_counters; c++)
        if (!group->counters[c]->wanted)
            group_counter_set_on(group->counters[c], false);
}

void perf_group_enable(struct perf_group *group)
{
    const bool starting = perf_group_any(group, true, false);

    if (starting && group->has_stale_counts && !group->spec.target)
        perf_group_close(group);
    if (group->is_open ? starting && group->spec.on_exec : starting || !group->spec.by_open) {
        perf_group_reopen(group);
        return;
    }
    if (!starting)
        return;
    perf_group_switch_siblings(group, false);
    perf_group_switch_siblings(group, true);
    if (group->leader_on) {
        perf_group_read_all(group); /* gets starting values for the counters just enabled */
    } else {
        perf_group_enable_at(group, 0, true);
        group->leader_on = true;
        group->read_at = pmu_now(group->spec.backend->pmu);
        if (group->has_stale_counts)
            perf_group_read_all(group);
        group->has_stale_counts = false;
    }
    for (size_t c = 0; group->is_open && c < group->n_counters; c++)
        group_counter_set_on(group->counters[c], group->counters[c]->wanted);
}

/*
 * Enables `fresh` beside a CPU-wide group's current descriptors. If both run, the totals pass from
 * the old descriptors to `fresh` at one read. If `fresh` displaces the old group, the running time
 * of `fresh` makes up for the time that the old group missed.
 */
static int perf_group_change_over(const struct perf_group *group, struct group_fds *fresh)
{
    struct pmu *pmu = group->spec.backend->pmu;
    struct group_fds *old = group->fds;
    struct pmu_reading first;
    int error = group_fds_read(group, old, true);
    const uint64_t missed_before = time_since(old->running, old->enabled);

    if (!error)
        error = pmu->ops->enable(pmu, fresh->events[0].handle, true);
    if (!error)
        error = pmu->ops->read(pmu, old->events[0].handle, &first);
    if (!error)
        error = group_fds_read(group, old, true);
    if (error)
        return error;

    const bool pushed_off = old->running == first.running;
    const uint64_t missed = time_since(missed_before, time_since(old->running, old->enabled));

    error = group_fds_read(group, fresh, pushed_off);
    if (error || !pushed_off)
        return error ? error : group_fds_read(group, old, true);
    for (size_t c = 0; c < group->n_counters; c++)
        if (group->counters[c]->on)
            group->counters[c]->enabled -= missed < fresh->running ? missed : fresh->running;
    return 0;
}

void perf_group_repin(struct perf_group *group, bool pinned, bool overlap)
{
    struct group_fds fresh;

    group->spec.pinned = pinned;
    if (overlap && group->leader_on && group_fds_open(group, &fresh, -1, PMU_DISABLED) == 0) {
        if (perf_group_change_over(group, &fresh) == 0) {
            struct group_fds old = group->fds[0];

            /* The new descriptors are saved first, so that a crash here costs a pin nothing. */
            perf_group_detach_bpf(group);
            group->fds[0] = fresh;
            group->read_at = pmu_now(group->spec.backend->pmu);
            saver_save_now(group->spec.backend->saver, &group->saved);
            perf_group_note_change(group);
            group_fds_close(group, &old, group->width);
            for (size_t c = 0; c < group->n_counters; c++)
                group_counter_start_bpf(group->counters[c]);
            return;
        }
        group_fds_close(group, &fresh, group->width);
    }
    perf_group_read(group, 0);
    perf_group_close(group);
}

void perf_group_reenable(struct perf_group *group)
{
    if (group->leader_on && !group->spec.on_exec)
        perf_group_enable_at(group, 0, true);
}

void perf_group_note_exec(struct perf_group *group)
{
    group->spec.on_exec = false;
    /* The exec may have been a child's, and enabling the group would also count its parent. */
    if (group->was_reopened)
        perf_group_reenable(group);
}

bool perf_group_start_shift(struct perf_group *group)
{
    if (!group->is_open || group->leader_on || group->spec.on_exec)
        return false;
    group->is_shifting = group->has_stale_counts = true;
    perf_group_enable_at(group, 0, true);
    return true;
}

void perf_group_end_shift(struct perf_group *group)
{
    if (group->is_shifting)
        perf_group_enable_at(group, 0, false);
    group->is_shifting = false;
}

void perf_group_recover(struct perf_group *group)
{
    if (group->is_open && !group->spec.on_exec) {
        perf_group_detach_bpf(group);
        perf_group_enable_at(group, 0, false);
        /* Behind a dummy leader, the group's times do not say which counters were on. */
        for (size_t f = 0; f < group->n_fds; f++)
            group->has_stale_counts |= group_fds_read(group, &group->fds[f], !group->has_dummy) < 0;
        for (size_t e = 1; group->has_dummy && e < group->width; e++)
            perf_group_enable_at(group, e, false);
        group->leader_on = group->is_shifting = false;
        for (size_t c = 0; c < group->n_counters; c++) {
            group->counters[c]->events_enabled = false;
            group_counter_set_on(group->counters[c], false);
        }
    }
    for (size_t c = 0; c < group->n_counters; c++)
        group->counters[c]->losses++;
    /* Events wait for the next plan, because groups that the last turn pinned may be in the way. */
    if (group->spec.is_clock && (group->is_open || group->spec.target))
        perf_group_enable(group);
}
