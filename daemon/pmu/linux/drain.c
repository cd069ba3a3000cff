/* SPDX-License-Identifier: MIT */
/* Merges a sampler's rings by time. No record costs an allocation or a system call. */
#include <sys/param.h>

#include "daemon/base/clock.h"
#include "daemon/pmu/linux/capture.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/sampler.h"

enum {
    /* With this much free, a ring has turned nothing away. */
    SAMPLE_ROOM = 12 << 10,
    SIDEBAND_ROOM = PATH_MAX + 256,
};

struct drain {
    struct linux_sampler *sampler;
    raw_record_handler *handler;
    uint64_t until;  /* whatever led to a record from before this is in some ring */
    uint64_t latest; /* no record that was found can truly be later */
    size_t n_heaped;
    struct raw_record raw_record;
    char name[PATH_MAX];
};

/* Whether it has a record for this drain. */
static bool drain_peek(const struct drain *drain, struct channel *channel)
{
    if (channel->ring.tail == channel->ring.head)
        return false;
    channel->next_time = raw_record_time(&channel->ring);
    /* It is on another clock; see channel_find_outlet(). To wait for it would block the ring. */
    if (channel->next_time > drain->latest)
        channel->next_time = drain->until;
    return channel->next_time <= drain->until;
}

static void drain_sift(struct drain *drain, size_t at)
{
    struct channel **heap = drain->sampler->heap;

    for (size_t child; (child = 2 * at + 1) < drain->n_heaped; at = child) {
        child += child + 1 < drain->n_heaped && heap[child + 1]->next_time < heap[child]->next_time;
        if (heap[at]->next_time <= heap[child]->next_time)
            return;
        struct channel *later = heap[at];
        heap[at] = heap[child];
        heap[child] = later;
    }
}

static bool outlet_may_have_written(const struct outlet *outlet, const struct outlet *named)
{
    const struct encoding *encoding = &outlet->encoding;

    return named ? encoding->type == named->encoding.type &&
                       encoding->config == named->encoding.config
                 : encoding->type == PERF_TYPE_TRACEPOINT ||
                       (encoding->type == PERF_TYPE_SOFTWARE &&
                        encoding->config > PERF_COUNT_SW_TASK_CLOCK);
}

/*
 * Since Linux 6.3, when one software event fires for several listeners, they can all get the id
 * and the time that were prepared for the first: another lease's, or an outsider's. NULL if the
 * true event cannot be told.
 */
static const struct outlet *channel_find_outlet(const struct channel *channel,
                                                const struct linux_sampler *self)
{
    struct table_entry *entry = table_find(&linux_samplers_of(self->sampler.samplers)->by_id,
                                           raw_record_event_id(&channel->ring));
    const struct outlet *named = entry ? CONTAINER_OF(entry, struct outlet, by_id) : NULL;
    const struct list *lists[] = {&channel->outlets, &self->retired};
    const struct outlet *found = NULL;

    if (named && named->sampler == self)
        return named;
    for (size_t l = 0; l < 2; l++) {
        list_each(outlet, lists[l], const struct outlet, link) {
            if (outlet->channel != channel || !outlet_may_have_written(outlet, named))
                continue;
            if (named)
                return outlet;
            if (found && found->tag != outlet->tag)
                return NULL;
            found = outlet;
        }
    }
    return found;
}

static void drain_hand_over(struct drain *drain, const struct channel *channel, uint64_t time)
{
    drain->raw_record.record.time = time;
    drain->raw_record.record.cpu = channel->cpu;
    drain->raw_record.lost_only_samples = !channel->is_sideband;
    drain->handler(&drain->sampler->sampler, &drain->raw_record);
}

static void drain_report_loss(struct drain *drain, const struct channel *channel, uint64_t time,
                              uint64_t lost)
{
    drain->raw_record.record = (struct pmuc_record){.type = PMUC_RECORD_LOST, .lost = lost};
    drain_hand_over(drain, channel, time);
}

static void drain_own_up(struct drain *drain, struct channel *channel, uint64_t time)
{
    const uint64_t lost = MAX(channel->lost_by_records, channel->lost_by_events);

    if (lost > channel->lost_told)
        drain_report_loss(drain, channel, time, lost - channel->lost_told);
    channel->lost_told = MAX(channel->lost_told, lost);
}

static void drain_take(struct drain *drain, struct channel *channel)
{
    const uint32_t type = ring_header(&channel->ring).type;
    const bool names_event = type == PERF_RECORD_SAMPLE || type == PERF_RECORD_THROTTLE;
    const struct outlet *outlet = names_event ? channel_find_outlet(channel, drain->sampler) : NULL;
    struct pmuc_record *record = &drain->raw_record.record;

    if (names_event && !outlet) {
        if (type == PERF_RECORD_SAMPLE)
            drain_report_loss(drain, channel, channel->next_time, 1);
        return;
    }
    if (!raw_record_read(&drain->raw_record, &channel->ring, &drain->sampler->spec,
                         outlet && outlet->encoding.branches, drain->name))
        return;
    if (type == PERF_RECORD_LOST) {
        channel->lost_by_records += record->lost;
        drain_own_up(drain, channel, channel->next_time);
        return;
    }
    record->event = outlet ? outlet->tag : 0;
    drain_hand_over(drain, channel, channel->next_time);
}

/* A full ring's losses began after its last record, and the screen must hear of them from then. */
static void drain_finish_channel(struct drain *drain, struct channel *channel, uint64_t time)
{
    const uint64_t told = channel->lost_told;
    const size_t room = channel->is_sideband ? SIDEBAND_ROOM : SAMPLE_ROOM;
    const bool was_full = ring_end(&channel->ring) + room > channel->ring.size;

    if (was_full)
        list_each(outlet, &channel->outlets, struct outlet, link)
            outlet_read_losses(outlet);
    drain_own_up(drain, channel, time);
    if (was_full && channel->is_sideband)
        drain->sampler->blind_until = clock_read(CLOCK_MONOTONIC);
    /* Before Linux 6.0 the number comes only with the next record, and there may be none. */
    if (was_full && !drain->sampler->counts_losses && channel->lost_told == told) {
        drain_report_loss(drain, channel, time, 1);
        channel->lost_told++;
    }
}

static bool ring_may_hold_exec(struct ring ring, pid_t process, uint64_t time)
{
    for (ring_begin(&ring); ring.tail < ring.head; ring.tail += ring_header(&ring).size)
        if (raw_record_is_exec(&ring, process) && raw_record_time(&ring) > time)
            return true;
    return ring.head - ring.page->data_tail + SIDEBAND_ROOM > ring.size;
}

bool sampler_may_have_execed(struct sampler *sampler, pid_t process, uint64_t time)
{
    const struct linux_sampler *self = linux_sampler_of(sampler);

    for (size_t c = 0; c < self->n_channels; c++)
        if (self->channels[c].is_sideband &&
            ring_may_hold_exec(self->channels[c].ring, process, time))
            return true;
    return time < self->blind_until;
}

void sampler_drain(struct sampler *sampler, raw_record_handler *handler)
{
    struct linux_sampler *self = linux_sampler_of(sampler);
    struct drain drain;

    drain.sampler = self;
    drain.handler = handler;
    drain.n_heaped = 0;
    drain.until = clock_read(CLOCK_MONOTONIC);
    for (size_t c = 0; c < self->n_channels; c++)
        ring_begin(&self->channels[c].ring);
    drain.latest = clock_read(CLOCK_MONOTONIC);
    for (size_t c = 0; c < self->n_channels; c++)
        if (drain_peek(&drain, &self->channels[c]))
            self->heap[drain.n_heaped++] = &self->channels[c];
    for (size_t at = drain.n_heaped / 2; at-- > 0;)
        drain_sift(&drain, at);

    while (drain.n_heaped) {
        struct channel *channel = self->heap[0];
        const uint64_t time = channel->next_time;

        drain_take(&drain, channel);
        channel->ring.tail += ring_header(&channel->ring).size;
        if (!drain_peek(&drain, channel)) {
            drain_finish_channel(&drain, channel, time);
            self->heap[0] = self->heap[--drain.n_heaped];
        }
        drain_sift(&drain, 0);
    }
    sampler_free_retired(self);
}
