/* SPDX-License-Identifier: MIT */
/* Implements samplers_ops: opens a sampler's rings, and the events that write to them. */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/proc.h"
#include "daemon/pmu/linux/sampler_rings.h"

enum {
    RING_MIN = 16 << 10,
    CLOSED_MAX = 256,
    /* This is low because only its samples reveal a task that has moved into the cgroup. */
    PROMPT_WATERMARK = 4096,
};

static unsigned long kernel_max_frequency(void)
{
    return (unsigned long)proc_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate",
                                           LONG_MAX);
}

static int compare_rings(const void *a, const void *b)
{
    const struct cpu_ring *first = a, *second = b;

    return ORDER_OF(2 * first->cpu + first->is_sideband, 2 * second->cpu + second->is_sideband);
}

static int ring_event_open(struct ring_event *event, const struct pmu_open *open)
{
    const struct linux_sampler *self = event->sampler;
    struct perf_event_attr attr = perf_attr(open->encoding, open->flags | PMU_DISABLED);

    if (open->leader >= 0)
        attr.read_format = 0;
    if (self->counts_losses)
        attr.read_format |= FORMAT_LOST;
    raw_record_set_attr(&attr, &self->spec, open->encoding->role, open->tag);
    event->layout = (struct sample_layout){attr.sample_type, attr.read_format, attr.inherit};
    const int fd = perf_open_as(&attr, open);

    /* The kernel lowers its limit when interrupts are slow, so a reopen may need a lower rate. */
    if (fd != -EINVAL || !attr.freq || kernel_max_frequency() >= attr.sample_freq)
        return fd;
    attr.sample_freq = kernel_max_frequency();
    return perf_open_as(&attr, open);
}

int sampler_open_event(const struct pmu_open *open)
{
    struct linux_sampler *self = linux_sampler_of(open->sampler);
    struct linux_samplers *all = linux_samplers_of(open->sampler->samplers);
    const struct cpu_ring key = {.cpu = open->cpu,
                                 .is_sideband = open->encoding->role == ROLE_SIDEBAND};
    struct cpu_ring *cpu_ring =
        bsearch(&key, self->rings, self->n_rings, sizeof key, compare_rings);
    uint64_t id;

    if (!cpu_ring)
        return -ENODEV;
    AUTO(free_memory) struct ring_event *event = malloc(sizeof *event);
    if (!event)
        return -ENOMEM;
    *event = (struct ring_event){
        .sampler = self,
        .cpu_ring = cpu_ring,
        .encoding = *open->encoding,
        .tag = open->tag,
    };
    /* The event opens disabled, because without a ring its records would be lost uncounted. */
    AUTO(close_fd) int fd = ring_event_open(event, open);
    if (fd < 0)
        return fd;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu_ring->fd) < 0 ||
        ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0 ||
        (!(open->flags & PMU_DISABLED) && ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) < 0))
        return -errno;
    table_add(&all->by_id, &event->by_id, id);
    table_add(&all->by_handle, &event->by_handle, (uint64_t)fd);
    list_append(&cpu_ring->events, &TAKE(event)->link);
    return take_fd(&fd);
}

static void ring_event_mark_closed(struct ring_event *event)
{
    struct linux_sampler *self = event->sampler;

    table_remove(&linux_samplers_of(self->sampler.samplers)->by_handle, &event->by_handle);
    list_remove(&event->link);
    list_append(&self->closed, &event->link);
    self->n_closed++;
}

static void sampler_forget(struct sampler *sampler, int handle)
{
    struct linux_samplers *all = linux_samplers_of(sampler->samplers);
    struct ring_event *event = TABLE_FIND(&all->by_handle, handle, struct ring_event, by_handle);

    if (!event)
        return; /* the event writes no records: it is a dummy leader or a clock */
    const struct ring *ring = &event->cpu_ring->ring;
    const bool may_have_lost = event->cpu_ring->lost_reported || ring_fill(ring) > ring->size / 2;

    /* A tracepoint is disabled now, or it would go on writing until the worker closes it. */
    if (may_have_lost || event->encoding.type == PERF_TYPE_TRACEPOINT)
        ioctl(handle, PERF_EVENT_IOC_DISABLE, 0);
    if (may_have_lost)
        ring_event_read_losses(event);
    ring_event_mark_closed(event);
}

static int cpu_ring_open(struct cpu_ring *cpu_ring, struct linux_sampler *self, size_t size)
{
    struct perf_event_attr attr = perf_attr(&encoding_dummy, PMU_DISABLED);
    struct epoll_event readable = {.events = EPOLLIN};
    const pid_t owner = self->sampler.samplers->ring_owner;

    size = MAX(size, MAX(RING_MIN, (size_t)sysconf(_SC_PAGESIZE)));
    cpu_ring->watermark = !self->spec.wakes_early ? size / 4
                          : cpu_ring->is_sideband ? 1
                                                  : PROMPT_WATERMARK;
    attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)cpu_ring->watermark;
    attr.read_format = self->counts_losses ? FORMAT_LOST : 0;
    cpu_ring->fd = perf_open(&attr, owner, cpu_ring->cpu, -1);
    if (cpu_ring->fd == -EINVAL && self->counts_losses) {
        self->counts_losses = false;
        attr.read_format = 0;
        cpu_ring->fd = perf_open(&attr, owner, cpu_ring->cpu, -1);
    }
    if (cpu_ring->fd < 0)
        return cpu_ring->fd == -EPERM ? -EACCES : cpu_ring->fd;
    const int error = ring_map(&cpu_ring->ring, cpu_ring->fd, size);
    if (error)
        return error;
    return epoll_ctl(self->sampler.samplers->fd, EPOLL_CTL_ADD, cpu_ring->fd, &readable) < 0
               ? -errno
               : 0;
}

static void sampler_close_rings(struct linux_sampler *self)
{
    while (self->n_rings) {
        struct cpu_ring *cpu_ring = &self->rings[--self->n_rings];

        list_each_safe(event, &cpu_ring->events, struct ring_event, link)
            ring_event_mark_closed(event);
        ring_unmap(&cpu_ring->ring);
        close_fd(&cpu_ring->fd);
    }
}

static int sampler_open_rings(struct linux_sampler *self, size_t size)
{
    const size_t sideband_size = MIN(self->spec.sideband_size, size / SIDEBAND_SHARE);

    cpuset_each(cpu, &self->spec.cpus) {
        for (int sideband = 0; sideband < 2; sideband++) {
            struct cpu_ring *cpu_ring = &self->rings[self->n_rings++];

            *cpu_ring = (struct cpu_ring){.cpu = cpu, .is_sideband = sideband};
            list_init(&cpu_ring->events);
            const int error = cpu_ring_open(cpu_ring, self, sideband ? sideband_size : size);
            if (error) {
                sampler_close_rings(self);
                return error;
            }
        }
    }
    return 0;
}

static void sampler_close(struct sampler *sampler)
{
    struct linux_sampler *self = linux_sampler_of(sampler);

    sampler_close_rings(self);
    sampler_free_closed(self);
    list_remove(&self->link);
    list_remove(&self->ready_link);
    free(self->rings);
    free(self->heap);
    free(self->spec.formats);
    free(self);
}

static int sampler_explain(int error, struct errmsg *errmsg)
{
    if (error == -EPERM)
        return errmsg_set(errmsg, -ENOMEM,
                          "the broker cannot lock the memory for samples; give it CAP_IPC_LOCK, or "
                          "raise kernel.perf_event_mlock_kb or its RLIMIT_MEMLOCK");
    if (error == -EACCES)
        return errmsg_set(
            errmsg, error,
            "the kernel does not let the broker sample; give it CAP_PERFMON, or lower "
            "kernel.perf_event_paranoid");
    return errmsg_set(errmsg, error, "the broker cannot make rings for samples: %s",
                      strerror(-error));
}

struct sampler *linux_sampler_new(struct samplers *samplers, const struct sampler_spec *spec)
{
    const size_t n = 2 * (size_t)cpuset_count(&spec->cpus);
    struct linux_sampler *self = malloc(sizeof *self);

    if (!self)
        return NULL;
    *self = (struct linux_sampler){.sampler.samplers = samplers, .spec = *spec};
    self->counts_losses = true;
    list_init(&self->closed);
    list_init(&self->ready_link);
    list_append(&linux_samplers_of(samplers)->all, &self->link);
    for (size_t f = 0; f < spec->n_formats; f++)
        self->stack_size = MAX(self->stack_size, spec->formats[f].stack_size);
    if (sampler_spec_copy_formats(&self->spec) && ARRAY_NEW(self->rings, n) &&
        ARRAY_NEW(self->heap, n))
        return &self->sampler;
    sampler_close(&self->sampler);
    return NULL;
}

/* Returns whether the kernel is too old for `attr`, which describes a dummy event. */
static bool kernel_refuses(const struct perf_event_attr *attr)
{
    AUTO(close_fd) int fd = perf_open(attr, 0, -1, -1);

    return fd == -EINVAL;
}

static bool kernel_gives_build_ids(const struct sampler_spec *spec)
{
    struct perf_event_attr attr = perf_attr(&encoding_dummy, PMU_DISABLED);

    raw_record_set_attr(&attr, spec, ROLE_SIDEBAND, 0);
    return !kernel_refuses(&attr);
}

static int sampler_spec_check(const struct sampler_spec *spec, struct errmsg *errmsg)
{
    struct perf_event_attr reader = perf_attr(&encoding_dummy, PMU_DISABLED | PMU_INHERIT);
    const unsigned long limit = kernel_max_frequency();
    const long frames =
        proc_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_max_stack", LONG_MAX);

    for (const struct sample_format *format = spec->formats;
         format < spec->formats + spec->n_formats; format++) {
        if (format->frequency > limit)
            return errmsg_set(
                errmsg, -EINVAL,
                "the kernel takes at most %lu samples a second, not %u; sample less often, "
                "or raise kernel.perf_event_max_sample_rate",
                limit, format->frequency);
        if (format->max_stack > frames)
            return errmsg_set(errmsg, -EINVAL,
                              "the kernel takes at most %ld frames of a call chain, not %u; ask "
                              "for fewer, or raise kernel.perf_event_max_stack",
                              frames, format->max_stack);
    }
    reader.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
    if (spec->inherits_counts && kernel_refuses(&reader))
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "before Linux 6.12, an inherited event cannot have its group's counts in "
                          "its samples (:S); sample without inheritance (--no-inherit), or sample "
                          "a cgroup or whole CPUs");
    return 0;
}

static int sampler_open(struct samplers *samplers, const struct sampler_spec *spec,
                        struct sampler **sampler, struct errmsg *errmsg)
{
    int error = sampler_spec_check(spec, errmsg);

    if (error)
        return error;
    struct sampler *made = linux_sampler_new(samplers, spec);
    if (!made)
        return errmsg_no_memory(errmsg);

    struct linux_sampler *self = linux_sampler_of(made);
    const size_t least = MAX(RING_MIN, RING_STACKS_MIN * self->stack_size);
    self->spec.wants_build_ids = spec->wants_build_ids && kernel_gives_build_ids(spec);
    error = sampler_open_rings(self, spec->ring_size);
    for (size_t size = spec->ring_size / 2; error == -EPERM && size >= least; size /= 2)
        error = sampler_open_rings(self, size);
    if (error) {
        sampler_close(&self->sampler);
        return sampler_explain(error, errmsg);
    }
    *sampler = &self->sampler;
    return 0;
}

/*
 * A ring counts as ready at half its watermark, because the kernel wakes the broker by the bytes
 * written and not by how full the ring is.
 */
static bool sampler_is_ready(const struct linux_sampler *self)
{
    for (size_t c = 0; c < self->n_rings; c++)
        if (ring_fill(&self->rings[c].ring) > self->rings[c].watermark / 2)
            return true;
    return self->n_closed > CLOSED_MAX;
}

static struct sampler *samplers_next_ready(struct samplers *samplers)
{
    struct linux_samplers *all = linux_samplers_of(samplers);

    if (!all->is_in_round)
        list_each(self, &all->all, struct linux_sampler, link)
            if (sampler_is_ready(self))
                list_append(&all->ready, &self->ready_link);
    struct linux_sampler *next = list_first(&all->ready, struct linux_sampler, ready_link);
    all->is_in_round = next;
    if (!next)
        return NULL;
    list_remove(&next->ready_link);
    return &next->sampler;
}

static void samplers_free(struct samplers *samplers)
{
    close_fd(&samplers->fd);
    free(linux_samplers_of(samplers));
}

static const struct samplers_ops linux_samplers_ops = {
    .open = sampler_open,
    .close = sampler_close,
    .forget = sampler_forget,
    .drain = sampler_drain,
    .may_have_execed = sampler_may_have_execed,
    .next_ready = samplers_next_ready,
    .free = samplers_free,
};

int linux_samplers_new(struct samplers **samplers, struct errmsg *errmsg)
{
    AUTO(close_fd) int fd = epoll_create1(EPOLL_CLOEXEC);

    if (fd < 0)
        return errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    struct linux_samplers *self = malloc(sizeof *self);
    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct linux_samplers){.samplers = {.ops = &linux_samplers_ops, .fd = take_fd(&fd)}};
    list_init(&self->all);
    list_init(&self->ready);
    *samplers = &self->samplers;
    return 0;
}
