/* SPDX-License-Identifier: MIT */
#include <errno.h>

#include "daemon/pmu/bpf/bpf.h"

int bpf_fence_new(struct fence **fence, const struct catalog *catalog, struct fault *fault)
{
    (void)fence;
    (void)catalog;
    return fault_set(fault, -EOPNOTSUPP,
                     "this broker cannot enforce ownership; remove 'ownership = enforce'");
}
