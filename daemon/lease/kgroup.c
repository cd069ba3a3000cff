/* SPDX-License-Identifier: MIT */
#include "daemon/lease/kgroup_private.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/lease/wiring.h"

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
    /* A group cannot be read while an exiting child takes its copy apart; a lone event can. */
    group->width += group->width == 1 && group->spec.target && group->spec.target->inherit &&
                    group->spec.pmu->reads_race_with_exit;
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

void member_set_on(struct member *member, bool on)
{
    member->breaks += member->on != on;
    member->on = on;
    if (on)
        member_go_live(member);
}

bool kgroup_is_wanted(const struct kgroup *group)
{
    for (size_t m = 0; m < group->n_members; m++)
        if (group->members[m]->wanted)
            return true;
    return false;
}

static int kgroup_add_copy(struct kgroup *group, pid_t task)
{
    if (!ARRAY_GROW(group->copies, group->n_copies))
        return -ENOMEM;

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
    group->error = 0;
    for (size_t t = 0; !group->error && t < n; t++)
        group->error = kgroup_add_copy(group, tasks[t]);
    /* The caller tries that thread again after a fork has come between two opens. */
    if (group->error && !(group->is_open && (group->error == -ECHILD || group->error == -EINVAL)))
        kgroup_close(group);
    if (group->error || group->is_open)
        return group->error;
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
    kgroup_unplug(group);
    while (group->n_copies)
        copy_close(group, &group->copies[--group->n_copies], group->width);
    free(TAKE(group->copies));
    group->is_open = group->leader_on = group->unreadable = group->has_residue = false;
    group->was_plugged = false;
    group->epoch = 0;
    for (size_t m = 0; m < group->n_members; m++)
        member_set_on(group->members[m], false);
}

void kgroup_close_on(struct kgroup *group, pid_t task)
{
    for (size_t c = group->n_copies; c-- > 0;) {
        if (group->copies[c].task != task)
            continue;
        copy_close(group, &group->copies[c], group->width);
        group->copies[c] = group->copies[--group->n_copies];
        return;
    }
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
    const bool timed = !group->spec.target && !group->spec.cgroup && group->leader_on;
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

void kgroup_collect(struct kgroup *group)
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
