/* SPDX-License-Identifier: MIT */
/*
 * Follows the cgroup hierarchy with inotify, and looks each new cgroup up at once, while a brief
 * container's files still exist.
 *
 * The watcher does not look inside a container, or inside a cgroup that is delegated to a user. So
 * neither can use up its time or its watches.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "client/cli/names/runtimes.h"

struct cgroup_node {
    struct cgroup_node *parent; /* NULL for the top */
    char *path;                 /* "" for the top */
    uint64_t id;
    int watch;         /* -1 unless the cgroup's children are followed */
    uint64_t due_ns;   /* when to look it up: 0 if it is new, or NO_DEADLINE */
    uint64_t retry_ns; /* the time from the last lookup to `due_ns` */
    char *labels;      /* NULL if it has none */
};

struct watcher {
    const char *top; /* the directory at the top of the hierarchy */
    uid_t top_owner;
    const struct runtimes *runtimes;
    int inotify;
    struct cgroup_node **nodes; /* each parent comes before its children */
    size_t n_nodes;
    bool has_reported_watch;

    /* The caller may set these. They are called only for cgroups that have labels. */
    void (*on_labels)(uint64_t id, const char *labels);
    void (*on_removal)(uint64_t id);
};

/* Borrows its arguments. */
int watcher_open(struct watcher *watcher, const char *top, const struct runtimes *runtimes);
void watcher_close(struct watcher *watcher);

/*
 * Takes in the changes, and makes at most one lookup. Returns when the next one is due, which is 0
 * while some cgroup has had none. Call it also when `inotify` is readable.
 */
uint64_t watcher_step(struct watcher *watcher);
