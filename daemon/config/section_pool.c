/* SPDX-License-Identifier: MIT */
#include "daemon/config/section_pool.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static int set_headroom(struct parser *parser, char *value)
{
    struct pool_settings *pool = parser->object;
    char *blank = strchr(value, ' ');
    struct headroom headroom;
    int64_t counters;
    int error = 0;

    memset(&headroom.cpus, 0xff, sizeof headroom.cpus);
    if (blank) {
        const char *rest = text_trim(blank);

        if (strncasecmp(rest, "on ", 3) != 0)
            return errmsg_set(parser->errmsg, -EINVAL, "'%.80s' is not like '2' or '2 on 8-31'",
                              value);
        *blank = '\0';
        error = value_cpus(rest + 3, &headroom.cpus, parser->errmsg);
    }
    if (!error)
        error = value_integer(value, 0, CONFIG_COUNTERS_MAX, &counters, parser->errmsg);
    if (error)
        return error;
    headroom.counters = (unsigned)counters;
    if (!ARRAY_GROW(pool->headroom, pool->n_headroom))
        return errmsg_no_memory(parser->errmsg);
    pool->headroom[pool->n_headroom++] = headroom;
    return 0;
}

static int pool_section_open(struct parser *parser)
{
    struct settings *settings = parser->settings;
    const char *name = value_is(parser->current->name, "core") ? "core" : parser->current->name;
    size_t i = 0;

    while (i < settings->n_pools && !value_is(settings->pools[i].name, name))
        i++;
    if (i == settings->n_pools) {
        if (!ARRAY_GROW(settings->pools, settings->n_pools))
            return errmsg_no_memory(parser->errmsg);
        settings->pools[settings->n_pools++] = (struct pool_settings){0};
        snprintf(settings->pools[i].name, sizeof settings->pools[i].name, "%s", name);
    }
    parser->object = &settings->pools[i];
    return 0;
}

static const struct key keys[] = {
    {"headroom", KEY_CUSTOM, .repeats = true, .set = set_headroom},
    {"flexible_reserve", KEY_INTEGER, FIELD(struct pool_settings, flexible_reserve),
     .max = CONFIG_COUNTERS_MAX},
    {"counters", KEY_INTEGER, FIELD(struct pool_settings, counters), .max = CONFIG_COUNTERS_MAX},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "raise SECTION_KEYS_MAX");

const struct section pool_section = {
    .name = "pool",
    .is_named = true,
    .keys = keys,
    .n_keys = COUNT_OF(keys),
    .open = pool_section_open,
};
