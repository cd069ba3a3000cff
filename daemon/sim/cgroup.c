/* SPDX-License-Identifier: MIT */
#include "daemon/sim/cgroup.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/sim/bpf_counter.h"
#include "daemon/sim/sched.h"
#include "daemon/sim/task.h"

/* Looks up the first `length` bytes of `path`. */
static struct sim_cgroup *cgroup_find(const struct sim *sim, const char *path, size_t length)
{
    for (size_t c = 0; c < sim->n_cgroups; c++) {
        struct sim_cgroup *cgroup = sim->by_cgroup_id[c];

        if (!cgroup->is_removed && strncmp(cgroup->cgroup.name, path, length) == 0 &&
            !cgroup->cgroup.name[length])
            return cgroup;
    }
    return NULL;
}

int sim_cgroup_find(const struct sim *sim, const char *path)
{
    const struct sim_cgroup *cgroup = cgroup_find(sim, path, strlen(path));

    return cgroup ? (int)cgroup->cgroup.id : -ENOENT;
}

static int cgroup_find_parent(const struct sim *sim, const char *path, struct sim_cgroup **parent)
{
    const char *slash = strrchr(path, '/');

    if (sim_cgroup_find(sim, path) > 0)
        return -EEXIST;
    if (*path != '/' || !slash[1] || strstr(path, "//"))
        return -EINVAL;
    *parent = cgroup_find(sim, path, slash == path ? 1 : (size_t)(slash - path));
    if (!*parent)
        return -ENOENT;
    /* The kernel also returns EAGAIN beyond cgroup.max.depth. */
    return (*parent)->cgroup.depth < CGROUP_DEPTH_MAX ? 0 : -EAGAIN;
}

int sim_cgroup_create(struct sim *sim, const char *path, uid_t owner)
{
    struct sim_cgroup *parent = NULL;
    const int error = sim->n_cgroups ? cgroup_find_parent(sim, path, &parent) : 0;

    if (error)
        return error;
    const size_t n_cpus = (size_t)sim->machine.n_cpus, path_size = strlen(path) + 1;
    struct sim_cgroup *made = calloc(1, sizeof *made + n_cpus * sizeof *made->done + path_size);
    if (!made || !ARRAY_GROW(sim->by_cgroup_id, sim->n_cgroups)) {
        free(made);
        return -ENOMEM;
    }
    sim->by_cgroup_id[sim->n_cgroups++] = made;
    made->parent = parent;
    made->owner = owner;
    if (parent) {
        made->cgroup = parent->cgroup;
        made->cgroup.depth++;
    }
    made->cgroup.name = memcpy(&made->done[n_cpus], path, path_size);
    made->cgroup.id = made->cgroup.ancestors[made->cgroup.depth] = sim->n_cgroups;
    if (parent)
        sim_bpf_on_mkdir(sim, made);
    return (int)made->cgroup.id;
}

size_t sim_cgroup_threads(const struct sim *sim, int id, pid_t *threads, size_t most)
{
    const struct sim_cgroup *cgroup = sim_cgroup_at(sim, (uint64_t)id);
    size_t n = 0;

    for (pid_t pid = 1; cgroup && n < most && (size_t)pid <= sim->n_pids; pid++) {
        const struct sim_task *task = sim_find_task(sim, pid);

        if (task && cgroup_contains(&cgroup->cgroup, &task->process->cgroup->cgroup))
            threads[n++] = pid;
    }
    return n;
}

int sim_cgroup_remove(struct sim *sim, int id)
{
    struct sim_cgroup *cgroup = sim_cgroup_at(sim, (uint64_t)id);
    pid_t thread;

    if (!cgroup || cgroup->is_removed)
        return -ENOENT;
    if (!cgroup->parent || cgroup == sim->broker_task.cgroup ||
        sim_cgroup_threads(sim, id, &thread, 1))
        return -EBUSY;
    for (size_t c = 0; c < sim->n_cgroups; c++)
        if (sim->by_cgroup_id[c]->parent == cgroup && !sim->by_cgroup_id[c]->is_removed)
            return -EBUSY;
    cgroup->is_removed = true;
    sim_bpf_on_rmdir(sim, cgroup);
    return 0;
}

/* Puts a running task to sleep, unless `cgroup` lets it stay on its CPU. */
static void task_confine(struct sim *sim, const struct sim_task *task,
                         const struct sim_cgroup *cgroup)
{
    const struct cpuset cpus = sim_effective_cpus(sim, cgroup);

    if (task->context.sched && !cpuset_has(&cpus, task->context.sched->cpu))
        sim_run(sim, task->pid, -1);
}

int sim_cgroup_set_cpus(struct sim *sim, int id, const char *list)
{
    struct sim_cgroup *cgroup = sim_cgroup_at(sim, (uint64_t)id);

    if (!cgroup || cgroup->is_removed || !cgroup->parent)
        return -ENOENT;
    const int error = cpuset_parse(&cgroup->cpus, list);

    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
        const struct sim_task *task = sim->scheds[cpu].task;

        if (task)
            task_confine(sim, task, task->process->cgroup);
    }
    return error;
}

int sim_cgroup_move(struct sim *sim, int id, pid_t task)
{
    struct sim_cgroup *cgroup = sim_cgroup_at(sim, (uint64_t)id);
    const struct sim_task *named = task ? sim_find_task(sim, task) : &sim->broker_task;

    if (!cgroup || cgroup->is_removed)
        return -ENOENT;
    if (!named)
        return -ESRCH;
    list_each(thread, &named->process->threads, const struct sim_task, thread_link)
        task_confine(sim, thread, cgroup);
    named->process->cgroup = cgroup;
    sim_bpf_on_move(sim);
    list_each(thread, &named->process->threads, const struct sim_task, thread_link) {
        if (!thread->context.sched)
            continue;
        sim_bpf_on_switch(sim, thread->context.sched, thread);
        sched_set_cgroup(sim, thread->context.sched, cgroup);
    }
    return 0;
}

uint64_t sim_cgroup_truth(const struct sim *sim, int id, int cpu, const struct encoding *event)
{
    const struct sim_cgroup *cgroup = sim_cgroup_at(sim, (uint64_t)id);
    struct event_constraint constraint;

    if (!cgroup || cpu < 0 || cpu >= sim->machine.n_cpus ||
        event_constraint_find(&constraint, &sim->machine, event, cpu) < 0 ||
        sim_find_sched(sim, constraint.pmu, cpu)->is_uncore)
        return 0;
    const struct progress now = sim_cgroup_progress(sim, cgroup, &sim->scheds[cpu]);
    return constraint.is_clock ? now.time : now.work * constraint.rate;
}
