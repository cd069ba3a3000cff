/* SPDX-License-Identifier: MIT */
/*
 * daemon/history remembers who held which counters, and who was refused or preempted by whom. It
 * knows a lease only by its description, and makes no system call for an entry.
 *
 * This header decides which events get an entry of their own, and sums up the others. archive.h
 * keeps the entries, and query.h finds them. file.h reads the file, and writer.h writes it.
 */
#pragma once

#include "daemon/base/time.h"
#include "daemon/history/archive.h"
#include "daemon/history/entry.h"
#include "daemon/history/file.h"
#include "daemon/history/log_share.h"
#include "daemon/history/writer.h"

enum {
    LIKE_ENTRIES_MAX = 10, /* the last of so many like entries sums up the rest */
    ACCOUNT_BURST = 500,   /* entries of each class, before the account gets one each ENTRY_COST */
    ACCOUNT_ACTIVE_CELLS = HISTORY_CELLS / 32,
};

#define ENTRY_COST (10 * SECOND)

/* Each class has a budget of its own, so a flood of leases hides no refusal. */
enum entry_class {
    ENTRY_OF_LEASE,
    ENTRY_OF_CONFLICT,
};

struct history {
    struct archive archive;
    struct history_writer writer;
    struct log_shares log_shares;

    /* Scratch space. */
    struct clipped_texts clipped;
    uint8_t active[ENTRY_BODY_MAX], read[ENTRY_BODY_MAX], written[ENTRY_BODY_MAX];
};

/* Borrows the files, and goes back to version `committed`. Returns NULL when out of memory. */
struct history *history_new(const struct history_files *files, uint64_t committed, uint64_t now);

/* Writes what is left, as at a stop. Accepts NULL. */
void history_close(struct history *history);

/* Writes nothing. Accepts NULL. */
void history_free(struct history *history);

/* These may change `entry`. Its first lease is the one that the entry is about. */
void history_add(struct history *history, struct history_entry *entry, enum entry_class class);
void history_add_grant(struct history *history, struct history_entry *entry);

/* The entry gets its start from the grant's, and what the lease no longer knows of its target. */
void history_remove_grant(struct history *history, struct history_entry *entry);

/*
 * Ends the active entries whose lease is not in `leases`, a table by id. The broker has lost those
 * leases without seeing them end.
 */
void history_end_lost_leases(struct history *history, struct table *leases, uint64_t now);

/* Gives a cgroup's labels to the latest entries about it, since they may come after its end. */
void history_label_cgroup(struct history *history, uint64_t id, const char *labels);

/* Reads an entry into `buffer`, which its strings then point to. Returns false if it is damaged. */
bool history_read(const struct history *history, const struct archive_slot *slot,
                  struct history_entry *entry, uint8_t buffer[ENTRY_BODY_MAX]);
