/* SPDX-License-Identifier: MIT */
/*
 * Implements bpf_counter_ops with the arithmetic of the real BPF program. The simulated kernel
 * reports every context switch, and every move between cgroups takes effect at once.
 */
#pragma once

#include "daemon/sim/state.h"

/* Sets `sim->bpf_counter`. Returns 0 or -ENOMEM. */
int sim_bpf_new(struct sim *sim);
void sim_bpf_free(struct sim *sim);

/*
 * Call this before a CPU switches to `next`, which is NULL for the idle task. Call it also when the
 * running task has changed its cgroup or its credentials.
 */
void sim_bpf_on_switch(struct sim *sim, const struct sched *sched, const struct sim_task *next);

/* The kernel's tracepoints cgroup_mkdir, cgroup_rmdir and cgroup_attach_task. */
void sim_bpf_on_mkdir(struct sim *sim, const struct sim_cgroup *cgroup);
void sim_bpf_on_rmdir(struct sim *sim, const struct sim_cgroup *cgroup);
void sim_bpf_on_move(struct sim *sim);

/*
 * The programs outlive a crash of the broker. The next broker takes them over in the steps that
 * daemon/pmu/bpf/bpf.h describes, and the last step's arguments are a struct bpf_counter_users.
 */
void sim_bpf_disown(struct sim *sim, bool has_lost_notices);
bool sim_bpf_watch_again(struct sim *sim, uint64_t id);
void sim_bpf_end_resume(struct sim *sim, uint32_t slots, const uint32_t *attached,
                        const uint32_t *subscribers);
