/* SPDX-License-Identifier: MIT */
#include "client/cli/record/map.h"

#include <search.h>
#include <string.h>

#include "client/cli/common/alloc.h"

struct map_entry {
    struct map_key key;
    uint64_t value[];
};

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct map_key));
}

void *map_find(const struct map *map, struct map_key key)
{
    struct map_entry *const *found = tfind(&key, &map->tree, compare_keys);

    return found ? (*found)->value : NULL;
}

void *map_get(struct map *map, struct map_key key, size_t size)
{
    void *value = map_find(map, key);

    if (value)
        return value;

    struct map_entry *entry = exit_if_null(calloc(1, sizeof *entry + size));
    entry->key = key;
    exit_if_null(tsearch(entry, &map->tree, compare_keys));
    ARRAY_APPEND(map->values, map->count, entry->value);
    return entry->value;
}

void map_clear(struct map *map)
{
    tdestroy(map->tree, free);
    free(map->values);
    *map = (struct map){0};
}
