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
        else if (schema->fields[i].type == FIELD_BYTES)
            size += field_get(&schema->fields[i], record).size;

    struct stored *stored = malloc(size);
    if (!stored)
        return NULL;
    stored->next = NULL;
    stored->record = *record;

    char *space = stored->strings;
    for (size_t i = 0; i < schema->count; i++) {
        const struct field *field = &schema->fields[i];

        if (field->type == FIELD_BYTES && field_get(field, record).size) {
            const struct bytes value = field_get(field, record);

            field_set(field, &stored->record, (struct bytes){(uint8_t *)space, value.size});
            space = mempcpy(space, value.start, value.size);
        }
        if (field->type != FIELD_STRING)
            continue;
        field_set_string(field, &stored->record, space);
        space = stpcpy(space, field_get_string(field, record)) + 1;
    }
    return stored;
}

int store_add(struct store *store, const struct record *record)
{
    struct record_list *list = &store->lists[record->kind];

    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 4;
        struct stored **items = reallocarray(list->items, capacity, sizeof(struct stored *));

        if (!items)
            return -ENOMEM;
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count] = stored_new(record);
    if (!list->items[list->count])
        return -ENOMEM;
    list->count++;
    return 0;
}

size_t store_count(const struct store *store, enum record_kind kind)
{
    return store->lists[kind].count;
}

const struct record *store_get(const struct store *store, enum record_kind kind, size_t index)
{
    const struct record_list *list = &store->lists[kind];

    return index < list->count ? &list->items[index]->record : NULL;
}

void store_clear(struct store *store)
{
    for (size_t kind = 0; kind < SCHEMA_KINDS; kind++) {
        struct record_list *list = &store->lists[kind];

        for (size_t i = 0; i < list->count; i++)
            free(list->items[i]);
        free(list->items);
        *list = (struct record_list){0};
    }
}

bool batch_make_room(struct batch *batch, size_t size)
{
    if (batch->capacity - batch->length >= size)
        return true;

    uint8_t *bytes = realloc(batch->bytes, batch->capacity + BATCH_STEP);
    if (!bytes)
        return false;
    batch->bytes = bytes;
    batch->capacity += BATCH_STEP;
    return true;
}

bool batch_append(struct batch *batch, struct bytes bytes)
{
    if (!batch_make_room(batch, bytes.size))
        return false;
    memcpy(batch->bytes + batch->length, bytes.start, bytes.size);
    batch->length += bytes.size;
    return true;
}
