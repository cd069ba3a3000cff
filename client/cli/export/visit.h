/* SPDX-License-Identifier: MIT */
/* A connection to the broker that breaks at a deadline, so that a stuck broker reads as down. */
#pragma once

#include "pmuclient.h"

struct visit {
    struct pmuc_conn *conn;
    char trouble[512]; /* why it failed */
};

/* One at a time. `path` may be NULL. Call visit_end() whatever the result. */
int visit_begin(struct visit *visit, const char *path, uint64_t timeout_ns);

/* Passes on a library call's result, noting the trouble if it failed. */
int visit_check(struct visit *visit, int result);

void visit_end(struct visit *visit);
