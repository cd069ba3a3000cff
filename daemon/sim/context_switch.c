/* SPDX-License-Identifier: MIT */
#include "daemon/sim/context_switch.h"

#include "daemon/sim/bpf_counter.h"
#include "daemon/sim/sched.h"
#include "daemon/sim/tracer.h"

void sim_context_switch(struct sim *sim, struct sched *sched, struct sim_task *task)
{
    sim_bpf_on_switch(sim, sched, task);
    if (sched->task) {
        sched_task_out(sim, sched);
        sim_trace(sim, 0);
    }
    sched_set_cgroup(sim, sched, task ? task->process->cgroup : sim->by_cgroup_id[0]);
    if (task)
        sched_task_in(sim, sched, task);
}
