/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/attach.h"

#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/pmu/linux/follow.h"
#include "daemon/pmu/linux/task_info.h"
#include "pmuclient.h"

/* A thread that uses this much CPU time and writes no fork record is not inside a fork. */
#define FORK_CPU_TIME (500 * MICROSECOND)
#define WAIT_MAX (2 * SECOND)

enum {
    TRIES_MAX = 32, /* reopenings of one thread's events */
    ROUNDS_MAX = 256,
};

struct thread {
    struct table_entry entry;
    struct list link;      /* in `threads` */
    struct list queue;     /* in `to_open`, `to_close` or `to_check` */
    struct thread *origin; /* the thread that the events were opened on; NULL if none */
    uint64_t opened_at;
    uint64_t safe_at; /* when the thread was seen outside any fork; NEVER until then */
    uint64_t cpu_time;
    unsigned tries;
    bool is_followed;
};

struct attach {
    struct table by_task;
    struct list threads, to_open, to_close, to_check;
    struct thread *opening;
    unsigned rounds;
    uint64_t deadline;
    bool has_opened, is_unsure;
};

static pid_t thread_id(const struct thread *thread)
{
    return (pid_t)thread->entry.key;
}

static struct thread *attach_find(struct attach *attach, pid_t task)
{
    return TABLE_FIND(&attach->by_task, task, struct thread, entry);
}

static struct thread *attach_get(struct attach *attach, pid_t task)
{
    struct thread *thread = attach_find(attach, task);

    if (thread || !(thread = calloc(1, sizeof *thread)))
        return thread;
    table_add(&attach->by_task, &thread->entry, (uint64_t)task);
    list_append(&attach->threads, &thread->link);
    list_init(&thread->queue);
    return thread;
}

static void thread_move(struct thread *thread, struct list *to)
{
    list_remove(&thread->queue);
    if (to)
        list_append(to, &thread->queue);
}

static void target_note_fork(struct family *family, pid_t parent, pid_t child, uint64_t time)
{
    struct attach *attach = CONTAINER_OF(family, struct linux_target, family)->attach;
    const struct thread *creator = attach_find(attach, parent);
    struct thread *born = attach_get(attach, child);
    struct thread *origin = creator ? creator->origin : NULL;

    attach->is_unsure |= !born;
    if (!born)
        return;
    born->is_followed = true;
    if (!origin || time < origin->opened_at)
        return;
    born->origin = origin;
    if (creator == origin && time <= origin->safe_at)
        thread_move(origin, &attach->to_close);
}

/*
 * A fork never sleeps interruptibly, so only a thread in the state R or D can be in one.
 * `first_cpu_time` starts at 0, and is kept between calls.
 */
static bool thread_may_be_forking(int dir, uint64_t *first_cpu_time)
{
    struct proc_stat stat;

    if (dir < 0 || proc_read_stat(dir, &stat) < 0 || !strchr("RD", stat.state))
        return false;
    const uint64_t cpu_time = (uint64_t)proc_read_number(dir, "schedstat", 0);

    if (!*first_cpu_time)
        *first_cpu_time = cpu_time + 1;
    return cpu_time < *first_cpu_time + FORK_CPU_TIME;
}

static void thread_check_fork(struct thread *thread, const struct linux_target *self, int dir)
{
    if (self->needs_fork_checks && thread_may_be_forking(dir, &thread->cpu_time)) {
        thread_move(thread, &self->attach->to_check);
        return;
    }
    thread->safe_at = self->needs_fork_checks ? clock_read(CLOCK_MONOTONIC) : 0;
    thread_move(thread, NULL);
}

/*
 * Checks access to a thread after its events were opened. A setuid exec before the opens fails this
 * check, and one after them makes the kernel drop the events.
 */
static int target_end_thread(const struct linux_target *self, struct thread *thread,
                             struct errmsg *errmsg)
{
    AUTO(close_fd)
    int dir = self->spec.checked || self->needs_fork_checks
                  ? proc_open_thread(self->dir, thread_id(thread))
                  : -1;
    const int error = self->spec.checked ? task_check_access(&self->spec, dir, errmsg) : 0;

    self->attach->has_opened |= !error;
    thread_check_fork(thread, self, dir);
    return error == -ESRCH ? 0 : error;
}

static int target_begin_thread(struct linux_tasks *all, struct linux_target *self,
                               struct thread *thread, struct errmsg *errmsg)
{
    const int error =
        thread->is_followed ? 0 : target_follow_thread(all, self, thread_id(thread), errmsg);

    thread_move(thread, NULL);
    thread->is_followed = true;
    thread->origin = self->attach->opening = thread;
    thread->opened_at = clock_read(CLOCK_MONOTONIC);
    thread->safe_at = NEVER;
    thread->cpu_time = 0;
    return error ? error : ATTACH_OPEN;
}

/*
 * Queues the threads that have no events. The fork records are read after the threads are listed,
 * so every listed thread's fork is among them.
 */
static int target_find_missed(struct linux_target *self)
{
    struct attach *attach = self->attach;
    AUTO(pid_list_clear) struct pid_list listed = {0};
    const int error = target_list_threads(self, &listed);

    if (self->family.tracker)
        tracker_drain(self->family.tracker);
    for (size_t t = 0; !error && t < listed.n; t++) {
        struct thread *thread = attach_get(attach, listed.pids[t]);

        if (!thread)
            return -ENOMEM;
        if (!thread->origin)
            thread_move(thread, &attach->to_open);
    }
    return error;
}

static int target_start_attach(struct linux_target *self)
{
    struct attach *attach = self->attach = calloc(1, sizeof *attach);

    if (!attach)
        return -ENOMEM;
    list_init(&attach->threads);
    list_init(&attach->to_open);
    list_init(&attach->to_close);
    list_init(&attach->to_check);
    self->family.on_fork = target_note_fork;

    const int error = target_find_missed(self);
    /*
     * Forks need no check if the events wait for an exec, or if the target is a single thread
     * that is blocked until this reply: the client itself, or a thread that the client is holding.
     */
    self->needs_fork_checks =
        self->target.inherit && !self->spec.on_exec &&
        !((self->spec.is_owner || self->spec.is_blocked) && attach->by_task.n_entries == 1);
    return error;
}

void target_end_attach(struct linux_target *self)
{
    struct attach *attach = TAKE(self->attach);

    self->family.on_fork = NULL;
    if (!attach)
        return;
    list_each_safe(thread, &attach->threads, struct thread, link)
        free(thread);
    table_clear(&attach->by_task);
    free(attach);
}

/* Returns true while some thread may still be in a fork. */
static bool target_check_forks(const struct linux_target *self)
{
    struct attach *attach = self->attach;
    const uint64_t now = clock_read(CLOCK_MONOTONIC);

    /* Check only the front of the queue, so that one call stays short. */
    for (int checks = 0; checks < 64 && !list_is_empty(&attach->to_check); checks++) {
        struct thread *thread = CONTAINER_OF(attach->to_check.next, struct thread, queue);
        AUTO(close_fd) int dir = proc_open_thread(self->dir, thread_id(thread));

        thread_check_fork(thread, self, dir);
        if (attach->to_check.next == &thread->queue)
            break;
    }
    attach->deadline = attach->deadline ? attach->deadline : now + WAIT_MAX;
    return !list_is_empty(&attach->to_check) && now < attach->deadline;
}

static int target_next_step(struct linux_tasks *all, struct linux_target *self, pid_t *task,
                            struct errmsg *errmsg)
{
    struct attach *attach = self->attach;

    for (struct thread *thread; (thread = list_first(&attach->to_close, struct thread, queue));) {
        *task = thread_id(thread);
        if (++thread->tries < TRIES_MAX) {
            list_each(other, &attach->threads, struct thread, link)
                if (other->origin == thread)
                    other->origin = NULL;
            thread_move(thread, &attach->to_open);
            return ATTACH_CLOSE;
        }
        attach->is_unsure = true;
        thread->safe_at = 0;
        thread_move(thread, NULL);
    }
    struct thread *thread = list_first(&attach->to_open, struct thread, queue);
    if (!thread)
        return ATTACH_DONE;
    *task = thread_id(thread);
    return target_begin_thread(all, self, thread, errmsg);
}

int target_attach(struct tasks *tasks, struct target *target, pid_t *task, struct errmsg *errmsg)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct linux_target *self = linux_target_of(target);
    int result = self->attach ? 0 : target_start_attach(self);
    struct attach *attach = self->attach;

    if (result)
        return task_explain_error(result, errmsg);
    if (attach->opening && (result = target_end_thread(self, TAKE(attach->opening), errmsg)))
        return result;
    if ((result = target_next_step(all, self, task, errmsg)) != ATTACH_DONE)
        return result;

    const bool must_wait = target_check_forks(self);
    if (must_wait && self->family.tracker)
        tracker_drain(self->family.tracker);
    if (!must_wait && target->inherit && (result = target_find_missed(self)))
        return task_explain_error(result, errmsg);
    if (!must_wait && ++attach->rounds > ROUNDS_MAX)
        attach->is_unsure = true;
    else if ((result = target_next_step(all, self, task, errmsg)) != ATTACH_DONE || must_wait)
        return result == ATTACH_DONE ? ATTACH_WAIT : result;
    if (!attach->has_opened || (!self->proc_dir && pidfd_has_exited(self->pidfd)))
        return task_explain_error(-ESRCH, errmsg);
    if (attach->is_unsure || !list_is_empty(&attach->to_check))
        self->lasting_gaps |= PMUC_GAP_ATTACH;
    target_end_attach(self);
    return target_poll_exit_events(all, self, errmsg);
}

/* After the tracker has lost records, the target may have descendants that it does not know. */
static int target_has_descendant(const struct linux_target *self)
{
    AUTO(pid_list_clear) struct pid_list living = {0};

    if (!self->target.inherit || !self->family.tracker)
        return false;
    tracker_drain(self->family.tracker);
    if (self->family.forks && family_list(&self->family, &living) < 0)
        return -ENOMEM;
    return family_may_miss_members(&self->family) || living.n > 1 ||
           (living.n == 1 && living.pids[0] != self->target.task);
}

int target_check_reopen(struct linux_target *self, struct errmsg *errmsg)
{
    const int has_descendant = target_has_descendant(self);

    if (has_descendant < 0)
        return errmsg_no_memory(errmsg);
    self->reopen = (struct reopen){.forks = self->family.forks};
    return has_descendant || target_has_execed(self) ? target_explain_stale(has_descendant, errmsg)
                                                     : 0;
}

int target_end_reopen(UNUSED struct tasks *tasks, struct target *target, struct errmsg *errmsg)
{
    struct linux_target *self = linux_target_of(target);
    struct reopen *reopen = &self->reopen;
    AUTO(close_fd) int dir = proc_open_thread(self->dir, target->task);

    if (!reopen->deadline) {
        const int error = self->spec.checked ? task_check_access(&self->spec, dir, errmsg)
                          : dir < 0          ? task_explain_error(dir, errmsg)
                                             : 0;

        if (error)
            return error;
        self->lasting_gaps &= ~(uint32_t)PMUC_GAP_ATTACH;
        self->lasting_gaps |= target_has_execed(self) ? PMUC_GAP_ATTACH : 0U;
        reopen->deadline = clock_read(CLOCK_MONOTONIC) + WAIT_MAX;
    }
    const bool is_unsure = self->needs_fork_checks && thread_may_be_forking(dir, &reopen->cpu_time);

    if (is_unsure && clock_read(CLOCK_MONOTONIC) < reopen->deadline)
        return ATTACH_WAIT;
    if (target->inherit && self->family.tracker)
        tracker_drain(self->family.tracker);
    if (is_unsure || self->family.forks != reopen->forks)
        self->lasting_gaps |= PMUC_GAP_ATTACH;
    reopen->deadline = 0;
    return ATTACH_DONE;
}
