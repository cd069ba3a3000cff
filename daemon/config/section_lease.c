/* SPDX-License-Identifier: MIT */
/* [lease NAME] */
#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/config/sections.h"
#include "daemon/config/value.h"
#include "daemon/pmu/linux/pattern.h"
#include "proto/request.h"

enum {
    EVENTS_TEXT_MAX = 32768, /* as for a client's request */
    FLEXIBLE = 1 << PMUC_FLEXIBLE,
    PINNED = 1 << PMUC_PINNED,
    HOLD = 1 << PMUC_HOLD,
};

static struct standing *loading_standing(const struct loading *loading)
{
    return &loading->settings->standing[loading->visit->index];
}

static struct pmuc_request *loading_request(const struct loading *loading)
{
    return &loading_standing(loading)->request;
}

static int text_replace(const char **text, const char *value, struct errmsg *errmsg)
{
    free((char *)*text);
    *text = strdup(value);
    return *text ? 0 : errmsg_no_memory(errmsg);
}

static int set_events(struct loading *loading, char *value)
{
    struct pmuc_request *request = loading_request(loading);
    const size_t used = strlen(request->events);
    const bool needs_comma = used > 0 && request->events[used - 1] != ',';
    char *joined;

    if (used + needs_comma + strlen(value) > EVENTS_TEXT_MAX)
        return errmsg_set(loading->errmsg, -E2BIG,
                          "the list is longer than %d bytes; split the lease", EVENTS_TEXT_MAX);
    if (asprintf(&joined, "%s%s%s", request->events, needs_comma ? "," : "", value) < 0)
        return errmsg_no_memory(loading->errmsg);
    free((char *)request->events);
    request->events = joined;
    return 0;
}

static int request_add_cgroup(struct pmuc_request *request, const char *path, struct errmsg *errmsg)
{
    static const char mount[] = "/sys/fs/cgroup";
    const char *before = request->cgroup_pattern;
    char *joined;

    if (strncmp(path, mount, strlen(mount)) == 0)
        return errmsg_set(errmsg, -EINVAL,
                          "'%.80s' is not a path from the root cgroup, such as /system.slice/*; "
                          "leave out %s",
                          path, mount);
    if (strstr(path, " /"))
        return errmsg_set(errmsg, -EINVAL, "put a comma between the paths in '%.80s'", path);
    if (asprintf(&joined, "%s%s%s", before, *before ? "," : "", path) < 0)
        return errmsg_no_memory(errmsg);
    free((char *)before);
    request->cgroup_pattern = joined;
    request->scope = PMUC_CGROUP;
    return strlen(joined) > PATTERN_TEXT_MAX ? pattern_check(joined, errmsg) : 0;
}

/* An escaped comma divides items too, and joining them puts it back. */
static int set_cgroups(struct loading *loading, char *value)
{
    struct items items = {0};
    char *path;
    int found;

    items.rest = value;
    while ((found = items_next(&items, &path, loading->errmsg)) > 0) {
        const int error = request_add_cgroup(loading_request(loading), path, loading->errmsg);

        if (error)
            return error;
    }
    return found ? found : pattern_check(loading_request(loading)->cgroup_pattern, loading->errmsg);
}

static int set_mode(struct loading *loading, char *value)
{
    const int mode =
        value_choose(value, mode_names, COUNT_OF(mode_names), "a mode", loading->errmsg);

    if (mode < 0)
        return mode;
    loading_request(loading)->mode = (enum pmuc_mode)mode;
    return 0;
}

/* In one spelling, so that a reload can tell that nothing has changed. */
static int set_cpus(struct loading *loading, char *value)
{
    struct cpuset_text text;
    struct cpuset cpus;
    const int error = value_cpus(value, &cpus, loading->errmsg);

    return error ? error
                 : text_replace(&loading_request(loading)->cpus, cpuset_format(&cpus, &text),
                                loading->errmsg);
}

static int loading_set_flag(struct loading *loading, const char *value, enum pmuc_request_flag flag)
{
    bool on = false;
    const int error = value_switch(value, &on, loading->errmsg);

    if (on)
        loading_request(loading)->flags |= flag;
    return error;
}

static int set_per_cpu(struct loading *loading, char *value)
{
    return loading_set_flag(loading, value, PMUC_PER_CPU);
}

static int set_preemptible(struct loading *loading, char *value)
{
    return loading_set_flag(loading, value, PMUC_PREEMPTIBLE);
}

static int set_priority(struct loading *loading, char *value)
{
    int64_t number;
    const int error = value_integer(value, INT32_MIN, INT32_MAX, &number, loading->errmsg);

    if (!error)
        loading_request(loading)->priority = (int32_t)number;
    return error;
}

static int count_parse(const char *text, int64_t min, int64_t max, uint32_t *count,
                       struct errmsg *errmsg)
{
    int64_t number;
    const int error = value_integer(text, min, max, &number, errmsg);

    if (!error)
        *count = (uint32_t)number;
    return error;
}

static int set_weight(struct loading *loading, char *value)
{
    return count_parse(value, 1, REQUEST_WEIGHT_MAX, &loading_request(loading)->weight,
                       loading->errmsg);
}

static int set_min_share(struct loading *loading, char *value)
{
    value_cut_percent(value);
    return count_parse(value, 0, 100, &loading_request(loading)->min_share, loading->errmsg);
}

static int set_counters(struct loading *loading, char *value)
{
    uint32_t *counters = &loading_request(loading)->hold_counters;

    *counters = PMUC_HOLD_ALL;
    if (value_is(value, "all") ||
        count_parse(value, 1, CONFIG_COUNTERS_MAX, counters, loading->errmsg) == 0)
        return 0;
    errmsg_append(loading->errmsg, ", or 'all'");
    return -EINVAL;
}

static int set_pmu(struct loading *loading, char *value)
{
    const int error = value_check_name(value, loading->errmsg);

    return error ? error
                 : text_replace(&loading_request(loading)->hold_pmu,
                                value_is(value, "core") ? "core" : value, loading->errmsg);
}

static int standing_open(struct loading *loading)
{
    struct settings *settings = loading->settings;

    if (!ARRAY_GROW(settings->standing, settings->n_standing))
        return errmsg_no_memory(loading->errmsg);
    loading->visit->index = settings->n_standing++;

    struct standing *standing = loading_standing(loading);
    struct pmuc_request *request = &standing->request;
    standing->origin = NULL;
    *request = PMUC_REQUEST(.scope = PMUC_SYSTEM, .flags = PMUC_WAIT, .events = strdup(""),
                            .cpus = strdup(""), .hold_pmu = strdup(""),
                            .cgroup_pattern = strdup(""), .label = strdup(loading->visit->name));
    return request->events && request->cpus && request->hold_pmu && request->cgroup_pattern &&
                   request->label
               ? 0
               : errmsg_no_memory(loading->errmsg);
}

static int standing_check_mode(struct loading *loading)
{
    const struct pmuc_request *request = loading_request(loading);
    const struct {
        const char *key;
        bool is_given;
        unsigned modes;
        const char *wanted;
    } needs[] = {
        {"events", *request->events, FLEXIBLE | PINNED, "flexible or pinned"},
        {"cgroups", *request->cgroup_pattern, FLEXIBLE | PINNED, "flexible or pinned"},
        {"per_cpu", request->flags & PMUC_PER_CPU, FLEXIBLE | PINNED, "flexible or pinned"},
        {"preemptible", request->flags & PMUC_PREEMPTIBLE, PINNED, "pinned"},
        {"weight", request->weight, FLEXIBLE, "flexible"},
        {"min_share", request->min_share, FLEXIBLE, "flexible"},
        {"counters", request->hold_counters, HOLD, "hold"},
        {"pmu", *request->hold_pmu, HOLD, "hold"},
    };

    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        if (needs[i].is_given && !(needs[i].modes & (1U << request->mode))) {
            loading->line = loading_key_line(loading, needs[i].key);
            return errmsg_set(loading->errmsg, -EINVAL,
                              "%s needs mode = %s, and the mode of [lease %s] is %s", needs[i].key,
                              needs[i].wanted, request->label, mode_name(request->mode));
        }
    }
    return 0;
}

static int standing_close(struct loading *loading)
{
    struct standing *standing = loading_standing(loading);
    const bool is_hold = standing->request.mode == PMUC_HOLD;
    const int error = standing_check_mode(loading);

    if (error)
        return error;
    if (!loading_key_line(loading, is_hold ? "counters" : "events"))
        return errmsg_set(loading->errmsg, -EINVAL, "[lease %s] needs %s", standing->request.label,
                          is_hold ? "counters = N, or all" : "events");

    /* The line that the machine may yet find fault with. */
    const unsigned line = loading_key_line(loading, is_hold ? "pmu" : "events");
    standing->origin = loading_origin(loading, line ? line : loading->visit->line);
    return standing->origin ? 0 : errmsg_no_memory(loading->errmsg);
}

int standing_check_cpus(const struct settings *settings, struct errmsg *errmsg)
{
    for (size_t i = 0; i < settings->n_standing; i++) {
        const struct standing *standing = &settings->standing[i];
        struct cpuset_text text;
        struct cpuset cpus;

        cpuset_parse(&cpus, standing->request.cpus);
        cpuset_intersect(&cpus, &settings->excluded_cpus);
        if (!cpuset_is_empty(&cpus))
            return errmsg_set(
                errmsg, -EINVAL,
                "%s: [lease %s] has CPUs that are in exclude_cpus (%.200s); take them "
                "out of one list",
                standing->origin, standing->request.label, cpuset_format(&cpus, &text));
    }
    return 0;
}

void standing_clear(struct standing *standing)
{
    free(standing->origin);
    free((char *)standing->request.events);
    free((char *)standing->request.cpus);
    free((char *)standing->request.label);
    free((char *)standing->request.hold_pmu);
    free((char *)standing->request.cgroup_pattern);
}

static const struct key keys[] = {
    {"events", .set = set_events, .flags = KEY_REPEATS},
    {"mode", .set = set_mode},
    {"cpus", .set = set_cpus},
    {"cgroups", .set = set_cgroups, .flags = KEY_LIST},
    {"per_cpu", .set = set_per_cpu},
    {"preemptible", .set = set_preemptible},
    {"priority", .set = set_priority},
    {"weight", .set = set_weight},
    {"min_share", .set = set_min_share},
    {"counters", .set = set_counters},
    {"pmu", .set = set_pmu},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "a visit has a line for each key");

const struct section lease_section = {
    .name = "lease",
    .is_named = true,
    .is_unique = true,
    .keys = keys,
    .n_keys = COUNT_OF(keys),
    .open = standing_open,
    .close = standing_close,
};
