/* SPDX-License-Identifier: MIT */
/* Counts the instructions of a known loop, to see whether the core PMU works. */
#pragma once

#include "client/cli/doctor/verdict.h"
#include "pmuclient.h"

struct selftest {
    enum verdict verdict;
    struct trial trial; /* the one that gave the verdict */
    const char *route;  /* "direct", "broker", or "sysfs" if neither could count */
    int direct_error;   /* why the kernel did not let this process count; else 0 */
    char refusal[512];  /* the broker's words, if it refused */
};

/* `conn` is NULL unless there is a broker for this very machine. */
void selftest_run(struct selftest *test, struct pmuc_conn *conn);
