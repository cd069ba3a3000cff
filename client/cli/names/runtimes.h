/* SPDX-License-Identifier: MIT */
/*
 * Finds a cgroup's container in the files of Docker, containerd, Podman and CRI-O. Each runtime
 * writes those files before it makes the cgroup.
 *
 * The id in the cgroup's name says which files to read, and they must name that very cgroup. So a
 * container cannot name another cgroup, and a cgroup cannot borrow a container's name.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum runtime_kind {
    RUNTIME_DOCKER,
    RUNTIME_CONTAINERD,
    RUNTIME_STORAGE, /* containers/storage, which Podman and CRI-O share */
    RUNTIME_KINDS,
};

struct runtimes {
    struct runtime_directory {
        enum runtime_kind kind;
        char *path;
    } * directories;
    size_t count;
};

/* Lists the usual directories and the comma-separated `extra` ones, all with `root` before them. */
void runtimes_init(struct runtimes *runtimes, const char *root, char *const extra[RUNTIME_KINDS]);
void runtimes_clear(struct runtimes *runtimes);

/* Returns the labels of the container whose cgroup is at `path`, for free(); or NULL. */
char *runtimes_find_labels(const struct runtimes *runtimes, const char *path);

/* Returns whether the cgroup's name ends with an id of 64 hex digits, as a container's does. */
bool cgroup_looks_like_container(const char *path);
