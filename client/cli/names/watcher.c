/* SPDX-License-Identifier: MIT */
#include "client/cli/names/watcher.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/names/container.h"
#include "proto/deadline.h"

/* A container whose files cannot be read yet is looked up again, less and less often. */
#define RETRY_FIRST_NS (10 * NS_PER_MS)
#define RETRY_MAX_NS (30 * NS_PER_SECOND)

static const char *node_name(const struct cgroup_node *node)
{
    return node->parent ? node->path + strlen(node->parent->path) + 1 : "";
}

/* Returns false if there is no cgroup at `path`. */
static bool watcher_stat(const struct watcher *watcher, const char *path, struct stat *status)
{
    char *directory = xasprintf("%s%s", watcher->top, path);
    const bool exists = stat(directory, status) == 0 && S_ISDIR(status->st_mode);

    free(directory);
    return exists;
}

/* Takes over `labels`, which may be NULL. */
static void watcher_set_labels(const struct watcher *watcher, struct cgroup_node *node,
                               char *labels)
{
    node->labels = labels;
    if (labels && watcher->on_labels)
        watcher->on_labels(node->id, labels);
}

/* The kubelet names a pod's cgroup podUID, or kubepods-QOS-podUID.slice. */
static bool node_is_pod(const struct cgroup_node *node)
{
    return strncmp(node_name(node), "pod", strlen("pod")) == 0 || strstr(node_name(node), "-pod");
}

static void watcher_look_up(const struct watcher *watcher, struct cgroup_node *node)
{
    watcher_set_labels(watcher, node, runtimes_find_labels(watcher->runtimes, node->path));
    if (node->labels && !node->parent->labels && node_is_pod(node->parent))
        watcher_set_labels(watcher, node->parent, container_pod_labels(node->labels));
}

static bool node_contains(const struct cgroup_node *outer, const struct cgroup_node *inner)
{
    while (inner && inner != outer)
        inner = inner->parent;
    return inner;
}

/* Removes the node at `index` and those below it, children first. */
static void watcher_remove(struct watcher *watcher, size_t index)
{
    const struct cgroup_node *outer = watcher->nodes[index];

    for (size_t n = watcher->n_nodes; n-- > index;) {
        struct cgroup_node *node = watcher->nodes[n];

        if (!node_contains(outer, node))
            continue;
        /* The broker takes labels for a cgroup that has just gone, and its files may outlast it. */
        if (node->due_ns != NO_DEADLINE && node->parent && watcher->on_labels)
            watcher_look_up(watcher, node);
        if (node->labels && watcher->on_removal)
            watcher->on_removal(node->id);
        if (node->watch >= 0)
            inotify_rm_watch(watcher->inotify, node->watch);
        memmove(&watcher->nodes[n], &watcher->nodes[n + 1],
                (--watcher->n_nodes - n) * sizeof(struct cgroup_node *));
        free(node->labels);
        free(node->path);
        free(node);
    }
}

/* Takes over `path`. */
static void watcher_add(struct watcher *watcher, struct cgroup_node *parent, char *path,
                        uint64_t id)
{
    struct cgroup_node *node = exit_if_null(malloc(sizeof *node));

    *node = (struct cgroup_node){.parent = parent, .id = id, .watch = -1};
    node->path = path;
    ARRAY_APPEND(watcher->nodes, watcher->n_nodes, node);
}

/* Compares one child with the file system by id, so a stale or repeated event does no harm. */
static void watcher_update(struct watcher *watcher, struct cgroup_node *parent, const char *name)
{
    char *path = xasprintf("%s/%s", parent->path, name);
    struct stat status;
    const uint64_t id = watcher_stat(watcher, path, &status) ? status.st_ino : 0;
    size_t n = 0;

    while (n < watcher->n_nodes &&
           (watcher->nodes[n]->parent != parent || strcmp(node_name(watcher->nodes[n]), name) != 0))
        n++;

    const uint64_t known_id = n < watcher->n_nodes ? watcher->nodes[n]->id : 0;
    if (known_id && known_id != id)
        watcher_remove(watcher, n);
    if (id && known_id != id)
        watcher_add(watcher, parent, path, id);
    else
        free(path);
}

/* The directory is watched first and read second, so that no mkdir is missed. */
static void watcher_follow(struct watcher *watcher, struct cgroup_node *node)
{
    char *path = xasprintf("%s%s", watcher->top, node->path);

    if (node->watch < 0)
        node->watch = inotify_add_watch(watcher->inotify, path, IN_CREATE | IN_DELETE | IN_ONLYDIR);
    if (node->watch < 0 && errno != ENOENT && !watcher->has_reported_watch) {
        print_error("new containers in %s get no names: %s", path,
                    errno == ENOSPC ? "raise fs.inotify.max_user_watches" : strerror(errno));
        watcher->has_reported_watch = true;
    }

    DIR *directory = opendir(path);
    free(path);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0)
            watcher_update(watcher, node, entry->d_name);
    closedir(directory);
}

/* systemd delegates a cgroup after making it, so the owner is checked at each use. */
static bool watcher_may_enter(const struct watcher *watcher, const struct cgroup_node *node)
{
    struct stat status;

    return watcher_stat(watcher, node->path, &status) && status.st_ino == node->id &&
           status.st_uid == watcher->top_owner;
}

/* Call this when inotify has dropped events. */
static void watcher_rescan(struct watcher *watcher)
{
    struct stat status;

    for (size_t n = watcher->n_nodes; n-- > 1;)
        if (!watcher_stat(watcher, watcher->nodes[n]->path, &status) ||
            status.st_ino != watcher->nodes[n]->id)
            watcher_remove(watcher, n);
    for (size_t n = 0; n < watcher->n_nodes; n++)
        if (watcher->nodes[n]->watch >= 0 && watcher_may_enter(watcher, watcher->nodes[n]))
            watcher_follow(watcher, watcher->nodes[n]);
}

static void watcher_handle(struct watcher *watcher, const struct inotify_event *event)
{
    if (event->mask & IN_Q_OVERFLOW)
        watcher_rescan(watcher);
    for (size_t n = 0; event->mask & IN_ISDIR && event->len && n < watcher->n_nodes; n++) {
        struct cgroup_node *node = watcher->nodes[n];

        if (node->watch != event->wd)
            continue;
        if (event->mask & IN_DELETE || watcher_may_enter(watcher, node))
            watcher_update(watcher, node, event->name);
        return;
    }
}

static void watcher_read_events(struct watcher *watcher)
{
    _Alignas(struct inotify_event) char buffer[16384];
    const ssize_t size = read(watcher->inotify, buffer, sizeof buffer);

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(buffer + at);

        watcher_handle(watcher, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

/* Of the new cgroups the newest comes first, since the older ones are not as likely to be brief. */
static struct cgroup_node *watcher_next_due(const struct watcher *watcher)
{
    struct cgroup_node *next = watcher->nodes[0];

    for (size_t n = 1; n < watcher->n_nodes; n++)
        if (watcher->nodes[n]->due_ns <= next->due_ns)
            next = watcher->nodes[n];
    return next;
}

static void watcher_examine(struct watcher *watcher, struct cgroup_node *node)
{
    node->due_ns = NO_DEADLINE;
    if (node->parent)
        watcher_look_up(watcher, node);
    if (node->labels)
        return;
    if (!node->parent || !cgroup_looks_like_container(node->path)) {
        if (watcher_may_enter(watcher, node))
            watcher_follow(watcher, node);
    } else if (!strstr(node_name(node),
                       "-conmon-")) { /* conmon monitors the container of that id */
        node->retry_ns = MIN(MAX(2 * node->retry_ns, RETRY_FIRST_NS), RETRY_MAX_NS);
        node->due_ns = monotonic_ns() + node->retry_ns;
    }
}

uint64_t watcher_step(struct watcher *watcher)
{
    watcher_read_events(watcher);

    struct cgroup_node *node = watcher_next_due(watcher);
    if (node->due_ns <= monotonic_ns())
        watcher_examine(watcher, node);
    return watcher_next_due(watcher)->due_ns;
}

int watcher_open(struct watcher *watcher, const char *top, const struct runtimes *runtimes)
{
    struct stat status;

    *watcher = (struct watcher){.top = top, .runtimes = runtimes};
    if (stat(top, &status) < 0)
        return fail_with(-EIO, "cannot read %s: %s", top, strerror(errno));
    watcher->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watcher->inotify < 0)
        return fail_with(-EIO, "cannot watch the cgroups: %s; raise fs.inotify.max_user_instances",
                         strerror(errno));
    watcher->top_owner = status.st_uid;
    watcher_add(watcher, NULL, xasprintf("%s", ""), status.st_ino);
    return 0;
}

void watcher_close(struct watcher *watcher)
{
    watcher->on_labels = NULL;
    watcher->on_removal = NULL;
    watcher_remove(watcher, 0);
    free(watcher->nodes);
    close(watcher->inotify);
}
