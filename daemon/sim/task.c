/* SPDX-License-Identifier: MIT */
/* Simulated threads and processes. Pids are never used twice. */
#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/sim/state.h"

enum {
    INIT_PID = 1,
};

void task_init(struct sim_task *task, pid_t pid)
{
    *task = (struct sim_task){.pid = pid, .alive = true, .process = task};
    task->shown_as = task->process_shown_as = pid;
    context_init(&task->context, task, NULL);
    list_init(&task->breakpoints);
    list_init(&task->debugged_link);
    list_init(&task->marks);
    list_init(&task->thread_link);
    list_init(&task->threads);
    list_init(&task->children);
    list_init(&task->child_link);
    list_init(&task->waiters);
}

static struct sim_task *sim_task_at(const struct sim *sim, pid_t pid)
{
    return pid > 0 && (size_t)pid <= sim->n_pids ? sim->by_pid[pid - 1] : NULL;
}

struct sim_task *sim_find_task(const struct sim *sim, pid_t pid)
{
    struct sim_task *task = sim_task_at(sim, pid);

    return task && task->alive ? task : NULL;
}

/* `creator` is NULL only for init. */
static int sim_clone(struct sim *sim, struct sim_task *creator, struct sim_task **task)
{
    struct sim_task *made = malloc(sizeof *made);

    if (!made || !ARRAY_GROW(sim->by_pid, sim->n_pids)) {
        free(made);
        return -ENOMEM;
    }
    task_init(made, (pid_t)sim->n_pids + 1);
    made->born = sim_stamp(sim);
    int error = creator ? context_inherit(sim, &made->context, &creator->context) : 0;
    if (!error && creator)
        error = marks_inherit(made, creator);
    if (error) {
        context_exit(sim, &made->context);
        marks_drop(sim, made, false);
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
    list_append(&child->threads, &child->thread_link);
    if (creator) {
        child->parent = creator->process;
        child->setuid = creator->process->setuid;
        list_append(&child->parent->children, &child->child_link);
        samples_report_task(sim, PMUC_RECORD_FORK, child, creator);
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
    thread->process_shown_as = task->process_shown_as;
    samples_report_task(sim, PMUC_RECORD_FORK, thread, task);
    return thread->pid;
}

void sim_exec(struct sim *sim, pid_t task, bool setuid)
{
    struct sim_task *self = sim_find_task(sim, task);

    if (!self)
        return;
    self->process->setuid = setuid;
    if (setuid) {
        context_exit(sim, &self->context);
        marks_drop(sim, self, true);
    } else {
        context_exec(&self->context);
    }
}

void sim_exit(struct sim *sim, pid_t task)
{
    struct sim_task *self = sim_find_task(sim, task), *init = sim_find_task(sim, INIT_PID);

    if (!self || self == init)
        return;
    samples_report_task(sim, PMUC_RECORD_EXIT, self,
                        self->process->parent ? self->process->parent : init);
    sim_run(sim, task, -1);
    self->alive = false;
    context_exit(sim, &self->context);
    workload_clear(&self->workload);
    list_remove(&self->thread_link);
    marks_drop(sim, self, false);

    struct sim_task *process = self->process;
    if (!list_is_empty(&process->threads))
        return;
    list_remove(&process->child_link);
    list_each_safe(child, &process->children, struct sim_task, child_link) {
        list_remove(&child->child_link);
        list_append(&init->children, &child->child_link);
        child->parent = init;
    }
    waiters_wake(sim, process);
}

void sim_forget(struct sim *sim, pid_t pid)
{
    free(TAKE(sim->by_pid[pid - 1]));
}

void sim_run(struct sim *sim, pid_t task, int cpu)
{
    struct sim_task *self = sim_find_task(sim, task);
    struct seat *seat = cpuset_has(&sim->online, cpu) ? &sim->seats[cpu] : NULL;

    if (!self || self->context.seat == seat)
        return;
    if (self->context.seat)
        seat_switch(self->context.seat, NULL);
    if (seat)
        seat_switch(seat, self);
}

int sim_set_workload(struct sim *sim, pid_t task, const struct sim_phase *phases, size_t n)
{
    struct sim_task *self = sim_find_task(sim, task);

    return self ? workload_set(&self->workload, context_odometer(&self->context).time, phases, n)
                : -ESRCH;
}

uint64_t sim_task_truth(const struct sim *sim, pid_t task, const struct encoding *event)
{
    const struct sim_task *self = sim_task_at(sim, task);
    struct need need;

    if (!self || need_find(&need, &sim->machine, event, -1) < 0)
        return 0;
    const struct odometer now = context_odometer(&self->context);
    const struct unit *home = need_home(&need);
    const struct seat *seat = self->context.seat;

    if (!home)
        return need.is_clock ? now.time : now.work * need.rate;
    if (home->source->kind != SOURCE_CORE)
        return 0;
    return need.rate * (self->work_by_type[home->core_type] +
                        (seat && seat->bank.unit == home ? now.work - self->done.work : 0));
}

uint64_t sim_cpu_truth(const struct sim *sim, int cpu, const struct encoding *event)
{
    struct need need;

    if (cpu < 0 || cpu >= sim->machine.n_cpus || need_find(&need, &sim->machine, event, cpu) < 0)
        return 0;
    const struct odometer now = context_odometer(&sim_seat(sim, need.unit, cpu)->context);
    return need.is_clock ? now.time : now.work * need.rate;
}
