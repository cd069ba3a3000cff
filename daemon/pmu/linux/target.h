/* SPDX-License-Identifier: MIT */
/* A target on Linux: target.c finds and checks it, attach.c visits its threads, follow.c watches
 * it. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/task_tracker.h"
#include "daemon/pmu/tasks.h"

/* What an entry in the epoll set stands for. A lineage's rings have none; see ring.h. */
struct exit_watch {
    enum {
        WATCH_PIDFD,
        WATCH_EXIT_EVENT,
    } kind;
    struct linux_target *target;
    int fd;
};

/* A process's /proc directory, shared by the targets that cannot outlive it. */
struct proc_dir {
    struct table_entry entry;
    unsigned references;
    int dir;
};

struct linux_target {
    struct target target;
    struct target_spec spec;
    int pidfd, dir; /* with a residence, it has no pidfd and borrows the directory */
    struct proc_dir *proc_dir;
    struct list nesting_link;

    /* As of the last list(). */
    struct pid_list tasks, children;
    uint64_t forks;

    struct attach *attach; /* while it is being attached to */
    bool needs_fork_checks;

    struct exit_watch process;
    struct exit_watch **exit_events;
    size_t n_exit_events, n_live_exit_events;
    void *exit_event_page;
    bool process_exited, thread_exited;
    struct list gone_link;

    struct family family;
    struct task_tracker *own_tracker; /* where the broker cannot watch every CPU */
    struct list own_link;
    uint32_t lasting_gaps; /* enum pmuc_gap: nothing will tell when these are over */
};

struct linux_tasks {
    struct tasks tasks;
    const struct cpuset *cpus;
    struct task_tracker *tracker; /* of whole CPUs, while any target needs it */
    struct list self_tracked;     /* the targets with a lineage of their own */
    struct cpuset tracker_cpus;
    bool tracker_is_forbidden;
    struct list gone;
    struct table proc_dirs;
    struct list nesting; /* the targets that others may be inside of, by age */
};

static inline struct linux_tasks *linux_tasks_of(struct tasks *tasks)
{
    return CONTAINER_OF(tasks, struct linux_tasks, tasks);
}

static inline struct linux_target *linux_target_of(struct target *target)
{
    return CONTAINER_OF(target, struct linux_target, target);
}

/* From the start, so that a request in the queue does not outlive its target. */
int target_poll_pidfd(const struct linux_tasks *tasks, struct linux_target *self);
int target_follow(struct tasks *tasks, struct target *target, struct errmsg *errmsg);
void target_unfollow(struct tasks *tasks, struct target *target);
uint32_t target_take_gaps(struct tasks *tasks, struct target *target);

/* During an attach: before the events of a thread, and after those of the last. */
int target_follow_thread(struct linux_tasks *tasks, struct linux_target *self, pid_t task,
                         struct errmsg *errmsg);
int target_poll_exit_events(struct linux_tasks *tasks, struct linux_target *self,
                            struct errmsg *errmsg);

/* Gives an errno its sentence. */
int task_explain_error(int error, struct errmsg *errmsg);
struct target *tasks_next_gone(struct tasks *tasks);

/* -EACCES unless the user of `spec` could trace the task at `dir`. */
int task_check_access(const struct target_spec *spec, int dir, struct errmsg *errmsg);
int tasks_query(struct tasks *tasks, const struct task_query *task_query,
                struct task_info *task_info);
void tasks_find_pidns(struct tasks *tasks, pid_t viewer, struct pidns *pidns);
