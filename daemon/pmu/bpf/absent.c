/* SPDX-License-Identifier: MIT */
#include <errno.h>

#include "daemon/pmu/bpf/bpf.h"

const bool bpf_is_built = false;

int bpf_meter_new(struct meter **meter, const struct cpuset *possible_cpus, struct fault *fault)
{
    (void)possible_cpus;
    (void)fault;
    *meter = NULL;
    return 0;
}

int bpf_fence_new(struct fence **fence, const uint32_t *types, size_t n, struct fault *fault)
{
    (void)fence;
    (void)types;
    (void)n;
    return fault_set(fault, -EOPNOTSUPP,
                     "'ownership = enforce' needs BPF, and this broker was built without it; use a "
                     "build with BPF=1, or remove the setting");
}
