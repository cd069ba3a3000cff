/* SPDX-License-Identifier: MIT */
/* The backend's cgroups: finds those that a lease names, and follows them as they come and go. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"

enum {
    PATTERN_TEXT_MAX = 16384,
    CGROUP_DEPTH_MAX = 32, /* below the root; a deeper cgroup cannot be named, but is counted */
};

/* One cgroup of the v2 hierarchy. It holds no descriptor. */
struct cgroup {
    uint64_t id;      /* the kernel's, which it never uses again */
    const char *name; /* relative to its grove's base; "/" for the base itself */
    unsigned depth;   /* 0 for the root */
    uint64_t ancestors[CGROUP_DEPTH_MAX + 1]; /* ids by depth, down to its own */
    bool has_broker;                          /* the broker itself runs in it, or below it */
    void *context;                            /* the caller's */
};

static inline bool cgroup_contains(const struct cgroup *outer, const struct cgroup *inner)
{
    return outer->depth <= inner->depth && inner->ancestors[outer->depth] == outer->id;
}

struct cgroup_set_spec {
    int fd;              /* of the base, borrowed, and from any mount; -1 for the root */
    const char *pattern; /* as pmuc_request.cgroup_pattern; "" is the base alone */
    bool may_be_absent;  /* a name without wildcards need not exist yet */
    size_t max_watches;  /* directories that may be watched for it */

    /* Only cgroups that `uid` owns, and those below them. Wildcards pass over the others. */
    bool checked;
    uid_t uid;
    const char *confined_to; /* unless NULL: and only at or below this path in the hierarchy */
};

/* The cgroups that one lease names. */
struct cgroup_set {
    const char *path; /* of the base, in the hierarchy as the broker sees it */
    bool sees_root; /* else depths start at the top of what it sees, and are no use to the meter */
    void *context;  /* the caller's */
};

struct cgroup_change {
    enum {
        CGROUP_ADDED,
        CGROUP_REMOVED,      /* `cgroup` is valid until the next call */
        CGROUP_SET_OVERFLOW, /* a new cgroup may have been missed, for want of watches or memory */
        CGROUP_SET_MISSED,   /* one may have come and gone before it was seen */
        CGROUP_SET_REMOVED,  /* the base has been removed; every CGROUP_REMOVED has come before */
    } kind;
    struct cgroup_set *cgroup_set;
    struct cgroup *cgroup;
};

enum cgroup_location {
    LOCATION_INSIDE,
    LOCATION_OUTSIDE,
    LOCATION_GONE, /* removed, so there is no telling */
};

struct cgroups;

struct cgroups_ops {
    /* Finds the cgroups, checks access and starts to watch. Any error comes with its sentence. */
    int (*open)(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                struct cgroup_set **cgroup_set, struct errmsg *errmsg);

    /* Frees its cgroups, and drops the changes that are still to be reported. */
    void (*close)(struct cgroups *cgroups, struct cgroup_set *cgroup_set);

    /* Those that open() found, by name, until the next next_change(). */
    size_t (*list)(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                   struct cgroup *const **list);

    /* False if there is none. A removal is reported no later than rmdir could return. */
    bool (*next_change)(struct cgroups *cgroups, struct cgroup_change *change);

    /* Whether `spec`'s user could be given this cgroup now. */
    bool (*allows)(struct cgroups *cgroups, const struct cgroup *cgroup,
                   const struct cgroup_set_spec *spec);

    /* The name that a new cgroup at `path` has in the grove, as the end of `path`; else NULL. */
    const char *(*name)(struct cgroups *cgroups, struct cgroup_set *cgroup_set, const char *path);

    /* Whether no task has ever run in it. */
    bool (*is_unused)(struct cgroups *cgroups, const struct cgroup *cgroup);

    /* The user who owns the outermost delegated cgroup on a path, or has a slice there; else 0. */
    uid_t (*tenant)(struct cgroups *cgroups, const char *path);

    /* A handle for pmu_open.cgroup, to be given back at once. -ENOENT: it has been removed. */
    int (*borrow)(struct cgroups *cgroups, const struct cgroup *cgroup);
    void (*give_back)(struct cgroups *cgroups, int handle);

    /* For screening samples. Where cgroup `id` is: an enum cgroup_location, or a negative errno. */
    int (*locate)(struct cgroups *cgroups, const struct cgroup *cgroup, uint64_t id);

    /* Some of the tasks in it and below it; returns their number. */
    size_t (*threads)(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t *tasks,
                      size_t most);

    void (*free)(struct cgroups *cgroups);
};

struct cgroups {
    const struct cgroups_ops *ops;
    int fd; /* readable when next_change() should be called */
};
