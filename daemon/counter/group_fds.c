/* SPDX-License-Identifier: MIT */
#include "daemon/counter/group_fds.h"

#include <unistd.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "proto/request.h"

/* Returns NULL if the event at `index` is a dummy or a pad. */
static const struct group_counter *perf_group_counter_at(const struct perf_group *group,
                                                         size_t index)
{
    for (size_t c = group->n_counters; c-- > 0;)
        if (index >= group->counters[c]->offset)
            return index - group->counters[c]->offset < group->counters[c]->n_events
                       ? group->counters[c]
                       : NULL;
    return NULL;
}

static struct group_counter_event perf_group_event_at(const struct perf_group *group, size_t index)
{
    const struct group_counter *counter = perf_group_counter_at(group, index);

    if (counter)
        return counter->events[index - counter->offset];
    return (struct group_counter_event){.encoding = index && group->spec.n_pads ? *group->spec.pad
                                                                                : encoding_dummy};
}

void group_fds_close(const struct perf_group *group, struct group_fds *fds, size_t n_open)
{
    struct pmu *pmu = group->spec.backend->pmu;
    struct sampler *sampler = group->spec.sampler;

    saver_note_progress(group->spec.backend->saver);
    for (size_t e = 0; e < n_open && (e == 0 || sampler); e++)
        saver_mark(group->spec.backend->saver, MARK_CLOSED, (uint64_t)fds->events[e].handle);
    for (size_t e = 0; group->was_attached && e < n_open; e++)
        pmu->ops->enable(pmu, fds->events[e].handle, false);
    /* Siblings close first, because without their leader each would run as its own group. */
    while (n_open-- > 0) {
        if (sampler)
            sampler->samplers->ops->forget(sampler, fds->events[n_open].handle);
        pmu->ops->close(pmu, fds->events[n_open].handle,
                        perf_group_event_at(group, n_open).encoding.type);
    }
    free(fds->events);
    budget_give_back(group->spec.descriptors, group->width);
}

static unsigned perf_group_flags_at(const struct perf_group *group, size_t index)
{
    const struct perf_group_spec *spec = &group->spec;
    unsigned flags = spec->target && spec->target->inherit ? PMU_INHERIT : 0;

    if (spec->cgroup)
        flags |= PMU_CGROUP;

    if (index > 0) {
        const struct group_counter *counter = perf_group_counter_at(group, index);
        const bool is_off = spec->is_clock || (group->has_dummy && counter && !counter->wanted);

        return flags | (is_off ? PMU_DISABLED : 0);
    }
    if (spec->pinned)
        flags |= PMU_PINNED;
    if (!perf_group_is_wanted(group))
        return flags | PMU_DISABLED;
    return flags | (spec->on_exec ? PMU_DISABLED | PMU_ON_EXEC : 0);
}

int backend_set_filter(struct backend *backend, int handle, uint64_t key)
{
    const struct filters *filters =
        TABLE_FIND(&backend->filters, key / FILTERS_PER_LEASE, struct filters, entry);

    if (!filters || !backend->pmu->ops->set_filter)
        return -EOPNOTSUPP;

    const char *line = filters_skip(filters->text, key % FILTERS_PER_LEASE);
    return backend->pmu->ops->set_filter(backend->pmu, handle, strndupa(line, filter_length(line)));
}

static int group_fds_open_on(const struct perf_group *group, struct group_fds *fds, pid_t task,
                             unsigned leader_flags)
{
    struct pmu *pmu = group->spec.backend->pmu;

    *fds = (struct group_fds){.task = task};
    saver_note_progress(group->spec.backend->saver);
    const struct budget *spent = budget_take(group->spec.descriptors, group->width);
    if (spent)
        return spent == group->spec.descriptors &&
                       (group->spec.target || group->spec.cgroup || group->spec.sampler)
                   ? -EDQUOT
                   : -EMFILE;
    if (!ARRAY_NEW(fds->events, group->width)) {
        group_fds_close(group, fds, 0);
        return -ENOMEM;
    }
    /*
     * The leader is enabled only once its group is complete. Intel's `slots` event runs as an
     * ordinary counter if it starts alone, and the kernel later mistakes that counter's preloaded
     * value for a count of top-down slots. A tracepoint must not count before it has its filter.
     */
    const bool starts_late = (group->width > 1 || perf_group_event_at(group, 0).encoding.filter) &&
                             !((perf_group_flags_at(group, 0) | leader_flags) & PMU_DISABLED);
    if (starts_late)
        leader_flags |= PMU_DISABLED;
    for (size_t e = 0; e < group->width; e++) {
        const struct group_counter_event event = perf_group_event_at(group, e);
        const int handle =
            pmu->ops->open(pmu, &(struct pmu_open){
                                    .encoding = &event.encoding,
                                    .sampler = event.encoding.role ? group->spec.sampler : NULL,
                                    .tag = event.tag,
                                    .task = task,
                                    .cpu = group->spec.cpu,
                                    .leader = e ? fds->events[0].handle : -1,
                                    .flags = perf_group_flags_at(group, e) | (e ? 0 : leader_flags),
                                });

        if (handle < 0) {
            group_fds_close(group, fds, e);
            return handle;
        }
        fds->events[e].handle = handle;

        const uint64_t filter = event.encoding.filter;
        const int error = filter ? backend_set_filter(group->spec.backend, handle, filter) : 0;
        if (error) {
            group_fds_close(group, fds, e + 1);
            return error;
        }
    }
    const int error = starts_late ? pmu->ops->enable(pmu, fds->events[0].handle, true) : 0;
    if (error)
        group_fds_close(group, fds, group->width);
    return error;
}

int group_fds_open(const struct perf_group *group, struct group_fds *fds, pid_t task,
                   unsigned leader_flags)
{
    struct cgroups *cgroups = group->spec.backend->cgroups;

    if (!group->spec.cgroup)
        return group_fds_open_on(group, fds, task, leader_flags);
    const int handle = cgroups->ops->open_fd(cgroups, group->spec.cgroup);
    if (handle < 0)
        return handle == -ENOENT ? -ESTALE : handle;
    const int error = group_fds_open_on(group, fds, handle, leader_flags);
    cgroups->ops->close_fd(cgroups, handle);
    return error;
}

/*
 * The kernel breaks up a CPU's groups when it goes offline, but each event keeps its count. Linux
 * 5.10 then answers a sibling's read with the leader's figures, so the sibling's count is lost.
 */
static int group_fds_read_siblings(const struct perf_group *group, const struct group_fds *fds,
                                   struct pmu_reading *reading)
{
    struct pmu *pmu = group->spec.backend->pmu;
    struct pmu_reading sibling;

    for (size_t e = 1; e < group->width; e++) {
        if (pmu->ops->read(pmu, fds->events[e].handle, &sibling) < 0 || sibling.n != 1 ||
            (sibling.values[0] && sibling.values[0] == reading->values[0] &&
             sibling.running == reading->running))
            return -ENODEV;
        reading->values[e] = sibling.values[0];
    }
    return 0;
}

int group_fds_read(const struct perf_group *group, struct group_fds *fds, bool credit)
{
    struct pmu *pmu = group->spec.backend->pmu;
    struct pmu_reading reading;
    const int error = pmu->ops->read(pmu, fds->events[0].handle, &reading);

    if (error)
        return error;
    if (reading.n != group->width &&
        (group->spec.target || group_fds_read_siblings(group, fds, &reading) < 0))
        return -ENODEV;
    for (size_t c = 0; credit && c < group->n_counters; c++) {
        struct group_counter *counter = group->counters[c];
        bool backwards = false;

        for (size_t e = counter->offset; e < counter->offset + counter->n_events; e++)
            backwards |= reading.values[e] < fds->events[e].value ||
                         reading.values[e] - fds->events[e].value > INT64_MAX;
        /* A count goes backwards if something wrote to the register, so this span is lost. */
        counter->losses += backwards;
        counter->stops += backwards;
        if (!counter->on || backwards)
            continue;
        counter->enabled += time_since(fds->enabled, reading.enabled);
        counter->running += time_since(fds->running, reading.running);
        for (size_t e = 0; e < counter->n_events; e++)
            counter->events[e].total +=
                reading.values[counter->offset + e] - fds->events[counter->offset + e].value;
    }
    fds->enabled = reading.enabled;
    fds->running = reading.running;
    for (size_t e = 0; e < group->width; e++)
        fds->events[e].value = reading.values[e];
    return reading.n == group->width ? 0 : -ENODEV;
}
