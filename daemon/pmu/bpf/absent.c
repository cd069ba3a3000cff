/* SPDX-License-Identifier: MIT */
#include <errno.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf/bpf.h"

const bool bpf_is_built = false;

int bpf_counter_new(struct bpf_counter **bpf_counter, UNUSED const struct cpuset *possible_cpus,
                    UNUSED struct errmsg *errmsg)
{
    *bpf_counter = NULL;
    return 0;
}

int bpf_lsm_new(UNUSED struct lsm **lsm, UNUSED const uint32_t *types, UNUSED size_t n,
                struct errmsg *errmsg)
{
    return errmsg_set(
        errmsg, -EOPNOTSUPP,
        "'ownership = enforce' needs BPF, and this broker was built without it; use a "
        "build with BPF=1, or remove the setting");
}
