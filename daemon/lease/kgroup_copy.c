/* SPDX-License-Identifier: MIT */
/* A kernel group on one thread or CPU: its events' handles, and their last readings. */
#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "daemon/lease/kgroup_private.h"

/* NULL for a dummy. */
static const struct member *kgroup_member_at(const struct kgroup *group, size_t index)
{
    for (size_t m = group->n_members; m-- > 0;)
        if (index >= group->members[m]->offset)
            return index - group->members[m]->offset < group->members[m]->n_events
                       ? group->members[m]
                       : NULL;
    return NULL;
}

static struct member_event kgroup_event_at(const struct kgroup *group, size_t index)
{
    const struct member *member = kgroup_member_at(group, index);

    return member ? member->events[index - member->offset]
                  : (struct member_event){.encoding = encoding_dummy};
}

void copy_close(const struct kgroup *group, struct copy *copy, size_t n_open)
{
    struct pmu *pmu = group->spec.pmu;
    struct sampler *sampler = group->spec.sampler;

    for (size_t e = 0; group->was_plugged && e < n_open; e++)
        pmu->ops->enable(pmu, copy->events[e].handle, false);
    /* Siblings first: without their leader they would run as groups of their own. */
    while (n_open-- > 0) {
        if (sampler)
            sampler->samplers->ops->forget(sampler, copy->events[n_open].handle);
        pmu->ops->close(pmu, copy->events[n_open].handle,
                        kgroup_event_at(group, n_open).encoding.type);
    }
    free(copy->events);
    budget_give_back(group->spec.descriptors, group->width);
}

static unsigned kgroup_flags_at(const struct kgroup *group, size_t index)
{
    const struct kgroup_spec *spec = &group->spec;
    unsigned flags = spec->target && spec->target->inherit ? PMU_INHERIT : 0;

    if (spec->cgroup)
        flags |= PMU_CGROUP;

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

static int copy_open_on(const struct kgroup *group, struct copy *copy, pid_t task,
                        unsigned leader_flags)
{
    struct pmu *pmu = group->spec.pmu;

    *copy = (struct copy){.task = task};
    const struct budget *spent = budget_take(group->spec.descriptors, group->width);
    if (spent)
        return spent == group->spec.descriptors &&
                       (group->spec.target || group->spec.cgroup || group->spec.sampler)
                   ? -EDQUOT
                   : -EMFILE;
    if (!ARRAY_NEW(copy->events, group->width)) {
        copy_close(group, copy, 0);
        return -ENOMEM;
    }
    /*
     * A leader starts once its group is whole. A slots event that starts alone is an ordinary
     * counter, and the kernel later mistakes its preload for a count of top-down slots.
     */
    const bool starts_late =
        group->width > 1 && !((kgroup_flags_at(group, 0) | leader_flags) & PMU_DISABLED);
    if (starts_late)
        leader_flags |= PMU_DISABLED;
    for (size_t e = 0; e < group->width; e++) {
        const struct member_event event = kgroup_event_at(group, e);
        const int handle =
            pmu->ops->open(pmu, &(struct pmu_open){
                                    .encoding = &event.encoding,
                                    .sampler = event.encoding.role ? group->spec.sampler : NULL,
                                    .tag = event.tag,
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
    const int error = starts_late ? pmu->ops->enable(pmu, copy->events[0].handle, true) : 0;
    if (error)
        copy_close(group, copy, group->width);
    return error;
}

int copy_open(const struct kgroup *group, struct copy *copy, pid_t task, unsigned leader_flags)
{
    struct cgroups *cgroups = group->spec.cgroups;

    if (!group->spec.cgroup)
        return copy_open_on(group, copy, task, leader_flags);
    const int handle = cgroups->ops->borrow(cgroups, group->spec.cgroup);
    if (handle < 0)
        return handle == -ENOENT ? -ESTALE : handle;
    const int error = copy_open_on(group, copy, handle, leader_flags);
    cgroups->ops->give_back(cgroups, handle);
    return error;
}

/*
 * Going offline breaks up a CPU's groups, but each event keeps its count. Linux 5.10 then answers
 * a sibling's read with its leader's figures, and the sibling's count cannot be had.
 */
static int copy_read_siblings(const struct kgroup *group, const struct copy *copy,
                              struct pmu_reading *reading)
{
    struct pmu *pmu = group->spec.pmu;
    struct pmu_reading sibling;

    for (size_t e = 1; e < group->width; e++) {
        if (pmu->ops->read(pmu, copy->events[e].handle, &sibling) < 0 || sibling.n != 1 ||
            (sibling.values[0] && sibling.values[0] == reading->values[0] &&
             sibling.running == reading->running))
            return -ENODEV;
        reading->values[e] = sibling.values[0];
    }
    return 0;
}

int copy_read(const struct kgroup *group, struct copy *copy, bool credit)
{
    struct pmu *pmu = group->spec.pmu;
    struct pmu_reading reading;
    const int error = pmu->ops->read(pmu, copy->events[0].handle, &reading);

    if (error)
        return error;
    if (reading.n != group->width &&
        (group->spec.target || copy_read_siblings(group, copy, &reading) < 0))
        return -ENODEV;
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
    return reading.n == group->width ? 0 : -ENODEV;
}
