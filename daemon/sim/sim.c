/* SPDX-License-Identifier: MIT */
#include "daemon/sim/sim.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/sim/bpf_counter.h"
#include "daemon/sim/cgroup_sets.h"
#include "daemon/sim/context_switch.h"
#include "daemon/sim/counters.h"
#include "daemon/sim/event.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/sched.h"
#include "daemon/sim/target.h"
#include "daemon/sim/tracer.h"

static void sim_add_sched(struct sim *sim, const struct pmu_model *pmu, int cpu, int last_cpu)
{
    struct sched *sched = &sim->scheds[sim->n_scheds++];

    sched->cgroup = sim->by_cgroup_id[0];
    sched->cpu = cpu;
    sched->last_cpu = last_cpu;
    sched->is_uncore = pmu && pmu->source->kind == SOURCE_UNCORE;
    sched->hw_events.pmu = pmu;
    sim_context_init(&sched->context, NULL, sched);
    sched->rotation = SIM_DEFAULT_ROTATION;
    list_init(&sched->rotating_link);
}

static int sim_build_scheds(struct sim *sim)
{
    const struct machine *machine = &sim->machine;
    size_t n = (size_t)machine->n_cpus;

    for (size_t u = 0; u < machine->n_pmus; u++)
        if (machine->pmus[u].source->kind == SOURCE_UNCORE)
            n += cpuset_count(&machine->pmus[u].cpus);
    if (!ARRAY_NEW(sim->scheds, n))
        return -ENOMEM;
    for (int cpu = 0; cpu < machine->n_cpus; cpu++) {
        sim_add_sched(sim, machine_core(machine, cpu), cpu, cpu);
        cpuset_add(&sim->online, cpu);
    }
    for (size_t u = 0; u < machine->n_pmus; u++) {
        const struct pmu_model *pmu = &machine->pmus[u];

        if (pmu->source->kind != SOURCE_UNCORE)
            continue;
        cpuset_each(cpu, &pmu->cpus) {
            const int next = cpuset_next(&pmu->cpus, cpu);

            sim_add_sched(sim, pmu, cpu, (next < 0 ? machine->n_cpus : next) - 1);
        }
    }
    sim->pmu.possible_cpus = sim->online;
    return 0;
}

static int sim_build(struct sim *sim)
{
    if (sim_cgroup_create(sim, "/", 0) < 0 || sim_cgroup_sets_new(sim) < 0 ||
        sim_bpf_new(sim) < 0 || sim_build_scheds(sim) < 0)
        return -ENOMEM;
    sim->broker_task.cgroup = sim->by_cgroup_id[0];
    return sim_fork(sim, 0, 0); /* init */
}

int sim_new(struct sim **sim, const char *machine, struct errmsg *errmsg)
{
    struct sim *made = malloc(sizeof *made);

    if (!made)
        return errmsg_no_memory(errmsg);
    *made = (struct sim){
        .pmu = {.ops = &sim_pmu_ops, .machine = made->machine.name, .fd = -1},
        .tasks = {.ops = &sim_tasks_ops, .fd = -1},
        .samplers = {.ops = &sim_samplers_ops, .fd = -1},
        .now = SECOND, /* a real monotonic clock never reads 0 */
        .rotation = SIM_DEFAULT_ROTATION,
        .handle_limit = SIZE_MAX,
        .first_free = -1,
    };
    list_init(&made->rotating);
    list_init(&made->breakpoint_tasks);
    list_init(&made->targets);
    list_init(&made->gone);
    list_init(&made->open_samplers);
    sim_task_init(&made->broker_task, 0);
    sim_tracers_init(made);

    int error = machine_load(&made->machine, machine, errmsg);
    if (!error && sim_build(made) < 0)
        error = errmsg_no_memory(errmsg);
    if (error) {
        sim_free(made);
        return error;
    }
    sim_set_watchdog(made, made->machine.watchdog);
    *sim = made;
    return 0;
}

void sim_free(struct sim *sim)
{
    if (!sim)
        return;
    sim_bpf_free(sim);
    sim_cgroup_sets_free(sim);
    sim_targets_close(sim);
    for (size_t h = 0; h < sim->n_handles; h++)
        if (sim->handles[h].event)
            sim_event_close(sim, sim->handles[h].event);
    sim_set_watchdog(sim, false);
    for (size_t p = 0; p < sim->n_pids; p++) {
        if (sim->by_pid[p])
            workload_clear(&sim->by_pid[p]->workload);
        free(sim->by_pid[p]);
    }
    for (size_t c = 0; c < sim->n_cgroups; c++)
        free(sim->by_cgroup_id[c]);
    free(sim->by_cgroup_id);
    free(sim->by_pid);
    free(sim->handles);
    free(sim->scheds);
    machine_clear(&sim->machine);
    free(sim);
}

struct pmu *sim_pmu(struct sim *sim)
{
    return &sim->pmu;
}

struct tasks *sim_tasks(struct sim *sim)
{
    return &sim->tasks;
}

struct samplers *sim_samplers(struct sim *sim)
{
    return &sim->samplers;
}

struct cgroups *sim_cgroups(struct sim *sim)
{
    return sim->cgroups;
}

struct bpf_counter *sim_bpf_counter(struct sim *sim)
{
    return sim->bpf_counter;
}

struct catalog *sim_catalog(struct sim *sim)
{
    return sim->machine.catalog;
}

void sim_set_call_cost(struct sim *sim, uint64_t nanoseconds)
{
    sim->call_cost = nanoseconds;
}

/* The NMI watchdog is an ordinary pinned cycles event, so older pinned events come before it. */
static void sched_update_watchdog(struct sim *sim, struct sched *sched)
{
    const bool wanted =
        sim->watchdog && sched->hw_events.pmu && cpuset_has(&sim->online, sched->cpu);

    if (sched->watchdog && !wanted) {
        sim_event_close(sim, TAKE(sched->watchdog));
    } else if (!sched->watchdog && wanted) {
        const struct encoding cycles = {
            .type = PERF_TYPE_HARDWARE,
            .config = PERF_COUNT_HW_CPU_CYCLES | (uint64_t)sched->hw_events.pmu->source->type << 32,
        };

        /* A PMU that cannot count cycles has no watchdog. */
        sim_event_open(sim,
                       &(struct pmu_open){.encoding = &cycles,
                                          .task = -1,
                                          .cpu = sched->cpu,
                                          .leader = -1,
                                          .flags = PMU_PINNED},
                       NULL, NULL, &sched->watchdog);
    }
}

void sim_set_watchdog(struct sim *sim, bool on)
{
    sim->watchdog = on;
    for (size_t s = 0; s < sim->n_scheds && !sim->scheds[s].is_uncore; s++)
        sched_update_watchdog(sim, &sim->scheds[s]);
}

/*
 * When the CPU in an uncore PMU's cpumask goes offline, the PMU's events move to another CPU of the
 * package. They do not move back.
 */
static void sched_follow_hotplug(struct sim *sim, struct sched *sched)
{
    const struct cpuset *online = &sim->online;
    struct cpuset *cpumask = &sched->hw_events.pmu->source->cpus;
    const int reader = cpuset_next(cpumask, sched->cpu - 1);
    const int successor = cpuset_next(online, sched->cpu - 1);

    if (reader >= 0 && reader <= sched->last_cpu) {
        if (cpuset_has(online, reader))
            return;
        cpuset_remove(cpumask, reader);
    }
    if (successor >= 0 && successor <= sched->last_cpu)
        cpuset_add(cpumask, successor);
    else
        sim_context_go_offline(sim, &sched->context);
}

void sim_set_online(struct sim *sim, int cpu, bool online)
{
    if (!cpuset_has(&sim->pmu.possible_cpus, cpu) || cpuset_has(&sim->online, cpu) == online)
        return;
    struct sched *sched = &sim->scheds[cpu];

    (online ? cpuset_add : cpuset_remove)(&sim->online, cpu);
    sim->changes |= PMU_CPUS_CHANGED;
    if (online)
        cpuset_add(&sim->arrivals, cpu);
    sim_context_switch(sim, sched, NULL);
    sched_update_watchdog(sim, sched);
    if (!online)
        sim_context_go_offline(sim, &sched->context);
    for (size_t s = (size_t)sim->machine.n_cpus; s < sim->n_scheds; s++)
        sched_follow_hotplug(sim, &sim->scheds[s]);
}

void sim_announce_drivers(struct sim *sim)
{
    sim->changes |= PMU_DRIVERS_CHANGED;
}

void sim_break_counters(struct sim *sim, unsigned n)
{
    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
        struct sched *sched = &sim->scheds[cpu];
        const unsigned counters = sched->hw_events.pmu ? sched->hw_events.pmu->counters : 0;
        const unsigned working = counters > n ? counters - n : 0;

        sched->hw_events.broken = (UINT64_C(1) << counters) - (UINT64_C(1) << working);
        sched_reschedule(sim, sched);
    }
}

void sim_lose_debug_registers(struct sim *sim, unsigned n)
{
    sim->lost_debug_registers = n;
}

void sim_corrupt(struct sim *sim, int cpu)
{
    if (!cpuset_has(&sim->online, cpu))
        return;
    const struct hw_events *hw_events = &sim->scheds[cpu].hw_events;

    /* Subtract more than any test could count, so that the next reading is lower than the last. */
    for (size_t e = 0; e < hw_events->n; e++)
        CONTAINER_OF(hw_events->constraints[e], struct sim_event, constraint)->own.count -=
            UINT64_C(1) << 47;
}

void sim_fail_after(struct sim *sim, unsigned calls, int error)
{
    sim->calls_to_failure = calls;
    sim->failure = -abs(error);
    sim->has_failed = false;
}

bool sim_stop_failing(struct sim *sim)
{
    const bool has_failed = sim->has_failed;

    sim_fail_after(sim, 0, 0);
    return has_failed;
}

void sim_limit_handles(struct sim *sim, size_t limit)
{
    sim->handle_limit = limit;
}

struct sim_stats sim_stats(const struct sim *sim)
{
    return sim->stats;
}

/* Tries the counted events on an empty PMU, so that the real one is left as it is. */
struct usage_scan {
    struct sim_usage usage;
    struct hw_events hw_events; /* its `pmu` is NULL to count breakpoints */
    struct event_constraint constraints[HW_EVENTS_MAX];
};

static void usage_scan_group(struct usage_scan *scan, const struct sim_event *leader)
{
    const struct pmu_model *pmu = scan->hw_events.pmu;

    for (const struct sim_event *event = leader; event; event = group_next(event)) {
        struct event_constraint *copy = &scan->constraints[scan->hw_events.n];

        if (event->state == EVENT_OFF ||
            (pmu ? event->constraint.pmu != pmu || !event->constraint.counters
                 : !event->constraint.is_breakpoint))
            continue;
        *copy = event->constraint;
        scan->usage.overcommitted |= !hw_events_add(&scan->hw_events, copy);
        scan->usage.failed += leader->state == EVENT_ERROR;
        scan->usage.running += event->state == EVENT_ACTIVE;
        scan->usage.waiting += event->state != EVENT_ACTIVE;
    }
}

static void usage_scan_context(struct usage_scan *scan, const struct context *context)
{
    const struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < 2; l++)
        list_each(leader, lists[l], const struct sim_event, link)
            if (leader->state != EVENT_OFF && sim_group_can_run(leader))
                usage_scan_group(scan, leader);
    scan->usage.was_displaced |= context->must_rotate && context->was_displaced;
}

struct sim_usage sim_usage(const struct sim *sim, const char *pmu_name, int cpu)
{
    const struct pmu_model *pmu = NULL;

    if (!cpuset_has(&sim->pmu.possible_cpus, cpu))
        return (struct sim_usage){0};
    struct usage_scan scan = {.usage.opened = sim->scheds[cpu].opened};

    for (size_t u = 0; !pmu && u < sim->machine.n_pmus; u++)
        if (strcmp(sim->machine.pmus[u].source->name, pmu_name) == 0)
            pmu = &sim->machine.pmus[u];
    if (!pmu && strcmp(pmu_name, "breakpoint") != 0)
        return scan.usage;

    const struct sched *sched = sim_find_sched(sim, pmu, cpu);
    scan.usage.is_full =
        pmu && (uint32_t)sched->hw_events.used == (UINT32_C(1) << pmu->counters) - 1;
    scan.hw_events.pmu = pmu;
    usage_scan_context(&scan, &sched->context);
    if (sched->task)
        usage_scan_context(&scan, &sched->task->context);
    return scan.usage;
}
