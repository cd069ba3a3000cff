/* SPDX-License-Identifier: MIT */
/*
 * Each real thread that has events gets a stand-in, which never sleeps. The stand-ins move on by
 * one CPU each turn, so that they meet every core type, and queue if they outnumber the CPUs. A CPU
 * that has none runs a background task.
 */
#include "daemon/sim/live.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/sim/live_private.h"

struct stand_in {
    struct table_entry entry; /* by the real thread's id */
    struct list link;
    pid_t pid;
    bool must_exec;
};

static struct live *live_of(struct pmu *pmu)
{
    return CONTAINER_OF(pmu, struct live, pmu);
}

/* 0 if it has gone. */
static pid_t thread_find_process(pid_t thread)
{
    char path[64], line[128];

    snprintf(path, sizeof path, "/proc/%d/status", thread);
    AUTO(close_file) FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "Tgid:", 5) == 0)
            return (pid_t)strtol(line + 5, NULL, 10);
    return 0;
}

/* Records name the real `thread`, or with 0 the idle task. */
static pid_t live_start_task(const struct live *self, pid_t thread)
{
    const struct machine *machine = &self->sim->machine;
    const pid_t pid = sim_fork(self->sim, 0, 0);
    const int error =
        pid < 0 ? pid : sim_set_workload(self->sim, pid, machine->workload, machine->n_phases);

    if (error)
        return error;
    struct sim_task *task = sim_find_task(self->sim, pid);
    task->shown_as = thread;
    task->process_shown_as = thread ? thread_find_process(thread) : 0;
    return pid;
}

static void live_seat_all(struct live *self)
{
    const size_t n_cpus = (size_t)self->sim->machine.n_cpus, n = self->by_thread.n_entries;
    const size_t n_places = n > n_cpus ? n : n_cpus;
    size_t place = self->turn;

    list_each(stand_in, &self->stand_ins, struct stand_in, link) {
        const size_t cpu = place++ % n_places;

        sim_run(self->sim, stand_in->pid, cpu < n_cpus ? (int)cpu : -1);
    }
    for (size_t cpu = 0; cpu < n_cpus; cpu++)
        if (!self->sim->seats[cpu].task)
            sim_run(self->sim, self->background[cpu], (int)cpu);
    self->must_seat = false;
}

struct pmu *live_catch_up(struct pmu *pmu)
{
    struct live *self = live_of(pmu);
    struct sim *sim = self->sim;
    const uint64_t now = clock_read(CLOCK_MONOTONIC);

    if (self->must_seat)
        live_seat_all(self);
    while (self->by_thread.n_entries && time_since(sim->now, now) >= TURN - sim->now % TURN) {
        sim_advance(sim, TURN - sim->now % TURN);
        self->turn++;
        live_seat_all(self);
    }
    sim_advance(sim, time_since(sim->now, now));
    return &sim->pmu;
}

static int live_find_stand_in(struct live *self, pid_t thread, struct stand_in **stand_in)
{
    struct table_entry *entry = table_find(&self->by_thread, (uint64_t)thread);

    if (entry) {
        *stand_in = CONTAINER_OF(entry, struct stand_in, entry);
        return 0;
    }
    struct stand_in *made = calloc(1, sizeof *made);
    const pid_t pid = made ? live_start_task(self, thread) : -ENOMEM;
    if (pid < 0) {
        free(made);
        return pid;
    }
    made->pid = pid;
    table_add(&self->by_thread, &made->entry, (uint64_t)thread);
    list_append(&self->stand_ins, &made->link);
    self->must_seat = true;
    *stand_in = made;
    return 0;
}

static void live_dismiss(struct live *self, struct stand_in *stand_in)
{
    sim_exit(self->sim, stand_in->pid);
    sim_forget(self->sim, stand_in->pid);
    table_remove(&self->by_thread, &stand_in->entry);
    list_remove(&stand_in->link);
    free(stand_in);
    self->must_seat = true;
}

static int live_open(struct pmu *pmu, const struct pmu_open *open)
{
    struct pmu *inner = live_catch_up(pmu);
    struct pmu_open translated = *open;

    if (open->task > 0) {
        struct stand_in *stand_in;
        const int error = live_find_stand_in(live_of(pmu), open->task, &stand_in);

        if (error)
            return error;
        translated.task = stand_in->pid;
        stand_in->must_exec |= (open->flags & PMU_ON_EXEC) != 0;
        eventfd_write(pmu->fd, 1);
    }
    return inner->ops->open(inner, &translated);
}

static void live_close(struct pmu *pmu, int handle, uint32_t type)
{
    struct pmu *inner = live_catch_up(pmu);

    inner->ops->close(inner, handle, type);
    eventfd_write(pmu->fd, 1);
}

/* Execs wait for the next read or turn, so that all of a lease's events start together. */
static void live_run_execs(struct live *self)
{
    list_each(stand_in, &self->stand_ins, struct stand_in, link) {
        if (stand_in->must_exec)
            sim_exec(self->sim, stand_in->pid, false);
        stand_in->must_exec = false;
    }
}

/* Its CPUs never change. */
static void live_take_arrivals(struct pmu *pmu, struct cpuset *cpus)
{
    (void)pmu;
    (void)cpus;
}

static unsigned live_dispatch(struct pmu *pmu)
{
    struct live *self = live_of(pmu);
    eventfd_t count;

    if (eventfd_read(pmu->fd, &count) < 0)
        return 0;
    live_catch_up(pmu);
    live_run_execs(self);
    list_each_safe(stand_in, &self->stand_ins, struct stand_in, link) {
        const struct context *context = &sim_find_task(self->sim, stand_in->pid)->context;

        if (list_is_empty(&context->pinned) && list_is_empty(&context->flexible))
            live_dismiss(self, stand_in);
    }
    return 0;
}

static int live_enable(struct pmu *pmu, int handle, bool on)
{
    return sim_pmu_ops.enable(live_catch_up(pmu), handle, on);
}

static int live_read(struct pmu *pmu, int handle, struct pmu_reading *reading)
{
    struct pmu *inner = live_catch_up(pmu);

    live_run_execs(live_of(pmu));
    return sim_pmu_ops.read(inner, handle, reading);
}

static size_t live_validate(struct pmu *pmu, const struct encoding *events, size_t n,
                            struct pmu_site site, int *refusal)
{
    return sim_pmu_ops.validate(live_catch_up(pmu), events, n, site, refusal);
}

static int live_probe(struct pmu *pmu, const struct encoding *events, size_t n,
                      struct pmu_site site)
{
    return sim_pmu_ops.probe(live_catch_up(pmu), events, n, site);
}

static bool live_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    return sim_pmu_ops.warm_up(&live_of(pmu)->sim->pmu, warmup);
}

static void live_cancel_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    sim_pmu_ops.cancel_warm_up(&live_of(pmu)->sim->pmu, warmup);
}

static void live_online_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    sim_pmu_ops.online_cpus(&live_of(pmu)->sim->pmu, cpus);
}

static int live_current_cpu(struct pmu *pmu)
{
    return sim_pmu_ops.current_cpu(&live_of(pmu)->sim->pmu);
}

static bool live_watchdog_is_on(struct pmu *pmu)
{
    return sim_pmu_ops.watchdog_is_on(&live_of(pmu)->sim->pmu);
}

static int live_paranoid(struct pmu *pmu)
{
    return sim_pmu_ops.paranoid(&live_of(pmu)->sim->pmu);
}

static uint64_t live_now(struct pmu *pmu)
{
    (void)pmu;
    return clock_read(CLOCK_MONOTONIC);
}

static uint64_t live_cpu_time(struct pmu *pmu)
{
    (void)pmu;
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static void live_free(struct pmu *pmu)
{
    struct live *self = live_of(pmu);

    list_each_safe(stand_in, &self->stand_ins, struct stand_in, link)
        live_dismiss(self, stand_in);
    sim_free(self->sim);
    close_fd(&pmu->fd);
    close_fd(&self->samplers.fd);
    free(self->background);
    free(self);
}

static const struct pmu_ops live_ops = {
    .open = live_open,
    .close = live_close,
    .enable = live_enable,
    .read = live_read,
    .validate = live_validate,
    .probe = live_probe,
    .warm_up = live_warm_up,
    .cancel_warm_up = live_cancel_warm_up,
    .dispatch = live_dispatch,
    .online_cpus = live_online_cpus,
    .take_arrivals = live_take_arrivals,
    .current_cpu = live_current_cpu,
    .watchdog_is_on = live_watchdog_is_on,
    .paranoid = live_paranoid,
    .now = live_now,
    .cpu_time = live_cpu_time,
    .free = live_free,
};

struct samplers *live_samplers(struct pmu *pmu)
{
    return &live_of(pmu)->samplers;
}

static int live_start(struct live *self, const char *machine, struct errmsg *errmsg)
{
    const int error = sim_new(&self->sim, machine, errmsg);

    if (error)
        return error;
    self->pmu.machine = self->sim->pmu.machine;
    self->sim->tracers.front = &self->pmu;
    self->pmu.possible_cpus = self->sim->pmu.possible_cpus;
    self->pmu.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->samplers.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (self->pmu.fd < 0 || self->samplers.fd < 0)
        return errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    if (!ARRAY_NEW(self->background, (size_t)self->sim->machine.n_cpus))
        return errmsg_no_memory(errmsg);
    for (int cpu = 0; cpu < self->sim->machine.n_cpus; cpu++) {
        self->background[cpu] = live_start_task(self, 0);
        if (self->background[cpu] < 0)
            return errmsg_no_memory(errmsg);
    }
    return 0;
}

int live_pmu_new(struct pmu **pmu, struct catalog **catalog, const char *machine,
                 struct errmsg *errmsg)
{
    struct live *self = malloc(sizeof *self);

    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct live){.pmu = {.ops = &live_ops, .fd = -1}, .must_seat = true};
    self->samplers = (struct samplers){.ops = &live_samplers_ops, .fd = -1};
    list_init(&self->stand_ins);

    const int error = live_start(self, machine, errmsg);
    if (error) {
        live_free(&self->pmu);
        return error;
    }
    *pmu = &self->pmu;
    *catalog = sim_catalog(self->sim);
    return 0;
}

struct tracers *live_tracers(struct pmu *pmu)
{
    return sim_tracers(live_of(pmu)->sim);
}
