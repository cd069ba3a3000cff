/* SPDX-License-Identifier: MIT */
/*
 * A sampler on Linux: sampler.c keeps its rings and events, drain.c reads them.
 *
 * Each CPU has two channels, so that a flood of samples cannot cost the records that say whose they
 * are, and so that those can wake the broker at once without every sample doing so. A channel's
 * ring belongs to a disabled dummy event on the broker's own thread: that needs no privilege, and
 * outlasts the target, hotplug, and the events that write to it.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"

struct cpu_ring {
    struct ring ring;
    int fd, cpu;
    bool is_sideband;
    size_t watermark;
    struct list events; /* the open ones */
    uint64_t next_time; /* of the record at its tail, during a drain */

    /* The kernel owns up to a loss with the next record that fits, which may never come. */
    uint64_t lost_by_records, lost_by_events;
    uint64_t lost_reported; /* the greater of the two, as of the last report */
};

/* An event that writes to a channel. */
struct ring_event {
    struct table_entry by_id, by_handle;
    struct list link;
    struct linux_sampler *sampler;
    struct cpu_ring *cpu_ring;
    struct encoding encoding;
    uint32_t tag;
    bool is_leader;
    uint64_t lost; /* as last read */
};

struct linux_sampler {
    struct sampler sampler;
    struct sampler_spec spec;
    struct list link, ready_link;
    struct cpu_ring *rings; /* by CPU: its samples, then its sideband */
    struct cpu_ring **heap;
    size_t n_rings;
    bool counts_losses; /* the kernel has PERF_FORMAT_LOST */
    struct list closed; /* closed outlets, whose records may still be in a ring */
    size_t n_closed;
    uint64_t sideband_lost_at; /* sideband from before this may have been lost */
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

/* Adds to its channel's `lost_by_events`. */
void ring_event_read_losses(struct ring_event *event);

void sampler_free_closed(struct linux_sampler *self);
void sampler_drain(struct sampler *sampler, raw_record_handler *handler);
bool sampler_may_have_execed(struct sampler *sampler, pid_t process, uint64_t time);
