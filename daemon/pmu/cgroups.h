/* SPDX-License-Identifier: MIT */
/* The backend's cgroups: finds those that a lease names, and reports their creation and removal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"
#include "proto/cpuset.h"

enum {
    PATTERN_TEXT_MAX = 16384,
    CGROUP_DEPTH_MAX = 32, /* a deeper cgroup cannot be named, but counts in its ancestors */
};

/* One cgroup of the v2 hierarchy. The struct holds no descriptor. */
struct cgroup {
    uint64_t id;      /* the kernel never reuses an id */
    const char *name; /* relative to the base of its cgroup_set; "/" for the base itself */
    unsigned depth;   /* 0 for the root */
    uint64_t ancestors[CGROUP_DEPTH_MAX + 1]; /* ids by depth, ending with `id` */
    bool has_broker;                          /* the broker runs in this cgroup or below it */
    void *context;                            /* for the caller's use */
};

static inline bool cgroup_contains(const struct cgroup *outer, const struct cgroup *inner)
{
    return outer->depth <= inner->depth && inner->ancestors[outer->depth] == outer->id;
}

struct cgroup_set_spec {
    int fd;              /* the base directory, borrowed, from any mount; -1 for the root */
    const char *pattern; /* as pmuc_request.cgroup_pattern; "" names only the base */
    bool may_be_absent;  /* a name without wildcards need not exist yet */
    size_t max_watches;  /* the most inotify watches that the set may use */

    /* With `checked`, the set has only cgroups that `uid` owns and those below them. */
    bool checked;
    bool admits_job; /* it may also have a cgroup whose tasks are those of `uid` and root */
    uid_t uid;
    const char *confined_to; /* if not NULL, the set has only cgroups at or below this path */
};

/* The cgroups that one lease names: a pattern, matched below a base cgroup. */
struct cgroup_set {
    const char *path; /* the base's path, as the broker sees the hierarchy */
    bool sees_root;   /* if false, depths are not the kernel's, so BPF counting cannot work */
    void *context;    /* for the caller's use */
};

struct cgroup_change {
    enum {
        CGROUP_ADDED,
        CGROUP_REMOVED,      /* `cgroup` is valid until the next call */
        CGROUP_SET_OVERFLOW, /* watches or memory ran out, so a new cgroup may be missing */
        CGROUP_SET_MISSED,   /* a cgroup may have been created and removed unseen */
        CGROUP_SET_REMOVED,  /* the base was removed; this follows every CGROUP_REMOVED */
    } kind;
    struct cgroup_set *cgroup_set;
    struct cgroup *cgroup;
};

enum cgroup_location {
    LOCATION_INSIDE,
    LOCATION_OUTSIDE,
    LOCATION_GONE, /* the cgroup was removed, so its place is unknown */
};

struct cgroups;

struct cgroups_ops {
    /* Finds the cgroups, checks access, and starts to watch for changes. */
    int (*open)(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                struct cgroup_set **cgroup_set, struct errmsg *errmsg);

    /* Frees the set's cgroups, and drops its unreported changes. */
    void (*close)(struct cgroups *cgroups, struct cgroup_set *cgroup_set);

    /* Lists the cgroups that open() found, by name. The list is valid until next_change(). */
    size_t (*list)(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                   struct cgroup *const **list);

    /* Returns false if there is no change. A removal can be seen by the time that rmdir returns. */
    bool (*next_change)(struct cgroups *cgroups, struct cgroup_change *change);

    /* Returns whether the user of `spec` may count this cgroup now. */
    bool (*allows)(struct cgroups *cgroups, const struct cgroup *cgroup,
                   const struct cgroup_set_spec *spec);

    /* Returns the tail of `path` that names a new cgroup in the set, or NULL if it is no member. */
    const char *(*name)(struct cgroups *cgroups, struct cgroup_set *cgroup_set, const char *path);

    /* Returns whether no task has ever run in the cgroup. */
    bool (*is_unused)(struct cgroups *cgroups, const struct cgroup *cgroup);

    /* Returns the user whose systemd slice or outermost delegated cgroup contains `path`, or 0. */
    uid_t (*delegated_uid)(struct cgroups *cgroups, const char *path);

    /* Returns a handle to hold briefly for a PMU_CGROUP open, or -ENOENT if the cgroup is gone. */
    int (*open_fd)(struct cgroups *cgroups, const struct cgroup *cgroup);
    void (*close_fd)(struct cgroups *cgroups, int handle);

    /* Returns the enum cgroup_location of cgroup `id` relative to `cgroup`, or a negative errno. */
    int (*locate)(struct cgroups *cgroups, const struct cgroup *cgroup, uint64_t id);

    /* Returns the id of the cgroup at `path`, or 0 if there is none. */
    uint64_t (*find_id)(struct cgroups *cgroups, const char *path);

    /* Appends every cgroup's id to `*ids` with ARRAY_GROW(). After an error some are missing. */
    int (*list_ids)(struct cgroups *cgroups, uint64_t **ids, size_t *n);

    /* Lists up to `most` of the threads in the cgroup and below it, and returns their number. */
    size_t (*threads)(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t *tasks,
                      size_t most);

    /* Returns 1 if the thread is in the cgroup or below it, 0 if not, or a negative errno. */
    int (*has_task)(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t task);

    /*
     * These add to `cpus` every CPU on which the threads, or the tasks in and below the set's base,
     * can run unless root changes a cpuset or moves them. A cpuset that another user can write does
     * not count. After an error `cpus` is incomplete. -ESRCH means that all the threads have gone.
     */
    int (*cpuset_of_tasks)(struct cgroups *cgroups, const pid_t *tasks, size_t n,
                           struct cpuset *cpus);
    int (*cpuset_of_base)(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                          struct cpuset *cpus);

    void (*free)(struct cgroups *cgroups);
};

struct cgroups {
    const struct cgroups_ops *ops;
    int fd; /* readable when next_change() should be called */
};
