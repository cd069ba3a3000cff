/* SPDX-License-Identifier: MIT */
/*
 * samplers_ops on the simulated machine. Unlike counts, samples are made as time passes: for each
 * stretch in which nothing is rescheduled, spread evenly over it.
 */
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/sim/state.h"

enum {
    RECORD_SIZE = 64, /* in a ring, without its branches */
    KERNEL_EVERY = 8,
    SKID_EVERY = 64, /* an interrupt lands in the kernel though the event excludes it */
};

struct entry {
    struct pmuc_record record;
    struct lbr_stack stack;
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
    } * rings; /* by CPU */
    struct entry *entries;
    size_t n_entries;
    uint64_t n_samples;
    bool is_ready;
};

static struct sim *sim_of(struct samplers *samplers)
{
    return CONTAINER_OF(samplers, struct sim, samplers);
}

static struct sim_sampler *sampler_of(struct sampler *sampler)
{
    return CONTAINER_OF(sampler, struct sim_sampler, sampler);
}

/* A copy writes where its original does. NULL unless it has this role and somewhere to write. */
static struct sim_sampler *event_sampler(const struct sim_event *event, enum encoding_role role)
{
    struct sampler *sampler = (event->original ? event->original : event)->sampler;

    return sampler && event->need.role == role ? sampler_of(sampler) : NULL;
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
    self->is_ready |= self->spec.is_prompt || ring->used > self->spec.ring_size / 4;
    return true;
}

/* What a seat's task does from now on. */
struct stretch {
    struct seat *seat;
    uint64_t ran; /* its running time at the start */
    uint64_t length, work;
};

static bool event_write_sample(const struct sim_event *event, const struct stretch *stretch,
                               uint64_t offset, uint64_t period)
{
    struct sim_sampler *self = event_sampler(event, ROLE_SAMPLED);
    const struct seat *seat = stretch->seat;
    const pid_t tid = seat->task->shown_as;
    const bool in_kernel =
        (event->need.exclude & EXCLUDE_USER) ||
        ++self->n_samples % (event->need.exclude & EXCLUDE_KERNEL ? SKID_EVERY : KERNEL_EVERY) == 0;
    struct lbr lbr = seat->lbr;

    lbr_run(&lbr, tid, stretch->ran, stretch->ran + offset);
    const struct entry entry = {
        .record = {.type = PMUC_RECORD_SAMPLE,
                   .flags = in_kernel ? PMUC_IN_KERNEL : 0,
                   .time = seat->sim->now + offset,
                   .pid = seat->task->process_shown_as,
                   .tid = tid,
                   .cpu = seat->cpu,
                   .event = (event->original ? event->original : event)->tag,
                   .ip = code_address(tid, stretch->ran + offset, in_kernel),
                   .period = period},
        .stack = lbr_read(&lbr, event->need.unit, event->need.branches),
    };
    return sampler_write(self, &entry);
}

/* A frequency is kept exactly, with the period that gives it over this stretch. */
static void event_take_samples(struct sim_event *event, const struct stretch *stretch)
{
    struct sim_sampler *self = event_sampler(event, ROLE_SAMPLED);
    const uint64_t events =
        event->need.is_clock ? stretch->length : stretch->work * event->need.rate;

    if (!self || event->state != EVENT_ACTIVE || !events)
        return;
    const uint32_t frequency = self->spec.frequency;
    const uint64_t amount = frequency ? stretch->length : events;
    const uint64_t step = frequency ? MAX(1, SECOND / frequency) : self->spec.period;
    const uint64_t period =
        frequency ? MAX(1, (uint64_t)((double)events * (double)step / (double)amount)) : step;

    for (uint64_t at = step - event->since_sample; at <= amount; at += step) {
        const double offset = (double)stretch->length * (double)at / (double)amount;

        if (!event_write_sample(event, stretch, (uint64_t)offset, period)) {
            self->rings[stretch->seat->cpu].lost += (amount - at) / step;
            break;
        }
    }
    event->since_sample = (event->since_sample + amount) % step;
}

static void context_take_samples(struct context *context, const struct stretch *stretch)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < COUNT_OF(lists); l++)
        list_each(leader, lists[l], struct sim_event, link)
            for (struct sim_event *event = leader; event; event = group_next(event))
                event_take_samples(event, stretch);
}

void samples_take(struct sim *sim, uint64_t length)
{
    for (int cpu = 0; !list_is_empty(&sim->open_samplers) && cpu < sim->machine.n_cpus; cpu++) {
        struct seat *seat = &sim->seats[cpu];

        if (!seat->task)
            continue;
        const struct odometer start = context_odometer(&seat->task->context);
        const struct stretch stretch = {
            .seat = seat,
            .ran = start.time,
            .length = length,
            .work = workload_work(&seat->task->workload, start.time + length) - start.work,
        };
        context_take_samples(&seat->context, &stretch);
        context_take_samples(&seat->task->context, &stretch);
        lbr_run(&seat->lbr, seat->task->shown_as, start.time, start.time + length);
    }
}

static void context_report(const struct context *context, const struct entry *entry)
{
    const struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < COUNT_OF(lists); l++) {
        list_each(event, lists[l], struct sim_event, link) {
            struct sim_sampler *self = event_sampler(event, ROLE_SIDEBAND);

            if (self && event->state >= EVENT_INACTIVE &&
                (event->cpu < 0 || event->cpu == entry->record.cpu))
                sampler_write(self, entry);
        }
    }
}

void samples_report_task(struct sim *sim, enum pmuc_record_type type, const struct sim_task *task,
                         const struct sim_task *parent)
{
    const struct sim_task *actor = type == PMUC_RECORD_FORK ? parent : task;
    const int cpu = actor->context.seat ? actor->context.seat->cpu : cpuset_next(&sim->online, -1);

    if (list_is_empty(&sim->open_samplers) || cpu < 0)
        return;
    const struct entry entry = {.record = {
                                    .type = type,
                                    .time = sim->now,
                                    .pid = task->process_shown_as,
                                    .tid = task->shown_as,
                                    .cpu = cpu,
                                    .parent_pid = parent->process_shown_as,
                                    .parent_tid = parent->shown_as,
                                }};
    context_report(&sim->seats[cpu].context, &entry);
    context_report(&actor->context, &entry);
}

static int samplers_open(struct samplers *samplers, const struct sampler_spec *spec,
                         struct sampler **sampler, struct errmsg *errmsg)
{
    struct sim *sim = sim_of(samplers);
    struct sim_sampler *self = calloc(1, sizeof *self);

    if (!self || !ARRAY_NEW(self->rings, (size_t)sim->machine.n_cpus)) {
        free(self);
        return errmsg_no_memory(errmsg);
    }
    self->sampler.samplers = samplers;
    self->spec = *spec;
    self->sim = sim;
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
    free(self);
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

static void sampler_hand_over(struct sim_sampler *self, const struct entry *entry,
                              raw_record_handler *handler)
{
    struct raw_record raw_record = {.record = entry->record};
    struct pmuc_record *record = &raw_record.record;

    record->name = "";
    record->callchain = raw_record.callchain;
    record->branches = raw_record.branches;
    record->n_branches = entry->stack.n;
    memcpy(raw_record.branches, entry->stack.entries, entry->stack.n * sizeof *raw_record.branches);
    if (record->type == PMUC_RECORD_SAMPLE && (self->spec.fields & PMUC_SAMPLE_CALLCHAIN)) {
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
        sampler_hand_over(self, &self->entries[e], handler);
    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
        const struct entry loss = {.record = {.type = PMUC_RECORD_LOST,
                                              .time = sim->now,
                                              .cpu = cpu,
                                              .lost = self->rings[cpu].lost}};

        if (loss.record.lost)
            sampler_hand_over(self, &loss, handler);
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

struct samplers *sim_samplers(struct sim *sim)
{
    return &sim->samplers;
}
