/* SPDX-License-Identifier: MIT */
#include "daemon/sim/task.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/sim/bpf_counter.h"
#include "daemon/sim/context_switch.h"
#include "daemon/sim/event.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/target.h"

enum {
    INIT_PID = 1,
};

/* `creator` is NULL only for init. */
static int sim_clone(struct sim *sim, struct sim_task *creator, struct sim_task **task)
{
    struct sim_task *made = malloc(sizeof *made);

    if (!made || !ARRAY_GROW(sim->by_pid, sim->n_pids)) {
        free(made);
        return -ENOMEM;
    }
    sim_task_init(made, (pid_t)sim->n_pids + 1);
    made->born = sim_stamp(sim);
    int error = creator ? sim_context_inherit(sim, &made->context, &creator->context) : 0;
    if (!error && creator)
        error = sim_targets_inherit(made, creator);
    if (error) {
        sim_context_exit(sim, &made->context);
        sim_targets_drop_task(sim, made, false);
        free(made);
        return error;
    }
    sim->by_pid[sim->n_pids++] = made;
    *task = made;
    return 0;
}

pid_t sim_fork(struct sim *sim, pid_t parent, uid_t uid)
{
    struct sim_task *creator = sim_find_task(sim, parent ? parent : INIT_PID), *child;

    if (!creator && sim->n_pids)
        return -ESRCH;
    const int error = sim_clone(sim, creator, &child);
    if (error)
        return error;
    child->uid = uid;
    child->cgroup = creator ? creator->process->cgroup : sim->by_cgroup_id[0];
    list_append(&child->threads, &child->thread_link);
    if (creator) {
        child->parent = creator->process;
        child->setuid = creator->process->setuid;
        list_append(&child->parent->children, &child->child_link);
        sim_samples_report_task(sim, PMUC_RECORD_FORK, child, creator);
    }
    return child->pid;
}

pid_t sim_start_thread(struct sim *sim, pid_t creator)
{
    struct sim_task *task = sim_find_task(sim, creator), *thread;

    if (!task)
        return -ESRCH;
    const int error = sim_clone(sim, task, &thread);
    if (error)
        return error;
    thread->process = task->process;
    list_append(&task->process->threads, &thread->thread_link);
    thread->record_pid = task->record_pid;
    sim_samples_report_task(sim, PMUC_RECORD_FORK, thread, task);
    return thread->pid;
}

void sim_exec(struct sim *sim, pid_t task, bool setuid)
{
    struct sim_task *self = sim_find_task(sim, task);

    if (!self)
        return;
    self->process->setuid = setuid;
    sim_targets_note_exec(self);
    list_each(thread, &self->process->threads, const struct sim_task, thread_link)
        if (thread->context.sched)
            sim_bpf_on_switch(sim, thread->context.sched, thread);
    if (setuid) {
        sim_context_exit(sim, &self->context);
        sim_targets_drop_task(sim, self, true);
    } else if (sim_context_exec(sim, &self->context) && self->context.sched) {
        sim_context_switch(sim, self->context.sched, self);
    }
}

void sim_exit(struct sim *sim, pid_t task)
{
    struct sim_task *self = sim_find_task(sim, task), *init = sim_find_task(sim, INIT_PID);

    if (!self || self == init)
        return;
    sim_samples_report_task(sim, PMUC_RECORD_EXIT, self,
                            self->process->parent ? self->process->parent : init);
    sim_run(sim, task, -1);
    self->alive = false;
    sim_context_exit(sim, &self->context);
    workload_clear(&self->workload);
    list_remove(&self->thread_link);
    sim_targets_drop_task(sim, self, false);

    struct sim_task *process = self->process;
    if (!list_is_empty(&process->threads))
        return;
    list_remove(&process->child_link);
    list_each_safe(child, &process->children, struct sim_task, child_link) {
        list_remove(&child->child_link);
        list_append(&init->children, &child->child_link);
        child->parent = init;
    }
    sim_targets_notify_exit(sim, process);
}

void sim_forget(struct sim *sim, pid_t pid)
{
    free(TAKE(sim->by_pid[pid - 1]));
}

bool sim_may_run(const struct sim *sim, pid_t task, int cpu)
{
    const struct sim_task *self = sim_find_task(sim, task);

    if (!self)
        return false;
    const struct cpuset cpus = sim_effective_cpus(sim, self->process->cgroup);

    return cpuset_has(&cpus, cpu);
}

void sim_run(struct sim *sim, pid_t task, int cpu)
{
    struct sim_task *self = sim_find_task(sim, task);
    struct sched *sched = sim_may_run(sim, task, cpu) ? &sim->scheds[cpu] : NULL;

    if (!self || self->context.sched == sched)
        return;
    if (self->context.sched)
        sim_context_switch(sim, self->context.sched, NULL);
    if (sched)
        sim_context_switch(sim, sched, self);
}

int sim_set_workload(struct sim *sim, pid_t task, const struct sim_phase *phases, size_t n)
{
    struct sim_task *self = sim_find_task(sim, task);

    return self ? workload_set(&self->workload, sim_context_progress(sim, &self->context).time,
                               phases, n)
                : -ESRCH;
}

uint64_t sim_task_truth(const struct sim *sim, pid_t task, const struct encoding *event)
{
    const struct sim_task *self = sim_task_at(sim, task);
    struct event_constraint constraint;

    if (!self || event_constraint_find(&constraint, &sim->machine, event, -1) < 0)
        return 0;
    const struct progress now = sim_context_progress(sim, &self->context);
    const struct pmu_model *hw_pmu = event_constraint_hw_pmu(&constraint);
    const struct sched *sched = self->context.sched;

    if (!hw_pmu)
        return constraint.is_clock ? now.time : now.work * constraint.rate;
    if (hw_pmu->source->kind != SOURCE_CORE)
        return 0;
    return constraint.rate *
           (self->work_by_type[hw_pmu->core_type] +
            (sched && sched->hw_events.pmu == hw_pmu ? now.work - self->done.work : 0));
}

uint64_t sim_cpu_truth(const struct sim *sim, int cpu, const struct encoding *event)
{
    struct event_constraint constraint;

    if (cpu < 0 || cpu >= sim->machine.n_cpus ||
        event_constraint_find(&constraint, &sim->machine, event, cpu) < 0)
        return 0;
    const struct progress now =
        sim_context_progress(sim, &sim_find_sched(sim, constraint.pmu, cpu)->context);
    return constraint.is_clock ? now.time : now.work * constraint.rate;
}
