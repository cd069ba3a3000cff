/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/cgroup_tree.h"

#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/pmu/linux/proc.h"

enum {
    JOB_THREADS_MAX = 4096, /* how many of a cgroup's threads are looked at */
};

static void notice_init(struct notice *notice, struct cgroup_change change)
{
    list_init(&notice->link);
    notice->change = change;
}

void tree_post(struct tree *tree, struct notice *notice)
{
    if (list_is_empty(&notice->link))
        list_append(&tree->watcher->notices, &notice->link);
}

/* -ENOENT is ignored: the cgroup was removed, and inotify will report that. */
static void tree_note_error(struct tree *tree, int error)
{
    if (!error || error == -ENOENT)
        return;
    if (!tree->error || tree->error == -EACCES)
        tree->error = error;
    tree_post(tree, &tree->overflow);
}

static int tree_watch(struct tree *tree, struct watch_user *user, int dir)
{
    if (user->watch)
        return 0;
    if (tree->n_watches >= tree->spec.max_watches)
        return -EDQUOT;

    const int error = watch_start(user, &tree->watcher->watches, dir);
    tree->n_watches += !error;
    return error;
}

static void tree_unwatch(struct tree *tree, struct watch_user *user)
{
    tree->n_watches -= user->watch != NULL;
    watch_stop(user, &tree->watcher->watches);
}

struct node *tree_find(struct tree *tree, const char *path)
{
    for (struct table_entry *entry = table_find(&tree->nodes, table_key(path, strlen(path))); entry;
         entry = table_find_next(entry)) {
        struct node *node = CONTAINER_OF(entry, struct node, entry);

        if (strcmp(node->path, path) == 0)
            return node;
    }
    return NULL;
}

/*
 * A batch system's cgroups are root's, and may hold root's helpers beside the job. This test keeps
 * no count from anyone, because tasks come and go: the lease must leave out other users' tasks.
 */
static bool node_is_job_of(const struct node *node, uid_t uid)
{
    AUTO(close_fd) int dir = uid && node->cgroup.depth ? node_open(node) : -1;
    pid_t threads[JOB_THREADS_MAX];
    const size_t n = dir < 0 ? 0 : cgroup_list_threads(dir, threads, JOB_THREADS_MAX);
    bool has_own = false;

    for (size_t t = 0; t < n; t++) {
        char path[32];
        struct stat status;

        /* The directory belongs to the thread's effective uid. */
        snprintf(path, sizeof path, "/proc/%d", threads[t]);
        if (stat(path, &status) < 0 || status.st_uid == 0)
            continue;
        if (status.st_uid != uid)
            return false;
        has_own = true;
    }
    return has_own;
}

bool node_is_allowed(const struct node *node, const struct cgroup_set_spec *spec)
{
    const struct hierarchy *hierarchy = &node->tree->watcher->hierarchy;
    struct cgroup found;
    bool is_owned;

    if (spec->confined_to && !cgroup_path_contains(spec->confined_to, node->path))
        return false;
    return !spec->checked ||
           (hierarchy_resolve(hierarchy, node->path, &found, spec->uid, &is_owned) == 0 &&
            found.id == node->cgroup.id &&
            (is_owned || (spec->admits_job && node_is_job_of(node, spec->uid))));
}

static void node_mark_unread(struct node *node)
{
    if (list_is_empty(&node->unread))
        list_append(&node->tree->unread, &node->unread);
}

static void node_on_event(struct watch_user *user, const char *name, bool was_removed);

static struct node *node_new(struct tree *tree, struct node *parent, const char *path,
                             const struct cgroup *cgroup, const struct pattern_match *match)
{
    const size_t length = strlen(path);
    struct node *node = malloc(sizeof *node + length + 1);

    if (!node)
        return NULL;
    *node = (struct node){.cgroup = *cgroup,
                          .tree = tree,
                          .parent = parent,
                          .match = *match,
                          .user.notify = node_on_event};
    memcpy(node->path, path, length + 1);

    const char *below = parent ? node->path + strlen(tree->cgroup_set.path) : NULL;
    node->cgroup.name = below ? below + (*below == '/') : "/";
    node->cgroup.has_broker = cgroup_path_contains(path, tree->broker_path);
    list_init(&node->children);
    list_init(&node->sibling);
    list_init(&node->unread);
    notice_init(&node->notice,
                (struct cgroup_change){CGROUP_ADDED, &tree->cgroup_set, &node->cgroup});
    if (parent)
        list_append(&parent->children, &node->sibling);
    table_add(&tree->nodes, &node->entry, table_key(path, length));
    node_mark_unread(node);
    return node;
}

/*
 * Removes a childless node. If the caller has not yet seen its CGROUP_ADDED, the caller gets
 * CGROUP_SET_MISSED instead.
 */
static void node_remove_leaf(struct node *node)
{
    struct tree *tree = node->tree;

    tree_unwatch(tree, &node->user);
    table_remove(&tree->nodes, &node->entry);
    list_remove(&node->sibling);
    list_remove(&node->unread);
    if (node->is_member && list_is_empty(&node->notice.link)) {
        node->notice.change.kind = CGROUP_REMOVED;
        tree_post(tree, &node->notice);
    } else {
        if (node->is_member)
            tree_post(tree, &tree->missed);
        list_remove(&node->notice.link);
        free(node);
    }
}

/* Removes a subtree from the leaves up, in the order that rmdir requires. */
static void node_remove(struct node *top)
{
    const struct node *end = top->parent;

    for (struct node *node = top; node != end;) {
        struct node *child = list_first(&node->children, struct node, sibling);
        struct node *next = child ? child : node->parent;

        if (!child)
            node_remove_leaf(node);
        node = next;
    }
}

/* A chown may make the subtree allowed, and a chmod may make it readable, so read it again. */
static void node_update(struct node *node, const struct stat *status)
{
    const struct cgroup_set_spec *spec = &node->tree->spec;

    if ((spec->checked && status->st_uid == spec->uid && node->owner != spec->uid) ||
        (node->match.may_match_below && !node->user.watch))
        node_mark_unread(node);
    node->owner = status->st_uid;
}

int node_open(const struct node *node)
{
    return hierarchy_open(&node->tree->watcher->hierarchy, node->path, node->cgroup.id);
}

/*
 * cgroup.events is read before cpu.stat, so a task that leaves in between still shows as CPU time.
 */
bool node_is_unused(const struct node *node)
{
    AUTO(close_fd) int dir = node_open(node);
    char text[32];

    return dir >= 0 && proc_read_text(dir, "cgroup.events", text, sizeof text) == 0 &&
           text_after(text, "populated 0\n") &&
           proc_read_text(dir, "cpu.stat", text, sizeof text) == 0 &&
           text_after(text, "usage_usec 0\n");
}

/* A subdirectory that the pattern matches, or may match below. */
struct candidate {
    const char *name;
    struct cgroup_path path;
    struct pattern_match match;
};

static bool node_wants(const struct node *node, const char *name, struct candidate *candidate)
{
    const char *limit = node->tree->spec.confined_to, *path = candidate->path.text;

    candidate->name = name;
    return node->cgroup.depth < CGROUP_DEPTH_MAX &&
           pattern_match_child(&node->tree->pattern, &node->match, name, &candidate->match) &&
           cgroup_path_join(&candidate->path, node->path, name) &&
           (!limit || cgroup_path_contains(limit, path) || cgroup_path_contains(path, limit));
}

/* Brings one child up to date. `dir` is the node's directory, or the errno from opening it. If the
 * child cannot be inspected, `was_removed` decides. */
static void node_check_child(struct node *node, int dir, const struct candidate *candidate,
                             bool was_removed)
{
    struct tree *tree = node->tree;
    struct node *child = tree_find(tree, candidate->path.text);
    const bool was_known = child;
    struct stat status = {0};
    int error = dir < 0 ? dir : fstatat(dir, candidate->name, &status, 0) < 0 ? -errno : 0;

    if (!error && (!S_ISDIR(status.st_mode) || status.st_dev != tree->watcher->hierarchy.device))
        error = -ENOENT;
    if (child && (error ? error == -ENOENT || was_removed : status.st_ino != child->cgroup.id))
        node_remove(TAKE(child));
    if (error == -ENOENT && was_removed && !was_known &&
        (!tree->spec.checked || node_is_allowed(node, &tree->spec)))
        tree_post(tree, &tree->missed);
    if (!error && !child) {
        struct cgroup cgroup = node->cgroup;

        cgroup.context = NULL;
        cgroup.id = cgroup.ancestors[++cgroup.depth] = status.st_ino;
        child = node_new(tree, node, candidate->path.text, &cgroup, &candidate->match);
        error = child ? 0 : -ENOMEM;
    }
    if (error)
        tree_note_error(tree, error);
    else
        node_update(child, &status);
}

static int node_read_children(struct node *node)
{
    const bool is_new = node->tree->is_initialized && !node->user.watch;
    AUTO(close_fd) int fd = node_open(node);
    const int error = fd < 0 ? fd : tree_watch(node->tree, &node->user, fd);
    struct candidate candidate;

    if (error)
        return error;
    /* Cgroups may have been created and removed in a new directory before it was watched. */
    if (is_new && !node->is_member && !node_is_unused(node) &&
        node_is_allowed(node, &node->tree->spec))
        tree_post(node->tree, &node->tree->missed);
    list_each(child, &node->children, struct node, sibling)
        node_mark_unread(child);
    list_each_safe(child, &node->children, struct node, sibling) {
        candidate.match = child->match;
        cgroup_path_join(&candidate.path, node->path, strrchr(child->path, '/') + 1);
        candidate.name = strrchr(candidate.path.text, '/') + 1;
        node_check_child(node, fd, &candidate, false);
    }

    AUTO(close_dir) DIR *dir = fdopendir(fd);
    if (!dir)
        return -errno;
    take_fd(&fd);
    for (const struct dirent *entry; (entry = hierarchy_next_child(dir));)
        if (node_wants(node, entry->d_name, &candidate))
            node_check_child(node, dirfd(dir), &candidate, false);
    return 0;
}

/* Parents are read before their children, and only one directory is open at a time. */
void tree_read_marked(struct tree *tree)
{
    for (struct node *node; (node = list_first(&tree->unread, struct node, unread));) {
        list_remove(&node->unread);
        if (node->match.matches && !node->is_member && node_is_allowed(node, &tree->spec)) {
            node->is_member = true;
            tree_post(tree, &node->notice);
        }
        if (node->match.may_match_below)
            tree_note_error(tree, node_read_children(node));
    }
}

static void node_on_event(struct watch_user *user, const char *name, bool was_removed)
{
    struct node *node = CONTAINER_OF(user, struct node, user);
    struct candidate candidate;

    if (!node_wants(node, name, &candidate))
        return;

    int dir = node_open(node);
    node_check_child(node, dir, &candidate, was_removed);
    close_fd(&dir);
}

static void tree_check_base(struct tree *tree, bool was_removed)
{
    struct stat status;
    const int error = hierarchy_stat(&tree->watcher->hierarchy, tree->base->path, &status);

    if (error ? error == -ENOENT || was_removed : status.st_ino != tree->base->cgroup.id) {
        node_remove(TAKE(tree->base));
        list_remove(&tree->overflow.link);
        tree_post(tree, &tree->removed);
    } else if (!error) {
        node_update(tree->base, &status);
    }
}

static void tree_on_event_above(struct watch_user *user, const char *name, bool was_removed)
{
    struct tree *tree = CONTAINER_OF(user, struct tree, above);

    if (tree->base && strcmp(name, strrchr(tree->base->path, '/') + 1) == 0)
        tree_check_base(tree, was_removed);
}

void tree_rescan(struct tree *tree)
{
    if (!tree->base)
        return;
    tree_post(tree, &tree->missed);
    node_mark_unread(tree->base);
    tree_check_base(tree, false);
}

/* Watches the base's parent for the base's removal. The top of the mount has no parent. */
static int tree_watch_above(struct tree *tree)
{
    const struct node *base = tree->base;
    const int length = (int)(strrchr(base->path, '/') - base->path);
    struct cgroup_path path;

    if (base->cgroup.depth == 0)
        return 0;
    snprintf(path.text, sizeof path.text, "%.*s", length ? length : 1, base->path);

    AUTO(close_fd)
    int dir = hierarchy_open(&tree->watcher->hierarchy, path.text,
                             base->cgroup.ancestors[base->cgroup.depth - 1]);
    return dir < 0 ? dir : tree_watch(tree, &tree->above, dir);
}

int tree_init(struct tree *tree, struct cgroup_watcher *watcher, const struct cgroup_set_spec *spec,
              const char *path, uint64_t id)
{
    struct cgroup_path broker_path;
    struct pattern_match match;
    struct cgroup cgroup = {0};
    bool is_owned;

    tree->watcher = watcher;
    tree->above.notify = tree_on_event_above;
    list_init(&tree->unread);
    notice_init(&tree->overflow,
                (struct cgroup_change){CGROUP_SET_OVERFLOW, &tree->cgroup_set, NULL});
    notice_init(&tree->missed, (struct cgroup_change){CGROUP_SET_MISSED, &tree->cgroup_set, NULL});
    notice_init(&tree->removed,
                (struct cgroup_change){CGROUP_SET_REMOVED, &tree->cgroup_set, NULL});
    tree->spec = *spec;
    tree->spec.fd = -1;
    tree->spec.pattern = NULL;
    tree->spec.confined_to = spec->confined_to ? strdup(spec->confined_to) : NULL;
    hierarchy_own_path(&broker_path);
    tree->broker_path = strdup(broker_path.text);
    tree->cgroup_set.path = strdup(path);
    if (!tree->broker_path || !tree->cgroup_set.path ||
        (spec->confined_to && !tree->spec.confined_to))
        return -ENOMEM;

    int error = hierarchy_resolve(&watcher->hierarchy, path, &cgroup, spec->uid, &is_owned);
    if (error || (id && cgroup.id != id))
        return error ? error : -ENOENT;
    tree->cgroup_set.sees_root = cgroup.ancestors[0] == 1; /* the root cgroup's id is 1 */
    pattern_match_base(&tree->pattern, &match);
    tree->base = node_new(tree, NULL, path, &cgroup, &match);
    error = tree->base ? tree_watch_above(tree) : -ENOMEM;
    if (error)
        return error;
    tree_check_base(tree, false);
    tree_read_marked(tree);
    tree->is_initialized = true;
    return tree->base ? 0 : -ENOENT;
}

struct node *tree_find_again(struct tree *tree, const struct cgroup *known)
{
    const bool is_base = strcmp(known->name, "/") == 0;
    struct cgroup_path path;

    snprintf(path.text, sizeof path.text, "%s", tree->cgroup_set.path);
    if (!is_base && !cgroup_path_join(&path, path.text, known->name))
        return NULL;

    struct node *node = tree_find(tree, path.text);
    if (node && node->cgroup.id == known->id) {
        node->is_member = true;
        list_remove(&node->notice.link);
        return node;
    }
    node = node_new(tree, NULL, path.text, known, &(struct pattern_match){0});
    if (!node)
        return NULL;
    node->is_member = true;
    node_remove_leaf(node);
    /* The removal must come before that of the base, and before a new cgroup of the same name. */
    list_remove(&node->notice.link);
    list_append(tree->watcher->notices.next, &node->notice.link);
    return node;
}

void tree_clear(struct tree *tree)
{
    if (tree->base)
        node_remove(TAKE(tree->base));
    tree_unwatch(tree, &tree->above);
    list_each_safe(notice, &tree->watcher->notices, struct notice, link) {
        if (notice->change.cgroup_set != &tree->cgroup_set)
            continue;
        list_remove(&notice->link);
        if (notice->change.kind == CGROUP_REMOVED)
            free(CONTAINER_OF(notice, struct node, notice));
    }
    pattern_clear(&tree->pattern);
    free((char *)tree->spec.confined_to);
    free((char *)tree->cgroup_set.path);
    free(tree->broker_path);
}
