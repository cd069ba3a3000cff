/* SPDX-License-Identifier: MIT */
#include <errno.h>

#include "daemon/pmu/bpf/bpf.h"

const bool bpf_is_built = false;

int bpf_counter_new(struct bpf_counter **bpf_counter, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg)
{
    (void)possible_cpus;
    (void)errmsg;
    *bpf_counter = NULL;
    return 0;
}

int bpf_lsm_new(struct lsm **lsm, const uint32_t *types, size_t n, struct errmsg *errmsg)
{
    (void)lsm;
    (void)types;
    (void)n;
    return errmsg_set(
        errmsg, -EOPNOTSUPP,
        "'ownership = enforce' needs BPF, and this broker was built without it; use a "
        "build with BPF=1, or remove the setting");
}
