/* SPDX-License-Identifier: MIT */
/* The simulated machine as a whole: building it, its faults, and looking inside. */
#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/sim/state.h"

static void sim_add_seat(struct sim *sim, const struct unit *unit, int cpu, int last_cpu)
{
    struct seat *seat = &sim->seats[sim->n_seats++];

    seat->sim = sim;
    seat->cpu = cpu;
    seat->last_cpu = last_cpu;
    seat->is_uncore = unit && unit->source->kind == SOURCE_UNCORE;
    seat->bank.unit = unit;
    context_init(&seat->context, NULL, seat);
    list_init(&seat->rotating_link);
}

static int sim_build_seats(struct sim *sim)
{
    const struct machine *machine = &sim->machine;
    size_t n = (size_t)machine->n_cpus;

    for (size_t u = 0; u < machine->n_units; u++)
        if (machine->units[u].source->kind == SOURCE_UNCORE)
            n += cpuset_count(&machine->units[u].cpus);
    if (!ARRAY_NEW(sim->seats, n))
        return -ENOMEM;
    for (int cpu = 0; cpu < machine->n_cpus; cpu++) {
        sim_add_seat(sim, machine_core(machine, cpu), cpu, cpu);
        cpuset_add(&sim->online, cpu);
    }
    for (size_t u = 0; u < machine->n_units; u++) {
        const struct unit *unit = &machine->units[u];

        if (unit->source->kind != SOURCE_UNCORE)
            continue;
        cpuset_each(cpu, &unit->cpus) {
            const int next = cpuset_next(&unit->cpus, cpu);

            sim_add_seat(sim, unit, cpu, (next < 0 ? machine->n_cpus : next) - 1);
        }
    }
    sim->pmu.possible_cpus = sim->online;
    return 0;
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
        .now = SECOND, /* no real clock reads 0 */
        .handle_limit = SIZE_MAX,
        .first_free = -1,
    };
    list_init(&made->rotating);
    list_init(&made->debugged);
    list_init(&made->targets);
    list_init(&made->gone);
    list_init(&made->open_samplers);
    task_init(&made->prober, 0);
    sim_tracers_init(made);

    int error = machine_load(&made->machine, machine, errmsg);
    if (!error && (sim_build_seats(made) < 0 || sim_fork(made, 0, 0) < 0))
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
    targets_close(sim);
    for (size_t h = 0; h < sim->n_handles; h++)
        if (sim->handles[h].event)
            event_close(sim, sim->handles[h].event);
    sim_set_watchdog(sim, false);
    for (size_t p = 0; p < sim->n_pids; p++) {
        if (sim->by_pid[p])
            workload_clear(&sim->by_pid[p]->workload);
        free(sim->by_pid[p]);
    }
    free(sim->by_pid);
    free(sim->handles);
    free(sim->seats);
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

struct catalog *sim_catalog(struct sim *sim)
{
    return sim->machine.catalog;
}

uint64_t sim_stamp(struct sim *sim)
{
    sim->last_stamp = sim->now > sim->last_stamp ? sim->now : sim->last_stamp + 1;
    return sim->last_stamp;
}

struct seat *sim_seat(const struct sim *sim, const struct unit *unit, int cpu)
{
    if (unit && unit->source->kind == SOURCE_UNCORE)
        for (size_t s = (size_t)sim->machine.n_cpus; s < sim->n_seats; s++)
            if (sim->seats[s].bank.unit == unit && cpu <= sim->seats[s].last_cpu)
                return &sim->seats[s];
    return &sim->seats[cpu];
}

void sim_set_call_cost(struct sim *sim, uint64_t nanoseconds)
{
    sim->call_cost = nanoseconds;
}

/* The watchdog is a pinned cycles event like any other, and takes its turn by age. */
static void seat_update_watchdog(struct seat *seat)
{
    struct sim *sim = seat->sim;
    const bool wanted = sim->watchdog && seat->bank.unit && cpuset_has(&sim->online, seat->cpu);

    if (seat->watchdog && !wanted) {
        event_close(sim, TAKE(seat->watchdog));
    } else if (!seat->watchdog && wanted) {
        const struct encoding cycles = {
            .type = PERF_TYPE_HARDWARE,
            .config = PERF_COUNT_HW_CPU_CYCLES | (uint64_t)seat->bank.unit->source->type << 32,
        };

        /* A PMU that cannot count cycles has no watchdog. */
        event_open(sim,
                   &(struct pmu_open){.encoding = &cycles,
                                      .task = -1,
                                      .cpu = seat->cpu,
                                      .leader = -1,
                                      .flags = PMU_PINNED},
                   NULL, NULL, &seat->watchdog);
    }
}

void sim_set_watchdog(struct sim *sim, bool on)
{
    sim->watchdog = on;
    for (size_t s = 0; s < sim->n_seats && !sim->seats[s].is_uncore; s++)
        seat_update_watchdog(&sim->seats[s]);
}

/* An uncore PMU's events move to another CPU of the package, and stay there. */
static void seat_follow_hotplug(struct seat *seat)
{
    const struct cpuset *online = &seat->sim->online;
    struct cpuset *cpumask = &seat->bank.unit->source->cpus;
    const int reader = cpuset_next(cpumask, seat->cpu - 1);
    const int heir = cpuset_next(online, seat->cpu - 1);

    if (reader >= 0 && reader <= seat->last_cpu) {
        if (cpuset_has(online, reader))
            return;
        cpuset_remove(cpumask, reader);
    }
    if (heir >= 0 && heir <= seat->last_cpu)
        cpuset_add(cpumask, heir);
    else
        context_go_offline(&seat->context);
}

void sim_set_online(struct sim *sim, int cpu, bool online)
{
    if (!cpuset_has(&sim->pmu.possible_cpus, cpu) || cpuset_has(&sim->online, cpu) == online)
        return;
    struct seat *seat = &sim->seats[cpu];

    (online ? cpuset_add : cpuset_remove)(&sim->online, cpu);
    sim->changes |= PMU_CPUS_CHANGED;
    if (online)
        cpuset_add(&sim->arrivals, cpu);
    seat_switch(seat, NULL);
    seat_update_watchdog(seat);
    if (!online)
        context_go_offline(&seat->context);
    for (size_t s = (size_t)sim->machine.n_cpus; s < sim->n_seats; s++)
        seat_follow_hotplug(&sim->seats[s]);
}

void sim_announce_drivers(struct sim *sim)
{
    sim->changes |= PMU_DRIVERS_CHANGED;
}

void sim_break_counters(struct sim *sim, unsigned n)
{
    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
        struct seat *seat = &sim->seats[cpu];
        const unsigned counters = seat->bank.unit ? seat->bank.unit->counters : 0;
        const unsigned sound = counters > n ? counters - n : 0;

        seat->bank.broken = (UINT64_C(1) << counters) - (UINT64_C(1) << sound);
        seat_reschedule(seat);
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
    const struct bank *bank = &sim->seats[cpu].bank;

    /* Further than any run could count, so that the next reading shows it. */
    for (size_t e = 0; e < bank->n; e++)
        CONTAINER_OF(bank->needs[e], struct sim_event, need)->own.count -= UINT64_C(1) << 47;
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

int sim_begin_call(struct sim *sim)
{
    sim->cpu_time += sim->call_cost;
    if (!sim->failure || sim->has_failed || sim->calls_to_failure-- > 0)
        return 0;
    sim->has_failed = true;
    return sim->failure;
}

void sim_limit_handles(struct sim *sim, size_t limit)
{
    sim->handle_limit = limit;
}

struct sim_stats sim_stats(const struct sim *sim)
{
    return sim->stats;
}

/* With no `unit`, it counts breakpoints. */
static void usage_add(struct sim_usage *usage, const struct list *groups, const struct unit *unit)
{
    list_each(leader, groups, struct sim_event, link) {
        if (leader->state == EVENT_OFF || !group_is_here(leader))
            continue;
        for (struct sim_event *event = leader; event; event = group_next(event)) {
            if (unit ? event->need.unit != unit || !event->need.counters
                     : !event->need.is_breakpoint)
                continue;
            usage->running += event->state == EVENT_ACTIVE;
            usage->waiting += event->state == EVENT_INACTIVE || event->state == EVENT_ERROR;
        }
    }
}

struct sim_usage sim_usage(const struct sim *sim, const char *pmu, int cpu)
{
    const struct unit *unit = NULL;

    if (!cpuset_has(&sim->pmu.possible_cpus, cpu))
        return (struct sim_usage){0};
    struct sim_usage usage = {.opened = sim->seats[cpu].opened};

    for (size_t u = 0; !unit && u < sim->machine.n_units; u++)
        if (strcmp(sim->machine.units[u].source->name, pmu) == 0)
            unit = &sim->machine.units[u];
    if (!unit && strcmp(pmu, "breakpoint") != 0)
        return usage;

    const struct seat *seat = sim_seat(sim, unit, cpu);
    usage_add(&usage, &seat->context.pinned, unit);
    usage_add(&usage, &seat->context.flexible, unit);
    if (seat->task) {
        usage_add(&usage, &seat->task->context.pinned, unit);
        usage_add(&usage, &seat->task->context.flexible, unit);
    }
    return usage;
}
