/* SPDX-License-Identifier: MIT */
/*
 * What a job's prolog and steps on one node tell each other, in a file of root's under /run. The
 * file's lock makes steps that start together take turns.
 */
#pragma once

#include <stdint.h>

#include "client/slurm/options.h"

struct job_file {
    int fd;
    struct {
        /* From the prolog. A step's environment has the account too, but its user can set that. */
        char account[256];
        char stat[JOB_STAT_MAX + 1]; /* what the batch step counts for the whole job, or "" */
    } facts;
};

/* Opens or creates the file, waits for its lock and reads it. */
int job_file_open(struct job_file *file, uint32_t job, struct reason *reason);

/* Writes the facts back, and unlocks the file. */
void job_file_close(struct job_file *file);

void job_file_remove(uint32_t job);
