/* SPDX-License-Identifier: MIT */
#include "daemon/config/section_lease.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/pattern.h"
#include "proto/request.h"

enum {
    FLEXIBLE = 1 << PMUC_FLEXIBLE,
    PINNED = 1 << PMUC_PINNED,
    HOLD = 1 << PMUC_HOLD,
};

static struct pmuc_request *parser_request(const struct parser *parser)
{
    return &((struct standing *)parser->object)->request;
}

static int text_append(const char **text, bool comma, const char *more, struct errmsg *errmsg)
{
    char *joined;

    if (asprintf(&joined, "%s%s%s", *text, comma ? "," : "", more) < 0)
        return errmsg_no_memory(errmsg);
    free((char *)*text);
    *text = joined;
    return 0;
}

static int set_events(struct parser *parser, char *value)
{
    struct pmuc_request *request = parser_request(parser);
    const size_t used = strlen(request->events);
    const bool needs_comma = used > 0 && request->events[used - 1] != ',';

    if (used + needs_comma + strlen(value) > REQUEST_EVENTS_TEXT_MAX)
        return errmsg_set(parser->errmsg, -E2BIG,
                          "the list is longer than %d bytes; split the lease",
                          REQUEST_EVENTS_TEXT_MAX);
    return text_append(&request->events, needs_comma, value, parser->errmsg);
}

static int add_metric(struct parser *parser, char *name)
{
    struct standing *standing = parser->object;
    const char *names = standing->metrics ? standing->metrics : strdup("");
    const int error = names ? text_append(&names, *names, name, parser->errmsg)
                            : errmsg_no_memory(parser->errmsg);

    standing->metrics = (char *)names;
    return error;
}

/*
 * Adds one item to the cgroup pattern. The parser splits the list even at an escaped comma, but
 * joining the items here puts that comma back.
 */
static int add_cgroup(struct parser *parser, char *path)
{
    static const char mount[] = "/sys/fs/cgroup";
    struct pmuc_request *request = parser_request(parser);
    struct errmsg *errmsg = parser->errmsg;

    if (text_after(path, mount))
        return errmsg_set(errmsg, -EINVAL,
                          "'%.80s' is not a path from the root cgroup, such as /system.slice/*; "
                          "leave out %s",
                          path, mount);
    if (strstr(path, " /"))
        return errmsg_set(errmsg, -EINVAL, "put a comma between the paths in '%.80s'", path);
    request->scope = PMUC_CGROUP;
    const int error = text_append(&request->cgroup_pattern, *request->cgroup_pattern, path, errmsg);
    if (error || strlen(request->cgroup_pattern) <= PATTERN_TEXT_MAX)
        return error;
    return pattern_check(request->cgroup_pattern, errmsg);
}

static int check_cgroups(struct parser *parser)
{
    return pattern_check(parser_request(parser)->cgroup_pattern, parser->errmsg);
}

/* The list is stored in canonical form, so that a reload can see that it has not changed. */
static int set_cpus(struct parser *parser, char *value)
{
    struct cpuset_text text;
    struct cpuset cpus;
    const int error = value_cpus(value, &cpus, parser->errmsg);

    return error ? error
                 : text_append(&parser_request(parser)->cpus, false, cpuset_format(&cpus, &text),
                               parser->errmsg);
}

static int set_counters(struct parser *parser, char *value)
{
    int64_t counters = PMUC_HOLD_ALL;

    if (!value_is(value, "all") &&
        value_integer(value, 1, CONFIG_COUNTERS_MAX, &counters, parser->errmsg) < 0) {
        errmsg_append(parser->errmsg, ", or 'all'");
        return -EINVAL;
    }
    parser_request(parser)->hold_counters = (uint32_t)counters;
    return 0;
}

static int set_pmu(struct parser *parser, char *value)
{
    const int error = value_check_name(value, parser->errmsg);

    return error ? error
                 : text_append(&parser_request(parser)->hold_pmu, false,
                               value_is(value, "core") ? "core" : value, parser->errmsg);
}

static int standing_open(struct parser *parser)
{
    struct settings *settings = parser->settings;

    if (!ARRAY_GROW(settings->standing, settings->n_standing))
        return errmsg_no_memory(parser->errmsg);
    parser->object = &settings->standing[settings->n_standing++];

    struct standing *standing = parser->object;
    struct pmuc_request *request = &standing->request;
    standing->origin = standing->metrics = NULL;
    *request = PMUC_REQUEST(.scope = PMUC_SYSTEM, .flags = PMUC_WAIT, .events = strdup(""),
                            .cpus = strdup(""), .hold_pmu = strdup(""), .filters = strdup(""),
                            .cgroup_pattern = strdup(""), .label = strdup(parser->current->name));
    if (!request->events || !request->cpus || !request->hold_pmu || !request->filters ||
        !request->cgroup_pattern || !request->label)
        return errmsg_no_memory(parser->errmsg);
    return 0;
}

static int standing_check_mode(struct parser *parser)
{
    const struct pmuc_request *request = parser_request(parser);
    const struct {
        const char *key;
        bool is_given;
        unsigned modes;
        const char *wanted;
    } needs[] = {
        {"events", *request->events, FLEXIBLE | PINNED, "flexible or pinned"},
        {"metrics", parser_key_line(parser, "metrics"), FLEXIBLE | PINNED, "flexible or pinned"},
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
            parser->line = parser_key_line(parser, needs[i].key);
            return errmsg_set(parser->errmsg, -EINVAL,
                              "%s needs mode = %s, and the mode of [lease %s] is %s", needs[i].key,
                              needs[i].wanted, request->label, mode_name(request->mode));
        }
    }
    return 0;
}

static int standing_close(struct parser *parser)
{
    struct standing *standing = parser->object;
    const bool is_hold = standing->request.mode == PMUC_HOLD;
    const int error = standing_check_mode(parser);

    if (error)
        return error;
    if (!parser_key_line(parser, is_hold ? "counters" : "events") && !standing->metrics)
        return errmsg_set(parser->errmsg, -EINVAL, "[lease %s] needs %s", standing->request.label,
                          is_hold ? "counters = N, or all" : "events or metrics");

    /* config_check_events() names this line if the machine lacks the events or the PMU. */
    const unsigned line = parser_key_line(parser, is_hold                     ? "pmu"
                                                  : *standing->request.events ? "events"
                                                                              : "metrics");
    standing->origin = parser_origin(parser, line ? line : parser->current->line);
    return standing->origin ? 0 : errmsg_no_memory(parser->errmsg);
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
    free(standing->metrics);
    free((char *)standing->request.events);
    free((char *)standing->request.cpus);
    free((char *)standing->request.label);
    free((char *)standing->request.hold_pmu);
    free((char *)standing->request.filters);
    free((char *)standing->request.cgroup_pattern);
}

#define REQUEST(member) FIELD(struct standing, request.member)

/* A key that suits only some modes must also be in standing_check_mode(). */
static const struct key keys[] = {
    {"events", KEY_CUSTOM, .repeats = true, .set = set_events},
    {"metrics", KEY_WORDS, .set = add_metric},
    {"mode", KEY_CHOICE, REQUEST(mode), WORDS(mode_names), .noun = "a mode"},
    {"cpus", KEY_CUSTOM, .set = set_cpus},
    {"cgroups", KEY_LIST, .set = add_cgroup, .check = check_cgroups},
    {"per_cpu", KEY_FLAG, REQUEST(flags), .flag = PMUC_PER_CPU},
    {"preemptible", KEY_FLAG, REQUEST(flags), .flag = PMUC_PREEMPTIBLE},
    {"priority", KEY_INTEGER, REQUEST(priority), .min = INT32_MIN, .max = INT32_MAX},
    {"weight", KEY_INTEGER, REQUEST(weight), .min = 1, .max = REQUEST_WEIGHT_MAX},
    {"min_share", KEY_PERCENT, REQUEST(min_share), .max = REQUEST_MIN_SHARE_MAX},
    {"counters", KEY_CUSTOM, .set = set_counters},
    {"pmu", KEY_CUSTOM, .set = set_pmu},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "raise SECTION_KEYS_MAX");

const struct section lease_section = {
    .name = "lease",
    .is_named = true,
    .is_unique = true,
    .keys = keys,
    .n_keys = COUNT_OF(keys),
    .open = standing_open,
    .close = standing_close,
};
