/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/verdict.h"

#include <errno.h>

enum verdict verdict_of(const struct trial *trial)
{
    switch (-trial->error) {
    case 0:
        break;
    case ENOENT:
    case ENODEV:
    case EOPNOTSUPP:
        return VERDICT_ABSENT;
    case EBUSY:
    case ENOSPC:
        return VERDICT_BUSY;
    default:
        return VERDICT_UNKNOWN;
    }
    /* A count can be held against the PMU only if it claims to cover the whole loop. */
    if (!trial->running_ns || trial->running_ns < trial->enabled_ns)
        return VERDICT_BUSY;
    /* The code around the loop and interrupts add a little; errata lose a little. */
    if (trial->counted < trial->expected - trial->expected / 10 ||
        trial->counted > trial->expected + trial->expected / 2)
        return VERDICT_IMPLAUSIBLE;
    return VERDICT_WORKING;
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {[VERDICT_UNKNOWN] = "unknown",
                                        [VERDICT_ABSENT] = "absent",
                                        [VERDICT_BUSY] = "busy",
                                        [VERDICT_IMPLAUSIBLE] = "implausible",
                                        [VERDICT_WORKING] = "working"};

    return names[verdict];
}
