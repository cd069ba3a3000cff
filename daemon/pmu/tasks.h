/* SPDX-License-Identifier: MIT */
/* The backend's processes: finding a lease's target, and following it to its end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"

/* Pids are the broker's. A pid and a start time name one process for good. */
struct ancestor {
    pid_t pid;
    uint64_t born; /* in nanoseconds, rounded up, on the clock of `target.opened` */
};

struct target_spec {
    int pidfd;  /* of the process, borrowed; or -1 */
    pid_t pid;  /* without a pidfd: the process, or any of its threads */
    pid_t task; /* 0 for the whole process; else one thread, as `viewer` numbers it */
    pid_t viewer;
    bool inherit;
    bool on_exec;
    bool watch_end; /* false if the lease cannot outlive the process anyway */
    bool is_owner;  /* that, and `pid` is a process whose leases end before its pid can be reused */
    bool may_nest;  /* it needs `ancestors` */
    bool live_tasks; /* tasks() must go on working after follow() */
    bool checked;    /* the tasks must be ones that `uid` and `gid` could trace */
    uid_t uid;
    gid_t gid;
    uint64_t capabilities;
    uint64_t users; /* the client's user namespace; 0 is the broker's */
};

struct target {
    pid_t pid;
    pid_t task; /* 0 for the whole process */
    bool inherit;
    uint64_t opened;
    /* The process itself, then its parent, and so on as far as matters. */
    struct ancestor *ancestors;
    size_t n_ancestors;
    void *context; /* the caller's */
};

/* What appeared while events were being opened, and so may have inherited only some. */
enum newcomers {
    NEW_NOTHING,
    NEW_CHILD,
    NEW_THREAD,
};

/* A pid namespace, as the backend tells it from others. All zero if it could not. */
struct pidns {
    size_t level;
    pid_t founder;
    bool founder_is_init;
    uint64_t mount;
};

/* A question about the task that had an id at some time. */
struct task_query {
    pid_t task;
    uint64_t time;                    /* of a record; NEVER for now */
    const struct target_spec *tracer; /* whose access to check, or NULL */
    const struct pidns *pidns;        /* whose numbers to give, or NULL */
    bool is_in_sight;                 /* it descends from a task that the viewer named */
};

struct task_info {
    pid_t process;
    pid_t seen_task, seen_process; /* 0 outside the viewer's namespace, -1 if not known */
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
    ATTACH_CLOSE, /* close them there: a task that it started may have only some */
    ATTACH_WAIT,  /* ask again in a moment */
};

struct tasks;

struct tasks_ops {
    /* Finds the target and checks access. -ESRCH or -EACCES, with the sentence. */
    int (*open)(struct tasks *tasks, const struct target_spec *spec, struct target **target,
                struct errmsg *errmsg);
    void (*close)(struct tasks *tasks, struct target *target);

    /* Starts watching for the target's forks and its end, afresh if called again after unfollow().
     */
    int (*follow)(struct tasks *tasks, struct target *target, struct errmsg *errmsg);
    void (*unfollow)(struct tasks *tasks, struct target *target);

    /* After follow(), until ATTACH_DONE: an enum attach_step, or an error as for open(). */
    int (*attach)(struct tasks *tasks, struct target *target, pid_t *task, struct errmsg *errmsg);

    /* The target's threads; with a roster, once followed, every living task that it covers. */
    int (*list)(struct tasks *tasks, struct target *target, const pid_t **list, size_t *n);

    /* enum newcomers since list(), or an error as for open(). After an error, read nothing. */
    int (*settled)(struct tasks *tasks, struct target *target, struct errmsg *errmsg);

    /* Why part of the target may have gone uncounted since the last call, as enum pmuc_gap. */
    uint32_t (*take_gaps)(struct tasks *tasks, struct target *target);

    /*
     * The next followed target whose last task has gone, each once; else NULL. A target is
     * returned no later than its parent's waitpid could return.
     */
    struct target *(*next_gone)(struct tasks *tasks);

    /* For screening samples; NULL in a backend with no users or namespaces. -ESRCH: it has gone. */
    int (*query)(struct tasks *tasks, const struct task_query *task_query,
                 struct task_info *task_info);
    void (*find_pidns)(struct tasks *tasks, pid_t viewer, struct pidns *pidns);

    void (*free)(struct tasks *tasks);
};

struct tasks {
    const struct tasks_ops *ops;
    int fd; /* readable when next_gone() should be called; -1 if the caller knows by itself */
    bool cpus_arrived; /* set by the caller when a CPU has come online */
    bool sees_execs;   /* take_gaps() is up to date even if next_gone() has not been called */
};
