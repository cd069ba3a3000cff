/* SPDX-License-Identifier: MIT */
#include "daemon/base/table.h"

#include <stdlib.h>

static struct table_entry **table_bucket(struct table *table, uint64_t key)
{
    if (!table->buckets)
        return &table->only_bucket;
    return &table->buckets[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (table->n_buckets - 1)];
}

static void table_link(struct table *table, struct table_entry *entry)
{
    struct table_entry **bucket = table_bucket(table, entry->key);

    entry->next = *bucket;
    *bucket = entry;
}

static void table_link_all(struct table *table, struct table_entry *chain)
{
    while (chain) {
        struct table_entry *next = chain->next;

        table_link(table, chain);
        chain = next;
    }
}

/* If the allocation fails, the table keeps working with longer chains. */
static void table_grow(struct table *table)
{
    const struct table old = *table;
    const size_t n_buckets = old.buckets ? old.n_buckets * 4 : 32;
    struct table_entry **buckets = calloc(n_buckets, sizeof(struct table_entry *));

    if (!buckets)
        return;
    *table = (struct table){.buckets = buckets, .n_buckets = n_buckets, .n_entries = old.n_entries};
    table_link_all(table, old.only_bucket);
    for (size_t i = 0; old.buckets && i < old.n_buckets; i++)
        table_link_all(table, old.buckets[i]);
    free(old.buckets);
}

void table_add(struct table *table, struct table_entry *entry, uint64_t key)
{
    if (++table->n_entries > table->n_buckets + 8)
        table_grow(table);
    entry->key = key;
    table_link(table, entry);
}

void table_remove(struct table *table, struct table_entry *entry)
{
    struct table_entry **link = table_bucket(table, entry->key);

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    if (--table->n_entries == 0)
        table_clear(table);
}

void table_clear(struct table *table)
{
    free(table->buckets);
    *table = (struct table){0};
}

static struct table_entry *chain_find(struct table_entry *entry, uint64_t key)
{
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

struct table_entry *table_find(struct table *table, uint64_t key)
{
    return chain_find(*table_bucket(table, key), key);
}

struct table_entry *table_find_next(const struct table_entry *entry)
{
    return chain_find(entry->next, entry->key);
}

uint64_t table_key(const void *bytes, size_t length)
{
    const uint8_t *byte = bytes;
    uint64_t key = UINT64_C(0xcbf29ce484222325); /* FNV-1a */

    for (size_t i = 0; i < length; i++)
        key = (key ^ byte[i]) * UINT64_C(0x100000001b3);
    return key;
}
