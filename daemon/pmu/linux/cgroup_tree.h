/* SPDX-License-Identifier: MIT */
/*
 * A grove, as a tree of the directories that its pattern names or leads through.
 *
 * Each directory that the pattern goes on from is watched, and then read, so that nothing slips in
 * between. An event only says where to look: what is there now is compared with the tree by id, so
 * events that are stale or repeated do no harm. A removal is seen from the parent, since not every
 * kernel tells a cgroup's own watchers.
 */
#pragma once

#include "daemon/pmu/linux/hierarchy.h"
#include "daemon/pmu/linux/pattern.h"
#include "daemon/pmu/linux/watches.h"

/* What all trees share. */
struct cgroup_watcher {
    struct hierarchy hierarchy;
    struct watches watches;
    struct list notices; /* oldest first */
};

/* A change that is still to be reported. */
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
    struct notice notice; /* one of CGROUP_REMOVED owns the node */
    uid_t owner;
    bool is_member; /* one of the grove's cgroups */
    char path[];
};

struct tree {
    struct cgroup_set cgroup_set;
    struct cgroup_watcher *watcher;
    struct cgroup_set_spec spec; /* with no descriptor or pattern, and its own `confined_to` */
    struct pattern pattern;
    char *broker_path;

    struct node *base;       /* NULL once it has been removed */
    struct watch_user above; /* on the base's parent */
    struct table nodes;      /* by path */
    struct list unread;      /* nodes to be compared with their directories */
    size_t n_watches;

    int error; /* why a cgroup may have been missed; one that is not -EACCES outranks it */
    struct notice overflow, missed, removed;
    bool is_initialized;

    struct list link; /* these are the owner's */
    struct cgroup **listed;
    size_t n_listed;
};

/*
 * Grows a tree from the cgroup at `path`, which must be `id` unless that is 0, and leaves a notice
 * for each member. `tree` is zero but for its pattern, and needs tree_clear() even on failure.
 */
int tree_init(struct tree *tree, struct cgroup_watcher *watcher, const struct cgroup_set_spec *spec,
              const char *path, uint64_t id);

/* Also drops its notices. */
void tree_clear(struct tree *tree);

/* For when events have been lost. */
void tree_rescan(struct tree *tree);

/* Reads the directories that events or a rescan have marked: each once, however many there were. */
void tree_read_marked(struct tree *tree);

struct node *tree_find(struct tree *tree, const char *path);

/* Whether no task has ever run in it. */
bool node_is_unused(const struct node *node);

/* Asks the kernel who owns it now. */
bool node_is_allowed(const struct node *node, const struct cgroup_watcher *watcher,
                     const struct cgroup_set_spec *spec);
