/* SPDX-License-Identifier: MIT */
/* What a count of a known loop says about the PMU. Pure. */
#pragma once

#include <stdint.h>

/* In rising order of what they prove: of several trials, the highest stands. */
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
