/* SPDX-License-Identifier: MIT */
/*
 * Implements tracers_ops.
 *
 * CoreSight treats all events that one thread opened as one session, with one sink buffer. The
 * kernel frees that buffer some time after the close, so a lease opened by the event loop could get
 * the previous lease's data. So each tracer opens and maps on a thread of its own. The thread lives
 * as long as the tracer, so that no other tracer can get its id.
 */
#include <errno.h>
#include <semaphore.h>
#include <sys/ioctl.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/list.h"
#include "daemon/base/thread.h"
#include "daemon/pmu/linux/aux.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"

/* One CPU's events, which all write to the first event's buffer. */
struct cpu_events {
    struct aux aux;
    int *fds;
    size_t n_fds;
};

struct linux_tracer {
    struct tracer base;
    struct tracer_spec spec;
    struct cpu_events cpus[CPUSET_MAX];

    pthread_t thread;
    sem_t asked, answered;
    struct {
        pid_t task;
        int cpu; /* -1 asks the thread to end */
        int error;
    } request;
};

static struct linux_tracer *tracer_of(struct tracer *tracer)
{
    return CONTAINER_OF(tracer, struct linux_tracer, base);
}

static int cpu_events_add(struct cpu_events *events, const struct tracer_spec *spec, pid_t task,
                          int cpu)
{
    struct perf_event_attr attr = perf_attr(&spec->encoding, spec->flags | PMU_DISABLED);

    attr.sample_period = spec->period;
    attr.sample_type = AUX_SAMPLE_TYPE;
    attr.sample_id_all = 1;
    /* A per-CPU buffer reports its data at this watermark, and keeps recording into the rest. */
    attr.aux_watermark = (uint32_t)(spec->buffer_size / 8);
    if (!ARRAY_GROW(events->fds, events->n_fds))
        return -ENOMEM;
    AUTO(close_fd) int fd = perf_open(&attr, task, cpu, -1);
    if (fd < 0)
        return fd;
    if (events->n_fds && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, events->fds[0]) < 0)
        return -errno;
    const int error = events->n_fds ? 0 : aux_map(&events->aux, fd, spec->buffer_size);
    if (!error)
        events->fds[events->n_fds++] = take_fd(&fd);
    return error;
}

static void semaphore_await(sem_t *semaphore)
{
    while (sem_wait(semaphore) < 0)
        continue;
}

static void *tracer_main(void *argument)
{
    struct linux_tracer *self = argument;

    for (semaphore_await(&self->asked); self->request.cpu >= 0; semaphore_await(&self->asked)) {
        self->request.error = cpu_events_add(&self->cpus[self->request.cpu], &self->spec,
                                             self->request.task, self->request.cpu);
        sem_post(&self->answered);
    }
    return NULL;
}

static void tracer_free(struct linux_tracer *self)
{
    sem_destroy(&self->asked);
    sem_destroy(&self->answered);
    free(self);
}

static int tracer_begin(struct tracers *tracers, const struct tracer_spec *spec,
                        struct tracer **tracer)
{
    struct linux_tracer *self = calloc(1, sizeof *self);

    if (!self)
        return -ENOMEM;
    self->base.ops = tracers->ops;
    self->spec = *spec;
    sem_init(&self->asked, 0, 0);
    sem_init(&self->answered, 0, 0);
    if (!thread_start(&self->thread, tracer_main, self)) {
        tracer_free(self);
        return -ENOMEM;
    }
    *tracer = &self->base;
    return 0;
}

/* A mapping keeps its event alive, so closing the descriptors is not enough. */
static void tracer_end(struct tracer *tracer)
{
    struct linux_tracer *self = tracer_of(tracer);

    for (struct cpu_events *events = self->cpus; events < self->cpus + CPUSET_MAX; events++) {
        aux_unmap(&events->aux);
        while (events->n_fds)
            close(events->fds[--events->n_fds]);
        free(events->fds);
    }
    self->request.cpu = -1;
    sem_post(&self->asked);
    pthread_join(self->thread, NULL);
    tracer_free(self);
}

static int tracer_add(struct tracer *tracer, pid_t task, int cpu)
{
    struct linux_tracer *self = tracer_of(tracer);

    self->request.task = task;
    self->request.cpu = cpu;
    sem_post(&self->asked);
    semaphore_await(&self->answered);
    return self->request.error;
}

static void tracer_enable(struct tracer *tracer, int cpu, bool on)
{
    const struct cpu_events *events = &tracer_of(tracer)->cpus[cpu];

    for (size_t f = 0; f < events->n_fds; f++)
        ioctl(events->fds[f], on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static bool tracer_has_started(struct tracer *tracer)
{
    const struct cpu_events *cpus = tracer_of(tracer)->cpus;
    struct pmu_reading reading;

    for (const struct cpu_events *events = cpus; events < cpus + CPUSET_MAX; events++)
        for (size_t f = 0; f < events->n_fds; f++)
            if (perf_read(events->fds[f], &reading) == 0 && reading.enabled)
                return true;
    return false;
}

static bool tracer_peek(struct tracer *tracer, int cpu, struct trace_chunk *chunk)
{
    return aux_peek(&tracer_of(tracer)->cpus[cpu].aux, chunk);
}

static bool tracer_release(struct tracer *tracer, int cpu)
{
    return aux_release(&tracer_of(tracer)->cpus[cpu].aux);
}

struct tracers *linux_tracers(void)
{
    static const struct tracers_ops ops = {
        .begin = tracer_begin,
        .end = tracer_end,
        .add = tracer_add,
        .enable = tracer_enable,
        .has_started = tracer_has_started,
        .peek = tracer_peek,
        .release = tracer_release,
    };
    static struct tracers tracers = {&ops};

    return &tracers;
}
