/* SPDX-License-Identifier: MIT */
/*
 * Each real thread that has events is represented by a proxy: a simulated task that never sleeps.
 * Every MIGRATION_INTERVAL the proxies move to the next CPU, so that they run on every core type.
 * Proxies share the CPUs round-robin if they outnumber them. A CPU without a proxy runs a
 * background task.
 */
#include "daemon/sim/realtime.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/table.h"
#include "daemon/base/time.h"
#include "daemon/sim/counters.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/state.h"
#include "daemon/sim/tracer.h"

#define MIGRATION_INTERVAL (20 * MILLISECOND)

struct realtime {
    struct pmu pmu;
    struct samplers samplers; /* its descriptor is a timer, which runs while a sampler is open */
    struct sim *sim;
    pid_t *background; /* the background task of each CPU */
    struct table by_thread;
    struct list proxies;
    size_t n_migrations;
    bool must_place;
    bool is_draining; /* the broker is draining the samplers that next_ready() returned */
};

struct proxy {
    struct table_entry entry; /* keyed by the real thread's id */
    struct list link;
    pid_t pid;
    bool must_exec;
};

static struct realtime *realtime_of(struct pmu *pmu)
{
    return CONTAINER_OF(pmu, struct realtime, pmu);
}

/* Returns the id of a real thread's process, or 0 if the thread has exited. */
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

/* Starts a simulated task whose records carry the id `thread`; 0 stands for the idle task. */
static pid_t realtime_start_task(const struct realtime *self, pid_t thread)
{
    const struct machine *machine = &self->sim->machine;
    const pid_t pid = sim_fork(self->sim, 0, 0);
    const int error =
        pid < 0 ? pid : sim_set_workload(self->sim, pid, machine->workload, machine->n_phases);

    if (error)
        return error;
    struct sim_task *task = sim_find_task(self->sim, pid);
    task->record_tid = thread;
    task->record_pid = thread ? thread_find_process(thread) : 0;
    return pid;
}

static void realtime_place_tasks(struct realtime *self)
{
    const size_t n_cpus = (size_t)self->sim->machine.n_cpus, n = self->by_thread.n_entries;
    const size_t n_places = n > n_cpus ? n : n_cpus;
    size_t place = self->n_migrations;

    list_each(proxy, &self->proxies, struct proxy, link) {
        const size_t cpu = place++ % n_places;

        sim_run(self->sim, proxy->pid, cpu < n_cpus ? (int)cpu : -1);
    }
    for (size_t cpu = 0; cpu < n_cpus; cpu++)
        if (!self->sim->scheds[cpu].task)
            sim_run(self->sim, self->background[cpu], (int)cpu);
    self->must_place = false;
}

/* Advances the simulated machine to the real time, and returns its PMU interface. */
static struct pmu *realtime_catch_up(struct pmu *pmu)
{
    struct realtime *self = realtime_of(pmu);
    struct sim *sim = self->sim;
    const uint64_t now = clock_read(CLOCK_MONOTONIC);

    if (self->must_place)
        realtime_place_tasks(self);
    while (self->by_thread.n_entries &&
           time_since(sim->now, now) >= MIGRATION_INTERVAL - sim->now % MIGRATION_INTERVAL) {
        sim_advance(sim, MIGRATION_INTERVAL - sim->now % MIGRATION_INTERVAL);
        self->n_migrations++;
        realtime_place_tasks(self);
    }
    sim_advance(sim, time_since(sim->now, now));
    return &sim->pmu;
}

static int realtime_find_proxy(struct realtime *self, pid_t thread, struct proxy **proxy)
{
    struct table_entry *entry = table_find(&self->by_thread, (uint64_t)thread);

    if (entry) {
        *proxy = CONTAINER_OF(entry, struct proxy, entry);
        return 0;
    }
    struct proxy *made = calloc(1, sizeof *made);
    const pid_t pid = made ? realtime_start_task(self, thread) : -ENOMEM;
    if (pid < 0) {
        free(made);
        return pid;
    }
    made->pid = pid;
    table_add(&self->by_thread, &made->entry, (uint64_t)thread);
    list_append(&self->proxies, &made->link);
    self->must_place = true;
    *proxy = made;
    return 0;
}

static void realtime_remove_proxy(struct realtime *self, struct proxy *proxy)
{
    sim_exit(self->sim, proxy->pid);
    sim_forget(self->sim, proxy->pid);
    table_remove(&self->by_thread, &proxy->entry);
    list_remove(&proxy->link);
    free(proxy);
    self->must_place = true;
}

static int realtime_open(struct pmu *pmu, const struct pmu_open *open)
{
    struct pmu *inner = realtime_catch_up(pmu);
    struct pmu_open translated = *open;

    if (open->task > 0) {
        struct proxy *proxy;
        const int error = realtime_find_proxy(realtime_of(pmu), open->task, &proxy);

        if (error)
            return error;
        translated.task = proxy->pid;
        proxy->must_exec |= (open->flags & PMU_ON_EXEC) != 0;
        eventfd_write(pmu->fd, 1);
    }
    return inner->ops->open(inner, &translated);
}

static void realtime_close(struct pmu *pmu, int handle, uint32_t type)
{
    struct pmu *inner = realtime_catch_up(pmu);

    inner->ops->close(inner, handle, type);
    eventfd_write(pmu->fd, 1);
}

/*
 * The real exec cannot be seen, so a proxy's exec is simulated at the next read or dispatch. By
 * then all of the lease's events are open, and they start together.
 */
static void realtime_run_execs(struct realtime *self)
{
    list_each(proxy, &self->proxies, struct proxy, link) {
        if (proxy->must_exec)
            sim_exec(self->sim, proxy->pid, false);
        proxy->must_exec = false;
    }
}

/* CPUs never come or go in this mode. */
static void realtime_take_onlined_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    (void)pmu;
    (void)cpus;
}

static unsigned realtime_dispatch(struct pmu *pmu)
{
    struct realtime *self = realtime_of(pmu);
    eventfd_t count;

    if (eventfd_read(pmu->fd, &count) < 0)
        return 0;
    realtime_catch_up(pmu);
    realtime_run_execs(self);
    list_each_safe(proxy, &self->proxies, struct proxy, link) {
        const struct context *context = &sim_find_task(self->sim, proxy->pid)->context;

        if (list_is_empty(&context->pinned) && list_is_empty(&context->flexible))
            realtime_remove_proxy(self, proxy);
    }
    return 0;
}

static int realtime_enable(struct pmu *pmu, int handle, bool on)
{
    return sim_pmu_ops.enable(realtime_catch_up(pmu), handle, on);
}

static int realtime_read(struct pmu *pmu, int handle, struct pmu_reading *reading)
{
    struct pmu *inner = realtime_catch_up(pmu);

    realtime_run_execs(realtime_of(pmu));
    return sim_pmu_ops.read(inner, handle, reading);
}

static size_t realtime_validate(struct pmu *pmu, const struct encoding *events, size_t n,
                                struct pmu_site site, int *refusal)
{
    return sim_pmu_ops.validate(realtime_catch_up(pmu), events, n, site, refusal);
}

static int realtime_probe(struct pmu *pmu, const struct encoding *events, size_t n,
                          struct pmu_site site)
{
    return sim_pmu_ops.probe(realtime_catch_up(pmu), events, n, site);
}

static bool realtime_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    return sim_pmu_ops.warm_up(&realtime_of(pmu)->sim->pmu, warmup);
}

static void realtime_cancel_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    sim_pmu_ops.cancel_warm_up(&realtime_of(pmu)->sim->pmu, warmup);
}

static void realtime_online_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    sim_pmu_ops.online_cpus(&realtime_of(pmu)->sim->pmu, cpus);
}

static int realtime_current_cpu(struct pmu *pmu)
{
    return sim_pmu_ops.current_cpu(&realtime_of(pmu)->sim->pmu);
}

static void realtime_shorten_rotation(struct pmu *pmu, bool on)
{
    sim_pmu_ops.shorten_rotation(realtime_catch_up(pmu), on);
}

static uint64_t realtime_rotation(struct pmu *pmu, const char *name)
{
    return sim_pmu_ops.rotation(&realtime_of(pmu)->sim->pmu, name);
}

static bool realtime_watchdog_is_on(struct pmu *pmu)
{
    return sim_pmu_ops.watchdog_is_on(&realtime_of(pmu)->sim->pmu);
}

static int realtime_paranoid(struct pmu *pmu)
{
    return sim_pmu_ops.paranoid(&realtime_of(pmu)->sim->pmu);
}

static uint64_t realtime_now(struct pmu *pmu)
{
    (void)pmu;
    return clock_read(CLOCK_MONOTONIC);
}

static uint64_t realtime_cpu_time(struct pmu *pmu)
{
    (void)pmu;
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static void realtime_free(struct pmu *pmu)
{
    struct realtime *self = realtime_of(pmu);

    list_each_safe(proxy, &self->proxies, struct proxy, link)
        realtime_remove_proxy(self, proxy);
    sim_free(self->sim);
    close_fd(&pmu->fd);
    close_fd(&self->samplers.fd);
    free(self->background);
    free(self);
}

static const struct pmu_ops realtime_ops = {
    .open = realtime_open,
    .close = realtime_close,
    .enable = realtime_enable,
    .read = realtime_read,
    .validate = realtime_validate,
    .probe = realtime_probe,
    .warm_up = realtime_warm_up,
    .cancel_warm_up = realtime_cancel_warm_up,
    .dispatch = realtime_dispatch,
    .online_cpus = realtime_online_cpus,
    .take_onlined_cpus = realtime_take_onlined_cpus,
    .current_cpu = realtime_current_cpu,
    .shorten_rotation = realtime_shorten_rotation,
    .rotation = realtime_rotation,
    .watchdog_is_on = realtime_watchdog_is_on,
    .paranoid = realtime_paranoid,
    .now = realtime_now,
    .cpu_time = realtime_cpu_time,
    .free = realtime_free,
};

static struct realtime *realtime_of_samplers(struct samplers *samplers)
{
    return CONTAINER_OF(samplers, struct realtime, samplers);
}

static void realtime_update_timer(const struct realtime *self)
{
    const struct timespec interval = {
        .tv_nsec = list_is_empty(&self->sim->open_samplers) ? 0 : MIGRATION_INTERVAL};

    timerfd_settime(self->samplers.fd, 0, &(struct itimerspec){interval, interval}, NULL);
}

static int realtime_open_sampler(struct samplers *samplers, const struct sampler_spec *spec,
                                 struct sampler **sampler, struct errmsg *errmsg)
{
    struct realtime *self = realtime_of_samplers(samplers);
    const int error = sim_samplers_ops.open(&self->sim->samplers, spec, sampler, errmsg);

    if (!error)
        (*sampler)->samplers = samplers;
    realtime_update_timer(self);
    return error;
}

static void realtime_close_sampler(struct sampler *sampler)
{
    const struct realtime *self = realtime_of_samplers(sampler->samplers);

    sim_samplers_ops.close(sampler);
    realtime_update_timer(self);
}

static void realtime_forget(struct sampler *sampler, int handle)
{
    sim_samplers_ops.forget(sampler, handle);
}

static void realtime_drain(struct sampler *sampler, raw_record_handler *handler)
{
    struct realtime *self = realtime_of_samplers(sampler->samplers);

    if (!self->is_draining)
        realtime_catch_up(&self->pmu);
    sim_samplers_ops.drain(sampler, handler);
}

static struct sampler *realtime_next_ready(struct samplers *samplers)
{
    struct realtime *self = realtime_of_samplers(samplers);
    uint64_t ticks;

    if (read(samplers->fd, &ticks, sizeof ticks) > 0)
        realtime_catch_up(&self->pmu);
    /*
     * Stop the clock while draining, or each drain could make another sampler ready, without end.
     */
    struct sampler *sampler = sim_samplers_ops.next_ready(&self->sim->samplers);
    self->is_draining = sampler;
    return sampler;
}

static void realtime_free_samplers(struct samplers *samplers)
{
    (void)samplers;
}

static const struct samplers_ops realtime_samplers_ops = {
    .open = realtime_open_sampler,
    .close = realtime_close_sampler,
    .forget = realtime_forget,
    .drain = realtime_drain,
    .next_ready = realtime_next_ready,
    .free = realtime_free_samplers,
};

struct samplers *realtime_samplers(struct pmu *pmu)
{
    return &realtime_of(pmu)->samplers;
}

static int realtime_start(struct realtime *self, const char *machine, struct errmsg *errmsg)
{
    const int error = sim_new(&self->sim, machine, errmsg);

    if (error)
        return error;
    self->pmu.machine = self->sim->pmu.machine;
    self->sim->tracers.pmu = &self->pmu;
    self->pmu.possible_cpus = self->sim->pmu.possible_cpus;
    self->pmu.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->samplers.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (self->pmu.fd < 0 || self->samplers.fd < 0)
        return errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    if (!ARRAY_NEW(self->background, (size_t)self->sim->machine.n_cpus))
        return errmsg_no_memory(errmsg);
    for (int cpu = 0; cpu < self->sim->machine.n_cpus; cpu++) {
        self->background[cpu] = realtime_start_task(self, 0);
        if (self->background[cpu] < 0)
            return errmsg_no_memory(errmsg);
    }
    return 0;
}

int realtime_pmu_new(struct pmu **pmu, struct catalog **catalog, const char *machine,
                     struct errmsg *errmsg)
{
    struct realtime *self = malloc(sizeof *self);

    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct realtime){.pmu = {.ops = &realtime_ops, .fd = -1}, .must_place = true};
    self->samplers = (struct samplers){.ops = &realtime_samplers_ops, .fd = -1};
    list_init(&self->proxies);

    const int error = realtime_start(self, machine, errmsg);
    if (error) {
        realtime_free(&self->pmu);
        return error;
    }
    *pmu = &self->pmu;
    *catalog = sim_catalog(self->sim);
    return 0;
}

struct tracers *realtime_tracers(struct pmu *pmu)
{
    return sim_tracers(realtime_of(pmu)->sim);
}
