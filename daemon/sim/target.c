/* SPDX-License-Identifier: MIT */
#include "daemon/sim/target.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "pmuclient.h"

struct sim_target {
    struct target target;
    struct target_spec spec;
    struct sim_task *process;
    struct list link;
    struct list target_tasks;
    struct list end_link; /* in the process's `waiters`, or in the simulator's `gone` */
    bool followed;
    bool awaits_process;
    bool listed_live_tasks;
    pid_t *listed;
    size_t n_listed;
    uint64_t listed_at;
    size_t n_attached;
    bool was_detached;
    bool has_execed;
    bool is_disowned;
};

/* Records that a followed target covers a task. */
struct target_task {
    struct sim_target *target;
    struct sim_task *task;
    struct list target_link, task_link;
};

static struct sim *sim_of(struct tasks *tasks)
{
    return CONTAINER_OF(tasks, struct sim, tasks);
}

static struct sim_target *sim_target_of(struct target *target)
{
    return CONTAINER_OF(target, struct sim_target, target);
}

static int target_task_add(struct sim_target *target, struct sim_task *task)
{
    struct target_task *target_task = malloc(sizeof *target_task);

    if (!target_task)
        return -ENOMEM;
    *target_task = (struct target_task){.target = target, .task = task};
    list_append(&target->target_tasks, &target_task->target_link);
    list_append(&task->target_tasks, &target_task->task_link);
    return 0;
}

static void target_task_free(struct target_task *target_task)
{
    list_remove(&target_task->target_link);
    list_remove(&target_task->task_link);
    free(target_task);
}

/* Ends a target that covers no task any more, or makes it wait for its process to exit. */
static void target_check_end(struct sim *sim, struct sim_target *self)
{
    if (!self->spec.watch_end || !list_is_empty(&self->target_tasks))
        return;
    list_remove(&self->end_link);
    list_append(self->awaits_process && !list_is_empty(&self->process->threads)
                    ? &self->process->waiters
                    : &sim->gone,
                &self->end_link);
}

int sim_targets_inherit(struct sim_task *child, const struct sim_task *parent)
{
    list_each(target_task, &parent->target_tasks, struct target_task, task_link)
        if (target_task->target->target.inherit && target_task_add(target_task->target, child) < 0)
            return -ENOMEM;
    return 0;
}

void sim_targets_drop_task(struct sim *sim, struct sim_task *task, bool is_detaching)
{
    list_each_safe(target_task, &task->target_tasks, struct target_task, task_link) {
        struct sim_target *self = target_task->target;

        target_task_free(target_task);
        self->was_detached |= is_detaching;
        self->awaits_process |= is_detaching && task->pid == self->target.task;
        target_check_end(sim, self);
    }
}

void sim_targets_note_exec(const struct sim_task *task)
{
    list_each(target_task, &task->target_tasks, struct target_task, task_link)
        target_task->target->has_execed = true;
}

void sim_targets_notify_exit(struct sim *sim, struct sim_task *process)
{
    list_each_safe(self, &process->waiters, struct sim_target, end_link)
        target_check_end(sim, self);
}

static int target_fail(int error, struct errmsg *errmsg)
{
    if (error == -ESRCH)
        return errmsg_set(errmsg, error, "the target does not exist, or has already exited");
    return errmsg_set(errmsg, error, "the broker cannot inspect the target: %s", strerror(-error));
}

static int process_check(const struct sim_task *process, const struct target_spec *spec,
                         struct errmsg *errmsg)
{
    if (!process || list_is_empty(&process->threads))
        return target_fail(-ESRCH, errmsg);
    if (spec->checked &&
        (process->uid != spec->uid || process->uid != spec->gid || process->setuid))
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: the target runs under another user or group, and "
                          "uid %u may count only its own processes",
                          spec->uid);
    return 0;
}

static void target_unfollow(struct tasks *tasks, struct target *target)
{
    struct sim_target *self = sim_target_of(target);

    (void)tasks;
    list_each_safe(target_task, &self->target_tasks, struct target_task, target_link)
        target_task_free(target_task);
    list_remove(&self->end_link);
    self->followed = false;
}

static void target_close(struct tasks *tasks, struct target *target)
{
    struct sim_target *self = sim_target_of(target);

    target_unfollow(tasks, target);
    list_remove(&self->link);
    sim_of(tasks)->stats.targets--;
    free(target->ancestors);
    free(self->listed);
    free(self);
}

void sim_targets_close(struct sim *sim)
{
    list_each_safe(self, &sim->targets, struct sim_target, link)
        target_close(&sim->tasks, &self->target);
}

void sim_targets_disown(struct sim *sim)
{
    list_each(self, &sim->targets, struct sim_target, link) {
        self->is_disowned = true;
        self->target.context = NULL;
    }
}

struct target *sim_targets_claim(struct sim *sim, uint64_t opened, bool is_followed)
{
    list_each(self, &sim->targets, struct sim_target, link) {
        if (!self->is_disowned || self->target.opened != opened || is_followed > self->followed)
            continue;
        self->is_disowned = false;
        if (is_followed || self->spec.is_tie)
            target_check_end(sim, self);
        else
            target_unfollow(&sim->tasks, &self->target);
        return &self->target;
    }
    return NULL;
}

void sim_targets_close_disowned(struct sim *sim)
{
    list_each_safe(self, &sim->targets, struct sim_target, link)
        if (self->is_disowned)
            target_close(&sim->tasks, &self->target);
}

static int sim_find_process(const struct sim *sim, const struct target_spec *spec,
                            struct sim_task **process, struct errmsg *errmsg)
{
    /* A lease is tied to a process by pidfd alone, so the pidfd's number stands for the pid. */
    const pid_t pid = spec->is_tie ? spec->pidfd : spec->pid;
    const struct sim_task *named =
        pid > 0 && (size_t)pid <= sim->n_pids ? sim->by_pid[pid - 1] : NULL;
    const struct sim_task *thread = sim_find_task(sim, spec->task);

    if (spec->pidfd >= 0 && !spec->is_tie)
        return errmsg_set(errmsg, -EINVAL, "a simulated process has no pidfd; name it by its pid");
    /* A process can still be named by its pid after its first thread has exited. */
    if (!named || (!named->alive && named->process != named) ||
        (spec->task && (!thread || thread->process != named->process)))
        return target_fail(-ESRCH, errmsg);
    *process = named->process;
    return process_check(*process, spec, errmsg);
}

static int target_open(struct tasks *tasks, const struct target_spec *spec, struct target **target,
                       struct errmsg *errmsg)
{
    struct sim *sim = sim_of(tasks);
    struct sim_task *process;
    int error = sim_begin_call(sim);

    if (error)
        return target_fail(error, errmsg);
    error = sim_find_process(sim, spec, &process, errmsg);
    if (error)
        return error;
    struct sim_target *self = malloc(sizeof *self);
    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct sim_target){
        .target = {process->pid, spec->task, spec->inherit, .opened = sim_stamp(sim)},
        .spec = *spec,
        .process = process,
    };
    list_init(&self->target_tasks);
    list_init(&self->end_link);
    list_append(&sim->targets, &self->link);
    sim->stats.targets++;
    for (struct target *made = &self->target; process; process = process->parent) {
        if (!ARRAY_GROW(made->ancestors, made->n_ancestors)) {
            target_close(tasks, made);
            return errmsg_no_memory(errmsg);
        }
        made->ancestors[made->n_ancestors++] = (struct ancestor){process->pid, process->born};
    }
    self->awaits_process = spec->is_tie;
    if (spec->is_tie)
        target_check_end(sim, self);
    *target = &self->target;
    return 0;
}

static int pids_append(pid_t **list, size_t *n, pid_t task)
{
    if (!ARRAY_GROW(*list, *n))
        return -ENOMEM;
    (*list)[(*n)++] = task;
    return 0;
}

static int target_list(struct tasks *tasks, struct target *target, const pid_t **list, size_t *n)
{
    struct sim_target *self = sim_target_of(target);
    int error = sim_begin_call(sim_of(tasks));

    free(TAKE(self->listed));
    self->n_listed = 0;
    self->listed_at = sim_stamp(sim_of(tasks));
    self->listed_live_tasks = self->followed && self->spec.live_tasks;
    if (self->listed_live_tasks) {
        list_each(target_task, &self->target_tasks, struct target_task, target_link)
            error =
                error ? error : pids_append(&self->listed, &self->n_listed, target_task->task->pid);
    } else if (!error && list_is_empty(&self->process->threads)) {
        error = -ESRCH;
    } else {
        list_each(thread, &self->process->threads, struct sim_task, thread_link)
            if (!error && (!target->task || target->task == thread->pid))
                error = pids_append(&self->listed, &self->n_listed, thread->pid);
    }
    *list = self->listed;
    *n = self->n_listed;
    return error;
}

static int target_list_family(UNUSED struct tasks *tasks, struct target *target, pid_t **list,
                              size_t *n)
{
    const struct sim_target *self = sim_target_of(target);
    int error = 0;

    *list = NULL;
    *n = 0;
    list_each(target_task, &self->target_tasks, const struct target_task, target_link)
        error = error ? error : pids_append(list, n, target_task->task->pid);
    list_each(thread, &self->process->threads, const struct sim_task, thread_link)
        if (!error && !self->followed && (!target->task || target->task == thread->pid))
            error = pids_append(list, n, thread->pid);
    return error;
}

static int target_follow(struct tasks *tasks, struct target *target, struct errmsg *errmsg)
{
    struct sim *sim = sim_of(tasks);
    struct sim_target *self = sim_target_of(target);
    const pid_t *list;
    size_t n;
    int error = target_list(tasks, target, &list, &n);

    if (error)
        return target_fail(error, errmsg);
    self->n_attached = 0;
    for (size_t t = 0; !error && t < self->n_listed; t++) {
        struct sim_task *task = sim_find_task(sim, self->listed[t]);

        error = task ? target_task_add(self, task) : 0;
    }
    if (error)
        return errmsg_set(errmsg, error, "the broker cannot follow the target: %s",
                          strerror(-error));
    self->followed = true;
    self->awaits_process = !target->task || list_is_empty(&self->target_tasks);
    target_check_end(sim, self);
    return 0;
}

static int target_check_new_tasks(struct tasks *tasks, struct target *target, struct errmsg *errmsg)
{
    struct sim_target *self = sim_target_of(target);
    int error = sim_begin_call(sim_of(tasks));

    if (error)
        return target_fail(error, errmsg);
    if (self->listed_live_tasks) {
        list_each(target_task, &self->target_tasks, struct target_task, target_link)
            if (target_task->task->born > self->listed_at)
                return NEW_CHILD;
        return NEW_NOTHING;
    }
    error = process_check(self->process, &self->spec, errmsg);
    if (error)
        return error;
    list_each(thread, &self->process->threads, struct sim_task, thread_link)
        if (!target->task && thread->born > self->listed_at)
            return NEW_THREAD;
    list_each(child, &self->process->children, struct sim_task, child_link)
        if (target->inherit && child->born > self->listed_at)
            return NEW_CHILD;
    return NEW_NOTHING;
}

static uint32_t target_take_gaps(struct tasks *tasks, struct target *target)
{
    struct sim_target *self = sim_target_of(target);
    const bool was_detached = self->was_detached;

    (void)tasks;
    self->was_detached = false;
    return was_detached ? PMUC_GAP_SETUID : 0;
}

/* No thread can start during an attach, so the list that follow() made is complete. */
static int target_attach(struct tasks *tasks, struct target *target, pid_t *task,
                         struct errmsg *errmsg)
{
    struct sim_target *self = sim_target_of(target);

    if (self->n_attached < self->n_listed) {
        *task = self->listed[self->n_attached++];
        return ATTACH_OPEN;
    }
    const int result = target_check_new_tasks(tasks, target, errmsg);
    return result < 0 ? result : ATTACH_DONE;
}

static int target_begin_reopen(struct tasks *tasks, struct target *target,
                               const struct target_spec *needs, struct errmsg *errmsg)
{
    struct sim_target *self = sim_target_of(target);
    const int error = sim_begin_call(sim_of(tasks));

    if (error)
        return target_fail(error, errmsg);
    list_each(target_task, &self->target_tasks, const struct target_task, target_link)
        if (target_task->task->pid != target->task)
            return target_explain_stale(true, errmsg);
    if (self->spec.on_exec && self->has_execed)
        return target_explain_stale(false, errmsg);
    self->spec.live_tasks |= needs->live_tasks;
    return 0;
}

/* This never waits, because no simulated task can fork or exec while events are opened. */
static int target_end_reopen(struct tasks *tasks, struct target *target, struct errmsg *errmsg)
{
    const struct sim_target *self = sim_target_of(target);
    const int error = list_is_empty(&self->target_tasks) ? -ESRCH : sim_begin_call(sim_of(tasks));

    return error ? target_fail(error, errmsg) : process_check(self->process, &self->spec, errmsg);
}

static struct target *tasks_next_gone(struct tasks *tasks)
{
    struct sim_target *gone = list_first(&sim_of(tasks)->gone, struct sim_target, end_link);

    if (!gone)
        return NULL;
    list_remove(&gone->end_link);
    return &gone->target;
}

static void tasks_free(struct tasks *tasks)
{
    (void)tasks;
}

const struct tasks_ops sim_tasks_ops = {
    .open = target_open,
    .close = target_close,
    .list = target_list,
    .list_family = target_list_family,
    .follow = target_follow,
    .unfollow = target_unfollow,
    .check_new_tasks = target_check_new_tasks,
    .attach = target_attach,
    .begin_reopen = target_begin_reopen,
    .end_reopen = target_end_reopen,
    .take_gaps = target_take_gaps,
    .next_gone = tasks_next_gone,
    .free = tasks_free,
};
