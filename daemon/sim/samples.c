/* SPDX-License-Identifier: MIT */
#include "daemon/sim/samples.h"

#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/sim/sched.h"

enum {
    RECORD_SIZE = 64, /* bytes that a record takes in a ring, without its branches */
    KERNEL_EVERY = 8, /* one sample in this many is taken in the kernel */
    SKID_EVERY = 64,  /* one sample in this many skids into the kernel despite exclude_kernel */
};

struct entry {
    struct pmuc_record record;
    struct lbr_stack stack;
    uint64_t cgroup;
    size_t serial;
};

struct sim_sampler {
    struct sampler sampler;
    struct sim *sim;
    struct sampler_spec spec;
    struct list link;
    struct ring {
        size_t used;
        uint64_t lost;
    } * rings; /* indexed by CPU */
    struct entry *entries;
    size_t n_entries;
    uint64_t n_samples;
    uint64_t opened;
    bool is_ready, is_disowned;
};

static struct sim *sim_of(struct samplers *samplers)
{
    return CONTAINER_OF(samplers, struct sim, samplers);
}

static struct sim_sampler *sampler_of(struct sampler *sampler)
{
    return CONTAINER_OF(sampler, struct sim_sampler, sampler);
}

/* Returns the sampler of an event with this `role`, or NULL. A copy uses its original's sampler. */
static struct sim_sampler *event_sampler(const struct sim_event *event, enum encoding_role role)
{
    struct sampler *sampler = (event->original ? event->original : event)->sampler;

    return sampler && event->constraint.role == role ? sampler_of(sampler) : NULL;
}

static uint32_t event_tag(const struct sim_event *event)
{
    return (event->original ? event->original : event)->tag;
}

static bool sampler_write(struct sim_sampler *self, const struct entry *entry)
{
    struct ring *ring = &self->rings[entry->record.cpu];
    const size_t size = RECORD_SIZE + entry->stack.n * sizeof *entry->stack.entries;

    if (ring->used + size > self->spec.ring_size || !ARRAY_GROW(self->entries, self->n_entries)) {
        ring->lost++;
        return false;
    }
    self->entries[self->n_entries] = *entry;
    self->entries[self->n_entries].serial = self->n_entries;
    self->n_entries++;
    ring->used += size;
    self->is_ready |= self->spec.wakes_early || ring->used > self->spec.ring_size / 4;
    return true;
}

/* A span of time in which one task runs on a CPU and no event is rescheduled. */
struct span {
    struct sched *sched;
    uint64_t start;
    uint64_t ran; /* the task's running time at `start` */
    uint64_t length, work;
};

static bool event_write_sample(const struct sim_event *event, const struct span *span,
                               uint64_t offset, uint64_t period)
{
    struct sim_sampler *self = event_sampler(event, ROLE_SAMPLED);
    const struct sched *sched = span->sched;
    const pid_t tid = sched->task->record_tid;
    const bool in_kernel =
        (event->constraint.exclude & EXCLUDE_USER) ||
        ++self->n_samples %
                (event->constraint.exclude & EXCLUDE_KERNEL ? SKID_EVERY : KERNEL_EVERY) ==
            0;
    struct lbr lbr = sched->lbr;

    lbr_run(&lbr, tid, span->ran, span->ran + offset);
    const struct entry entry = {
        .record = {.type = PMUC_RECORD_SAMPLE,
                   .flags = in_kernel ? PMUC_IN_KERNEL : 0,
                   .time = span->start + offset,
                   .pid = sched->task->record_pid,
                   .tid = tid,
                   .cpu = sched->cpu,
                   .event = event_tag(event),
                   .ip = sim_code_address(tid, span->ran + offset, in_kernel),
                   .period = period},
        .cgroup = sched->cgroup->cgroup.id,
        .stack = lbr_read(&lbr, event->constraint.pmu, event->constraint.branches),
    };
    return sampler_write(self, &entry);
}

/*
 * In frequency mode the rate is exact, and the period is the one that gives that rate in this span.
 */
static void event_take_samples(struct sim_event *event, const struct span *span)
{
    struct sim_sampler *self = event_sampler(event, ROLE_SAMPLED);
    const uint64_t events =
        event->constraint.is_clock ? span->length : span->work * event->constraint.rate;

    if (!self || event->state != EVENT_ACTIVE || !events)
        return;
    const struct sample_format *format = sampler_spec_format(&self->spec, event_tag(event));
    const uint32_t frequency = format->frequency;
    const uint64_t amount = frequency ? span->length : events;
    const uint64_t step = frequency ? MAX(1, SECOND / frequency) : format->period;
    const uint64_t period =
        frequency ? MAX(1, (uint64_t)((double)events * (double)step / (double)amount)) : step;

    for (uint64_t at = step - event->since_sample; at <= amount; at += step) {
        const double offset = (double)span->length * (double)at / (double)amount;

        if (!event_write_sample(event, span, (uint64_t)offset, period)) {
            self->rings[span->sched->cpu].lost += (amount - at) / step;
            break;
        }
    }
    event->since_sample = (event->since_sample + amount) % step;
}

static void context_take_samples(struct context *context, const struct span *span)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < COUNT_OF(lists); l++)
        list_each(leader, lists[l], struct sim_event, link)
            for (struct sim_event *event = leader; event; event = group_next(event))
                event_take_samples(event, span);
}

void sim_samples_take(struct sim *sim, uint64_t length)
{
    for (int cpu = 0; !list_is_empty(&sim->open_samplers) && cpu < sim->machine.n_cpus; cpu++) {
        struct sched *sched = &sim->scheds[cpu];

        if (!sched->task)
            continue;
        const struct progress start = sim_context_progress(sim, &sched->task->context);
        const struct span span = {
            .sched = sched,
            .start = sim->now,
            .ran = start.time,
            .length = length,
            .work = workload_work(&sched->task->workload, start.time + length) - start.work,
        };
        context_take_samples(&sched->context, &span);
        context_take_samples(&sched->task->context, &span);
        lbr_run(&sched->lbr, sched->task->record_tid, start.time, start.time + length);
    }
}

static void context_report(const struct context *context, const struct entry *entry)
{
    const struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < COUNT_OF(lists); l++) {
        list_each(event, lists[l], struct sim_event, link) {
            struct sim_sampler *self = event_sampler(event, ROLE_SIDEBAND);

            if (self && event->state >= EVENT_INACTIVE &&
                (!event->cgroup || sim_group_can_run(event)) &&
                (event->cpu < 0 || event->cpu == entry->record.cpu))
                sampler_write(self, entry);
        }
    }
}

void sim_samples_report_task(struct sim *sim, enum pmuc_record_type type,
                             const struct sim_task *task, const struct sim_task *parent)
{
    const struct sim_task *actor = type == PMUC_RECORD_FORK ? parent : task;
    const int cpu =
        actor->context.sched ? actor->context.sched->cpu : cpuset_next(&sim->online, -1);

    if (list_is_empty(&sim->open_samplers) || cpu < 0)
        return;
    const struct entry entry = {.record = {
                                    .type = type,
                                    .time = sim->now,
                                    .pid = task->record_pid,
                                    .tid = task->record_tid,
                                    .cpu = cpu,
                                    .parent_pid = parent->record_pid,
                                    .parent_tid = parent->record_tid,
                                }};
    context_report(&sim->scheds[cpu].context, &entry);
    context_report(&actor->context, &entry);
}

static int samplers_open(struct samplers *samplers, const struct sampler_spec *spec,
                         struct sampler **sampler, struct errmsg *errmsg)
{
    struct sim *sim = sim_of(samplers);
    struct sim_sampler *self = calloc(1, sizeof *self);

    if (!self)
        return errmsg_no_memory(errmsg);
    self->spec = *spec;
    if (!sampler_spec_copy_formats(&self->spec) ||
        !ARRAY_NEW(self->rings, (size_t)sim->machine.n_cpus)) {
        free(self->spec.formats);
        free(self);
        return errmsg_no_memory(errmsg);
    }
    self->sampler.samplers = samplers;
    self->sim = sim;
    self->opened = ++sim->samplers_opened;
    list_append(&sim->open_samplers, &self->link);
    *sampler = &self->sampler;
    return 0;
}

static void samplers_close(struct sampler *sampler)
{
    struct sim_sampler *self = sampler_of(sampler);

    list_remove(&self->link);
    free(self->entries);
    free(self->rings);
    free(self->spec.formats);
    free(self);
}

uint64_t sim_sampler_number(struct sampler *sampler)
{
    return sampler_of(sampler)->opened;
}

void sim_samplers_disown(struct sim *sim)
{
    list_each(self, &sim->open_samplers, struct sim_sampler, link)
        self->is_disowned = true;
}

struct sampler *sim_samplers_claim(struct sim *sim, uint64_t number)
{
    list_each(self, &sim->open_samplers, struct sim_sampler, link) {
        if (self->is_disowned && self->opened == number) {
            self->is_disowned = false;
            return &self->sampler;
        }
    }
    return NULL;
}

void sim_samplers_close_disowned(struct sim *sim)
{
    list_each_safe(self, &sim->open_samplers, struct sim_sampler, link)
        if (self->is_disowned)
            samplers_close(&self->sampler);
}

static void samplers_forget(struct sampler *sampler, int handle)
{
    (void)sampler;
    (void)handle;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return a->record.time != b->record.time ? ORDER_OF(a->record.time, b->record.time)
                                            : ORDER_OF(a->serial, b->serial);
}

static void sampler_deliver(struct sim_sampler *self, const struct entry *entry,
                            raw_record_handler *handler)
{
    const uint32_t fields = entry->record.type == PMUC_RECORD_SAMPLE
                                ? sampler_spec_format(&self->spec, entry->record.event)->fields
                                : 0;
    struct raw_record raw_record; /* too large to zero for each record */
    struct pmuc_record *record = &raw_record.record;

    *record = entry->record;
    raw_record.cgroup = entry->cgroup;
    raw_record.lost_only_samples = false;
    record->cgroup_id = fields & PMUC_SAMPLE_CGROUP ? entry->cgroup : 0;
    record->name = "";
    record->callchain = raw_record.callchain;
    record->branches = raw_record.branches;
    record->n_branches = entry->stack.n;
    memcpy(raw_record.branches, entry->stack.entries, entry->stack.n * sizeof *raw_record.branches);
    if (fields & PMUC_SAMPLE_CALLCHAIN) {
        raw_record.callchain[record->n_callchain++] =
            record->flags & PMUC_IN_KERNEL ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
        raw_record.callchain[record->n_callchain++] = record->ip;
    }
    handler(&self->sampler, &raw_record);
}

static void samplers_drain(struct sampler *sampler, raw_record_handler *handler)
{
    struct sim_sampler *self = sampler_of(sampler);
    const struct sim *sim = self->sim;

    if (self->n_entries)
        qsort(self->entries, self->n_entries, sizeof *self->entries, compare_entries);
    for (size_t e = 0; e < self->n_entries; e++)
        sampler_deliver(self, &self->entries[e], handler);
    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
        const struct entry loss = {.record = {.type = PMUC_RECORD_LOST,
                                              .time = sim->now,
                                              .cpu = cpu,
                                              .lost = self->rings[cpu].lost}};

        if (loss.record.lost)
            sampler_deliver(self, &loss, handler);
        self->rings[cpu] = (struct ring){0};
    }
    free(TAKE(self->entries));
    self->n_entries = 0;
    self->is_ready = false;
}

static struct sampler *samplers_next_ready(struct samplers *samplers)
{
    list_each(self, &sim_of(samplers)->open_samplers, struct sim_sampler, link) {
        if (self->is_ready) {
            self->is_ready = false;
            return &self->sampler;
        }
    }
    return NULL;
}

static void samplers_free(struct samplers *samplers)
{
    (void)samplers;
}

const struct samplers_ops sim_samplers_ops = {
    .open = samplers_open,
    .close = samplers_close,
    .forget = samplers_forget,
    .drain = samplers_drain,
    .next_ready = samplers_next_ready,
    .free = samplers_free,
};
