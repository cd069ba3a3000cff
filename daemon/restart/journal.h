/* SPDX-License-Identifier: MIT */
/*
 * The saved state is a journal: a preamble, and then entries. An entry replaces every earlier one
 * with the same key. Only the bytes before `*end` count, so one store commits any number of
 * entries.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/base/errmsg.h"
#include "daemon/base/saver.h"

enum {
    /* A release reads every version up to its own. facts.h says how to change a record. */
    STATE_VERSION = 1,
};

struct journal {
    uint8_t *bytes;
    size_t capacity;
    size_t length; /* includes the entries that are not yet committed */
    _Atomic uint64_t *end;
    bool is_full; /* an entry did not fit, so the journal must not be restored */
};

/* Empties the journal, and writes the preamble. */
void journal_begin(struct journal *journal);

/* Returns where the next entry's content goes, and how much fits there. */
uint8_t *journal_room(const struct journal *journal, size_t *room);

/* Appends an entry whose `size` bytes have been written at journal_room(). */
void journal_append(struct journal *journal, uint64_t key, size_t size);

/* Appends an entry that removes the record with this key. */
void journal_erase(struct journal *journal, uint64_t key);

static inline void journal_commit(const struct journal *journal)
{
    atomic_store_explicit(journal->end, journal->is_full ? 0 : journal->length,
                          memory_order_release);
}

struct journal_entry {
    uint64_t key;
    const uint8_t *content; /* a later entry has a higher address */
    uint32_t size;

    /* The object that has been restored from the entry, if other records refer to it. */
    union {
        struct client *client;
        struct pool *pool;
        struct tie *tie;
        struct task_tracker *tracker;
        struct family *family;
    };
};

/* The latest entry for each key, sorted by key. */
struct journal_index {
    uint32_t version;
    struct journal_entry *entries;
    size_t n;
};

/* Returns the version of the journal's format, or 0 if the bytes are no journal. */
uint32_t journal_version(const uint8_t *bytes, size_t length);

/* The index points into `bytes`. Fails if they are damaged, or of a later version. */
int journal_index_read(struct journal_index *index, const uint8_t *bytes, size_t length,
                       struct errmsg *errmsg);
void journal_index_clear(struct journal_index *index);

/* Both return NULL if there is no such entry. `after` is NULL to get the first of a kind. */
struct journal_entry *journal_index_find(const struct journal_index *index, uint64_t key);
struct journal_entry *journal_index_next(const struct journal_index *index, enum saved_kind kind,
                                         const struct journal_entry *after);

/* Returns whether a mark was written after `record`. */
bool journal_index_has_mark(const struct journal_index *index, const struct journal_entry *record,
                            enum saved_kind kind, uint64_t number);

/* NOLINTBEGIN(bugprone-macro-parentheses): `entry` is declared here. */
#define journal_index_each(entry, index, kind)                                                     \
    for (struct journal_entry *entry = NULL; (entry = journal_index_next(index, kind, entry));)
/* NOLINTEND(bugprone-macro-parentheses) */
