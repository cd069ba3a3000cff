/* SPDX-License-Identifier: MIT */
/* Calls that can block for as long as someone else likes, each on a thread of its own. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "daemon/base/list.h"

struct server;

struct errand {
    void (*run)(struct errand *errand);  /* on its thread, where it must not touch the broker */
    void (*done)(struct errand *errand); /* on the event loop; may free it */

    struct server *server;
    struct list link;
    pthread_t thread;
    _Atomic bool has_run;
};

/* If no thread can be had, both steps are taken at once. */
void errand_start(struct errand *errand, struct server *server);

/* Finishes those that have run or, with `wait`, all. */
void errands_collect(struct server *server, bool wait);
