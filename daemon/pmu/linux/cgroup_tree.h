/* SPDX-License-Identifier: MIT */
/*
 * A cgroup_set, kept as a tree of the directories that its pattern names or passes through.
 *
 * Each directory below which the pattern may match is watched first and read second, so that no
 * mkdir is missed. An inotify event only says where to look: the directory is compared with the
 * tree by id, so stale and repeated events do no harm. A removal is seen from the parent, because
 * not every kernel notifies the watches on the removed cgroup itself.
 */
#pragma once

#include "daemon/pmu/linux/hierarchy.h"
#include "daemon/pmu/linux/watches.h"
#include "daemon/pmu/pattern.h"

/* The state that all trees share. */
struct cgroup_watcher {
    struct hierarchy hierarchy;
    struct watches watches;
    struct list notices; /* oldest first */
};

/* A change that next_change() has yet to report. */
struct notice {
    struct list link;
    struct cgroup_change change;
};

struct node {
    struct cgroup cgroup;
    struct tree *tree;
    struct node *parent;
    struct list children, sibling;
    struct table_entry entry; /* in the tree's `nodes` */
    struct list unread;       /* in the tree's `unread` */
    struct pattern_match match;
    struct watch_user user;
    /* Once this notice is a CGROUP_REMOVED, the code that discards the notice frees the node. */
    struct notice notice;
    uid_t owner;
    bool is_member; /* the cgroup is in the set, and not just on the way to one */
    char path[];
};

struct tree {
    struct cgroup_set cgroup_set;
    struct cgroup_watcher *watcher;
    struct cgroup_set_spec spec; /* a copy, without `fd` and `pattern` */
    struct pattern pattern;
    char *broker_path;

    struct node *base;       /* NULL once the base has been removed */
    struct watch_user above; /* watches the base's parent */
    struct table nodes;      /* keyed by path */
    struct list unread;      /* nodes to be compared with their directories */
    size_t n_watches;

    int error; /* why a cgroup may have been missed; any other errno replaces -EACCES */
    struct notice overflow, missed, removed;
    bool is_initialized;

    struct list link; /* cgroups.c owns this field and those below */
    struct cgroup **listed;
    size_t n_listed;
};

/* Builds the tree below `path`, whose id must be `id` unless that is 0, and queues a notice for
 * each member. `tree` must be zero except for its pattern, and needs tree_clear() even on
 * failure. */
int tree_init(struct tree *tree, struct cgroup_watcher *watcher, const struct cgroup_set_spec *spec,
              const char *path, uint64_t id);

/* Frees the nodes, and drops the tree's queued notices. */
void tree_clear(struct tree *tree);

/* Marks the whole tree to be read again, after inotify has dropped events. */
void tree_rescan(struct tree *tree);

/* Reads each directory that events or a rescan have marked, once however often it was marked. */
void tree_read_marked(struct tree *tree);

struct node *tree_find(struct tree *tree, const char *path);

/* Makes a cgroup a member without a CGROUP_ADDED. If it has gone, a CGROUP_REMOVED is queued. */
struct node *tree_find_again(struct tree *tree, const struct cgroup *known);

/* Queues a notice, unless it is queued already. */
void tree_post(struct tree *tree, struct notice *notice);
int node_open(const struct node *node);

/* Returns whether no task has ever run in the cgroup. */
bool node_is_unused(const struct node *node);

/* Returns whether `spec` allows the cgroup, going by the directories' present owners. */
bool node_is_allowed(const struct node *node, const struct cgroup_set_spec *spec);
