/* SPDX-License-Identifier: MIT */
/* Copies of wire records, which stay valid after the packet buffer is reused. */
#pragma once

#include "proto/schema.h"
#include "proto/wire.h"

struct stored {
    struct stored *next; /* used by the notice queue */
    struct record record;
    char strings[];
};

/* Copies the record and its strings into one block for free(). Returns NULL without memory. */
struct stored *stored_new(const struct record *record);

struct record_list {
    struct stored **items;
    size_t count;
    size_t capacity;
};

/* The records of one reply, by kind and in order. A zeroed store is empty. */
struct store {
    struct record_list lists[SCHEMA_KINDS];
};

/* Returns 0 or -ENOMEM. */
int store_add(struct store *store, const struct record *record);
size_t store_count(const struct store *store, enum record_kind kind);

/* Returns NULL if `index` is past the last record of that kind. */
const struct record *store_get(const struct store *store, enum record_kind kind, size_t index);
void store_clear(struct store *store);

enum {
    BATCH_STEP = 2 * WIRE_PACKET_MAX
};

/* Packed samples or trace, as proto/stream.h lays them out. The caller has read `taken` bytes. */
struct batch {
    uint8_t *bytes;
    size_t capacity, length, taken;
};

/* Both return false when out of memory. `size` must not exceed BATCH_STEP. */
bool batch_make_room(struct batch *batch, size_t size);
bool batch_append(struct batch *batch, struct bytes bytes);
