/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/sampler_rings.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/clock.h"

enum {
    /* A ring that always had this much room, and room for a user stack, has dropped no record. */
    SAMPLE_ROOM = 12 << 10,
    SIDEBAND_ROOM = PATH_MAX + 256,
};

struct drain {
    struct linux_sampler *sampler;
    raw_record_handler *handler;
    /* When the drain began. Every record that led to an older record is already in the rings. */
    uint64_t until;
    uint64_t latest; /* the latest time that a record found in the rings can really have */
    size_t n_heaped;
    struct raw_record raw;
};

void ring_event_read_losses(struct ring_event *event)
{
    const uint64_t format = event->layout.read_format;
    const size_t stride = read_format_stride(format);
    uint64_t words[3 + 3 * PMU_GROUP_MAX] = {0};
    const ssize_t length =
        format & FORMAT_LOST ? read((int)event->by_handle.key, words, sizeof words) : 0;

    /* A read may start with nr and two times. Each event has a count, perhaps an id, and a loss. */
    for (size_t at = (format & PERF_FORMAT_GROUP ? 1U : 0) + (format & FORMAT_TIMES ? 2U : 0);
         (ssize_t)((at + stride) * sizeof *words) <= length; at += stride) {
        if ((format & PERF_FORMAT_ID) && words[at + 1] != event->by_id.key)
            continue;
        event->cpu_ring->lost_by_events += words[at + stride - 1] - event->lost;
        event->lost = words[at + stride - 1];
        return;
    }
}

/* Returns whether the ring has a record that belongs in this drain. */
static bool drain_peek(const struct drain *drain, struct cpu_ring *cpu_ring)
{
    if (cpu_ring->ring.tail == cpu_ring->ring.head)
        return false;
    cpu_ring->next_time = raw_record_time(&cpu_ring->ring);
    /* A time after `latest` is from another clock; see cpu_ring_find_event(). Waiting for that time
     * would block the ring. */
    if (cpu_ring->next_time > drain->latest)
        cpu_ring->next_time = drain->until;
    return cpu_ring->next_time <= drain->until;
}

static void drain_sift(struct drain *drain, size_t at)
{
    struct cpu_ring **heap = drain->sampler->heap;

    for (size_t child; (child = 2 * at + 1) < drain->n_heaped; at = child) {
        child += child + 1 < drain->n_heaped && heap[child + 1]->next_time < heap[child]->next_time;
        if (heap[at]->next_time <= heap[child]->next_time)
            return;
        struct cpu_ring *later = heap[at];
        heap[at] = heap[child];
        heap[child] = later;
    }
}

static bool ring_event_may_have_written(const struct ring_event *event,
                                        const struct ring_event *named)
{
    const struct encoding *encoding = &event->encoding;

    return encoding->role == ROLE_SAMPLED && (named ? encoding->type == named->encoding.type &&
                                                          encoding->config == named->encoding.config
                                                    : encoding_fires_in_software(encoding));
}

/* Finds the event that wrote the next record, or NULL if that is ambiguous. Since Linux 6.3, when
 * one software event fires for several listeners, all can get the id and the time that were
 * prepared for the first. That listener may belong to another lease or to another program. */
static const struct ring_event *cpu_ring_find_event(const struct cpu_ring *cpu_ring,
                                                    const struct linux_sampler *self)
{
    struct table *by_id = &linux_samplers_of(self->sampler.samplers)->by_id;
    const struct ring_event *named =
        TABLE_FIND(by_id, raw_record_event_id(&cpu_ring->ring), struct ring_event, by_id);
    const struct list *lists[] = {&cpu_ring->events, &self->closed};
    const struct ring_event *found = NULL;

    if (named && named->sampler == self)
        return named;
    for (size_t l = 0; l < 2; l++) {
        list_each(event, lists[l], const struct ring_event, link) {
            if (event->cpu_ring != cpu_ring || !ring_event_may_have_written(event, named))
                continue;
            if (named)
                return event;
            if (found && found->tag != event->tag)
                return NULL;
            found = event;
        }
    }
    return found;
}

static void drain_deliver(struct drain *drain, const struct cpu_ring *cpu_ring, uint64_t time)
{
    drain->raw.record.time = time;
    drain->raw.record.cpu = cpu_ring->cpu;
    drain->raw.lost_only_samples = !cpu_ring->is_sideband;
    drain->handler(&drain->sampler->sampler, &drain->raw);
}

static void drain_report_loss(struct drain *drain, const struct cpu_ring *cpu_ring, uint64_t time,
                              uint64_t lost)
{
    drain->raw.record = (struct pmuc_record){.type = PMUC_RECORD_LOST, .lost = lost};
    drain_deliver(drain, cpu_ring, time);
}

static void drain_report_new_losses(struct drain *drain, struct cpu_ring *cpu_ring, uint64_t time)
{
    const uint64_t lost = MAX(cpu_ring->lost_by_records, cpu_ring->lost_by_events);

    if (lost > cpu_ring->lost_reported)
        drain_report_loss(drain, cpu_ring, time, lost - cpu_ring->lost_reported);
    cpu_ring->lost_reported = MAX(cpu_ring->lost_reported, lost);
}

/* Keeps the counts of the leader's own group, and replaces their ids with tags. */
static void drain_name_counts(struct drain *drain, uint32_t leader)
{
    struct table *by_id = &linux_samplers_of(drain->sampler->sampler.samplers)->by_id;
    struct raw_record *raw = &drain->raw;
    uint32_t kept = 0;

    for (uint32_t c = 0; c < raw->record.n_counts; c++) {
        const struct ring_event *event =
            TABLE_FIND(by_id, raw->counts[c].event, struct ring_event, by_id);

        if (!event || sampler_spec_format(&drain->sampler->spec, event->tag)->leader != leader)
            continue;
        if (event->tag == leader)
            raw->record.counter_id = event->by_id.key;
        raw->counts[kept++] = (struct pmuc_sample_count){event->tag, raw->counts[c].value};
    }
    raw->record.n_counts = kept;
}

static void drain_take_sample(struct drain *drain, struct cpu_ring *cpu_ring)
{
    const struct ring_event *event = cpu_ring_find_event(cpu_ring, drain->sampler);
    struct pmuc_record *record = &drain->raw.record;

    if (!event || !raw_record_read_sample(&drain->raw, &cpu_ring->ring, &event->layout)) {
        drain_report_loss(drain, cpu_ring, cpu_ring->next_time, 1);
        return;
    }
    const struct sample_format *format = sampler_spec_format(&drain->sampler->spec, event->tag);
    record->event = event->tag;
    if (!(event->layout.sample_type & PERF_SAMPLE_PERIOD))
        record->period = format->period;
    if (format->fields & PMUC_SAMPLE_CGROUP)
        record->cgroup_id = drain->raw.cgroup;
    drain_name_counts(drain, event->tag);
    drain_deliver(drain, cpu_ring, cpu_ring->next_time);
}

static void drain_take(struct drain *drain, struct cpu_ring *cpu_ring)
{
    const uint32_t type = ring_header(&cpu_ring->ring).type;
    const struct ring_event *event =
        type == PERF_RECORD_THROTTLE ? cpu_ring_find_event(cpu_ring, drain->sampler) : NULL;
    struct pmuc_record *record = &drain->raw.record;

    if (type == PERF_RECORD_SAMPLE) {
        drain_take_sample(drain, cpu_ring);
        return;
    }
    if ((type == PERF_RECORD_THROTTLE && !event) ||
        !raw_record_read_other(&drain->raw, &cpu_ring->ring, &drain->sampler->spec))
        return;
    if (type == PERF_RECORD_LOST) {
        cpu_ring->lost_by_records += record->lost;
        drain_report_new_losses(drain, cpu_ring, cpu_ring->next_time);
        return;
    }
    record->event = event ? event->tag : 0;
    drain_deliver(drain, cpu_ring, cpu_ring->next_time);
}

/* A full ring began to lose records after its last one, so the loss is reported at that time. */
static void drain_finish_ring(struct drain *drain, struct cpu_ring *cpu_ring, uint64_t time)
{
    const uint64_t reported = cpu_ring->lost_reported;
    const size_t room =
        cpu_ring->is_sideband ? SIDEBAND_ROOM : SAMPLE_ROOM + drain->sampler->stack_size;
    const bool was_full = ring_end(&cpu_ring->ring) + room > cpu_ring->ring.size;

    if (was_full)
        list_each(event, &cpu_ring->events, struct ring_event, link)
            ring_event_read_losses(event);
    drain_report_new_losses(drain, cpu_ring, time);
    if (was_full && cpu_ring->is_sideband)
        drain->sampler->sideband_lost_at = clock_read(CLOCK_MONOTONIC);
    /* Before Linux 6.0, only the next record gives a loss's size, and there may be no next one. */
    if (was_full && !drain->sampler->counts_losses && cpu_ring->lost_reported == reported) {
        drain_report_loss(drain, cpu_ring, time, 1);
        cpu_ring->lost_reported++;
    }
}

void sampler_free_closed(struct linux_sampler *self)
{
    list_each_safe(event, &self->closed, struct ring_event, link) {
        table_remove(&linux_samplers_of(self->sampler.samplers)->by_id, &event->by_id);
        free(event);
    }
    list_init(&self->closed);
    self->n_closed = 0;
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

    for (size_t c = 0; c < self->n_rings; c++)
        if (self->rings[c].is_sideband && ring_may_hold_exec(self->rings[c].ring, process, time))
            return true;
    return time < self->sideband_lost_at;
}

void sampler_drain(struct sampler *sampler, raw_record_handler *handler)
{
    struct linux_sampler *self = linux_sampler_of(sampler);
    struct drain drain;

    drain.sampler = self;
    drain.handler = handler;
    drain.n_heaped = 0;
    drain.until = clock_read(CLOCK_MONOTONIC);
    for (size_t c = 0; c < self->n_rings; c++)
        ring_begin(&self->rings[c].ring);
    drain.latest = clock_read(CLOCK_MONOTONIC);
    for (size_t c = 0; c < self->n_rings; c++)
        if (drain_peek(&drain, &self->rings[c]))
            self->heap[drain.n_heaped++] = &self->rings[c];
    for (size_t at = drain.n_heaped / 2; at-- > 0;)
        drain_sift(&drain, at);

    while (drain.n_heaped) {
        struct cpu_ring *cpu_ring = self->heap[0];
        const uint64_t time = cpu_ring->next_time;

        drain_take(&drain, cpu_ring);
        cpu_ring->ring.tail += ring_header(&cpu_ring->ring).size;
        if (!drain_peek(&drain, cpu_ring)) {
            drain_finish_ring(&drain, cpu_ring, time);
            self->heap[0] = self->heap[--drain.n_heaped];
        }
        drain_sift(&drain, 0);
    }
    sampler_free_closed(self);
}
