/* SPDX-License-Identifier: MIT */
/*
 * daemon/stream carries sampled and traced data from the backend to a lease's record queue. This
 * filter checks each record: that the lease may see it, and that it reveals nothing else.
 */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/stream/known_tasks.h"

struct sample_filter_spec {
    /* The lease's scope is `target` or `cgroup`. If both are NULL, it is whole CPUs. */
    const struct target *target;
    const struct cgroup *cgroup;

    struct tasks *tasks;
    struct cgroups *cgroups;
    bool may_see_kernel;
    bool may_read_any_task; /* if false, only system calls' tracepoints have their fields */
    pid_t viewer; /* report ids as this process's pid namespace has them; 0 for the broker's */

    /* With `cgroup`: if this is not NULL, only tasks that its user could trace are in the scope. */
    const struct target_spec *tracer;
};

struct sample_filter;

/* Copies `spec` and its `tracer`, and borrows the rest. */
int sample_filter_new(struct sample_filter **filter, const struct sample_filter_spec *spec);

/* These give what the filter has learnt, which a restart must keep. */
struct known_tasks *sample_filter_tasks(struct sample_filter *filter);
struct pidns *sample_filter_pidns(struct sample_filter *filter);

/* Returns the most memory that one filter can use, in bytes. */
size_t sample_filter_memory(void);

/* Accepts NULL. */
void sample_filter_free(struct sample_filter *filter);

/* Adds the target's threads on which events are being opened. */
int sample_filter_add_tasks(struct sample_filter *filter, const pid_t *tasks, size_t n);

/* Tells the filter that tasks can now fork and exec on CPUs that give no records. */
void sample_filter_miss_execs(struct sample_filter *filter);

/* Tells the filter that fork, exec or exit records have been lost. */
void sample_filter_note_loss(struct sample_filter *filter);

/* Call this before each drain of `sampler`. */
void sample_filter_begin(struct sample_filter *filter, struct sampler *sampler);

/* Takes records in order of time. Returns false for a record to drop, and edits the others for
 * delivery. A record that cannot be judged becomes a PMUC_RECORD_LOST. */
bool sample_filter_accepts(struct sample_filter *filter, struct raw_record *raw);
