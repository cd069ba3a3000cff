/* SPDX-License-Identifier: MIT */
#include "daemon/counter/perf_group.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/counter/bpf_slots.h"
#include "daemon/counter/group_fds.h"

struct group_counter *group_counter_new(const struct encoding *encodings, size_t n)
{
    struct group_counter *counter = calloc(1, sizeof *counter + n * sizeof *counter->events);

    if (!counter)
        return NULL;
    counter->n_events = n;
    for (size_t e = 0; e < n; e++)
        counter->events[e].encoding = encodings[e];
    return counter;
}

static void perf_group_lay_out(struct perf_group *group)
{
    /*
     * Before Linux 6.2, opening a hardware event under a software leader waits for an RCU grace
     * period. A CPU-wide pack runs whole or is formed again, so it needs no dummy leader.
     */
    group->has_dummy = group->n_counters > 1 && (group->spec.target || group->spec.cgroup);
    group->width = group->has_dummy;
    for (size_t c = 0; c < group->n_counters; c++) {
        group->counters[c]->offset = group->width;
        group->width += group->counters[c]->n_events;
    }
    group->width += group->spec.n_pads;
    /*
     * A read of a single inherited event can count an exiting child twice. A group read fails
     * instead, so a single event gets a dummy sibling.
     */
    group->width += group->width == 1 && group->spec.target && group->spec.target->inherit &&
                    group->spec.backend->pmu->reads_race_with_exit;
}

static void group_counter_leave_group(struct group_counter *counter)
{
    struct perf_group *group = counter->perf_group;
    size_t kept = 0;

    if (!group)
        return;
    if (group->n_counters > 1 && !group->spec.target)
        perf_group_read(group, 0);
    perf_group_close(group);
    counter->perf_group = NULL;
    for (size_t c = 0; c < group->n_counters; c++)
        if (group->counters[c] != counter)
            group->counters[kept++] = group->counters[c];
    group->n_counters = kept;
    perf_group_lay_out(group);
    if (!kept) {
        saver_forget(group->spec.backend->saver, &group->saved);
        free(group->counters);
        free(group);
    }
}

void group_counter_free(struct group_counter *counter)
{
    if (counter)
        group_counter_leave_group(counter);
    free(counter);
}

int perf_group_form(const struct perf_group_spec *spec, struct group_counter *const *counters,
                    size_t n)
{
    struct perf_group *group = calloc(1, sizeof *group);

    if (!group || !ARRAY_NEW(group->counters, n)) {
        free(group);
        return -ENOMEM;
    }
    group->spec = *spec;
    group->n_counters = n;
    for (size_t c = 0; c < n; c++) {
        if (counters[c]->perf_group)
            perf_group_read(counters[c]->perf_group, 0);
        group_counter_leave_group(counters[c]);
        counters[c]->perf_group = group;
        group->counters[c] = counters[c];
    }
    perf_group_lay_out(group);
    perf_group_note_change(group);
    return 0;
}

void group_counter_set_on(struct group_counter *counter, bool on)
{
    counter->stops += counter->on != on;
    counter->on = on;
    if (on)
        group_counter_start_bpf(counter);
}

static int perf_group_add_fds(struct perf_group *group, pid_t task)
{
    if (!ARRAY_GROW(group->fds, group->n_fds))
        return -ENOMEM;

    struct group_fds *fds = &group->fds[group->n_fds];
    int error = group_fds_open(group, fds, task, 0);

    if (error)
        return error == -ESRCH ? 0 : error;
    group->n_fds++;
    /*
     * This read gives the starting values for the whole group. It also fails if a fork came between
     * the opens, which leaves a group unreadable.
     */
    error = group->width > 1 && !group->spec.on_exec ? group_fds_read(group, fds, false) : 0;
    if (error == -ENODEV && group->spec.target) {
        /* The thread exited halfway, and the rest of the group never joined it. */
        group_fds_close(group, &group->fds[--group->n_fds], group->width);
        return 0;
    }
    return error == -ENODATA ? 0 : error;
}

int perf_group_open(struct perf_group *group, const pid_t *tasks, size_t n)
{
    const pid_t any_task = -1;

    if (!group->spec.target) {
        tasks = &any_task;
        n = 1;
    }
    perf_group_note_change(group);
    group->error = 0;
    for (size_t t = 0; !group->error && t < n; t++)
        group->error = perf_group_add_fds(group, tasks[t]);
    /* If a fork came between two opens, the caller retries that thread, so the others stay open. */
    if (group->error && !(group->is_open && (group->error == -ECHILD || group->error == -EINVAL)))
        perf_group_close(group);
    if (group->error || group->is_open)
        return group->error;
    group->is_open = true;
    group->is_offline = false;
    group->leader_on = perf_group_is_wanted(group);
    group->read_at = pmu_now(group->spec.backend->pmu);
    for (size_t c = 0; c < group->n_counters; c++) {
        group->counters[c]->events_enabled = group->counters[c]->wanted;
        group_counter_set_on(group->counters[c], group->counters[c]->wanted);
    }
    return 0;
}

void perf_group_close(struct perf_group *group)
{
    perf_group_note_switch(group);
    perf_group_detach_bpf(group);
    while (group->n_fds)
        group_fds_close(group, &group->fds[--group->n_fds], group->width);
    free(TAKE(group->fds));
    group->is_open = group->leader_on = group->unreadable = group->has_stale_counts = false;
    group->was_attached = group->is_shifting = false;
    group->epoch = 0;
    for (size_t c = 0; c < group->n_counters; c++)
        group_counter_set_on(group->counters[c], false);
}

void perf_group_close_on(struct perf_group *group, pid_t task)
{
    for (size_t f = group->n_fds; f-- > 0;) {
        if (group->fds[f].task != task)
            continue;
        perf_group_note_change(group);
        group_fds_close(group, &group->fds[f], group->width);
        group->fds[f] = group->fds[--group->n_fds];
        return;
    }
}

static void perf_group_note_stop(const struct perf_group *group, bool is_loss)
{
    for (size_t c = 0; c < group->n_counters; c++) {
        group->counters[c]->stops++;
        group->counters[c]->losses += is_loss;
    }
}

void perf_group_close_offline(struct perf_group *group)
{
    if (group->is_offline)
        return;
    perf_group_note_stop(group, true);
    perf_group_close(group);
    group->is_offline = true;
}

/*
 * Returns -ENODEV if the group's CPU has gone offline. Its events then still read without error,
 * but their times stop.
 */
static int perf_group_check_online(struct perf_group *group, uint64_t enabled_before,
                                   uint64_t expected)
{
    struct group_fds *fds = group->fds;
    const uint64_t enabled = fds->enabled;

    if (enabled - enabled_before >= expected)
        return 0;
    const int error = group_fds_read(group, fds, true);
    return error || fds->enabled > enabled ? error : -ENODEV;
}

static int perf_group_read_fds(struct perf_group *group, struct group_fds *fds)
{
    struct pmu *pmu = group->spec.backend->pmu;
    const bool timed = !group->spec.target && !group->spec.cgroup && group->leader_on;
    const uint64_t expected = timed ? time_since(group->read_at, pmu_now(pmu)) : 0;
    const uint64_t enabled_before = fds->enabled;
    int error = group_fds_read(group, fds, true);

    if (error == -ENODATA) {
        /* A pin that lost its counter stays in the error state until it is enabled again. */
        perf_group_note_stop(group, false);
        perf_group_note_switch(group);
        pmu->ops->enable(pmu, fds->events[0].handle, true);
        error = group_fds_read(group, fds, true);
        if (!group->leader_on)
            pmu->ops->enable(pmu, fds->events[0].handle, false);
    } else if (!error && timed) {
        error = perf_group_check_online(group, enabled_before, expected);
    }
    if (timed)
        group->read_at = pmu_now(pmu);
    return error;
}

void perf_group_read_all(struct perf_group *group)
{
    group->unreadable = false;
    for (size_t f = 0; f < group->n_fds; f++) {
        const int error = perf_group_read_fds(group, &group->fds[f]);

        if (error == -ENODEV && !group->spec.target) {
            perf_group_close_offline(group);
        } else if (error) {
            perf_group_note_stop(group, false);
            group->unreadable = true;
        }
    }
}

void perf_group_read(struct perf_group *group, uint64_t epoch)
{
    if (!group->leader_on || (epoch && group->epoch == epoch))
        return;
    perf_group_read_all(group);
    group->epoch = epoch;
}
