/* SPDX-License-Identifier: MIT */
/* Counts the instructions of a known loop, to see whether the core PMU works. */
#pragma once

#include "pmuclient.h"

/* Later verdicts are more conclusive, so the highest of several trials is reported. */
enum verdict {
    VERDICT_UNKNOWN,
    VERDICT_ABSENT,
    VERDICT_BUSY,
    VERDICT_IMPLAUSIBLE,
    VERDICT_WORKING,
};

struct trial {
    int error; /* why nothing was counted, as a negative errno; else 0 */
    uint64_t expected, counted;
    uint64_t enabled_ns, running_ns;
};

enum verdict verdict_of(const struct trial *trial);
const char *verdict_name(enum verdict verdict);

struct selftest {
    enum verdict verdict;
    struct trial trial; /* the trial that gave the verdict */
    const char *route;  /* "direct", "broker", or "sysfs" if neither could count */
    int direct_error;   /* why the kernel did not let this process count; else 0 */
    char refusal[512];  /* the broker's message, if it refused */
};

/* Pass a NULL `conn` if there is no broker, or if the broker is simulated. */
void selftest_run(struct selftest *test, struct pmuc_conn *conn);
