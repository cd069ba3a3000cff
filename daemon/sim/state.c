/* SPDX-License-Identifier: MIT */
#include "daemon/sim/state.h"

#include "daemon/base/time.h"

int sim_begin_call(struct sim *sim)
{
    sim->cpu_time += sim->call_cost;
    if (!sim->failure || sim->has_failed || sim->calls_to_failure-- > 0)
        return 0;
    sim->has_failed = true;
    return sim->failure;
}

uint64_t sim_stamp(struct sim *sim)
{
    sim->last_stamp = sim->now > sim->last_stamp ? sim->now : sim->last_stamp + 1;
    return sim->last_stamp;
}

struct sched *sim_find_sched(const struct sim *sim, const struct pmu_model *pmu, int cpu)
{
    if (pmu && pmu->source->kind == SOURCE_UNCORE)
        for (size_t s = (size_t)sim->machine.n_cpus; s < sim->n_scheds; s++)
            if (sim->scheds[s].hw_events.pmu == pmu && cpu <= sim->scheds[s].last_cpu)
                return &sim->scheds[s];
    return &sim->scheds[cpu];
}

struct sim_task *sim_task_at(const struct sim *sim, pid_t pid)
{
    return pid > 0 && (size_t)pid <= sim->n_pids ? sim->by_pid[pid - 1] : NULL;
}

struct sim_task *sim_find_task(const struct sim *sim, pid_t pid)
{
    struct sim_task *task = sim_task_at(sim, pid);

    return task && task->alive ? task : NULL;
}

struct sim_cgroup *sim_cgroup_at(const struct sim *sim, uint64_t id)
{
    return id > 0 && id <= sim->n_cgroups ? sim->by_cgroup_id[id - 1] : NULL;
}

struct sim_event *sim_event_at(const struct sim *sim, int handle)
{
    return handle >= 0 && (size_t)handle < sim->n_handles ? sim->handles[handle].event : NULL;
}

void sim_context_init(struct context *context, struct sim_task *task, struct sched *sched)
{
    *context = (struct context){.task = task, .sched = sched};
    list_init(&context->pinned);
    list_init(&context->flexible);
}

void sim_task_init(struct sim_task *task, pid_t pid)
{
    *task = (struct sim_task){.pid = pid, .alive = true, .process = task};
    task->record_tid = task->record_pid = pid;
    sim_context_init(&task->context, task, NULL);
    list_init(&task->breakpoints);
    list_init(&task->breakpoint_tasks_link);
    list_init(&task->target_tasks);
    list_init(&task->thread_link);
    list_init(&task->threads);
    list_init(&task->children);
    list_init(&task->child_link);
    list_init(&task->waiters);
}

struct progress sim_task_progress(const struct sim *sim, const struct sim_task *task)
{
    const struct sched *sched = task->context.sched;

    if (!sched || sim->now == task->switched_in_at)
        return task->done;
    const uint64_t ran = task->done.time + sim->now - task->switched_in_at;
    return (struct progress){ran, workload_work(&task->workload, ran)};
}

struct progress sim_context_progress(const struct sim *sim, const struct context *context)
{
    const struct sched *sched = context->sched;

    if (context->task)
        return sim_task_progress(sim, context->task);
    if (sched->is_uncore)
        return (struct progress){sim->now, sim->now / MICROSECOND};
    return (struct progress){
        sim->now,
        sched->work +
            (sched->task ? sim_task_progress(sim, sched->task).work - sched->task->done.work : 0),
    };
}

struct progress sim_cgroup_progress(const struct sim *sim, const struct sim_cgroup *cgroup,
                                    const struct sched *sched)
{
    struct progress progress = cgroup->done[sched->cpu];

    if (cgroup_contains(&cgroup->cgroup, &sched->cgroup->cgroup)) {
        const struct progress now = sim_context_progress(sim, &sched->context);

        progress.time += now.time - sched->cgroup_since.time;
        progress.work += now.work - sched->cgroup_since.work;
    }
    return progress;
}

struct progress sim_event_progress(const struct sim *sim, const struct sim_event *event)
{
    return event->cgroup ? sim_cgroup_progress(sim, event->cgroup, event->context->sched)
                         : sim_context_progress(sim, event->context);
}

/* A cpuset that has none of its parent's CPUs gets them all. */
struct cpuset sim_effective_cpus(const struct sim *sim, const struct sim_cgroup *cgroup)
{
    struct cpuset cpus = sim->online;

    for (unsigned depth = 1; depth <= cgroup->cgroup.depth; depth++) {
        const struct cpuset *own = &sim_cgroup_at(sim, cgroup->cgroup.ancestors[depth])->cpus;

        if (cpuset_overlaps(&cpus, own))
            cpuset_intersect(&cpus, own);
    }
    return cpus;
}
