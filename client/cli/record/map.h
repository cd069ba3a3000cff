/* SPDX-License-Identifier: MIT */
/* A map from keys of three words to values of one size. Values never move. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map_key {
    uint64_t words[3];
};

struct map {
    void *tree;    /* for tsearch(3) */
    void **values; /* in the order of their arrival */
    size_t count;
};

#define MAP_KEY(...) ((struct map_key){{__VA_ARGS__}})

/* Returns the key's value, or NULL. */
void *map_find(const struct map *map, struct map_key key);

/* Like map_find(), but gives a new key a zeroed value of `size` bytes. */
void *map_get(struct map *map, struct map_key key, size_t size);

void map_clear(struct map *map);
