/* SPDX-License-Identifier: MIT */
/* [broker] */
#include <errno.h>
#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/config/sections.h"
#include "daemon/config/value.h"
#include "daemon/events/number.h"

static int set_exclude_cpus(struct loading *loading, char *value)
{
    return value_cpus(value, &loading->settings->excluded_cpus, loading->errmsg);
}

static int set_slice_budget(struct loading *loading, char *value)
{
    const bool has_sign = value_cut_percent(value);
    double percent = 0;
    const int error =
        value[strspn(value, "0123456789.")] ? -EINVAL : number_parse_scale(value, &percent);

    if (error == -ENOMEM)
        return errmsg_no_memory(loading->errmsg);
    if (error || percent < 0.01 || percent > 25)
        return errmsg_set(loading->errmsg, -EINVAL, "'%.80s' is not a percentage from 0.01 to 25",
                          value);
    if (!has_sign && percent < 1)
        return errmsg_set(loading->errmsg, -EINVAL,
                          "'%.80s' could be a fraction or a percentage; write it with a %%", value);
    loading->settings->slice_budget = percent / 100;
    return 0;
}

static int set_user(struct loading *loading, char *value)
{
    if (strpbrk(value, " ,:#;\"'"))
        return errmsg_set(loading->errmsg, -EINVAL, "'%.80s' is not the name of one user", value);
    free(loading->settings->user);
    loading->settings->user = strdup(value);
    return loading->settings->user ? 0 : errmsg_no_memory(loading->errmsg);
}

static int set_tracepoints(struct loading *loading, char *value)
{
    bool on = true;
    const int error = value_switch(value, &on, loading->errmsg);

    loading->settings->no_tracepoints = !on;
    return error;
}

static int set_kernel_breakpoints(struct loading *loading, char *value)
{
    return value_switch(value, &loading->settings->kernel_breakpoints, loading->errmsg);
}

static int set_ownership(struct loading *loading, char *value)
{
    static const char *const words[] = {[false] = "cooperate", [true] = "enforce"};
    const int chosen =
        value_choose(value, words, COUNT_OF(words), "a kind of ownership", loading->errmsg);

    if (chosen < 0)
        return chosen;
    loading->settings->enforces_ownership = chosen;
    return 0;
}

static int set_cgroup_method(struct loading *loading, char *value)
{
    static const char *const words[] = {[CGROUPS_AUTO] = "auto", [CGROUPS_KERNEL] = "kernel"};
    const int chosen = value_choose(value, words, COUNT_OF(words), "a method", loading->errmsg);

    if (chosen < 0)
        return chosen;
    loading->settings->cgroup_method = (enum cgroup_method)chosen;
    return 0;
}

static const struct key keys[] = {
    {"exclude_cpus", .set = set_exclude_cpus, .flags = KEY_MAY_BE_EMPTY},
    {"slice_budget", .set = set_slice_budget},
    {"cgroup_method", .set = set_cgroup_method},
    {"user", .set = set_user},
    {"tracepoints", .set = set_tracepoints},
    {"kernel_breakpoints", .set = set_kernel_breakpoints},
    {"ownership", .set = set_ownership},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "a visit has a line for each key");

const struct section broker_section = {.name = "broker", .keys = keys, .n_keys = COUNT_OF(keys)};
