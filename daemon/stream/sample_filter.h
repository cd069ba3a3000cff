/* SPDX-License-Identifier: MIT */
/* The check on every record: that it is the lease's to see, and holds nothing else. */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"

struct sample_filter_spec {
    /* The scope: one of these, or neither for whole CPUs. */
    const struct target *target;
    const struct cgroup *cgroup;

    struct tasks *tasks;
    struct cgroups *cgroups;
    bool may_see_kernel;
    pid_t viewer; /* whose pid namespace numbers the tasks; 0 is the broker's */

    /* In a cgroup: unless it is NULL, only tasks that its user could trace are in the scope. */
    const struct target_spec *tracer;
};

struct sample_filter;

/* Copies `spec` and its `tracer`, and borrows the rest. */
int sample_filter_new(struct sample_filter **filter, const struct sample_filter_spec *spec);

/* The most that a screen can grow to, in bytes. */
size_t sample_filter_memory(void);

/* Accepts NULL. */
void sample_filter_free(struct sample_filter *filter);

/* The tasks of the target that events are being opened on. */
int sample_filter_add_tasks(struct sample_filter *filter, const pid_t *tasks, size_t n);

/* From now on its tasks can fork and exec on CPUs that give no records. */
void sample_filter_miss_execs(struct sample_filter *filter);

/* Forks, execs or exits have gone unrecorded. */
void sample_filter_note_loss(struct sample_filter *filter);

/* A drain of `sampler` is about to start. */
void sample_filter_begin(struct sample_filter *filter, struct sampler *sampler);

/*
 * Takes records in order of time. False for one to be dropped; the others are made fit to deliver.
 * One that cannot be judged becomes a PMUC_RECORD_LOST.
 */
bool sample_filter_accepts(struct sample_filter *filter, struct raw_record *raw);
