/* SPDX-License-Identifier: MIT */
/* The backend's processes: finds a lease's target, and follows it until it has exited. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"
#include "daemon/base/saver.h"

/* A pid in the broker's namespace and a start time, which together identify a process uniquely. */
struct ancestor {
    pid_t pid;
    uint64_t born; /* in nanoseconds, rounded up, on the clock of `target.opened` */
};

struct target_spec {
    int pidfd;  /* the process, as a borrowed descriptor; or -1 */
    pid_t pid;  /* without a pidfd: the process, or any of its threads */
    pid_t task; /* 0 for the whole process; else one thread, as `viewer` numbers it */
    pid_t viewer;
    bool inherit;
    bool on_exec;
    bool is_blocked; /* the client keeps the thread out of any fork while events are opened */
    bool watch_end;  /* report the target's end; needless if the lease cannot outlive it */
    bool is_tie;     /* only the process's exit matters; its tasks are never followed */
    bool is_owner;   /* `pid` owns the lease, so the lease ends before the pid can be reused */
    bool may_nest;   /* fill in `target.ancestors` */
    bool live_tasks; /* after follow(), list() must include the target's descendants */
    bool checked;    /* the tasks must be ones that `uid` and `gid` could trace */
    uid_t uid;
    gid_t gid;
    uint64_t capabilities;
    uint64_t user_ns; /* the client's user namespace; 0 is the broker's */
};

struct target {
    pid_t pid;
    pid_t task; /* 0 for the whole process */
    bool inherit;
    uint64_t opened;
    /* The target's process, then its parent, and so on up to one older than every open target. */
    struct ancestor *ancestors;
    size_t n_ancestors;
    void *context; /* for the caller's use */
};

/* What the target started while its events were being opened. Such a task may lack some events. */
enum new_tasks {
    NEW_NOTHING,
    NEW_CHILD,
    NEW_THREAD,
};

/* Facts that tell one pid namespace from another. All are zero if they could not be read. */
struct pidns {
    size_t level;
    pid_t oldest_pid;
    bool oldest_is_init;
    uint64_t mount;
};

/* A question about the task that had the id `task` at `time`. */
struct task_query {
    pid_t task;
    uint64_t time;                    /* a record's time, or NEVER for now */
    const struct target_spec *tracer; /* check whether this user may trace the task; or NULL */
    const struct pidns *pidns;        /* translate the ids into this namespace; or NULL */
    bool descends_from_target;        /* the task descends from one that the client named */
};

struct task_info {
    pid_t process;
    pid_t seen_task, seen_process; /* ids in the query's `pidns`: 0 if outside, -1 if unknown */
    enum {
        ACCESS_UNKNOWN,
        ACCESS_GRANTED,
        ACCESS_DENIED,
    } access;
};

/* What the caller of attach() is to do next. */
enum attach_step {
    ATTACH_DONE,
    ATTACH_OPEN,  /* open all the events on `task` */
    ATTACH_CLOSE, /* close the events on `task`: a new child may have inherited only some */
    ATTACH_WAIT,  /* call attach() again in a moment */
};

static inline int target_explain_stale(bool has_descendant, struct errmsg *errmsg)
{
    return errmsg_set(errmsg, -ESTALE, "%s; put the new events in a lease of their own",
                      has_descendant ? "the target has started a task that new events would miss"
                                     : "the exec that starts the lease's events has happened");
}

struct tasks;

struct tasks_ops {
    /* Finds the target and checks access. The usual errors are -ESRCH and -EACCES. */
    int (*open)(struct tasks *tasks, const struct target_spec *spec, struct target **target,
                struct errmsg *errmsg);
    void (*close)(struct tasks *tasks, struct target *target);

    /* Starts to watch the target's forks and exit. After unfollow(), it starts from scratch. */
    int (*follow)(struct tasks *tasks, struct target *target, struct errmsg *errmsg);
    void (*unfollow)(struct tasks *tasks, struct target *target);

    /* Returns enum attach_step or an error. Call this after follow(), until ATTACH_DONE. */
    int (*attach)(struct tasks *tasks, struct target *target, pid_t *task, struct errmsg *errmsg);

    /*
     * These bracket the opening of new events on a followed target that is one thread.
     *
     * begin_reopen() gives -ESTALE if new events would miss a living descendant, or an `on_exec`
     * target's exec. It turns on `may_nest` and `live_tasks` if `needs` has them.
     *
     * end_reopen() returns ATTACH_WAIT or ATTACH_DONE, and is called until it is done. Only its
     * first call can fail, and the new events must then not be read. A fork or an exec since
     * begin_reopen() becomes a gap.
     */
    int (*begin_reopen)(struct tasks *tasks, struct target *target, const struct target_spec *needs,
                        struct errmsg *errmsg);
    int (*end_reopen)(struct tasks *tasks, struct target *target, struct errmsg *errmsg);

    /* Lists the target's threads or, with `live_tasks` after follow(), all its living tasks. */
    int (*list)(struct tasks *tasks, struct target *target, const pid_t **list, size_t *n);

    /* Lists the threads and, after follow(), their living descendants. The caller frees `list`. */
    int (*list_family)(struct tasks *tasks, struct target *target, pid_t **list, size_t *n);

    /*
     * Returns what the target has started since list(), as enum new_tasks. After an error, the new
     * events must not be read.
     */
    int (*check_new_tasks)(struct tasks *tasks, struct target *target, struct errmsg *errmsg);

    /* Returns, as enum pmuc_gap, why a task may have gone uncounted since the last call. */
    uint32_t (*take_gaps)(struct tasks *tasks, struct target *target);

    /* Returns the next followed target whose last task has exited, or NULL. Each target is returned
     * once, and by the time that its parent's waitpid can return. */
    struct target *(*next_gone)(struct tasks *tasks);

    /* These serve the sample filter, and may be NULL. query() gives -ESRCH if the task is gone. */
    int (*query)(struct tasks *tasks, const struct task_query *task_query,
                 struct task_info *task_info);
    void (*find_pidns)(struct tasks *tasks, pid_t viewer, struct pidns *pidns);

    void (*free)(struct tasks *tasks);
};

struct tasks {
    const struct tasks_ops *ops;
    int fd;            /* readable when next_gone() should be called; -1 if no wake-up is needed */
    bool cpus_onlined; /* set by the caller when a CPU has come online */
    bool sees_execs;   /* take_gaps() is up to date even if next_gone() has not been called */

    /* The caller sets these if targets are to outlive this process. */
    struct saver *saver;
    pid_t ring_owner; /* the process that a ring's event is opened on; 0 for this one */
};
