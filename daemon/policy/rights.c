/* SPDX-License-Identifier: MIT */
#include "daemon/policy/rights.h"

const char *right_name(enum right right)
{
    static const char *const names[] = {
        "own-tasks", "any-task", "system", "kernel",     "tracepoints", "raw",           "uncore",
        "hold",      "sampling", "admin",  "any-cgroup", "displace",    "label-cgroups",
    };

    return names[__builtin_ctz(right)];
}
