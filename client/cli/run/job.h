/* SPDX-License-Identifier: MIT */
/* What a run of stat or record holds: a broker, its leases, and perhaps a command. */
#pragma once

#include "client/cli/common/broker.h"
#include "client/cli/common/child.h"
#include "client/cli/run/lease_set.h"
#include "client/cli/run/target_options.h"

struct job {
    const struct target_options *target;
    struct broker broker;
    struct child child;
    struct lease_set leases;
    int notice_fd;
};

/* Once the broker is open: forks the command, which is held back, and catches signals. */
int job_prepare(struct job *job);

/* Gets `request` on each of the targets. */
int job_reserve(struct job *job, const struct pmuc_request *request);

/* As pmuc_next_notice(), noting the end of a lease, and through tally_check(). */
int job_next_notice(struct job *job, struct pmuc_notice *notice);

/* `was_stopped`: the caller has stopped the leases, so that only a command is waited for. */
bool job_is_over(const struct job *job, bool was_stopped);

/* After a failure the command may still be running; it is left to finish, unobserved. */
void job_clear(struct job *job);
