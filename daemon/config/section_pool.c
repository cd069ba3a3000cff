/* SPDX-License-Identifier: MIT */
/* [pool NAME] */
#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/config/sections.h"
#include "daemon/config/value.h"

static struct pool_settings *loading_pool(const struct loading *loading)
{
    return &loading->settings->pools[loading->visit->index];
}

static int counters_parse(const char *text, unsigned *counters, struct errmsg *errmsg)
{
    int64_t number;
    const int error = value_integer(text, 0, CONFIG_COUNTERS_MAX, &number, errmsg);

    if (!error)
        *counters = (unsigned)number;
    return error;
}

static int set_counters(struct loading *loading, char *value)
{
    return counters_parse(value, &loading_pool(loading)->counters, loading->errmsg);
}

static int set_flexible_reserve(struct loading *loading, char *value)
{
    return counters_parse(value, &loading_pool(loading)->flexible_reserve, loading->errmsg);
}

static int set_headroom(struct loading *loading, char *value)
{
    struct pool_settings *pool = loading_pool(loading);
    char *blank = strchr(value, ' ');
    struct headroom headroom;
    int error = 0;

    memset(&headroom.cpus, 0xff, sizeof headroom.cpus);
    if (blank) {
        const char *rest = value_trim(blank);

        if (!strchr("oO", rest[0]) || !rest[1] || !strchr("nN", rest[1]) || rest[2] != ' ')
            return errmsg_set(loading->errmsg, -EINVAL, "'%.80s' is not like '2' or '2 on 8-31'",
                              value);
        *blank = '\0';
        error = value_cpus(rest + 3, &headroom.cpus, loading->errmsg);
    }
    if (!error)
        error = counters_parse(value, &headroom.counters, loading->errmsg);
    if (error)
        return error;
    if (!ARRAY_GROW(pool->headroom, pool->n_headroom))
        return errmsg_no_memory(loading->errmsg);
    pool->headroom[pool->n_headroom++] = headroom;
    return 0;
}

static int pool_open(struct loading *loading)
{
    struct settings *settings = loading->settings;
    struct visit *visit = loading->visit;

    while (visit->index < settings->n_pools &&
           !value_is(settings->pools[visit->index].name, visit->name))
        visit->index++;
    if (visit->index < settings->n_pools)
        return 0;
    if (!ARRAY_GROW(settings->pools, settings->n_pools))
        return errmsg_no_memory(loading->errmsg);

    struct pool_settings *pool = &settings->pools[settings->n_pools++];
    *pool = (struct pool_settings){0};
    snprintf(pool->name, sizeof pool->name, "%s",
             value_is(visit->name, "core") ? "core" : visit->name);
    return 0;
}

static const struct key keys[] = {
    {"headroom", .set = set_headroom, .flags = KEY_REPEATS},
    {"flexible_reserve", .set = set_flexible_reserve},
    {"counters", .set = set_counters},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "a visit has a line for each key");

const struct section pool_section = {
    .name = "pool",
    .is_named = true,
    .keys = keys,
    .n_keys = COUNT_OF(keys),
    .open = pool_open,
};
