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

/* Without a BPF counter or an LSM, nothing calls the functions that take one over. */
struct counter_programs *bpf_counter_programs(UNUSED struct bpf_counter *bpf_counter)
{
    return NULL;
}

int bpf_counter_resume(UNUSED struct bpf_counter *bpf_counter, UNUSED bool has_lost_notices)
{
    return -EOPNOTSUPP;
}

bool bpf_counter_watch_again(UNUSED struct bpf_counter *bpf_counter,
                             UNUSED const struct cgroup *cgroup)
{
    return false;
}

void bpf_counter_end_resume(UNUSED struct bpf_counter *bpf_counter,
                            UNUSED const struct bpf_counter_users *users)
{
}

bool bpf_counter_has_notices(UNUSED struct bpf_counter *bpf_counter)
{
    return false;
}

void bpf_lsm_resume(UNUSED struct lsm *lsm)
{
}

int bpf_lsm_load(UNUSED struct lsm_descriptors *fds, UNUSED const uint32_t *types, UNUSED size_t n,
                 struct errmsg *errmsg)
{
    return errmsg_set(
        errmsg, -EOPNOTSUPP,
        "'ownership = enforce' needs BPF, and this broker was built without it; use a "
        "build with BPF=1, or remove the setting");
}

int bpf_lsm_new(UNUSED struct lsm **lsm, UNUSED const struct lsm_descriptors *fds,
                struct errmsg *errmsg)
{
    return bpf_lsm_load(NULL, NULL, 0, errmsg);
}
