/* SPDX-License-Identifier: MIT */
#include "daemon/config/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

struct loading {
    struct config *config;
    struct pool_settings *pool; /* in a [pool] section */
    struct fault *fault;
    int error;
};

static int parse_counters(const char *text, const char **end, unsigned *counters,
                          struct fault *fault)
{
    char *rest;
    const unsigned long value = strtoul(text, &rest, 10);

    if (!isdigit((unsigned char)*text) || value > 64 || (!end && *rest))
        return fault_set(fault, -EINVAL, "'%s' is not a number of counters from 0 to 64", text);
    if (end)
        *end = rest + strspn(rest, " \t");
    *counters = (unsigned)value;
    return 0;
}

static int parse_cpus(const char *text, struct cpuset *cpus, struct fault *fault)
{
    return cpuset_parse(cpus, text) < 0
               ? fault_set(fault, -EINVAL, "'%s' is not a list of CPUs such as 0,4-7", text)
               : 0;
}

static int set_exclude_cpus(struct loading *loading, const char *value)
{
    return parse_cpus(value, &loading->config->settings.excluded_cpus, loading->fault);
}

static int set_slice_budget(struct loading *loading, const char *value)
{
    char *end;
    const double percent = strtod(value, &end);

    if (end == value || (*end && strcmp(end, "%") != 0) || !(percent >= 0.01 && percent <= 25))
        return fault_set(loading->fault, -EINVAL, "'%s' is not a percentage from 0.01 to 25",
                         value);
    loading->config->settings.slice_budget = percent / 100;
    return 0;
}

static int set_counters(struct loading *loading, const char *value)
{
    return parse_counters(value, NULL, &loading->pool->counters, loading->fault);
}

static int set_flexible_reserve(struct loading *loading, const char *value)
{
    return parse_counters(value, NULL, &loading->pool->flexible_reserve, loading->fault);
}

static int set_headroom(struct loading *loading, const char *value)
{
    struct pool_settings *pool = loading->pool;
    struct headroom headroom;
    const char *rest;
    int error = parse_counters(value, &rest, &headroom.counters, loading->fault);

    memset(&headroom.cpus, 0xff, sizeof headroom.cpus);
    if (!error && *rest && strncmp(rest, "on ", 3) != 0)
        return fault_set(loading->fault, -EINVAL, "'%s' is not like '2' or '2 on 8-31'", value);
    if (!error && *rest)
        error = parse_cpus(rest + 3, &headroom.cpus, loading->fault);
    if (error)
        return error;
    if (!ARRAY_GROW(pool->headroom, pool->n_headroom))
        return fault_no_memory(loading->fault);
    pool->headroom[pool->n_headroom++] = headroom;
    return 0;
}

static const struct key {
    const char *section, *name;
    int (*set)(struct loading *loading, const char *value);
} keys[] = {
    {"broker", "exclude_cpus", set_exclude_cpus},
    {"broker", "slice_budget", set_slice_budget},
    {"pool", "counters", set_counters},
    {"pool", "flexible_reserve", set_flexible_reserve},
    {"pool", "headroom", set_headroom},
};

static struct pool_settings *settings_pool(struct settings *settings, const char *name)
{
    for (size_t p = 0; p < settings->n_pools; p++)
        if (strcmp(settings->pools[p].name, name) == 0)
            return &settings->pools[p];
    if (!ARRAY_GROW(settings->pools, settings->n_pools))
        return NULL;
    struct pool_settings *pool = &settings->pools[settings->n_pools++];
    *pool = (struct pool_settings){0};
    snprintf(pool->name, sizeof pool->name, "%s", name);
    return pool;
}

static int loading_set(struct loading *loading, const char *section, const char *name,
                       const char *value)
{
    if (strncmp(section, "pool ", 5) == 0) {
        loading->pool = settings_pool(&loading->config->settings, section + 5);
        if (!loading->pool)
            return fault_no_memory(loading->fault);
        section = "pool";
    } else if (strcmp(section, "broker") != 0) {
        return fault_set(loading->fault, -EINVAL, "'%s' is not in [broker] or [pool NAME]", name);
    }
    for (size_t k = 0; k < COUNT_OF(keys); k++)
        if (strcmp(keys[k].section, section) == 0 && strcmp(keys[k].name, name) == 0)
            return keys[k].set(loading, value);
    return fault_set(loading->fault, -EINVAL, "[%s] has no key '%s'", section, name);
}

static int on_line(void *argument, const char *section, const char *name, const char *value)
{
    struct loading *loading = argument;

    if (!loading->error)
        loading->error = loading_set(loading, section, name, value);
    return !loading->error;
}

int config_load(struct config **config, const char *path, bool optional, struct fault *fault)
{
    struct fault cause = {"expected [section] or key = value"};
    AUTO(close_file) FILE *file = path ? fopen(path, "re") : NULL;

    if (path && !file && !(optional && errno == ENOENT))
        return fault_set(fault, -ENOENT, "cannot read %s: %m", path);
    struct loading loading = {.config = malloc(sizeof **config), .fault = &cause};
    if (!loading.config)
        return fault_no_memory(fault);
    loading.config->settings = SETTINGS_DEFAULT;

    const int line = file ? ini_parse_file(file, on_line, &loading) : 0;
    if (line) {
        config_free(loading.config);
        return fault_set(fault, -EINVAL, "%s:%d: %.800s", path, line, cause.text);
    }
    *config = loading.config;
    return 0;
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t p = 0; p < config->settings.n_pools; p++)
        free(config->settings.pools[p].headroom);
    free(config->settings.pools);
    free(config);
}
