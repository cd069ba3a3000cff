/* SPDX-License-Identifier: MIT */
/* Reaches the broker without complaining, and without hanging if it does. */
#pragma once

#include "pmuclient.h"

struct contact {
    int error; /* a negative errno; -ETIMEDOUT if it takes connections but does not answer */
    char trouble[512];
    const char *path;
    pid_t pid; /* of whoever listens there; 0 if unknown, or outside this pid namespace */

    /* Unless there is an error. */
    struct pmuc_conn *conn;
    struct pmuc_broker_info info;
    struct pmuc_snapshot *status;
};

/* `socket` may be NULL. Call contact_clear() whatever happens. */
void contact_make(struct contact *contact, const char *socket);
void contact_clear(struct contact *contact);
