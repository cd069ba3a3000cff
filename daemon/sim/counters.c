/* SPDX-License-Identifier: MIT */
#include "daemon/sim/counters.h"

#include <assert.h>
#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/sim/clock.h"
#include "daemon/sim/context_switch.h"
#include "daemon/sim/event.h"

static struct sim *sim_of(struct pmu *pmu)
{
    return CONTAINER_OF(pmu, struct sim, pmu);
}

static int sim_open(struct sim *sim, const struct pmu_open *open, struct sim_task *task)
{
    struct sim_event *leader = sim_event_at(sim, open->leader), *event;

    if (sim->stats.handles >= sim->handle_limit)
        return -EMFILE;
    if (open->leader != -1 && !leader)
        return -EBADF;
    if (sim->first_free < 0) {
        if (!ARRAY_GROW(sim->handles, sim->n_handles))
            return -ENOMEM;
        sim->handles[sim->n_handles] = (struct handle){.next_free = -1};
        sim->first_free = (int)sim->n_handles++;
    }
    const int error = sim_event_open(sim, open, task, leader, &event);
    if (error)
        return error;

    const int handle = sim->first_free;
    sim->first_free = sim->handles[handle].next_free;
    sim->handles[handle].event = event;
    sim->stats.handles++;
    if (open->cpu >= 0)
        sim->scheds[open->cpu].opened++;
    return handle;
}

static void sim_close(struct sim *sim, int handle)
{
    struct sim_event *event = sim_event_at(sim, handle);

    assert(event); /* On Linux, a double close could hit an unrelated descriptor. */
    assert(!event->bpf_references); /* The BPF map would keep the event, and its counter. */
    sim_event_close(sim, event);
    sim->handles[handle] = (struct handle){.next_free = sim->first_free};
    sim->first_free = handle;
    sim->stats.handles--;
}

static int counters_open(struct pmu *pmu, const struct pmu_open *open)
{
    struct sim *sim = sim_of(pmu);
    struct sim_task *task = open->task ? sim_find_task(sim, open->task) : &sim->broker_task;
    const int error = sim_begin_call(sim);

    sim->stats.calls++;
    if (error)
        return error;
    if (open->flags & PMU_CGROUP)
        return sim_open(sim, open, NULL);
    return open->task != -1 && !task ? -ESRCH : sim_open(sim, open, task);
}

static void counters_close(struct pmu *pmu, int handle, uint32_t type)
{
    struct sim *sim = sim_of(pmu);

    (void)type;
    sim->stats.calls++;
    sim->cpu_time += sim->call_cost;
    sim_close(sim, handle);
}

static int counters_enable(struct pmu *pmu, int handle, bool on)
{
    struct sim *sim = sim_of(pmu);
    struct sim_event *event = sim_event_at(sim, handle);

    sim->stats.calls++;
    sim->cpu_time += sim->call_cost;
    if (!event)
        return -EBADF;
    sim_event_enable(sim, event, on);
    return 0;
}

static int counters_read(struct pmu *pmu, int handle, struct pmu_reading *reading)
{
    struct sim *sim = sim_of(pmu);
    struct sim_event *event = sim_event_at(sim, handle);
    const int error = sim_begin_call(sim);

    sim->stats.calls++;
    if (error)
        return error;
    return event ? sim_event_read(sim, event->leader, reading) : -EBADF;
}

/* The broker preempts the CPU's task, which runs again when the broker leaves. */
static void counters_run_on_cpu(struct pmu *pmu, int cpu)
{
    struct sim *sim = sim_of(pmu);

    if (sim->broker_task.context.sched)
        sim_context_switch(sim, sim->broker_task.context.sched, sim->preempted);
    if (!cpuset_has(&sim->online, cpu))
        return;
    sim->preempted = sim->scheds[cpu].task;
    sim_context_switch(sim, &sim->scheds[cpu], &sim->broker_task);
}

static void sim_close_all(struct sim *sim, const int *handles, size_t n)
{
    while (n > 0)
        sim_close(sim, handles[--n]);
}

static size_t counters_validate(struct pmu *pmu, const struct encoding *events, size_t n,
                                struct pmu_site site, int *refusal)
{
    struct sim *sim = sim_of(pmu);
    int handles[PMU_GROUP_MAX];
    size_t accepted = 0;

    *refusal = sim_begin_call(sim);
    if (*refusal || !n)
        return 0;
    *refusal = -E2BIG;
    while (accepted < n && accepted < PMU_GROUP_MAX) {
        const struct pmu_open open = {
            .encoding = &events[accepted],
            .cpu = site.cpu,
            .leader = accepted ? handles[0] : -1,
            .flags = accepted ? 0 : PMU_DISABLED | PMU_ON_EXEC,
        };
        const int handle = sim_open(sim, &open, site.cpu_wide ? NULL : &sim->broker_task);

        if (handle < 0) {
            *refusal = handle;
            break;
        }
        handles[accepted++] = handle;
    }
    sim_close_all(sim, handles, accepted);
    return accepted;
}

static int sim_probe_here(struct sim *sim, const struct encoding *events, size_t n,
                          struct pmu_site site)
{
    int handles[PMU_GROUP_MAX];
    size_t opened = 0;
    int ran = 0;

    while (opened < n && opened < PMU_GROUP_MAX) {
        const struct pmu_open open = {
            .encoding = &events[opened], .cpu = site.cpu, .leader = -1, .flags = PMU_PINNED};
        const int handle = sim_open(sim, &open, site.cpu_wide ? NULL : &sim->broker_task);

        if (handle < 0) {
            ran = handle == -ENOSPC ? ran : handle;
            break;
        }
        handles[opened++] = handle;
        if (sim->handles[handle].event->state == EVENT_ERROR)
            break;
        ran++;
    }
    sim_close_all(sim, handles, opened);
    return ran;
}

/* As on Linux, flexible groups that a probe displaces stay off the PMU until the next rotation. */
static int counters_probe(struct pmu *pmu, const struct encoding *events, size_t n,
                          struct pmu_site site)
{
    struct sim *sim = sim_of(pmu);
    const uint64_t pin_failures = sim->stats.pin_failures;
    const int error = sim_begin_call(sim);

    if (error || !n)
        return error;
    const bool moves = !site.cpu_wide && events->type != PERF_TYPE_BREAKPOINT;
    if (moves && !cpuset_has(&sim->online, site.cpu))
        return -EXDEV;

    if (moves)
        counters_run_on_cpu(pmu, site.cpu);
    sim->is_probing = true;
    const int ran = sim_probe_here(sim, events, n, site);
    sim->is_probing = false;
    sim->stats.pin_failures = pin_failures;
    if (moves)
        counters_run_on_cpu(pmu, -1);
    return ran;
}

static bool counters_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    (void)pmu;
    (void)warmup;
    return false;
}

static void counters_cancel_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    (void)pmu;
    (void)warmup;
}

static void counters_take_onlined_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    cpuset_unite(cpus, &sim_of(pmu)->arrivals);
    sim_of(pmu)->arrivals = (struct cpuset){0};
}

static unsigned counters_dispatch(struct pmu *pmu)
{
    const unsigned changes = sim_of(pmu)->changes;

    sim_of(pmu)->changes = 0;
    return changes;
}

static void counters_online_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    *cpus = sim_of(pmu)->online;
}

static int counters_current_cpu(struct pmu *pmu)
{
    return cpuset_next(&sim_of(pmu)->online, -1);
}

static void counters_shorten_rotation(struct pmu *pmu, bool on)
{
    struct sim *sim = sim_of(pmu);

    if (on) {
        sim->saved_rotation = sim->rotation;
        sim_set_rotation(sim, MILLISECOND);
    } else if (sim->saved_rotation && sim->rotation == MILLISECOND) {
        sim_set_rotation(sim, sim->saved_rotation);
    }
}

static uint64_t counters_rotation(struct pmu *pmu, const char *name)
{
    (void)name;
    return sim_of(pmu)->rotation;
}

static bool counters_watchdog_is_on(struct pmu *pmu)
{
    return sim_of(pmu)->watchdog;
}

static int counters_paranoid(struct pmu *pmu)
{
    (void)pmu;
    return 2;
}

static uint64_t counters_now(struct pmu *pmu)
{
    return sim_of(pmu)->now;
}

static uint64_t counters_cpu_time(struct pmu *pmu)
{
    return sim_of(pmu)->cpu_time;
}

static void counters_free(struct pmu *pmu)
{
    (void)pmu;
}

const struct pmu_ops sim_pmu_ops = {
    .open = counters_open,
    .close = counters_close,
    .enable = counters_enable,
    .read = counters_read,
    .validate = counters_validate,
    .probe = counters_probe,
    .warm_up = counters_warm_up,
    .cancel_warm_up = counters_cancel_warm_up,
    .take_onlined_cpus = counters_take_onlined_cpus,
    .dispatch = counters_dispatch,
    .online_cpus = counters_online_cpus,
    .current_cpu = counters_current_cpu,
    .run_on_cpu = counters_run_on_cpu,
    .shorten_rotation = counters_shorten_rotation,
    .rotation = counters_rotation,
    .watchdog_is_on = counters_watchdog_is_on,
    .paranoid = counters_paranoid,
    .now = counters_now,
    .cpu_time = counters_cpu_time,
    .free = counters_free,
};
