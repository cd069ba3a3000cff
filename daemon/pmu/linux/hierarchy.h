/* SPDX-License-Identifier: MIT */
/*
 * The cgroup v2 hierarchy, through the broker's own mount of it. A path is as in /proc/PID/cgroup:
 * "/" or "/a/b". A cgroup's id is the inode number of its directory.
 *
 * The same struct also serves to read the v1 hierarchy of the cpuset controller.
 */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "daemon/pmu/cgroups.h"

struct hierarchy {
    int fd; /* the mount's top directory; -1 until hierarchy_find() */
    dev_t device;
    char *top;         /* the path of that directory: "/" unless only a subtree is mounted */
    bool is_cpuset_v1; /* the caller sets this before hierarchy_find() */
};

struct cgroup_path {
    char text[PATH_MAX];
};

/* Returns false if the result would be too long. `parent` may be `path->text`. */
bool cgroup_path_join(struct cgroup_path *path, const char *parent, const char *name);

/* Returns whether `inner` is `outer` or lies below it. */
bool cgroup_path_contains(const char *outer, const char *inner);

/* Finds the hierarchy's mount, unless it has already been found. */
int hierarchy_find(struct hierarchy *hierarchy, struct errmsg *errmsg);
void hierarchy_clear(struct hierarchy *hierarchy);

/* Finds the path and id of the cgroup behind a client's descriptor. */
int hierarchy_locate_fd(const struct hierarchy *hierarchy, int fd, struct cgroup_path *path,
                        uint64_t *id, struct errmsg *errmsg);

/* Returns the enum cgroup_location of cgroup `id` relative to `outer`, or a negative errno. */
int hierarchy_locate_id(const struct hierarchy *hierarchy, const char *outer, uint64_t id);

/* As list_ids() in struct cgroups_ops. */
int hierarchy_list_ids(const struct hierarchy *hierarchy, uint64_t **ids, size_t *n);

/* Returns -ENOENT if there is no cgroup at `path`. */
int hierarchy_stat(const struct hierarchy *hierarchy, const char *path, struct stat *status);

/* Opens a cgroup's directory. Returns -ENOENT unless the cgroup at `path` has this `id`. */
int hierarchy_open(const struct hierarchy *hierarchy, const char *path, uint64_t id);

/* Fills in the id, depth and ancestors of the cgroup at `path`, and tells whether `uid` owns it or
 * an ancestor. Returns -E2BIG if the cgroup is deeper than CGROUP_DEPTH_MAX. */
int hierarchy_resolve(const struct hierarchy *hierarchy, const char *path, struct cgroup *cgroup,
                      uid_t uid, bool *is_owned);

/* Returns whether a list of controllers or mount options, which ends at `end`, names cpuset. */
bool controllers_have_cpuset(const char *list, char end);

/* Gets the path of the broker's own cgroup, or "" if it is unknown. */
void hierarchy_own_path(struct cgroup_path *path);

/* Returns the next child cgroup in a directory, or NULL. */
const struct dirent *hierarchy_next_child(DIR *dir);

/* Lists the threads that a bounded search finds in a cgroup and below it. Returns their number. */
size_t cgroup_list_threads(int directory, pid_t *tasks, size_t most);
