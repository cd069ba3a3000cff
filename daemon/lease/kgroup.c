/* SPDX-License-Identifier: MIT */
#include "daemon/lease/kgroup.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"

/* The group on one thread, with the last figures read from it. */
struct copy {
    uint64_t enabled, running;
    struct copy_event {
        int handle;
        uint64_t value;
    } * events;
};

struct member *member_new(const struct encoding *encodings, size_t n)
{
    struct member *member = calloc(1, sizeof *member + n * sizeof *member->events);

    if (!member)
        return NULL;
    member->n_events = n;
    for (size_t e = 0; e < n; e++)
        member->events[e].encoding = encodings[e];
    return member;
}

static void kgroup_lay_out(struct kgroup *group)
{
    group->has_dummy = group->n_members > 1;
    group->width = group->has_dummy;
    for (size_t m = 0; m < group->n_members; m++) {
        group->members[m]->offset = group->width;
        group->width += group->members[m]->n_events;
    }
}

static void member_leave_group(struct member *member)
{
    struct kgroup *group = TAKE(member->group);
    size_t kept = 0;

    if (!group)
        return;
    if (group->n_members > 1 && !group->spec.target)
        kgroup_read(group, 0);
    kgroup_close(group);
    for (size_t m = 0; m < group->n_members; m++)
        if (group->members[m] != member)
            group->members[kept++] = group->members[m];
    group->n_members = kept;
    kgroup_lay_out(group);
    if (!kept) {
        free(group->members);
        free(group);
    }
}

void member_free(struct member *member)
{
    if (member)
        member_leave_group(member);
    free(member);
}

int kgroup_form(const struct kgroup_spec *spec, struct member *const *members, size_t n)
{
    struct kgroup *group = calloc(1, sizeof *group);

    if (!group || !ARRAY_NEW(group->members, n)) {
        free(group);
        return -ENOMEM;
    }
    group->spec = *spec;
    group->n_members = n;
    for (size_t m = 0; m < n; m++) {
        if (members[m]->group)
            kgroup_read(members[m]->group, 0);
        member_leave_group(members[m]);
        members[m]->group = group;
        group->members[m] = members[m];
    }
    kgroup_lay_out(group);
    return 0;
}

static void member_set_on(struct member *member, bool on)
{
    member->breaks += member->on != on;
    member->on = on;
}

static bool kgroup_is_wanted(const struct kgroup *group)
{
    for (size_t m = 0; m < group->n_members; m++)
        if (group->members[m]->wanted)
            return true;
    return false;
}

/* NULL for the dummy. */
static const struct member *kgroup_member_at(const struct kgroup *group, size_t index)
{
    for (size_t m = group->n_members; m-- > 0;)
        if (index >= group->members[m]->offset)
            return group->members[m];
    return NULL;
}

static const struct encoding *kgroup_encoding_at(const struct kgroup *group, size_t index)
{
    const struct member *member = kgroup_member_at(group, index);

    return member ? &member->events[index - member->offset].encoding : &encoding_dummy;
}

static void copy_close(const struct kgroup *group, struct copy *copy, size_t n_open)
{
    struct pmu *pmu = group->spec.pmu;

    /* Siblings first: without their leader they would run as groups of their own. */
    while (n_open-- > 0)
        pmu->ops->close(pmu, copy->events[n_open].handle, kgroup_encoding_at(group, n_open)->type);
    free(copy->events);
    allowance_give_back(group->spec.descriptors, group->width);
}

static unsigned kgroup_flags_at(const struct kgroup *group, size_t index)
{
    const struct kgroup_spec *spec = &group->spec;
    unsigned flags = spec->target && spec->target->inherit ? PMU_INHERIT : 0;

    if (index > 0)
        return flags |
               (spec->is_clock || (group->has_dummy && !kgroup_member_at(group, index)->wanted)
                    ? PMU_DISABLED
                    : 0);
    if (spec->pinned)
        flags |= PMU_PINNED;
    if (!kgroup_is_wanted(group))
        return flags | PMU_DISABLED;
    return flags | (spec->on_exec ? PMU_DISABLED | PMU_ON_EXEC : 0);
}

static int copy_open(const struct kgroup *group, struct copy *copy, pid_t task,
                     unsigned leader_flags)
{
    struct pmu *pmu = group->spec.pmu;

    *copy = (struct copy){0};
    const struct allowance *spent = allowance_take(group->spec.descriptors, group->width);
    if (spent)
        return spent == group->spec.descriptors && group->spec.target ? -EDQUOT : -EMFILE;
    if (!ARRAY_NEW(copy->events, group->width)) {
        copy_close(group, copy, 0);
        return -ENOMEM;
    }
    for (size_t e = 0; e < group->width; e++) {
        const int handle =
            pmu->ops->open(pmu, &(struct pmu_open){
                                    .encoding = kgroup_encoding_at(group, e),
                                    .task = task,
                                    .cpu = group->spec.cpu,
                                    .leader = e ? copy->events[0].handle : -1,
                                    .flags = kgroup_flags_at(group, e) | (e ? 0 : leader_flags),
                                });

        if (handle < 0) {
            copy_close(group, copy, e);
            return handle;
        }
        copy->events[e].handle = handle;
    }
    return 0;
}

/* Takes a reading, and adds the difference to the members that are on if `credit` is set. */
static int copy_read(const struct kgroup *group, struct copy *copy, bool credit)
{
    struct pmu *pmu = group->spec.pmu;
    struct pmu_reading reading;
    const int error = pmu->ops->read(pmu, copy->events[0].handle, &reading);

    if (error)
        return error;
    if (reading.n != group->width)
        return -ENODEV; /* going offline breaks up a CPU's groups */
    for (size_t m = 0; credit && m < group->n_members; m++) {
        struct member *member = group->members[m];
        bool backwards = false;

        for (size_t e = member->offset; e < member->offset + member->n_events; e++)
            backwards |= reading.values[e] < copy->events[e].value ||
                         reading.values[e] - copy->events[e].value > INT64_MAX;
        /* Something wrote to the registers: this stretch of time was not counted. */
        member->deaths += backwards;
        member->breaks += backwards;
        if (!member->on || backwards)
            continue;
        member->enabled += time_since(copy->enabled, reading.enabled);
        member->running += time_since(copy->running, reading.running);
        for (size_t e = 0; e < member->n_events; e++)
            member->events[e].total +=
                reading.values[member->offset + e] - copy->events[member->offset + e].value;
    }
    copy->enabled = reading.enabled;
    copy->running = reading.running;
    for (size_t e = 0; e < group->width; e++)
        copy->events[e].value = reading.values[e];
    return 0;
}

static int kgroup_add_copy(struct kgroup *group, pid_t task)
{
    struct copy *copy = &group->copies[group->n_copies];
    int error = copy_open(group, copy, task, 0);

    if (error)
        return error == -ESRCH ? 0 : error;
    group->n_copies++;
    /* The leader had a head start, and a fork in between leaves a group that cannot be read. */
    error = group->width > 1 && !group->spec.on_exec ? copy_read(group, copy, false) : 0;
    if (error == -ENODEV && group->spec.target) {
        /* The thread exited halfway, and the rest of the group never joined it. */
        copy_close(group, &group->copies[--group->n_copies], group->width);
        return 0;
    }
    return error == -ENODATA ? 0 : error;
}

int kgroup_open(struct kgroup *group, const pid_t *tasks, size_t n)
{
    const pid_t any_task = -1;

    if (!group->spec.target) {
        tasks = &any_task;
        n = 1;
    }
    group->error = ARRAY_NEW(group->copies, n) ? 0 : -ENOMEM;
    for (size_t t = 0; !group->error && t < n; t++)
        group->error = kgroup_add_copy(group, tasks[t]);
    if (group->error) {
        kgroup_close(group);
        return group->error;
    }
    group->is_open = true;
    group->dead = false;
    group->leader_on = kgroup_is_wanted(group);
    group->read_at = pmu_now(group->spec.pmu);
    for (size_t m = 0; m < group->n_members; m++) {
        group->members[m]->armed = group->members[m]->wanted;
        member_set_on(group->members[m], group->members[m]->wanted);
    }
    return 0;
}

void kgroup_close(struct kgroup *group)
{
    while (group->n_copies)
        copy_close(group, &group->copies[--group->n_copies], group->width);
    free(TAKE(group->copies));
    group->is_open = group->leader_on = group->unreadable = group->has_residue = false;
    group->epoch = 0;
    for (size_t m = 0; m < group->n_members; m++)
        member_set_on(group->members[m], false);
}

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

static void kgroup_note_break(const struct kgroup *group, bool death)
{
    for (size_t m = 0; m < group->n_members; m++) {
        group->members[m]->breaks++;
        group->members[m]->deaths += death;
    }
}

void kgroup_bury(struct kgroup *group)
{
    if (group->dead)
        return;
    kgroup_note_break(group, true);
    kgroup_close(group);
    group->dead = true;
}

/* An offline CPU's events still read well, for ever, with their clocks stopped. */
static int kgroup_check_alive(struct kgroup *group, uint64_t enabled_before, uint64_t expected)
{
    struct copy *copy = group->copies;
    const uint64_t enabled = copy->enabled;

    if (enabled - enabled_before >= expected)
        return 0;
    const int error = copy_read(group, copy, true);
    return error || copy->enabled > enabled ? error : -ENODEV;
}

static int kgroup_read_copy(struct kgroup *group, struct copy *copy)
{
    struct pmu *pmu = group->spec.pmu;
    const bool timed = !group->spec.target && group->leader_on;
    const uint64_t expected = timed ? time_since(group->read_at, pmu_now(pmu)) : 0;
    const uint64_t enabled_before = copy->enabled;
    int error = copy_read(group, copy, true);

    if (error == -ENODATA) {
        /* Only enabling clears the error, and the kernel never retries by itself. */
        kgroup_note_break(group, false);
        pmu->ops->enable(pmu, copy->events[0].handle, true);
        error = copy_read(group, copy, true);
        if (!group->leader_on)
            pmu->ops->enable(pmu, copy->events[0].handle, false);
    } else if (!error && timed) {
        error = kgroup_check_alive(group, enabled_before, expected);
    }
    if (timed)
        group->read_at = pmu_now(pmu);
    return error;
}

static void kgroup_collect(struct kgroup *group)
{
    group->unreadable = false;
    for (size_t c = 0; c < group->n_copies; c++) {
        const int error = kgroup_read_copy(group, &group->copies[c]);

        if (error == -ENODEV && !group->spec.target) {
            kgroup_bury(group);
        } else if (error) {
            kgroup_note_break(group, false);
            group->unreadable = true;
        }
    }
}

void kgroup_read(struct kgroup *group, uint64_t epoch)
{
    if (!group->leader_on || (epoch && group->epoch == epoch))
        return;
    kgroup_collect(group);
    group->epoch = epoch;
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
    struct fault ignored;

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
            copy_close(group, group->copies, group->width);
            group->copies[0] = fresh;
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
