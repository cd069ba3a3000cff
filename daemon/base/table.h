/* SPDX-License-Identifier: MIT */
/* An intrusive hash table with 64-bit keys; a key may have several entries. Adding cannot fail. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table_entry {
    struct table_entry *next;
    uint64_t key;
};

/* A zeroed struct is an empty table. An empty table holds no memory. */
struct table {
    struct table_entry **buckets;
    struct table_entry *only_bucket; /* the one chain that is used while `buckets` is NULL */
    size_t n_buckets;
    size_t n_entries;
};

void table_add(struct table *table, struct table_entry *entry, uint64_t key);
void table_remove(struct table *table, struct table_entry *entry);

/* Empties the table without touching its entries. */
void table_clear(struct table *table);

struct table_entry *table_find(struct table *table, uint64_t key);
struct table_entry *table_find_next(const struct table_entry *entry);

/* Returns the `type` whose entry `field` has this key, or NULL. */
#define TABLE_FIND(table, key, type, field)                                                        \
    ({                                                                                             \
        struct table_entry *found_entry = table_find(table, (uint64_t)(key));                      \
        found_entry ? (type *)((char *)found_entry - offsetof(type, field)) : NULL;                \
    })

/* Hashes bytes to a key. Different bytes can have the same key, so the caller must compare. */
uint64_t table_key(const void *bytes, size_t length);
