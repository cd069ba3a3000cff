/* SPDX-License-Identifier: MIT */
/* The check on every record: that it is the lease's to see, and holds nothing else. */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"

struct screen_spec {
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

struct screen;

/* Copies `spec` and its `tracer`, and borrows the rest. */
int screen_new(struct screen **screen, const struct screen_spec *spec);

/* The most that a screen can grow to, in bytes. */
size_t screen_memory(void);

/* Accepts NULL. */
void screen_free(struct screen *screen);

/* The tasks of the target that events are being opened on. */
int screen_admit(struct screen *screen, const pid_t *tasks, size_t n);

/* From now on its tasks can fork and exec on CPUs that give no records. */
void screen_miss_execs(struct screen *screen);

/* Forks, execs or exits have gone unrecorded. */
void screen_note_hole(struct screen *screen);

/* A drain of `sampler` is about to start. */
void screen_begin(struct screen *screen, struct sampler *sampler);

/*
 * Takes records in order of time. False for one to be dropped; the others are made fit to deliver.
 * One that cannot be judged becomes a PMUC_RECORD_LOST.
 */
bool screen_pass(struct screen *screen, struct capture *capture);
