/* SPDX-License-Identifier: MIT */
/*
 * Keeps entries in the cells of the image, and decides which ones make room for new ones.
 *
 * No change overwrites a committed entry. The new copy and the old one are stamped with the
 * change's version, and the old one is freed at the next commit. The broker saves the version with
 * its leases, so after a crash the archive goes back to the same moment as they do.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/history/image.h"
#include "proto/records.h"

enum {
    /* An account with more cells than this loses its oldest entries before any other does. */
    ACCOUNT_SHARE = HISTORY_CELLS / 16,
};

struct archive_account {
    struct table_entry entry;
    struct list slots; /* those that are not active, by their last change */
    struct list heavy_link;
    size_t n_cells, n_active_cells;
    uint64_t paid_until[2]; /* history.c's own */
};

/* Where one entry is. */
struct archive_slot {
    struct list link, account_link;
    struct table_entry entry; /* the key is 0 unless the slot is in `by_key` */
    struct archive_account *account;
    uint16_t first;
};

struct archive {
    struct history_image *image;
    uint64_t version, committed;
    struct list active, past; /* slots, by serial; an active entry never makes room */
    struct list heavy;        /* the accounts that are over their share */
    struct table accounts;
    struct table by_key; /* has the newest entry with each key */
    size_t n_free, n_active_cells;
    uint16_t free_cell;
    bool has_changed; /* the writer clears this */
    size_t n_dying;
    uint16_t dying[HISTORY_CELLS];
};

/* Indexes the image as it was at version `committed`. `archive` must be zeroed. Clear it always. */
int archive_load(struct archive *archive, struct history_image *image, uint64_t committed);
void archive_clear(struct archive *archive);

/* Adds an entry, or replaces `slot`'s. Any other past slot may be freed. A failure is counted. */
void archive_put(struct archive *archive, struct archive_slot *slot, const struct entry_head *head,
                 struct bytes body);
void archive_remove(struct archive *archive, struct archive_slot *slot);

/* Counts an entry that is lost, and that ended at `time`. */
void archive_count_drop(struct archive *archive, uint64_t time);

/* Call this once `version` has been saved. */
void archive_commit(struct archive *archive);

/* Copies an entry's records to `buffer`. */
struct bytes archive_read(const struct archive *archive, const struct archive_slot *slot,
                          uint8_t buffer[ENTRY_BODY_MAX]);

static inline const struct entry_head *archive_head(const struct archive *archive,
                                                    const struct archive_slot *slot)
{
    return &archive->image->cells[slot->first].head;
}

static inline struct archive_slot *archive_find(struct archive *archive, uint64_t key)
{
    return TABLE_FIND(&archive->by_key, key, struct archive_slot, entry);
}

static inline struct archive_account *archive_find_account(struct archive *archive, uint64_t id)
{
    return TABLE_FIND(&archive->accounts, id, struct archive_account, entry);
}
