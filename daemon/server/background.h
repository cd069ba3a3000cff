/* SPDX-License-Identifier: MIT */
/* Runs calls that may block indefinitely, each on a thread of its own. */
#pragma once

#include <pthread.h>

#include "daemon/base/list.h"

struct background {
    struct list jobs;
    int fd; /* an eventfd that is readable when a job has run */
};

struct background_job {
    /* This runs on the job's thread, and must not touch the broker. */
    void (*run)(struct background_job *job);
    void (*done)(struct background_job *job); /* runs on the event loop, and may free the job */

    struct list link;
    pthread_t thread;
    int wake_fd;
    _Atomic bool has_run;
};

/* Returns false if no thread can be created. */
bool background_try_start(struct background *background, struct background_job *job);

/* If no thread can be created, this runs the job and finishes it at once. */
void background_start(struct background *background, struct background_job *job);

/* Finishes the jobs that have run or, with `wait`, all jobs. */
void background_collect(struct background *background, bool wait);
