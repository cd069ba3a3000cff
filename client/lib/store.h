/* SPDX-License-Identifier: MIT */
/* Records that outlive the packet they came in. */
#pragma once

#include "proto/schema.h"

struct stored {
    struct stored *next; /* for whoever queues it */
    struct record record;
    char strings[];
};

/* A copy that owns its strings, to be given to free(); NULL without memory. */
struct stored *stored_new(const struct record *record);

struct record_list {
    struct stored **items;
    size_t count;
    size_t capacity;
};

/* The records of one reply, by kind and in order. All zero is empty. */
struct store {
    struct record_list lists[SCHEMA_KINDS];
};

/* 0 or -ENOMEM. */
int store_add(struct store *store, const struct record *record);
size_t store_count(const struct store *store, enum record_kind kind);

/* NULL past the last. */
const struct record *store_get(const struct store *store, enum record_kind kind, size_t index);
void store_clear(struct store *store);
