/* SPDX-License-Identifier: MIT */
/* Chooses a sampler's sample_type and decodes its records. The two must agree on the layout. */
#pragma once

#include <limits.h>

#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/sampler.h"

/* Adds the period and the fields of `spec` to an event from perf_attr(). */
void raw_record_set_attr(struct perf_event_attr *attr, const struct sampler_spec *spec,
                         bool sideband);

/* These read the record at the tail of `ring`. */
uint64_t raw_record_time(const struct ring *ring);
uint64_t raw_record_event_id(const struct ring *ring);
bool raw_record_is_exec(const struct ring *ring, pid_t process);

/* Decodes all but the time, the CPU and the event, and stores any name in `name`. Returns false for
 * a type of record that clients do not get. */
bool raw_record_read(struct raw_record *raw, const struct ring *ring,
                     const struct sampler_spec *spec, bool has_branches, char name[PATH_MAX]);
