/* SPDX-License-Identifier: MIT */
/* Connects to the broker for doctor. A failure is recorded, not printed, and a hang times out. */
#pragma once

#include "pmuclient.h"

struct broker_probe {
    int error; /* a negative errno; -ETIMEDOUT if the broker accepts but does not answer */
    char errmsg[512];
    const char *path;
    pid_t pid;         /* the listening process; 0 if unknown, or outside this pid namespace */
    pid_t serving_pid; /* the process that answered; 0 in the same cases */

    /* These are valid only if `error` is 0. */
    struct pmuc_conn *conn;
    struct pmuc_broker_info info;
    struct pmuc_snapshot *status;
};

/* `socket` may be NULL. The caller frees `status` and disconnects `conn`, even after an error. */
void broker_probe_run(struct broker_probe *probe, const char *socket);
