/* SPDX-License-Identifier: MIT */
#include "client/lib/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct stored *stored_new(const struct record *record)
{
    const struct schema *schema = schema_find(record->kind);
    size_t size = sizeof(struct stored);

    for (size_t i = 0; i < schema->count; i++)
        if (schema->fields[i].type == FIELD_STRING)
            size += strlen(field_get_string(&schema->fields[i], record)) + 1;

    struct stored *stored = malloc(size);
    if (!stored)
        return NULL;
    stored->next = NULL;
    stored->record = *record;

    char *space = stored->strings;
    for (size_t i = 0; i < schema->count; i++) {
        const struct field *field = &schema->fields[i];

        if (field->type != FIELD_STRING)
            continue;
        field_set_string(field, &stored->record, space);
        space = stpcpy(space, field_get_string(field, record)) + 1;
    }
    return stored;
}

int store_add(struct store *store, const struct record *record)
{
    struct shelf *shelf = &store->shelves[record->kind];

    if (shelf->count == shelf->capacity) {
        size_t capacity = shelf->capacity ? 2 * shelf->capacity : 4;
        struct stored **items = reallocarray(shelf->items, capacity, sizeof(struct stored *));

        if (!items)
            return -ENOMEM;
        shelf->items = items;
        shelf->capacity = capacity;
    }
    shelf->items[shelf->count] = stored_new(record);
    if (!shelf->items[shelf->count])
        return -ENOMEM;
    shelf->count++;
    return 0;
}

size_t store_count(const struct store *store, enum record_kind kind)
{
    return store->shelves[kind].count;
}

const struct record *store_get(const struct store *store, enum record_kind kind, size_t index)
{
    const struct shelf *shelf = &store->shelves[kind];

    return index < shelf->count ? &shelf->items[index]->record : NULL;
}

void store_clear(struct store *store)
{
    for (size_t kind = 0; kind < SCHEMA_KINDS; kind++) {
        struct shelf *shelf = &store->shelves[kind];

        for (size_t i = 0; i < shelf->count; i++)
            free(shelf->items[i]);
        free(shelf->items);
        *shelf = (struct shelf){0};
    }
}
