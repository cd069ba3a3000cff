/* SPDX-License-Identifier: MIT */
/*
 * The cgroup v2 hierarchy, through the broker's own mount of it. A path is as in /proc/PID/cgroup:
 * "/" or "/a/b". A cgroup's id is the inode number of its directory.
 */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "daemon/pmu/cgroups.h"

struct hierarchy {
    int fd; /* of the mount's top; -1 until it has been found */
    dev_t device;
    char *top; /* its path: "/" unless only a subtree is mounted */
};

struct cgroup_path {
    char text[PATH_MAX];
};

/* False if it would be too long. `parent` may be the path's own text. */
bool cgroup_path_join(struct cgroup_path *path, const char *parent, const char *name);

/* Whether `inner` is `outer` or below it. */
bool cgroup_path_contains(const char *outer, const char *inner);

/* Finds the mount, unless that has been done. */
int hierarchy_find(struct hierarchy *hierarchy, struct errmsg *errmsg);
void hierarchy_clear(struct hierarchy *hierarchy);

/* The path and id of the cgroup behind a client's descriptor. */
int hierarchy_locate_fd(const struct hierarchy *hierarchy, int fd, struct cgroup_path *path,
                        uint64_t *id, struct errmsg *errmsg);

/* Where the cgroup `id` is, from the one at `outer`: an enum cgroup_location, or a negative errno.
 */
int hierarchy_locate_id(const struct hierarchy *hierarchy, const char *outer, uint64_t id);

/* -ENOENT: there is no cgroup at `path`. */
int hierarchy_stat(const struct hierarchy *hierarchy, const char *path, struct stat *status);

/* A descriptor of the directory. -ENOENT: there is none at `path`, or it is not `id`. */
int hierarchy_open(const struct hierarchy *hierarchy, const char *path, uint64_t id);

/*
 * Fills in the id, depth and lineage of the cgroup at `path`, and tells whether `uid` owns it or
 * one above it. -E2BIG: it is too deep.
 */
int hierarchy_resolve(const struct hierarchy *hierarchy, const char *path, struct cgroup *cgroup,
                      uid_t uid, bool *is_owned);

/* The broker's own cgroup, or "" if that is unknown. */
void hierarchy_own_path(struct cgroup_path *path);

/* The next cgroup in a directory, or NULL. */
const struct dirent *hierarchy_next_child(DIR *dir);

/* Lists the threads that a bounded search finds in a cgroup and below it. Returns their number. */
size_t cgroup_list_threads(int directory, pid_t *tasks, size_t most);
