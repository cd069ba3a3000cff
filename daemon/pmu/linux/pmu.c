/* SPDX-License-Identifier: MIT */
/* Implements pmu_ops with perf_event_open. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/uevent.h"
#include "daemon/pmu/linux/worker.h"

/*
 * Opens stay quick for this long, because the kernel keeps its hooks for task events for a second
 * after the last one is closed.
 */
#define WARM_FOR (800 * MILLISECOND)

#define CLOSES_APART (100 * MICROSECOND) /* the longest pause within one burst of closes */

enum {
    CLOSES_MAX = 512,
};

struct linux_pmu {
    struct pmu pmu;
    struct worker *worker;
    int wake_fd, uevent_fd, watchdog_fd;
    const struct rotation_files *rotation_files; /* may be NULL */
    unsigned changes;                            /* enum pmu_change */
    struct cpuset arrivals;
    uint64_t warm_until;
    uint64_t last_close;
    unsigned closes;                              /* in the current burst */
    struct cpuset online;                         /* as last read */
    cpu_set_t affinity[CPUSET_MAX / CPU_SETSIZE]; /* the affinity to restore after pinning */
    bool is_pinned;
};

static struct linux_pmu *linux_of(struct pmu *pmu)
{
    return CONTAINER_OF(pmu, struct linux_pmu, pmu);
}

static uint64_t linux_now(UNUSED struct pmu *pmu)
{
    return clock_read(CLOCK_MONOTONIC);
}

static uint64_t linux_cpu_time(UNUSED struct pmu *pmu)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static int linux_open(struct pmu *pmu, const struct pmu_open *open)
{
    const struct perf_event_attr attr = perf_attr(open->encoding, open->flags);
    const int fd = open->sampler ? sampler_open_event(open) : perf_open_as(&attr, open);

    if (fd >= 0 && open->task >= 0)
        linux_of(pmu)->warm_until = linux_now(pmu) + WARM_FOR;
    return fd;
}

/*
 * Tracepoints, and long bursts of software events, are closed on the worker thread. They hold no
 * counter, so a late close harms nobody.
 */
static void linux_close(struct pmu *pmu, int handle, uint32_t type)
{
    struct linux_pmu *self = linux_of(pmu);
    const uint64_t now = linux_now(pmu);

    if (now - self->last_close > CLOSES_APART)
        self->closes = 0;
    if (type == PERF_TYPE_TRACEPOINT || (type == PERF_TYPE_SOFTWARE && ++self->closes > CLOSES_MAX))
        worker_close(self->worker, handle);
    else
        close(handle);
    self->last_close = linux_now(pmu);
}

static int linux_enable(UNUSED struct pmu *pmu, int handle, bool on)
{
    return ioctl(handle, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) < 0 ? -errno : 0;
}

static int linux_set_filter(UNUSED struct pmu *pmu, int handle, const char *filter)
{
    return ioctl(handle, PERF_EVENT_IOC_SET_FILTER, filter) < 0 ? -errno : 0;
}

/* Reading a group gives ECHILD while a fork is copying it, or an exit is taking a copy apart. */
static int linux_read(UNUSED struct pmu *pmu, int handle, struct pmu_reading *reading)
{
    int error = perf_read(handle, reading);

    for (int tries = 0; error == -ECHILD && tries < 200; tries++) {
        if (tries >= 20)
            usleep(20);
        error = perf_read(handle, reading);
    }
    return error;
}

static void close_all(const int *fds, size_t n)
{
    while (n > 0)
        close(fds[--n]);
}

/*
 * In checking a group, x86 leaves out disabled siblings, and Arm leaves out every disabled event
 * without enable_on_exec. So the leader here waits for an exec that never comes, and the siblings
 * are enabled.
 */
static size_t linux_validate(UNUSED struct pmu *pmu, const struct encoding *events, size_t n,
                             struct pmu_site site, int *refusal)
{
    const unsigned leader_flags = PMU_DISABLED | PMU_ON_EXEC;
    int fds[PMU_GROUP_MAX];
    size_t accepted = 0;

    *refusal = -E2BIG;
    while (accepted < n && accepted < PMU_GROUP_MAX) {
        const struct perf_event_attr attr =
            perf_attr(&events[accepted], accepted ? 0 : leader_flags);
        const int fd = perf_open(&attr, site.cpu_wide ? -1 : 0, site.cpu, accepted ? fds[0] : -1);

        if (fd < 0) {
            *refusal = fd;
            break;
        }
        fds[accepted++] = fd;
    }
    close_all(fds, accepted);
    return accepted;
}

static int probe_here(const struct encoding *events, size_t n, struct pmu_site site)
{
    int fds[PMU_GROUP_MAX];
    size_t opened = 0;
    int ran = 0;

    while (opened < n && opened < PMU_GROUP_MAX) {
        const struct perf_event_attr attr = perf_attr(&events[opened], PMU_PINNED);
        const int fd = perf_open(&attr, site.cpu_wide ? -1 : 0, site.cpu, -1);
        struct pmu_reading reading;

        if (fd < 0) {
            ran = fd == -ENOSPC ? ran : fd;
            break;
        }
        fds[opened++] = fd;
        if (perf_read(fd, &reading) < 0)
            break;
        ran++;
    }
    close_all(fds, opened);
    return ran;
}

/* Pins the calling thread to a CPU. -1 restores the affinity from before the first pinning. */
static int linux_pin_thread(struct linux_pmu *self, int cpu)
{
    cpu_set_t only[COUNT_OF(self->affinity)];

    if (!self->is_pinned && sched_getaffinity(0, sizeof self->affinity, self->affinity) < 0)
        return -errno;
    CPU_ZERO_S(sizeof only, only);
    if (cpu >= 0)
        CPU_SET_S((size_t)cpu, sizeof only, only);
    if (sched_setaffinity(0, sizeof only, cpu >= 0 ? only : self->affinity) < 0)
        return -errno;
    self->is_pinned = cpu >= 0;
    return 0;
}

static void linux_run_on_cpu(struct pmu *pmu, int cpu)
{
    linux_pin_thread(linux_of(pmu), cpu);
}

static int linux_probe(struct pmu *pmu, const struct encoding *events, size_t n,
                       struct pmu_site site)
{
    /* A breakpoint needs no move to the CPU, because its debug register is reserved at open. */
    if (site.cpu_wide || events->type == PERF_TYPE_BREAKPOINT)
        return probe_here(events, n, site);
    if (linux_pin_thread(linux_of(pmu), site.cpu) < 0)
        return -EXDEV;
    const int ran = probe_here(events, n, site);
    linux_run_on_cpu(pmu, -1);
    return ran;
}

static bool linux_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    struct linux_pmu *self = linux_of(pmu);
    bool slow =
        linux_now(pmu) >= self->warm_until || (warmup->bpf_counter && warmup->bpf_counter->is_cold);

    for (size_t i = 0; i < warmup->n; i++)
        slow |= warmup->encodings[i].type == PERF_TYPE_TRACEPOINT;
    return slow && worker_warm_up(self->worker, warmup);
}

void linux_pmu_skip_first_warm_up(struct pmu *pmu)
{
    linux_of(pmu)->warm_until = linux_now(pmu) + WARM_FOR;
}

static void linux_cancel_warm_up(struct pmu *pmu, struct pmu_warmup *warmup)
{
    worker_cancel(linux_of(pmu)->worker, warmup);
}

static unsigned linux_dispatch(struct pmu *pmu)
{
    struct linux_pmu *self = linux_of(pmu);
    eventfd_t count;

    if (eventfd_read(self->wake_fd, &count) == 0) {
        self->warm_until = linux_now(pmu) + WARM_FOR;
        worker_dispatch(self->worker);
    }

    const unsigned changes = self->changes | uevent_drain(self->uevent_fd, &self->arrivals);
    self->changes = 0;
    return changes;
}

static void linux_take_onlined_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    struct linux_pmu *self = linux_of(pmu);

    self->changes |= uevent_drain(self->uevent_fd, &self->arrivals);
    if (self->changes)
        eventfd_write(self->wake_fd, 1); /* so that dispatch() reports the changes */
    cpuset_unite(cpus, &self->arrivals);
    self->arrivals = (struct cpuset){0};
}

static void linux_online_cpus(struct pmu *pmu, struct cpuset *cpus)
{
    struct linux_pmu *self = linux_of(pmu);

    if (cpus_read("online", cpus) == 0)
        self->online = *cpus;
    else
        *cpus = self->online; /* the broker is out of descriptors */
}

static int linux_current_cpu(UNUSED struct pmu *pmu)
{
    return sched_getcpu();
}

int linux_pmu_uevents(struct pmu *pmu)
{
    return linux_of(pmu)->uevent_fd;
}

void linux_pmu_use_rotation_files(struct pmu *pmu, const struct rotation_files *files)
{
    linux_of(pmu)->rotation_files = files;
    pmu->rotation_error = files->error;
}

static void linux_shorten_rotation(struct pmu *pmu, bool on)
{
    const struct rotation_files *files = linux_of(pmu)->rotation_files;

    if (!files || files->error)
        return;
    pmu->rotation_error = on ? rotation_files_shorten(files) : rotation_files_restore(files);
    if (pmu->rotation_error)
        log_error("cannot %s perf_event_mux_interval_ms: %s", on ? "set" : "restore",
                  strerror(-pmu->rotation_error));
}

static uint64_t linux_rotation(struct pmu *pmu, const char *name)
{
    const struct rotation_files *files = linux_of(pmu)->rotation_files;

    return files ? rotation_files_read(files, name) * MILLISECOND : 0;
}

static bool linux_watchdog_is_on(struct pmu *pmu)
{
    const int fd = linux_of(pmu)->watchdog_fd;
    char value;

    return fd >= 0 && pread(fd, &value, 1, 0) == 1 && value == '1';
}

static int linux_paranoid(UNUSED struct pmu *pmu)
{
    return perf_paranoid();
}

static void linux_free(struct pmu *pmu)
{
    struct linux_pmu *self = linux_of(pmu);

    worker_free(self->worker);
    close_fd(&self->wake_fd);
    close_fd(&self->uevent_fd);
    close_fd(&self->watchdog_fd);
    close_fd(&pmu->fd);
    free(self);
}

static const struct pmu_ops linux_ops = {
    .open = linux_open,
    .close = linux_close,
    .enable = linux_enable,
    .set_filter = linux_set_filter,
    .read = linux_read,
    .validate = linux_validate,
    .probe = linux_probe,
    .warm_up = linux_warm_up,
    .cancel_warm_up = linux_cancel_warm_up,
    .dispatch = linux_dispatch,
    .online_cpus = linux_online_cpus,
    .take_onlined_cpus = linux_take_onlined_cpus,
    .current_cpu = linux_current_cpu,
    .run_on_cpu = linux_run_on_cpu,
    .shorten_rotation = linux_shorten_rotation,
    .rotation = linux_rotation,
    .watchdog_is_on = linux_watchdog_is_on,
    .paranoid = linux_paranoid,
    .now = linux_now,
    .cpu_time = linux_cpu_time,
    .free = linux_free,
};

/*
 * Linux 5.13 fixed the race between read and exit in the series that added remove_on_exec, so that
 * bit is the test. The test event has an invalid config and never opens, but the kernel checks the
 * attr's bits first.
 */
static bool kernel_lacks_remove_on_exec(void)
{
    struct perf_event_attr attr = perf_attr(&encoding_dummy, PMU_DISABLED);

    attr.config = UINT32_MAX;
    attr.remove_on_exec = 1;
    return perf_open(&attr, 0, -1, -1) == -EINVAL;
}

static int linux_start(struct linux_pmu *self, struct errmsg *errmsg)
{
    struct epoll_event readable = {.events = EPOLLIN};
    int error = cpus_read("possible", &self->pmu.possible_cpus);

    if (!error)
        error = cpus_read("online", &self->online);
    if (error == -ERANGE)
        return errmsg_set(errmsg, error, "this machine numbers its CPUs past the limit of %d",
                          CPUSET_MAX);
    if (error)
        return errmsg_set(errmsg, error,
                          "cannot read /sys/devices/system/cpu: %s; is /sys mounted?",
                          strerror(-error));
    self->pmu.fd = epoll_create1(EPOLL_CLOEXEC);
    self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->pmu.fd < 0 || self->wake_fd < 0 ||
        epoll_ctl(self->pmu.fd, EPOLL_CTL_ADD, self->wake_fd, &readable) < 0)
        return errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");

    /* Without uevents, as in a container, hotplug is noticed at the next read instead. */
    self->uevent_fd = uevent_open();
    if (self->uevent_fd >= 0)
        epoll_ctl(self->pmu.fd, EPOLL_CTL_ADD, self->uevent_fd, &readable);
    self->pmu.reads_race_with_exit = kernel_lacks_remove_on_exec();
    self->watchdog_fd = open("/proc/sys/kernel/nmi_watchdog", O_RDONLY | O_CLOEXEC);
    return worker_new(&self->worker, self->wake_fd) < 0 ? errmsg_no_memory(errmsg) : 0;
}

int linux_pmu_new(struct pmu **pmu, struct errmsg *errmsg)
{
    struct linux_pmu *self = malloc(sizeof *self);

    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct linux_pmu){
        .pmu = {.ops = &linux_ops, .fd = -1},
        .wake_fd = -1,
        .uevent_fd = -1,
        .watchdog_fd = -1,
    };
    const int error = linux_start(self, errmsg);
    if (error)
        linux_free(&self->pmu);
    else
        *pmu = &self->pmu;
    return error;
}
