/* SPDX-License-Identifier: MIT */
#include "daemon/config/section_broker.h"

#include "daemon/base/cleanup.h"
#include "daemon/events/number.h"

static int set_slice_budget(struct parser *parser, char *value)
{
    const bool has_sign = value_cut_percent(value);
    double percent = 0;

    if (value[strspn(value, "0123456789.")] || number_parse_scale(value, &percent) ||
        percent < 0.01 || percent > 25)
        return errmsg_set(parser->errmsg, -EINVAL, "'%.80s' is not a percentage from 0.01 to 25",
                          value);
    if (!has_sign && percent < 1)
        return errmsg_set(parser->errmsg, -EINVAL,
                          "'%.80s' could be a fraction or a percentage; write it with a %%", value);
    parser->settings->slice_budget = percent / 100;
    return 0;
}

static int set_user(struct parser *parser, char *value)
{
    if (strpbrk(value, " ,:#;\"'"))
        return errmsg_set(parser->errmsg, -EINVAL, "'%.80s' is not the name of one user", value);
    free(parser->settings->user);
    parser->settings->user = strdup(value);
    return parser->settings->user ? 0 : errmsg_no_memory(parser->errmsg);
}

static const char *const intervals[] = {[ROTATION_AUTO] = "auto", [ROTATION_KERNEL] = "kernel"};
static const char *const methods[] = {[CGROUPS_AUTO] = "auto", [CGROUPS_KERNEL] = "kernel"};
static const char *const ownerships[] = {[false] = "cooperate", [true] = "enforce"};

/* A key that takes effect only at the start must also be in config_check_reloadable(). */
static const struct key keys[] = {
    {"exclude_cpus", KEY_CPUS, FIELD(struct settings, excluded_cpus)},
    {"slice_budget", KEY_CUSTOM, .set = set_slice_budget},
    {"rotation_interval", KEY_CHOICE, FIELD(struct settings, rotation_interval), WORDS(intervals),
     .noun = "a way to choose the interval"},
    {"cgroup_method", KEY_CHOICE, FIELD(struct settings, cgroup_method), WORDS(methods),
     .noun = "a method"},
    {"user", KEY_CUSTOM, .set = set_user},
    {"tracepoints", KEY_NOT_BOOL, FIELD(struct settings, no_tracepoints)},
    {"kernel_breakpoints", KEY_BOOL, FIELD(struct settings, kernel_breakpoints)},
    {"ownership", KEY_CHOICE, FIELD(struct settings, enforces_ownership), WORDS(ownerships),
     .noun = "a kind of ownership"},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "raise SECTION_KEYS_MAX");

const struct section broker_section = {.name = "broker", .keys = keys, .n_keys = COUNT_OF(keys)};
