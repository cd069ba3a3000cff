/* SPDX-License-Identifier: MIT */
/* One entry of the history in memory. The file holds it as the records of the wire protocol. */
#pragma once

#include "daemon/history/image.h"
#include "daemon/policy/identity.h"
#include "proto/records.h"

enum {
    ENTRY_OTHERS_MAX = 4,
    ENTRY_TEXT_MAX = 1024, /* bytes of a list or a path, with the NUL */
    ENTRY_COUNTS_SIZE_MAX = 32 << 10,
};

/* The strings are borrowed, and any of them may be NULL until the entry has been read back. */
struct history_entry {
    struct entry_head head;
    struct record summary; /* its `history.n_leases` counts `leases` */
    struct record leases[1 + ENTRY_OTHERS_MAX];
    struct bytes counts; /* `history.n_counts` records, encoded */
};

/* Room for the strings that history_entry_clip() shortens. */
struct clipped_texts {
    char texts[1 + 4 * (1 + ENTRY_OTHERS_MAX)][ENTRY_TEXT_MAX];
};

/* Starts an entry for one event, with no lease. `outcome` is as in struct pmuc_history_entry. */
void history_entry_init(struct history_entry *entry, const char *outcome, const char *reason,
                        uint64_t time);
void history_entry_set_owner(struct history_entry *entry, const struct identity *owner);

/* Returns the next lease, zeroed. The caller keeps to ENTRY_OTHERS_MAX. */
struct pmuc_lease_info *history_entry_add_lease(struct history_entry *entry);

/* Makes the entry small enough to store. */
void history_entry_clip(struct history_entry *entry, struct clipped_texts *room);

/* Returns no bytes if the entry is too large. */
struct bytes history_entry_encode(const struct history_entry *entry,
                                  uint8_t buffer[ENTRY_BODY_MAX]);

/* The strings point into `body`. Returns false if it is malformed. */
bool history_entry_decode(struct history_entry *entry, const struct entry_head *head,
                          struct bytes body);

bool history_entry_is_visible(const struct history_entry *entry, const struct identity *viewer);

/* Like entries have the same hash. A wide hash covers only the owner and the kind of event. */
uint64_t history_entry_hash(const struct history_entry *entry, bool is_wide);

/* Returns whether one entry can stand for both without misleading anyone, or showing too much. */
bool history_entries_can_merge(const struct history_entry *a, const struct history_entry *b);

/* Adds `part` to `sum`, and clears the fields in which they differ. */
void history_entry_merge(struct history_entry *sum, const struct history_entry *part);
