/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/metric_set.h"

#include <errno.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/stat/tool_rows.h"

void metric_set_init(struct metric_set *set)
{
    *set = (struct metric_set){
        .table = {
            {"metrics", "NAMES", "compute these metrics or metric groups; may be repeated",
             .letter = 'M', .list = &set->names},
            {"topdown", NULL, "print the top-down metrics; implies --metric-only",
             .on = &set->topdown},
            {"td-level", "N", "the level of --topdown", .number = &set->topdown_level, .max = 9},
            {"metric-only", NULL, "print a line of metrics, and no counts", .on = &set->only},
            {"no-metric-only", NULL, "print the counts too", .on = &set->not_only},
            {"metric-no-group", NULL, "do not count a metric's events together",
             .on = &set->no_group},
            {"metric-no-merge", NULL, "share no events between metrics", .on = &set->no_merge},
            {"metric-no-threshold", NULL, "no effect: thresholds are never computed",
             .on = &set->ignored},
        }};
}

void metric_set_clear(struct metric_set *set)
{
    pmuc_snapshot_free(set->snapshot);
    free(set->items);
    free(set->names);
}

/* Returns whether -G gives some events another cgroup than the rest, or gives them none. */
static bool target_divides_events(const struct target_options *target)
{
    const struct flag_uses *uses = &target->cgroups;

    return uses->count > 1 || (uses->count == 1 &&
                               (strchr(uses->items->value, ',') ||
                                (target->events && uses->items->offset != strlen(target->events))));
}

int metric_set_resolve(struct metric_set *set, const struct target_options *target,
                       const char *standing)
{
    set->topdown |= set->topdown_level > 0;
    set->only = (set->only || set->topdown) && !set->not_only;
    if (set->topdown)
        comma_append(&set->names, "TopdownL%d", set->topdown_level ? (int)set->topdown_level : 1);
    if (set->names && standing)
        return fail_with(-EINVAL, "--attach gives the metrics that the lease's configuration "
                                  "names, so it cannot be combined with -M or --topdown");
    if (set->names && target->rewrite.no_merge)
        return fail_with(-EINVAL, "a metric needs each event's sum over its PMUs, so -M and "
                                  "--topdown cannot be combined with --no-merge");
    /* Beside -e, the events of -M come last, and a list of cgroups does not reach them. */
    if ((set->names ? !target->events : set->only) && target_divides_events(target))
        return fail_with(-EINVAL,
                         "-G would divide the metrics' events between cgroups; give it one "
                         "name after every -e, or use --for-each-cgroup");
    return 0;
}

/* With --cputype, each name gets that core type in front. The caller frees the result. */
static char *metric_set_qualify(const struct metric_set *set, const char *core_type)
{
    const char *name = set->names;
    char *names = NULL;

    do {
        const int length = (int)strcspn(name, ",");

        if (core_type && !memchr(name, '/', (size_t)length))
            comma_append(&names, "cpu_%s/%.*s", core_type, length, name);
        else
            comma_append(&names, "%.*s", length, name);
        name += length;
    } while (*name++);
    return names;
}

void metric_set_take(struct metric_set *set, struct pmuc_snapshot *snapshot)
{
    struct pmuc_metric metric;

    set->snapshot = snapshot;
    while (pmuc_snapshot_metric(snapshot, set->count, &metric) > 0)
        ARRAY_APPEND(set->items, set->count, metric);
}

int metric_set_fetch(struct metric_set *set, struct pmuc_conn *conn,
                     const struct target_options *target, const char *standing, char **events)
{
    const bool counts_all =
        target->scope == PMUC_SYSTEM && !target->cpus && !target_has_cgroups(target);
    const uint32_t flags = (set->no_group || target->lease.pinned ? PMUC_METRIC_NO_GROUP : 0U) |
                           (set->no_merge ? PMUC_METRIC_NO_MERGE : 0U) |
                           (counts_all ? PMUC_METRIC_WHOLE_CORES : 0U);
    struct pmuc_snapshot *snapshot;

    if (!set->names && !standing)
        return 0;

    char *names = standing ? NULL : metric_set_qualify(set, target->rewrite.cputype);
    const int result = pmuc_get_metrics(conn, standing ? standing : names,
                                        standing ? PMUC_METRIC_STANDING : flags, &snapshot);
    free(names);
    if (result < 0)
        return print_if_failed(result);
    metric_set_take(set, snapshot);
    if (!standing && set->count > 0)
        comma_append(events, "%s", set->items->events);
    return 0;
}

void metric_set_add_usage(struct metric_set *set, const struct rusage *usage)
{
    if (!usage)
        return;
    set->user_seconds += (double)timeval_ns(usage->ru_utime) / 1e9;
    set->system_seconds += (double)timeval_ns(usage->ru_stime) / 1e9;
    set->runs++;
}

const char *metric_set_find_unsupported(const struct metric_set *set)
{
    for (size_t m = 0; m < set->count; m++)
        if (*set->items[m].note)
            return set->items[m].name;
    return NULL;
}
