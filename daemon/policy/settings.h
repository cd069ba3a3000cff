/* SPDX-License-Identifier: MIT */
/* The parsed configuration. daemon/config/ fills it in from the files. */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/events/metric_plan.h"
#include "daemon/policy/rights.h"
#include "pmuclient.h"

struct headroom {
    struct cpuset cpus;
    unsigned counters;
};

struct pool_settings {
    char name[64];             /* a pool's, or "core" for every core PMU */
    unsigned counters;         /* overrides the measurement unless it is 0 */
    unsigned flexible_reserve; /* counters that pins and holds may not take */
    struct headroom *headroom;
    size_t n_headroom;
};

struct word_list {
    char **words;
    size_t n;
};

struct id_list {
    id_t *ids;
    size_t n;
};

/* A client matches a rule if it is in every list that the rule gives. */
struct rule {
    bool has_users, has_groups; /* a name that does not exist leaves a list empty */
    struct id_list users, groups;
    struct word_list cgroups; /* fnmatch patterns for the client's v2 cgroup, or one above */

    unsigned allow, deny;      /* enum right */
    struct word_list readable; /* fnmatch patterns for [lease] names that the client may read */
    unsigned sets;             /* a bit for each enum limit that the rule gives */
    int64_t limits[LIMITS];
};

/* A standing lease is one that the configuration names and the broker owns. */
struct standing {
    char *origin; /* "FILE:LINE", for messages */
    /*
     * In this request, `label` is the lease's name, and the scope is CPUs or a cgroup pattern.
     * `cgroup` is the only string that is NULL.
     */
    struct pmuc_request request;
    char *metrics; /* names with commas between them, or NULL */
};

/* The free counters are left unknown, so that the same settings always give the same events. */
static inline struct metric_request standing_metric_request(const struct standing *standing)
{
    const struct pmuc_request *request = &standing->request;
    const bool counts_all = request->scope == PMUC_SYSTEM && !*request->cpus;

    return (struct metric_request){.names = standing->metrics,
                                   .flags =
                                       (request->mode == PMUC_PINNED ? PMUC_METRIC_NO_GROUP : 0U) |
                                       (counts_all ? PMUC_METRIC_WHOLE_CORES : 0U)};
}

enum cgroup_method {
    CGROUPS_AUTO,   /* BPF if it loads and the events fit, else the kernel's cgroup events */
    CGROUPS_KERNEL, /* always the kernel's events */
};

enum rotation_interval {
    ROTATION_AUTO,   /* perf_event_mux_interval_ms is set to 1 while that helps a lease */
    ROTATION_KERNEL, /* the broker never changes perf_event_mux_interval_ms */
};

struct settings {
    struct cpuset excluded_cpus;
    double slice_budget; /* the fraction of each sliced CPU that slicing may cost */
    enum rotation_interval rotation_interval;
    enum cgroup_method cgroup_method;
    struct pool_settings *pools;
    size_t n_pools;

    struct rule defaults; /* matches every client, and amends the built-in defaults */
    struct rule *rules;   /* later ones override earlier ones */
    size_t n_rules;

    struct event_alias *aliases;
    size_t n_aliases;
    struct event_alias *metrics; /* each key of [metrics], with its value */
    size_t n_metrics;
    struct standing *standing;
    size_t n_standing;

    /* These take effect at the start only. */
    char *user;              /* the user to run as; NULL means "pmubroker" if that exists */
    bool no_tracepoints;     /* lets the broker drop CAP_DAC_READ_SEARCH */
    bool kernel_breakpoints; /* makes the broker keep CAP_SYS_ADMIN */
    bool enforces_ownership;
};

#define SETTINGS_DEFAULT ((struct settings){.slice_budget = 0.01})
