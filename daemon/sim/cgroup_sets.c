/* SPDX-License-Identifier: MIT */
#include "daemon/sim/cgroup_sets.h"

#include <errno.h>
#include <limits.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/pattern.h"
#include "daemon/sim/cgroup.h"

struct sim_cgroups {
    struct cgroups cgroups;
    struct sim *sim;
    struct list sets;
    struct cgroup *last_removed; /* must stay valid until the next call of next_change() */
};

struct sim_cgroup_set {
    struct cgroup_set cgroup_set;
    struct list link;
    struct cgroup_set_spec spec; /* owns its `confined_to`, and has no `pattern` */
    struct pattern pattern;
    const struct sim_cgroup *base; /* NULL once its removal has been reported */
    struct cgroup **members;
    size_t n_members;
    uint64_t last_seen; /* cgroups up to this id have been matched against the pattern */
    bool was_reopened;  /* so it may have members past `last_seen` */
};

static struct sim_cgroups *self_of(struct cgroups *cgroups)
{
    return CONTAINER_OF(cgroups, struct sim_cgroups, cgroups);
}

static struct sim_cgroup_set *set_of(struct cgroup_set *cgroup_set)
{
    return CONTAINER_OF(cgroup_set, struct sim_cgroup_set, cgroup_set);
}

/* Returns the part of `path` below `top`: "" for `top` itself, and NULL for a path outside it. */
static const char *path_below(const char *top, const char *path)
{
    const size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);

    if (!*top || strncmp(top, path, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

/* Returns the outermost existing cgroup on `path` that `uid` owns. A `uid` of -1 matches every
 * owner but root. */
static const struct sim_cgroup *find_owned_ancestor(const struct sim *sim, const char *path,
                                                    uid_t uid)
{
    for (size_t c = 0; c < sim->n_cgroups; c++) {
        const struct sim_cgroup *cgroup = sim->by_cgroup_id[c];

        if (!cgroup->is_removed && (uid == (uid_t)-1 ? cgroup->owner != 0 : cgroup->owner == uid) &&
            path_below(cgroup->cgroup.name, path))
            return cgroup;
    }
    return NULL;
}

static bool spec_allows(const struct sim *sim, const struct cgroup_set_spec *spec, const char *path)
{
    return (!spec->confined_to || path_below(spec->confined_to, path)) &&
           (!spec->checked || find_owned_ancestor(sim, path, spec->uid));
}

/* Returns the name that `path` has in the set, or NULL if the set would not include it. */
static const char *set_match(const struct sim *sim, const struct sim_cgroup_set *set,
                             const char *path)
{
    const char *name = path_below(set->cgroup_set.path, path);
    struct pattern_match match;
    char components[PATH_MAX];

    if (!name || !spec_allows(sim, &set->spec, path))
        return NULL;
    snprintf(components, sizeof components, "%s", name);
    pattern_match_base(&set->pattern, &match);
    for (char *rest = *name ? components : NULL; rest;) {
        const struct pattern_match parent = match;

        if (!pattern_match_child(&set->pattern, &parent, strsep(&rest, "/"), &match))
            return NULL;
    }
    if (!match.matches)
        return NULL;
    return *name ? name : "/";
}

/* Returns NULL when out of memory. */
static struct cgroup *set_add(const struct sim *sim, struct sim_cgroup_set *set,
                              const struct sim_cgroup *found, const char *name)
{
    struct cgroup *member = malloc(sizeof *member);

    if (!member || !ARRAY_GROW(set->members, set->n_members)) {
        free(member);
        return NULL;
    }
    *member = found->cgroup;
    member->name = name;
    member->has_broker = cgroup_contains(member, &sim->broker_task.cgroup->cgroup);
    return set->members[set->n_members++] = member;
}

static bool set_has(const struct sim_cgroup_set *set, uint64_t id)
{
    for (size_t m = 0; m < set->n_members; m++)
        if (set->members[m]->id == id)
            return true;
    return false;
}

/* Finds the set's next new cgroup, and adds it. Returns false once all have been seen. */
static bool set_next_created(const struct sim *sim, struct sim_cgroup_set *set,
                             struct cgroup_change *change)
{
    while (set->last_seen < sim->n_cgroups) {
        const struct sim_cgroup *found = sim_cgroup_at(sim, ++set->last_seen);
        const char *name = cgroup_contains(&set->base->cgroup, &found->cgroup)
                               ? set_match(sim, set, found->cgroup.name)
                               : NULL;

        if (!name || (set->was_reopened && set_has(set, found->cgroup.id)))
            continue;
        *change = (struct cgroup_change){CGROUP_SET_MISSED, &set->cgroup_set, NULL};
        if (found->is_removed)
            return true;

        change->cgroup = set_add(sim, set, found, name);
        change->kind = change->cgroup ? CGROUP_ADDED : CGROUP_SET_OVERFLOW;
        return true;
    }
    return false;
}

/* Takes a removed cgroup out of the set, children first. Returns NULL if there is none. */
static struct cgroup *set_take_removed(const struct sim *sim, struct sim_cgroup_set *set)
{
    for (size_t m = set->n_members; m-- > 0;) {
        struct cgroup *member = set->members[m];

        if (!sim_cgroup_at(sim, member->id)->is_removed)
            continue;
        memmove(&set->members[m], &set->members[m + 1],
                (--set->n_members - m) * sizeof(struct cgroup *));
        return member;
    }
    return NULL;
}

static bool cgroups_next_change(struct cgroups *cgroups, struct cgroup_change *change)
{
    struct sim_cgroups *self = self_of(cgroups);

    free(TAKE(self->last_removed));
    list_each(set, &self->sets, struct sim_cgroup_set, link) {
        if (!set->base)
            continue;
        self->last_removed = set_take_removed(self->sim, set);
        if (self->last_removed) {
            *change = (struct cgroup_change){CGROUP_REMOVED, &set->cgroup_set, self->last_removed};
            return true;
        }
        if (set_next_created(self->sim, set, change))
            return true;
        if (set->base->is_removed) {
            set->base = NULL;
            *change = (struct cgroup_change){CGROUP_SET_REMOVED, &set->cgroup_set, NULL};
            return true;
        }
    }
    return false;
}

/* A wildcard skips cgroups that are missing or forbidden, but a plain path gets an error. */
static int set_check_named(const struct sim *sim, const struct sim_cgroup_set *set,
                           const struct pattern_path *named, struct errmsg *errmsg)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", set->cgroup_set.path);
    for (unsigned p = 0; p < named->n_parts; p++) {
        const size_t length = strlen(path);

        snprintf(path + length, sizeof path - length, "%s%s", length > 1 ? "/" : "",
                 named->parts[p].text);
    }
    if (sim_cgroup_find(sim, path) < 0)
        return set->spec.may_be_absent
                   ? 0
                   : errmsg_set(errmsg, -ENOENT, "there is no cgroup '%.400s'", path);
    if (!spec_allows(sim, &set->spec, path))
        return errmsg_set(errmsg, -EACCES,
                          "counting the cgroup '%.400s' needs the right 'any-cgroup'", path);
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    const struct cgroup *const *first = a, *const *second = b;

    return strcmp((*first)->name, (*second)->name);
}

/* The set needs cgroups_close() even on failure. */
static int set_init(struct sim *sim, struct sim_cgroup_set *set, const struct sim_cgroup *base,
                    const struct cgroup_set_spec *spec, struct errmsg *errmsg)
{
    set->cgroup_set = (struct cgroup_set){.path = base->cgroup.name, .sees_root = true};
    set->base = base;
    list_append(&self_of(sim->cgroups)->sets, &set->link);
    sim->stats.cgroup_references++;
    set->spec = *spec;
    set->spec.pattern = NULL;
    set->spec.confined_to = spec->confined_to ? strdup(spec->confined_to) : NULL;
    if (spec->confined_to && !set->spec.confined_to)
        return errmsg_no_memory(errmsg);
    return pattern_parse(&set->pattern, spec->pattern, errmsg);
}

static int set_fill(const struct sim *sim, struct sim_cgroup_set *set, struct errmsg *errmsg)
{
    int error = 0;

    for (size_t p = 0; !error && p < set->pattern.n_paths; p++)
        if (!set->pattern.paths[p].is_wild)
            error = set_check_named(sim, set, &set->pattern.paths[p], errmsg);
    for (struct cgroup_change change; !error && set_next_created(sim, set, &change);)
        if (change.kind == CGROUP_SET_OVERFLOW)
            error = errmsg_no_memory(errmsg);
    if (set->n_members)
        qsort(set->members, set->n_members, sizeof(struct cgroup *), compare_names);
    return error;
}

static void cgroups_close(struct cgroups *cgroups, struct cgroup_set *cgroup_set)
{
    struct sim_cgroup_set *set = set_of(cgroup_set);

    self_of(cgroups)->sim->stats.cgroup_references--;
    list_remove(&set->link);
    for (size_t m = 0; m < set->n_members; m++)
        free(set->members[m]);
    free(set->members);
    pattern_clear(&set->pattern);
    free((char *)set->spec.confined_to);
    free(set);
}

static int cgroups_open(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                        struct cgroup_set **cgroup_set, struct errmsg *errmsg)
{
    struct sim *sim = self_of(cgroups)->sim;
    const struct sim_cgroup *base =
        sim_cgroup_at(sim, spec->fd < 0 ? SIM_ROOT_CGROUP : (uint64_t)spec->fd);
    int error = sim_begin_call(sim);

    if (error)
        return errmsg_set(errmsg, error, "cannot follow the cgroup: %s", strerror(-error));
    if (!base)
        return errmsg_set(errmsg, -EINVAL, "that is not a cgroup v2 directory");
    if (base->is_removed)
        return errmsg_set(errmsg, -ENOENT, "the cgroup has been removed");

    struct sim_cgroup_set *set = calloc(1, sizeof *set);
    if (!set)
        return errmsg_no_memory(errmsg);
    error = set_init(sim, set, base, spec, errmsg);
    if (!error)
        error = set_fill(sim, set, errmsg);
    if (error)
        cgroups_close(cgroups, &set->cgroup_set);
    else
        *cgroup_set = &set->cgroup_set;
    return error;
}

struct sim_cgroup_scan sim_cgroup_set_scan(struct cgroup_set *cgroup_set)
{
    const struct sim_cgroup_set *set = set_of(cgroup_set);

    return (struct sim_cgroup_scan){set->base ? set->base->cgroup.id : 0, set->last_seen};
}

struct cgroup_set *sim_cgroup_set_reopen(struct sim *sim, const struct cgroup_set_spec *spec,
                                         struct sim_cgroup_scan scan)
{
    const struct sim_cgroup *base = sim_cgroup_at(sim, scan.base);
    struct sim_cgroup_set *set = base ? calloc(1, sizeof *set) : NULL;

    if (!set)
        return NULL;
    set->last_seen = scan.last_seen;
    set->was_reopened = true;
    if (set_init(sim, set, base, spec, &(struct errmsg){0}) == 0)
        return &set->cgroup_set;
    cgroups_close(sim->cgroups, &set->cgroup_set);
    return NULL;
}

struct cgroup *sim_cgroup_set_find_again(struct sim *sim, struct cgroup_set *cgroup_set,
                                         uint64_t id)
{
    const struct sim_cgroup *found = sim_cgroup_at(sim, id);
    const char *name = found ? path_below(cgroup_set->path, found->cgroup.name) : NULL;

    return name ? set_add(sim, set_of(cgroup_set), found, *name ? name : "/") : NULL;
}

static size_t cgroups_list(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                           struct cgroup *const **list)
{
    (void)cgroups;
    *list = set_of(cgroup_set)->members;
    return set_of(cgroup_set)->n_members;
}

static bool cgroups_allows(struct cgroups *cgroups, const struct cgroup *cgroup,
                           const struct cgroup_set_spec *spec)
{
    const struct sim *sim = self_of(cgroups)->sim;

    return spec_allows(sim, spec, sim_cgroup_at(sim, cgroup->id)->cgroup.name);
}

static const char *cgroups_name(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                                const char *path)
{
    /*
     * A cgroup created at the base's own path is no member: the real base must have been removed.
     */
    return strcmp(path, cgroup_set->path) == 0
               ? NULL
               : set_match(self_of(cgroups)->sim, set_of(cgroup_set), path);
}

static bool cgroups_is_unused(struct cgroups *cgroups, const struct cgroup *cgroup)
{
    const struct sim *sim = self_of(cgroups)->sim;
    pid_t thread;

    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++)
        if (sim_cgroup_at(sim, cgroup->id)->done[cpu].time)
            return false;
    return !sim_cgroup_threads(sim, (int)cgroup->id, &thread, 1);
}

static uid_t cgroups_delegated_uid(struct cgroups *cgroups, const char *path)
{
    const struct sim_cgroup *delegated =
        find_owned_ancestor(self_of(cgroups)->sim, path, (uid_t)-1);

    return delegated ? delegated->owner : 0;
}

static int cgroups_open_fd(struct cgroups *cgroups, const struct cgroup *cgroup)
{
    struct sim *sim = self_of(cgroups)->sim;
    const int error = sim_begin_call(sim);

    if (error || sim_cgroup_at(sim, cgroup->id)->is_removed)
        return error ? error : -ENOENT;
    sim->stats.cgroup_references++;
    return (int)cgroup->id;
}

static void cgroups_close_fd(struct cgroups *cgroups, int handle)
{
    (void)handle;
    self_of(cgroups)->sim->stats.cgroup_references--;
}

static int cgroups_locate(struct cgroups *cgroups, const struct cgroup *cgroup, uint64_t id)
{
    const struct sim_cgroup *found = sim_cgroup_at(self_of(cgroups)->sim, id);

    if (!found || found->is_removed)
        return LOCATION_GONE;
    return cgroup_contains(cgroup, &found->cgroup) ? LOCATION_INSIDE : LOCATION_OUTSIDE;
}

static uint64_t cgroups_find_id(struct cgroups *cgroups, const char *path)
{
    const struct sim_cgroup *found;

    for (uint64_t id = 1; (found = sim_cgroup_at(self_of(cgroups)->sim, id)); id++)
        if (!found->is_removed && strcmp(found->cgroup.name, path) == 0)
            return id;
    return 0;
}

static int cgroups_list_ids(struct cgroups *cgroups, uint64_t **ids, size_t *n)
{
    const struct sim_cgroup *found;

    for (uint64_t id = 1; (found = sim_cgroup_at(self_of(cgroups)->sim, id)); id++) {
        if (found->is_removed)
            continue;
        if (!ARRAY_GROW(*ids, *n))
            return -ENOMEM;
        (*ids)[(*n)++] = id;
    }
    return 0;
}

static size_t cgroups_threads(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t *tasks,
                              size_t most)
{
    return sim_cgroup_threads(self_of(cgroups)->sim, (int)cgroup->id, tasks, most);
}

static int cgroups_has_task(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t task)
{
    const struct sim_task *found = sim_find_task(self_of(cgroups)->sim, task);

    return found ? cgroup_contains(cgroup, &found->process->cgroup->cgroup) : -ESRCH;
}

/*
 * Adds the CPUs that the cgroup's tasks can reach. The owner of a delegated cgroup can write every
 * cpuset below it, so those set no limit.
 */
static void cpuset_add_bound(struct cpuset *cpus, const struct sim *sim,
                             const struct sim_cgroup *cgroup)
{
    const struct sim_cgroup *delegated = find_owned_ancestor(sim, cgroup->cgroup.name, (uid_t)-1);
    const struct cpuset effective = sim_effective_cpus(sim, delegated ? delegated : cgroup);

    cpuset_unite(cpus, &effective);
}

static int cgroups_cpuset_of_tasks(struct cgroups *cgroups, const pid_t *tasks, size_t n,
                                   struct cpuset *cpus)
{
    const struct sim *sim = self_of(cgroups)->sim;
    int error = -ESRCH;

    for (size_t t = 0; t < n; t++) {
        const struct sim_task *task = sim_find_task(sim, tasks[t]);

        if (!task)
            continue;
        cpuset_add_bound(cpus, sim, task->process->cgroup);
        error = 0;
    }
    return error;
}

static int cgroups_cpuset_of_base(struct cgroups *cgroups, struct cgroup_set *cgroup_set,
                                  struct cpuset *cpus)
{
    const struct sim_cgroup *base = set_of(cgroup_set)->base;

    if (!base || base->is_removed)
        return -ESRCH;
    cpuset_add_bound(cpus, self_of(cgroups)->sim, base);
    return 0;
}

static void cgroups_free(struct cgroups *cgroups)
{
    (void)cgroups;
}

int sim_cgroup_sets_new(struct sim *sim)
{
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
    struct sim_cgroups *self = malloc(sizeof *self);

    if (!self)
        return -ENOMEM;
    *self = (struct sim_cgroups){.cgroups = {.ops = &ops, .fd = -1}, .sim = sim};
    list_init(&self->sets);
    sim->cgroups = &self->cgroups;
    return 0;
}

void sim_cgroup_sets_close(struct sim *sim)
{
    list_each_safe(set, &self_of(sim->cgroups)->sets, struct sim_cgroup_set, link)
        cgroups_close(sim->cgroups, &set->cgroup_set);
}

void sim_cgroup_sets_free(struct sim *sim)
{
    if (!sim->cgroups)
        return;
    struct sim_cgroups *self = self_of(sim->cgroups);

    sim_cgroup_sets_close(sim);
    free(self->last_removed);
    free(self);
}
