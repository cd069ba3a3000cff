/* SPDX-License-Identifier: MIT */
#include "client/cli/common/status_view.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/cgroup_name.h"
#include "proto/cpuset.h"

#define NAME_OF(names, value) ((size_t)(value) < COUNT_OF(names) ? (names)[value] : "unknown")

static bool lease_is_queued(const struct pmuc_lease_info *lease)
{
    return strcmp(lease->state, "queued") == 0;
}

static int lease_compare(const void *left, const void *right)
{
    const struct pmuc_lease_info *a = left, *b = right;

    if (lease_is_queued(a) != lease_is_queued(b))
        return lease_is_queued(a) ? 1 : -1;
    if (lease_is_queued(a) && a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static bool lease_uses(const struct pmuc_lease_info *lease, const char *pool)
{
    for (const char *name = lease->pools; *name; name += *name == ',') {
        size_t length = strcspn(name, ",");

        if (length == strlen(pool) && memcmp(name, pool, length) == 0)
            return true;
        name += length;
    }
    return false;
}

/* Returns the CPUs of `pool` on which the lease has counters. */
static struct cpuset lease_cpus_in(const struct pmuc_lease_info *lease,
                                   const struct pmuc_pool_info *pool)
{
    struct cpuset cpus = {0};

    if (lease_uses(lease, pool->name) && (pool->pinned || pool->flexible))
        cpuset_parse(&cpus, lease->cpus);
    return cpus;
}

/* Makes a row of the CPUs in `left` that have the same holders as `cpu`, and removes them. */
static void status_view_add_row(struct status_view *view, const struct pmuc_pool_info *pool,
                                const struct cpuset *lease_cpus, int cpu, struct cpuset *left)
{
    struct cpuset alike = *left;
    struct cpuset_text text;
    char *holders = exit_if_null(strdup(""));

    for (size_t i = 0; i < view->n_granted; i++) {
        if (cpuset_has(&lease_cpus[i], cpu)) {
            cpuset_intersect(&alike, &lease_cpus[i]);
            comma_append(&holders, "%" PRIu64, view->leases[i].id);
        } else {
            cpuset_subtract(&alike, &lease_cpus[i]);
        }
    }
    cpuset_subtract(left, &alike);
    ARRAY_APPEND(view->rows, view->n_rows,
                 (struct status_view_row){*pool, exit_if_null(strdup(cpuset_format(&alike, &text))),
                                          holders});
}

/* The broker lists a pool's entries together, but not in order of CPU. */
static int row_compare(const void *left, const void *right)
{
    const struct status_view_row *a = left, *b = right;

    return (int)(strtol(a->cpus, NULL, 10) - strtol(b->cpus, NULL, 10));
}

static void status_view_sort_rows(struct status_view *view)
{
    for (size_t first = 0, end = 0; first < view->n_rows; first = end) {
        while (end < view->n_rows &&
               strcmp(view->rows[end].pool.name, view->rows[first].pool.name) == 0)
            end++;
        qsort(view->rows + first, end - first, sizeof *view->rows, row_compare);
    }
}

void status_view_make(struct status_view *view, const struct pmuc_snapshot *status)
{
    struct pmuc_lease_info lease;
    struct pmuc_pool_info pool;

    *view = (struct status_view){0};
    while (pmuc_snapshot_lease(status, view->n_leases, &lease) > 0) {
        ARRAY_APPEND(view->leases, view->n_leases, lease);
        view->n_granted += !lease_is_queued(&lease);
    }
    if (view->n_leases)
        qsort(view->leases, view->n_leases, sizeof lease, lease_compare);

    struct cpuset *lease_cpus = exit_if_null(calloc(view->n_granted + 1, sizeof *lease_cpus));
    for (size_t p = 0; pmuc_snapshot_pool(status, p, &pool) > 0; p++) {
        struct cpuset left;

        cpuset_parse(&left, pool.cpus);
        for (size_t i = 0; i < view->n_granted; i++)
            lease_cpus[i] = lease_cpus_in(&view->leases[i], &pool);
        cpuset_each(cpu, &left)
            status_view_add_row(view, &pool, lease_cpus, cpu, &left);
    }
    free(lease_cpus);
    status_view_sort_rows(view);
}

void status_view_clear(struct status_view *view)
{
    for (size_t i = 0; i < view->n_rows; i++) {
        free(view->rows[i].cpus);
        free(view->rows[i].holders);
    }
    free(view->rows);
    free(view->leases);
    *view = (struct status_view){0};
}

uint64_t status_view_total(const struct pmuc_snapshot *status, const char *name)
{
    struct pmuc_total total;

    for (size_t i = 0; pmuc_snapshot_total(status, i, &total) > 0; i++)
        if (strcmp(total.name, name) == 0)
            return total.value;
    return 0;
}

const char *status_view_scope(const struct pmuc_lease_info *lease)
{
    static const char *const scopes[] = {[PMUC_PROCESS] = "process",
                                         [PMUC_THREAD] = "thread",
                                         [PMUC_SYSTEM] = "system",
                                         [PMUC_CGROUP] = "cgroup"};

    return NAME_OF(scopes, lease->scope);
}

const char *status_view_lifetime(const struct pmuc_lease_info *lease)
{
    static const char *const lifetimes[] = {[PMUC_OWNER] = "owner",
                                            [PMUC_FAMILY] = "family",
                                            [PMUC_STANDING] = "standing",
                                            [PMUC_DETACHED] = "detached"};

    return NAME_OF(lifetimes, lease->lifetime);
}

char *status_view_target(const struct pmuc_lease_info *lease)
{
    const int pattern_max = 40; /* a pattern made from a regex may list every cgroup */
    const char *scope = status_view_scope(lease);
    const char *via = *lease->cgroup_method ? " via " : "";

    if (*lease->cgroup_pattern)
        return xasprintf("cgroups %.*s%s in %s (%" PRIu32 ")%s%s", pattern_max,
                         lease->cgroup_pattern,
                         strlen(lease->cgroup_pattern) > (size_t)pattern_max ? "..." : "",
                         lease->cgroup, lease->cgroups, via, lease->cgroup_method);
    if (lease->scope == PMUC_CGROUP) {
        char *cgroup = cgroup_describe(lease->cgroup_labels, lease->cgroup);
        char *target = xasprintf("%s %s%s%s", scope, cgroup, via, lease->cgroup_method);

        free(cgroup);
        return target;
    }
    if (lease->target)
        return xasprintf("%s %d", scope, lease->target);
    return xasprintf("%s", scope);
}

char *status_view_command(const struct pmuc_lease_info *lease)
{
    char *place = cgroup_describe(lease->owner_labels, "");
    char *command = xasprintf("%s%s%s", lease->command, *place ? " in " : "", place);

    free(place);
    return command;
}
