/* SPDX-License-Identifier: MIT */
/* Implements cgroups_ops: opens cgroup sets, explains refusals, and reports changes. */
#include <assert.h>
#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/pmu/linux/cgroup_tree.h"
#include "daemon/pmu/linux/cpusets.h"
#include "daemon/pmu/linux/linux.h"

enum {
    BATCHES_MAX = 256, /* inotify reads in one call, so that a flood cannot stall the event loop */
};

struct linux_cgroups {
    struct cgroups cgroups;
    struct cgroup_watcher watcher;
    struct cpusets cpusets;
    struct list trees;
    struct node *last_removed; /* the node of the last CGROUP_REMOVED, freed at the next call */
};

static struct linux_cgroups *self_of(struct cgroups *cgroups)
{
    return CONTAINER_OF(cgroups, struct linux_cgroups, cgroups);
}

static const struct node *node_of(const struct cgroup *cgroup)
{
    return CONTAINER_OF(cgroup, const struct node, cgroup);
}

static int explain(int error, const char *path, const struct cgroup_set_spec *spec,
                   struct errmsg *errmsg)
{
    switch (error) {
    case -ENOMEM:
        return errmsg_no_memory(errmsg);
    case -ENOENT:
        return errmsg_set(errmsg, error, "there is no cgroup '%.400s'", path);
    case -E2BIG:
        return errmsg_set(errmsg, error,
                          "the cgroup '%.400s' is more than %d levels deep; name one higher up, "
                          "which counts those below it",
                          path, CGROUP_DEPTH_MAX);
    case -EDQUOT:
        return errmsg_set(errmsg, error,
                          "following those cgroups takes more than %zu watched directories; give a "
                          "narrower pattern",
                          spec->max_watches);
    case -ENOSPC:
        return errmsg_set(
            errmsg, error,
            "the broker cannot watch more cgroups; raise fs.inotify.max_user_watches");
    case -EMFILE:
        return errmsg_set(errmsg, error,
                          "the broker cannot watch cgroups; raise its limit on open files, or "
                          "fs.inotify.max_user_instances");
    case -EACCES:
        return errmsg_set(errmsg, error,
                          "the broker may not read the directories that lead to the cgroup "
                          "'%.400s'; give them mode 755",
                          path);
    default:
        return errmsg_set(errmsg, error, "cannot follow the cgroup '%.400s': %s", path,
                          strerror(-error));
    }
}

/* A wildcard skips cgroups that are missing or forbidden, but a plain path gets an error. */
static int tree_check_named(struct tree *tree, const struct pattern_path *named,
                            struct errmsg *errmsg)
{
    const struct cgroup_set_spec *spec = &tree->spec;
    struct cgroup_path path;
    struct cgroup cgroup;
    bool is_owned;

    snprintf(path.text, sizeof path.text, "%s", tree->cgroup_set.path);
    for (unsigned i = 0; i < named->n_parts; i++)
        if (!cgroup_path_join(&path, path.text, named->parts[i].text))
            return explain(-ENAMETOOLONG, path.text, spec, errmsg);

    const struct node *node = tree_find(tree, path.text);
    if (node && node->is_member)
        return 0;
    if (spec->confined_to && !cgroup_path_contains(spec->confined_to, path.text))
        return errmsg_set(
            errmsg, -EACCES,
            "the cgroup '%.400s' is outside your own, '%.400s'; counting it needs the "
            "right 'any-cgroup'",
            path.text, spec->confined_to);
    if (node)
        return errmsg_set(errmsg, -EACCES,
                          "uid %u owns neither the cgroup '%.400s' nor one above it%s; counting it "
                          "needs the right 'any-cgroup'",
                          spec->uid, path.text,
                          spec->admits_job ? ", and it is no job of theirs, which has tasks of "
                                             "theirs and of no other user but root"
                                           : "");

    /* If the cgroup exists after all, it is brand new, or below a directory that is unreadable. */
    int error =
        hierarchy_resolve(&tree->watcher->hierarchy, path.text, &cgroup, spec->uid, &is_owned);
    if (!error)
        error = tree->error ? tree->error : -ENOENT;
    return error == -ENOENT && spec->may_be_absent ? 0 : explain(error, path.text, spec, errmsg);
}

static int cgroup_compare(const void *a, const void *b)
{
    const struct cgroup *const *first = a, *const *second = b;

    return strcmp(node_of(*first)->path, node_of(*second)->path);
}

/* Lists the initial members for list(), and drops their CGROUP_ADDED notices. */
static int tree_list_members(struct tree *tree, struct errmsg *errmsg)
{
    if (!ARRAY_NEW(tree->listed, tree->nodes.n_entries))
        return errmsg_no_memory(errmsg);
    list_each_safe(notice, &tree->watcher->notices, struct notice, link) {
        if (notice->change.cgroup_set == &tree->cgroup_set && notice->change.kind == CGROUP_ADDED) {
            tree->listed[tree->n_listed++] = notice->change.cgroup;
            list_remove(&notice->link);
        }
    }
    qsort(tree->listed, tree->n_listed, sizeof(struct cgroup *), cgroup_compare);
    return 0;
}

static int tree_check(struct tree *tree, struct errmsg *errmsg)
{
    /*
     * -EACCES is ignored, or a user with an unreadable cgroup could fail another user's wildcard.
     */
    if (tree->error && tree->error != -EACCES)
        return explain(tree->error, tree->cgroup_set.path, &tree->spec, errmsg);
    for (size_t i = 0; i < tree->pattern.n_paths; i++) {
        const struct pattern_path *path = &tree->pattern.paths[i];
        const int error = path->is_wild ? 0 : tree_check_named(tree, path, errmsg);

        if (error)
            return error;
    }
    return 0;
}

static void cgroups_close(UNUSED struct cgroups *cgroups, struct cgroup_set *cgroup_set)
{
    struct tree *tree = CONTAINER_OF(cgroup_set, struct tree, cgroup_set);

    list_remove(&tree->link);
    tree_clear(tree);
    free(tree->listed);
    free(tree);
}

static int cgroups_open(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                        struct cgroup_set **cgroup_set, struct errmsg *errmsg)
{
    struct linux_cgroups *self = self_of(cgroups);
    struct hierarchy *hierarchy = &self->watcher.hierarchy;
    AUTO(pattern_clear) struct pattern pattern = {0};
    struct cgroup_path located;
    uint64_t id = 0;

    int error = pattern_parse(&pattern, spec->pattern, errmsg);

    if (!error)
        error = hierarchy_find(hierarchy, errmsg);
    if (!error && spec->fd >= 0)
        error = hierarchy_locate_fd(hierarchy, spec->fd, &located, &id, errmsg);
    if (error)
        return error;

    const char *path = spec->fd >= 0 ? located.text : hierarchy->top;
    struct tree *tree = calloc(1, sizeof *tree);
    if (!tree)
        return errmsg_no_memory(errmsg);
    tree->pattern = pattern;
    pattern = (struct pattern){0};
    list_append(&self->trees, &tree->link);
    error = tree_init(tree, &self->watcher, spec, path, id);
    error = error ? explain(error, path, spec, errmsg) : tree_check(tree, errmsg);
    if (!error)
        error = tree_list_members(tree, errmsg);
    if (error)
        cgroups_close(cgroups, &tree->cgroup_set);
    else
        *cgroup_set = &tree->cgroup_set;
    return error;
}

int linux_cgroups_reopen(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                         const char *path, uint64_t id, struct cgroup_set **cgroup_set)
{
    struct linux_cgroups *self = self_of(cgroups);
    struct tree *tree = calloc(1, sizeof *tree);
    struct errmsg errmsg;

    if (!tree)
        return -ENOMEM;
    list_append(&self->trees, &tree->link);
    *cgroup_set = &tree->cgroup_set;

    int error = pattern_parse(&tree->pattern, spec->pattern, &errmsg);
    if (!error)
        error = hierarchy_find(&self->watcher.hierarchy, &errmsg);
    if (error)
        return error;
    error = tree_init(tree, &self->watcher, spec, path, id);
    if (error == -ENOENT)
        tree_post(tree, &tree->removed);
    return error == -ENOENT ? 0 : error;
}

struct cgroup *linux_cgroups_find_again(struct cgroup_set *cgroup_set, const struct cgroup *known)
{
    struct node *node = tree_find_again(CONTAINER_OF(cgroup_set, struct tree, cgroup_set), known);

    return node ? &node->cgroup : NULL;
}

int linux_cgroups_inotify(struct cgroups *cgroups)
{
    return self_of(cgroups)->watcher.watches.inotify;
}

static size_t cgroups_list(UNUSED struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                           struct cgroup *const **list)
{
    const struct tree *tree = CONTAINER_OF(cgroup_set, struct tree, cgroup_set);

    *list = tree->listed;
    return tree->n_listed;
}

static void cgroups_catch_up(struct linux_cgroups *self)
{
    bool lost = false;
    int batches = 0;

    while (batches < BATCHES_MAX && watches_dispatch(&self->watcher.watches, &lost))
        batches++;
    if (batches == 0)
        return;
    list_each(tree, &self->trees, struct tree, link) {
        if (lost)
            tree_rescan(tree);
        tree_read_marked(tree);
    }
}

static bool cgroups_next_change(struct cgroups *cgroups, struct cgroup_change *change)
{
    struct linux_cgroups *self = self_of(cgroups);
    struct cgroup_watcher *watcher = &self->watcher;

    free(TAKE(self->last_removed));
    if (list_is_empty(&watcher->notices))
        cgroups_catch_up(self);

    struct notice *notice = list_first(&watcher->notices, struct notice, link);
    if (!notice)
        return false;
    list_remove(&notice->link);
    *change = notice->change;
    if (change->kind == CGROUP_REMOVED)
        self->last_removed = CONTAINER_OF(notice, struct node, notice);
    return true;
}

static bool cgroups_allows(UNUSED struct cgroups *cgroups, const struct cgroup *cgroup,
                           const struct cgroup_set_spec *spec)
{
    return node_is_allowed(node_of(cgroup), spec);
}

static const char *cgroups_name(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                                const char *path)
{
    const struct tree *tree = CONTAINER_OF(cgroup_set, struct tree, cgroup_set);
    struct pattern_match match;
    struct cgroup_path names;
    struct cgroup resolved;
    bool is_owned = false;

    if (!cgroup_path_contains(cgroup_set->path, path) ||
        (tree->spec.confined_to && !cgroup_path_contains(tree->spec.confined_to, path)))
        return NULL;

    const char *name = path + strlen(cgroup_set->path);
    name += *name == '/';
    snprintf(names.text, sizeof names.text, "%s", name);
    pattern_match_base(&tree->pattern, &match);
    for (char *rest = names.text; rest;) {
        const struct pattern_match parent = match;

        if (!pattern_match_child(&tree->pattern, &parent, strsep(&rest, "/"), &match))
            return NULL;
    }
    /* If the cgroup is already gone, the owners of its ancestors decide. */
    if (match.matches && tree->spec.checked)
        hierarchy_resolve(&self_of(cgroups)->watcher.hierarchy, path, &resolved, tree->spec.uid,
                          &is_owned);
    return match.matches && (is_owned || !tree->spec.checked) ? name : NULL;
}

static bool cgroups_is_unused(UNUSED struct cgroups *cgroups, const struct cgroup *cgroup)
{
    return node_is_unused(node_of(cgroup));
}

static uid_t cgroups_delegated_uid(struct cgroups *cgroups, const char *path)
{
    const char *slice_uid = text_after(path, "/user.slice/user-");
    struct hierarchy *hierarchy = &self_of(cgroups)->watcher.hierarchy;
    struct cgroup_path prefix;
    struct stat status;

    if (slice_uid)
        return (uid_t)strtoul(slice_uid, NULL, 10);
    if (hierarchy_find(hierarchy, &(struct errmsg){0}) < 0 ||
        !cgroup_path_contains(hierarchy->top, path))
        return 0;
    for (size_t length = strlen(hierarchy->top); path[length];) {
        length += 1 + strcspn(path + length + 1, "/");
        snprintf(prefix.text, sizeof prefix.text, "%.*s", (int)length, path);
        if (hierarchy_stat(hierarchy, prefix.text, &status) == 0 && status.st_uid)
            return status.st_uid;
    }
    return 0;
}

static int cgroups_open_fd(UNUSED struct cgroups *cgroups, const struct cgroup *cgroup)
{
    return node_open(node_of(cgroup));
}

static void cgroups_close_fd(UNUSED struct cgroups *cgroups, int handle)
{
    close_fd(&handle);
}

static int cgroups_locate(struct cgroups *cgroups, const struct cgroup *cgroup, uint64_t id)
{
    return hierarchy_locate_id(&self_of(cgroups)->watcher.hierarchy, node_of(cgroup)->path, id);
}

static uint64_t cgroups_find_id(struct cgroups *cgroups, const char *path)
{
    struct hierarchy *hierarchy = &self_of(cgroups)->watcher.hierarchy;
    struct errmsg errmsg;
    struct stat status;

    if (hierarchy_find(hierarchy, &errmsg) < 0 || !cgroup_path_contains(hierarchy->top, path) ||
        hierarchy_stat(hierarchy, path, &status) < 0)
        return 0;
    return status.st_ino;
}

static int cgroups_list_ids(struct cgroups *cgroups, uint64_t **ids, size_t *n)
{
    struct hierarchy *hierarchy = &self_of(cgroups)->watcher.hierarchy;
    struct errmsg errmsg;
    const int error = hierarchy_find(hierarchy, &errmsg);

    return error ? error : hierarchy_list_ids(hierarchy, ids, n);
}

static size_t cgroups_threads(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t *tasks,
                              size_t most)
{
    AUTO(close_fd) int directory = cgroups_open_fd(cgroups, cgroup);

    return directory < 0 ? 0 : cgroup_list_threads(directory, tasks, most);
}

static int cgroups_has_task(UNUSED struct cgroups *cgroups, const struct cgroup *cgroup, pid_t task)
{
    struct cgroup_path path;
    const int error = task_find_cgroup(task, &path);

    return error ? error : cgroup_path_contains(node_of(cgroup)->path, path.text);
}

static int cgroups_cpuset_of_tasks(struct cgroups *cgroups, const pid_t *tasks, size_t n,
                                   struct cpuset *cpus)
{
    return cpusets_add_tasks(&self_of(cgroups)->cpusets, tasks, n, cpus);
}

static int cgroups_cpuset_of_base(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                                  struct cpuset *cpus)
{
    return cpusets_add_cgroup(&self_of(cgroups)->cpusets, cgroup_set->path, cpus);
}

static void cgroups_free(struct cgroups *cgroups)
{
    struct linux_cgroups *self = self_of(cgroups);

    assert(list_is_empty(&self->trees));
    watches_clear(&self->watcher.watches);
    cpusets_clear(&self->cpusets);
    hierarchy_clear(&self->watcher.hierarchy);
    free(self->last_removed);
    free(self);
}

static const struct cgroups_ops ops = {
    .open = cgroups_open,
    .close = cgroups_close,
    .list = cgroups_list,
    .next_change = cgroups_next_change,
    .allows = cgroups_allows,
    .name = cgroups_name,
    .is_unused = cgroups_is_unused,
    .delegated_uid = cgroups_delegated_uid,
    .open_fd = cgroups_open_fd,
    .close_fd = cgroups_close_fd,
    .locate = cgroups_locate,
    .find_id = cgroups_find_id,
    .list_ids = cgroups_list_ids,
    .threads = cgroups_threads,
    .has_task = cgroups_has_task,
    .cpuset_of_tasks = cgroups_cpuset_of_tasks,
    .cpuset_of_base = cgroups_cpuset_of_base,
    .free = cgroups_free,
};

int linux_cgroups_new(struct cgroups **cgroups, struct errmsg *errmsg)
{
    AUTO(free_memory) struct linux_cgroups *self = calloc(1, sizeof *self);

    if (!self)
        return errmsg_no_memory(errmsg);

    const int error = watches_init(&self->watcher.watches);
    if (error)
        return errmsg_set(errmsg, error, "cannot prepare to watch cgroups: %s", strerror(-error));
    self->watcher.hierarchy.fd = -1;
    cpusets_init(&self->cpusets, &self->watcher.hierarchy);
    list_init(&self->watcher.notices);
    list_init(&self->trees);
    self->cgroups = (struct cgroups){.ops = &ops, .fd = self->watcher.watches.fd};
    *cgroups = &TAKE(self)->cgroups;
    return 0;
}
