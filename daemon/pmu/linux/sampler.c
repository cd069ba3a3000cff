/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/sampler.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/capture.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/proc.h"

enum {
    FORMAT_LOST = 1 << 4, /* PERF_FORMAT_LOST, from Linux 6.0 */
    RING_LEAST = 16 << 10,
    RETIRED_MAX = 256,
    PROMPT_WATERMARK = 4096, /* a task that moves into the scope shows only by its samples */
};

static unsigned long kernel_max_frequency(void)
{
    char text[32];

    return proc_read_text(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate", text,
                          sizeof text) < 0
               ? ULONG_MAX
               : strtoul(text, NULL, 10);
}

static int compare_channels(const void *a, const void *b)
{
    const struct channel *first = a, *second = b;

    return ORDER_OF(2 * first->cpu + first->is_sideband, 2 * second->cpu + second->is_sideband);
}

static int outlet_open(struct outlet *outlet, const struct pmu_open *open)
{
    const struct linux_sampler *self = outlet->sampler;
    struct perf_event_attr attr = perf_attr(open->encoding, open->flags | PMU_DISABLED);

    raw_record_describe(&attr, &self->spec, outlet->channel->is_sideband);
    if (!outlet->leads)
        attr.read_format = 0;
    if (self->counts_losses)
        attr.read_format |= FORMAT_LOST;
    const int fd = perf_open_as(&attr, open);

    /* The kernel lowers its limit when interrupts take long, and this may be a reopening. */
    if (fd != -EINVAL || !attr.freq || kernel_max_frequency() >= attr.sample_freq)
        return fd;
    attr.sample_freq = kernel_max_frequency();
    return perf_open_as(&attr, open);
}

int sampler_open_event(const struct pmu_open *open)
{
    struct linux_sampler *self = linux_sampler_of(open->sampler);
    struct linux_samplers *all = linux_samplers_of(open->sampler->samplers);
    const struct channel key = {.cpu = open->cpu,
                                .is_sideband = open->encoding->role == ROLE_SIDEBAND};
    struct channel *channel =
        bsearch(&key, self->channels, self->n_channels, sizeof key, compare_channels);
    uint64_t id;

    if (!channel)
        return -ENODEV;
    AUTO(free_memory) struct outlet *outlet = malloc(sizeof *outlet);
    if (!outlet)
        return -ENOMEM;
    *outlet = (struct outlet){
        .sampler = self,
        .channel = channel,
        .encoding = *open->encoding,
        .tag = open->tag,
        .leads = open->leader < 0,
    };
    /* Until it has a ring, its records would vanish uncounted. */
    AUTO(close_fd) int fd = outlet_open(outlet, open);
    if (fd < 0)
        return fd;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, channel->fd) < 0 ||
        ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0 ||
        (!(open->flags & PMU_DISABLED) && ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) < 0))
        return -errno;
    table_add(&all->by_id, &outlet->by_id, id);
    table_add(&all->by_handle, &outlet->by_handle, (uint64_t)fd);
    list_append(&channel->outlets, &TAKE(outlet)->link);
    return take_fd(&fd);
}

void outlet_read_losses(struct outlet *outlet)
{
    /* A leader gives its size and two times first. Then comes a count and a loss for each event. */
    const size_t at = outlet->leads ? 4 : 1;
    uint64_t words[3 + 2 * PMU_GROUP_MAX];

    if (!outlet->sampler->counts_losses ||
        read((int)outlet->by_handle.key, words, sizeof words) <= (ssize_t)(at * sizeof *words))
        return;
    outlet->channel->lost_by_events += words[at] - outlet->lost;
    outlet->lost = words[at];
}

static void outlet_retire(struct outlet *outlet)
{
    struct linux_sampler *self = outlet->sampler;

    table_remove(&linux_samplers_of(self->sampler.samplers)->by_handle, &outlet->by_handle);
    list_remove(&outlet->link);
    list_append(&self->retired, &outlet->link);
    self->n_retired++;
}

static void sampler_forget(struct sampler *sampler, int handle)
{
    struct table_entry *entry =
        table_find(&linux_samplers_of(sampler->samplers)->by_handle, (uint64_t)handle);

    if (!entry)
        return; /* a group's dummy, or a clock */
    struct outlet *outlet = CONTAINER_OF(entry, struct outlet, by_handle);
    const struct ring *ring = &outlet->channel->ring;
    const bool may_have_lost = outlet->channel->lost_told || ring_fill(ring) > ring->size / 2;

    /* A tracepoint is closed later, and would go on writing. */
    if (may_have_lost || outlet->encoding.type == PERF_TYPE_TRACEPOINT)
        ioctl(handle, PERF_EVENT_IOC_DISABLE, 0);
    if (may_have_lost)
        outlet_read_losses(outlet);
    outlet_retire(outlet);
}

void sampler_free_retired(struct linux_sampler *self)
{
    list_each_safe(outlet, &self->retired, struct outlet, link) {
        table_remove(&linux_samplers_of(self->sampler.samplers)->by_id, &outlet->by_id);
        free(outlet);
    }
    list_init(&self->retired);
    self->n_retired = 0;
}

static int channel_open(struct channel *channel, struct linux_sampler *self, size_t size)
{
    struct perf_event_attr attr = perf_dummy_attr(PMU_DISABLED);
    struct epoll_event readable = {.events = EPOLLIN};

    size = MAX(size, MAX(RING_LEAST, (size_t)sysconf(_SC_PAGESIZE)));
    channel->watermark = !self->spec.is_prompt  ? size / 4
                         : channel->is_sideband ? 1
                                                : PROMPT_WATERMARK;
    attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)channel->watermark;
    attr.read_format = self->counts_losses ? FORMAT_LOST : 0;
    channel->fd = perf_open(&attr, 0, channel->cpu, -1);
    if (channel->fd == -EINVAL && self->counts_losses) {
        self->counts_losses = false;
        attr.read_format = 0;
        channel->fd = perf_open(&attr, 0, channel->cpu, -1);
    }
    if (channel->fd < 0)
        return channel->fd == -EPERM ? -EACCES : channel->fd;
    const int error = ring_map(&channel->ring, channel->fd, size);
    if (error)
        return error;
    return epoll_ctl(self->sampler.samplers->fd, EPOLL_CTL_ADD, channel->fd, &readable) < 0 ? -errno
                                                                                            : 0;
}

static void sampler_close_channels(struct linux_sampler *self)
{
    while (self->n_channels) {
        struct channel *channel = &self->channels[--self->n_channels];

        list_each_safe(outlet, &channel->outlets, struct outlet, link)
            outlet_retire(outlet);
        ring_unmap(&channel->ring);
        close_fd(&channel->fd);
    }
}

static int sampler_open_channels(struct linux_sampler *self, size_t size)
{
    cpuset_each(cpu, &self->spec.cpus) {
        for (int sideband = 0; sideband < 2; sideband++) {
            struct channel *channel = &self->channels[self->n_channels++];

            *channel = (struct channel){.cpu = cpu, .is_sideband = sideband};
            list_init(&channel->outlets);
            const int error = channel_open(channel, self, sideband ? size / SIDEBAND_SHARE : size);
            if (error) {
                sampler_close_channels(self);
                return error;
            }
        }
    }
    return 0;
}

static void sampler_close(struct sampler *sampler)
{
    struct linux_sampler *self = linux_sampler_of(sampler);

    sampler_close_channels(self);
    sampler_free_retired(self);
    list_remove(&self->link);
    list_remove(&self->ready_link);
    free(self->channels);
    free(self->heap);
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

static int sampler_open(struct samplers *samplers, const struct sampler_spec *spec,
                        struct sampler **sampler, struct errmsg *errmsg)
{
    const unsigned long limit = kernel_max_frequency();
    const size_t n = 2 * (size_t)cpuset_count(&spec->cpus);

    if (spec->frequency > limit)
        return errmsg_set(
            errmsg, -EINVAL,
            "the kernel takes at most %lu samples a second, not %u; sample less often, "
            "or raise kernel.perf_event_max_sample_rate",
            limit, spec->frequency);
    struct linux_sampler *self = malloc(sizeof *self);
    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct linux_sampler){.sampler.samplers = samplers, .spec = *spec};
    self->counts_losses = true;
    list_init(&self->retired);
    list_init(&self->ready_link);
    list_append(&linux_samplers_of(samplers)->all, &self->link);

    int error = ARRAY_NEW(self->channels, n) && ARRAY_NEW(self->heap, n)
                    ? sampler_open_channels(self, spec->ring_size)
                    : -ENOMEM;
    for (size_t size = spec->ring_size / 2; error == -EPERM && size >= RING_LEAST; size /= 2)
        error = sampler_open_channels(self, size);
    if (error) {
        sampler_close(&self->sampler);
        return sampler_explain(error, errmsg);
    }
    *sampler = &self->sampler;
    return 0;
}

/* The kernel wakes us after each watermark's worth, wherever the last drain happened to stop. */
static bool sampler_is_ready(const struct linux_sampler *self)
{
    for (size_t c = 0; c < self->n_channels; c++)
        if (ring_fill(&self->channels[c].ring) > self->channels[c].watermark / 2)
            return true;
    return self->n_retired > RETIRED_MAX;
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
