/* SPDX-License-Identifier: MIT */
/*
 * A sampler's rings, and the drain that merges their records by time. No record costs an allocation
 * or a system call.
 *
 * Each CPU has one ring for samples and one for sideband. So a flood of samples cannot displace the
 * records that say whose they are, and sideband can wake the broker at once while samples do not.
 * Context switches go with the samples, since waking the broker for one would cause more. A
 * ring belongs to a disabled dummy event on the keeper or the broker. That event needs no
 * privilege, and outlasts the target, hotplug, and the events that write to the ring.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/raw_record.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"

struct cpu_ring {
    struct ring ring;
    int fd, cpu;
    bool is_sideband;
    size_t watermark;
    struct list events; /* the open events that write to the ring */
    uint64_t next_time; /* during a drain, the time of the record at the tail */

    /*
     * Losses are counted in two ways, because PERF_RECORD_LOST needs a later record that may not
     * come.
     */
    uint64_t lost_by_records, lost_by_events;
    uint64_t lost_reported; /* the greater of those two totals, as of the last report */
};

/* An event whose output is redirected to a cpu_ring. */
struct ring_event {
    struct table_entry by_id, by_handle;
    struct list link;
    struct linux_sampler *sampler;
    struct cpu_ring *cpu_ring;
    struct encoding encoding;
    uint32_t tag;
    struct sample_layout layout;
    uint64_t lost; /* the event's PERF_FORMAT_LOST total, as last read */
};

struct linux_sampler {
    struct sampler sampler;
    struct sampler_spec spec;
    struct list link, ready_link;
    struct cpu_ring *rings; /* for each CPU, the sample ring and then the sideband ring */
    struct cpu_ring **heap;
    size_t n_rings;
    size_t stack_size;  /* the largest of the formats' */
    bool counts_losses; /* the kernel has PERF_FORMAT_LOST */
    struct list closed; /* closed events, whose records may still be in a ring */
    size_t n_closed;
    uint64_t sideband_lost_at; /* sideband from before this time may have been lost */
};

struct linux_samplers {
    struct samplers samplers;
    struct list all, ready;
    bool is_in_round;
    struct table by_id, by_handle;
};

static inline struct linux_sampler *linux_sampler_of(struct sampler *sampler)
{
    return CONTAINER_OF(sampler, struct linux_sampler, sampler);
}

static inline struct linux_samplers *linux_samplers_of(struct samplers *samplers)
{
    return CONTAINER_OF(samplers, struct linux_samplers, samplers);
}

/* Adds the event's new losses to its ring's `lost_by_events`. */
void ring_event_read_losses(struct ring_event *event);

void sampler_free_closed(struct linux_sampler *self);
void sampler_drain(struct sampler *sampler, raw_record_handler *handler);
bool sampler_may_have_execed(struct sampler *sampler, pid_t process, uint64_t time);
