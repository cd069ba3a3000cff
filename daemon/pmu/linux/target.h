/* SPDX-License-Identifier: MIT */
/* The state that tasks.c, attach.c and follow.c share for each target, and for all targets. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/linux/spare_rings.h"
#include "daemon/pmu/linux/task_tracker.h"
#include "daemon/pmu/tasks.h"

/* The data of a pidfd or an exit event in the epoll set. A tracker's rings have NULL instead. */
struct exit_watch {
    struct linux_target *target;
};

/* A cached /proc/PID of a lease's owner, shared by all targets that are that owner. */
struct proc_dir {
    struct table_entry entry;
    unsigned references;
    int dir;
};

struct linux_target {
    struct target target;
    struct target_spec spec;
    int pidfd, dir; /* with a `proc_dir`, `dir` is borrowed and there is no pidfd */
    struct proc_dir *proc_dir;
    struct list nesting_link;

    /* These are as of the last list(). */
    struct pid_list tasks, children;
    uint64_t forks;

    struct attach *attach; /* NULL unless an attach is in progress */
    bool needs_fork_checks;

    /* The state between begin_reopen() and the last end_reopen(). */
    struct reopen {
        uint64_t forks;    /* the family's count of forks at begin_reopen() */
        uint64_t deadline; /* 0 unless the new events are open */
        uint64_t cpu_time;
    } reopen;

    struct exit_watch pidfd_watch, events_watch;
    int *exit_events;
    size_t n_exit_events, n_live_exit_events;
    struct ring exit_ring;
    bool process_exited, thread_exited;
    struct list gone_link;

    struct family family;
    struct task_tracker *own_tracker; /* used if the broker cannot watch every CPU */
    struct list own_link;
    uint32_t lasting_gaps; /* enum pmuc_gap: gaps whose end cannot be detected */
};

struct linux_tasks {
    struct tasks tasks;
    const struct cpuset *cpus;
    struct task_tracker *tracker; /* the shared, CPU-wide tracker, while any target needs it */
    struct list self_tracked;     /* the targets that have an `own_tracker` */
    struct spare_rings spare;
    struct cpuset tracker_cpus; /* the CPUs of the shared tracker, or of the spare rings */
    bool tracker_is_forbidden;
    struct list gone;
    struct table proc_dirs;
    struct list nesting; /* the targets with `may_nest`, oldest first */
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
    if (self->target.task)
        return pid_list_add(list, self->target.task);
    return proc_has_one_thread(self->dir) ? pid_list_add(list, self->target.pid)
                                          : proc_list_threads(self->dir, list);
}
