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

/* Adds the target's one thread to `list`, or all its threads if it is a process. */
static inline int target_list_threads(const struct linux_target *self, struct pid_list *list)
{
    return self->target.task ? pid_list_add(list, self->target.task)
                             : proc_list_threads(self->dir, list);
}
