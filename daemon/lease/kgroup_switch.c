/* SPDX-License-Identifier: MIT */
/* Turning a kernel group's members on and off, and changing how it is pinned. */
#include <errno.h>

#include "daemon/base/time.h"
#include "daemon/lease/kgroup_private.h"
#include "daemon/lease/wiring.h"

static bool kgroup_enable_at(const struct kgroup *group, size_t index, bool on)
{
    struct pmu *pmu = group->spec.pmu;
    /* A child that is being forked can miss the call. It seldom misses two. */
    const int rounds =
        group->spec.target && group->spec.target->inherit && (group->spec.pinned || index > 0) ? 2
                                                                                               : 1;

    bool done = true;

    for (int round = 0; round < rounds; round++)
        for (size_t c = 0; c < group->n_copies; c++)
            done &= pmu->ops->enable(pmu, group->copies[c].events[index].handle, on) == 0;
    return done;
}

/*
 * Opens a target's group again, on whichever of its tasks are alive now. A child that is missed
 * shows as missing time.
 */
static void kgroup_reopen(struct kgroup *group)
{
    struct tasks *tasks = group->spec.tasks;
    struct target *target = group->spec.target;
    const pid_t *list = NULL;
    size_t n = 0;
    struct errmsg ignored;

    kgroup_close(group);
    if (!target) {
        kgroup_open(group, NULL, 0);
        return;
    }
    for (int tries = 3; tries-- > 0;) {
        int result = tasks->ops->list(tasks, target, &list, &n);

        if (!result)
            result = kgroup_open(group, list, n);
        if (!result)
            result = tasks->ops->settled(tasks, target, &ignored);
        if (result == NEW_NOTHING || (result > 0 && !tries))
            return;
        kgroup_close(group);
        if (result < 0 && result != -ECHILD && result != -EAGAIN)
            return;
    }
}

static bool kgroup_any(const struct kgroup *group, bool wanted, bool on)
{
    for (size_t m = 0; m < group->n_members; m++)
        if (group->members[m]->wanted == wanted && group->members[m]->on == on)
            return true;
    return false;
}

static void kgroup_arm(const struct kgroup *group, bool on)
{
    for (size_t m = 0; group->has_dummy && m < group->n_members; m++) {
        struct member *member = group->members[m];

        if (member->wanted != on || member->armed == on)
            continue;
        for (size_t e = 0; e < member->n_events; e++)
            kgroup_enable_at(group, member->offset + e, on);
        member->armed = on;
    }
}

void kgroup_lower(struct kgroup *group, uint64_t epoch)
{
    if (!kgroup_any(group, false, true))
        return;
    for (size_t m = 0; m < group->n_members; m++)
        if (!group->members[m]->wanted)
            member_mute(group->members[m]);
    if (group->spec.by_open) {
        kgroup_read(group, epoch);
        kgroup_close(group);
    } else if (group->spec.on_exec) {
        kgroup_reopen(group); /* disabling would not stop the exec from enabling it */
    } else if (kgroup_is_wanted(group)) {
        kgroup_read(group, epoch);
        kgroup_arm(group, false);
    } else {
        const bool stopped = kgroup_enable_at(group, 0, false);

        group->leader_on = false;
        kgroup_collect(group);
        group->has_residue = group->unreadable || !stopped;
        group->unreadable = false;
    }
    for (size_t m = 0; m < group->n_members; m++)
        if (!group->members[m]->wanted)
            member_set_on(group->members[m], false);
}

void kgroup_raise(struct kgroup *group)
{
    const bool rising = kgroup_any(group, true, false);

    if (rising && group->has_residue && !group->spec.target)
        kgroup_close(group);
    if (group->is_open ? rising && group->spec.on_exec : rising || !group->spec.by_open) {
        kgroup_reopen(group);
        return;
    }
    if (!rising)
        return;
    kgroup_arm(group, false);
    kgroup_arm(group, true);
    if (group->leader_on) {
        kgroup_collect(group); /* a baseline for the members that have just joined */
    } else {
        kgroup_enable_at(group, 0, true);
        group->leader_on = true;
        group->read_at = pmu_now(group->spec.pmu);
        if (group->has_residue)
            kgroup_collect(group);
        group->has_residue = false;
    }
    for (size_t m = 0; group->is_open && m < group->n_members; m++)
        member_set_on(group->members[m], group->members[m]->wanted);
}

/*
 * Starts `fresh`, whole, beside a CPU-wide group's copy. If both run, the counts change over at a
 * read. If it pushes the old one off, they change over there: its time is the time the old missed.
 */
static int kgroup_change_over(const struct kgroup *group, struct copy *fresh)
{
    struct pmu *pmu = group->spec.pmu;
    struct copy *old = group->copies;
    struct pmu_reading first;
    int error = copy_read(group, old, true);
    const uint64_t missed_before = time_since(old->running, old->enabled);

    if (!error)
        error = pmu->ops->enable(pmu, fresh->events[0].handle, true);
    if (!error)
        error = pmu->ops->read(pmu, old->events[0].handle, &first);
    if (!error)
        error = copy_read(group, old, true);
    if (error)
        return error;

    const bool pushed_off = old->running == first.running;
    const uint64_t missed = time_since(missed_before, time_since(old->running, old->enabled));

    error = copy_read(group, fresh, pushed_off);
    if (error || !pushed_off)
        return error ? error : copy_read(group, old, true);
    for (size_t m = 0; m < group->n_members; m++)
        if (group->members[m]->on)
            group->members[m]->enabled -= missed < fresh->running ? missed : fresh->running;
    return 0;
}

void kgroup_repin(struct kgroup *group, bool pinned, bool overlap)
{
    struct copy fresh;

    group->spec.pinned = pinned;
    if (overlap && group->leader_on && copy_open(group, &fresh, -1, PMU_DISABLED) == 0) {
        if (kgroup_change_over(group, &fresh) == 0) {
            kgroup_unplug(group);
            copy_close(group, group->copies, group->width);
            group->copies[0] = fresh;
            for (size_t m = 0; m < group->n_members; m++)
                member_go_live(group->members[m]);
            group->read_at = pmu_now(group->spec.pmu);
            return;
        }
        copy_close(group, &fresh, group->width);
    }
    kgroup_read(group, 0);
    kgroup_close(group);
}

void kgroup_revive(struct kgroup *group)
{
    if (group->leader_on && !group->spec.on_exec)
        kgroup_enable_at(group, 0, true);
}

void kgroup_note_exec(struct kgroup *group)
{
    group->spec.on_exec = false;
    kgroup_revive(group); /* in case it was opened again just too late */
}
