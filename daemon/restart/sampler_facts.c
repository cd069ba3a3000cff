/* SPDX-License-Identifier: MIT */
#include "daemon/restart/sampler_facts.h"

#include "daemon/base/clock.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/sampler_rings.h"
#include "daemon/restart/ring_facts.h"

static void ring_event_facts(struct facts *facts, struct ring_event *event)
{
    FACTS(facts, event, by_id.key, by_handle.key, encoding, tag, lost);
    FACTS(facts, &event->layout, sample_type, read_format, is_inherited);
}

/* The kernel group that the event is in claims its descriptor. */
static void ring_event_load(struct facts *facts, struct linux_sampler *self,
                            struct cpu_ring *cpu_ring, bool is_open, enum ring_fate fate)
{
    struct linux_samplers *all = linux_samplers_of(self->sampler.samplers);
    struct ring_event *event = malloc(sizeof *event);

    if (!facts_require(facts, event)) {
        free(event);
        return;
    }
    *event = (struct ring_event){.sampler = self, .cpu_ring = cpu_ring};
    ring_event_facts(facts, event);
    table_add(&all->by_id, &event->by_id, event->by_id.key);

    const int handle = (int)event->by_handle.key;
    if (!is_open || !descriptors_has(facts->recovery->events, handle) ||
        facts_has_mark(facts, MARK_CLOSED, handle)) {
        list_append(&self->closed, &event->link);
        self->n_closed++;
        return;
    }
    table_add(&all->by_handle, &event->by_handle, event->by_handle.key);
    list_append(&cpu_ring->events, &event->link);
    if (fate == RING_IS_NEW)
        ring_redirect(facts, handle, cpu_ring->fd);
}

static void ring_events_facts(struct facts *facts, struct linux_sampler *self,
                              struct cpu_ring *cpu_ring, bool is_open, enum ring_fate fate)
{
    const struct list *events = is_open ? &cpu_ring->events : &self->closed;

    if (!facts_are_loaded(facts))
        list_each(event, events, struct ring_event, link)
            if (event->cpu_ring == cpu_ring && facts_if(facts, true))
                ring_event_facts(facts, event);
    while (facts_if(facts, false))
        ring_event_load(facts, self, cpu_ring, is_open, fate);
}

bool linux_sampler_facts(struct facts *facts, struct sampler **sampler)
{
    struct samplers *samplers = facts->broker->backend->samplers;
    struct sampler_spec spec = {0};
    bool has_lost = false;

    if (!facts_are_loaded(facts))
        spec = linux_sampler_of(*sampler)->spec;
    FACTS(facts, &spec, cpus, wants_build_ids, reports_cgroups, kernel_chains, needs_cgroup,
          wakes_early, ring_size);
    FACTS_ARRAY(facts, spec.formats, spec.n_formats, SIZE_MAX);
    for (size_t f = 0; f < spec.n_formats; f++)
        FACTS(facts, &spec.formats[f], period, frequency, fields, stack_size, max_stack, leader);
    if (facts_are_loaded(facts)) {
        *sampler = spec.n_formats ? linux_sampler_new(samplers, &spec) : NULL;
        free(spec.formats);
    }
    if (!facts_require(facts, *sampler))
        return false;

    struct linux_sampler *self = linux_sampler_of(*sampler);
    FACTS(facts, self, counts_losses, sideband_lost_at);
    self->n_rings = facts_count(facts, self->n_rings, 2 * (size_t)cpuset_count(&spec.cpus));
    for (size_t r = 0; r < self->n_rings && !facts->has_failed; r++) {
        struct cpu_ring *cpu_ring = &self->rings[r];
        const enum ring_fate fate = ring_facts(facts, &cpu_ring->ring, &cpu_ring->fd);

        FACTS(facts, cpu_ring, cpu, is_sideband, watermark, lost_by_records, lost_by_events,
              lost_reported);
        ring_poll(facts, samplers->fd, cpu_ring->fd);
        if (facts_are_loaded(facts))
            list_init(&cpu_ring->events);
        ring_events_facts(facts, self, cpu_ring, true, fate);
        ring_events_facts(facts, self, cpu_ring, false, fate);
        has_lost |= fate != RING_IS_WHOLE;
    }
    if (has_lost)
        self->sideband_lost_at = clock_read(CLOCK_MONOTONIC);
    return has_lost;
}
