/* SPDX-License-Identifier: MIT */
/* Chooses a sampler's sample_type and decodes its records. The two must agree on the layout. */
#pragma once

#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/sampler.h"

enum {
    FORMAT_LOST = 1 << 4, /* PERF_FORMAT_LOST, from Linux 6.0 */
    FORMAT_TIMES = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
};

/* The parts of an event's attr that decide the layout of its samples. */
struct sample_layout {
    uint64_t sample_type, read_format;
    bool is_inherited;
};

/* Returns the words that each event has in a reading with this read_format. */
size_t read_format_stride(uint64_t read_format);

/* Adds what an event with this role and tag needs to an attr from perf_attr(). */
void raw_record_set_attr(struct perf_event_attr *attr, const struct sampler_spec *spec,
                         enum encoding_role role, uint32_t tag);

/* These read the record at the tail of `ring`. */
uint64_t raw_record_time(const struct ring *ring);
uint64_t raw_record_event_id(const struct ring *ring);
bool raw_record_is_exec(const struct ring *ring, pid_t process);

/*
 * These decode all but the time, the CPU and the event. A sample's counts then have the kernel's
 * ids as their events, and its period is 0 if the layout has none. A sample that is shorter than
 * its layout gives false.
 */
bool raw_record_read_sample(struct raw_record *raw, const struct ring *ring,
                            const struct sample_layout *layout);

/* Returns false for a type of record that clients do not get. */
bool raw_record_read_other(struct raw_record *raw, const struct ring *ring,
                           const struct sampler_spec *spec);
