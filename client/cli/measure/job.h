/* SPDX-License-Identifier: MIT */
/*
 * measure/ holds what stat and record share. target_options.c has their common flags. lease_set.c
 * reserves the leases that those flags call for, and reads them as one table of rows. A job is what
 * one run owns: the connection to the broker, the leases, and perhaps a command.
 */
#pragma once

#include "client/cli/common/broker.h"
#include "client/cli/common/child.h"
#include "client/cli/measure/lease_set.h"

struct job {
    const struct target_options *target;
    struct broker broker;
    struct child child;
    struct lease_set leases;
    int notice_fd;
    bool is_traced; /* another child of this process will ptrace the command */
};

/* Forks the command, held before its exec, and catches signals. Open job->broker first. */
int job_prepare(struct job *job);

/* Reserves `request` on each of the targets. */
int job_reserve(struct job *job, struct pmuc_request request);

/* Like pmuc_next_notice(), but records a lease's end, and handles errors as lease_set_check(). */
int job_next_notice(struct job *job, struct pmuc_notice *notice);

/* If the caller has stopped the leases (`was_stopped`), only a command keeps the job going. */
bool job_is_over(const struct job *job, bool was_stopped);

/* Releases the leases, and then waits for the command, which may still run after a failure. */
void job_clear(struct job *job);
