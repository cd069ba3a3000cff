/* SPDX-License-Identifier: MIT */
/* Reaches the broker without complaining, and without hanging if it does. */
#pragma once

#include "pmuclient.h"

struct broker_probe {
    int error; /* a negative errno; -ETIMEDOUT if it takes connections but does not answer */
    char errmsg[512];
    const char *path;
    pid_t pid; /* of whoever listens there; 0 if unknown, or outside this pid namespace */

    /* Unless there is an error. */
    struct pmuc_conn *conn;
    struct pmuc_broker_info info;
    struct pmuc_snapshot *status;
};

/* `socket` may be NULL. Call contact_clear() whatever happens. */
void broker_probe_run(struct broker_probe *probe, const char *socket);
void broker_probe_clear(struct broker_probe *probe);
