/* SPDX-License-Identifier: MIT */
/*
 * How every layer tells daemon/restart what has changed. No layer saves anything itself.
 *
 * A changed object is saved at the end of the turn, together with the turn's replies. A change to
 * a descriptor cannot wait for that, so it is marked before it is made. Every function here accepts
 * a NULL saver.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/list.h"

/* These numbers are part of the saved state's format. */
enum saved_kind {
    SAVED_HOST = 1,
    SAVED_SETTINGS,
    SAVED_BROKER,
    SAVED_BPF,
    SAVED_POOL,
    SAVED_PEER,
    SAVED_PACKET,
    SAVED_GROUP,
    SAVED_LEASE,
    SAVED_TIE,
    SAVED_TRACKER,
    SAVED_FAMILY,
    SAVED_TASK,
    SAVED_LABELS, /* by cgroup id */

    /* A mark applies to the records that were saved before it. Only rows are ever its content. */
    MARK_SWITCHED = 0x80, /* by descriptor: an event is about to be enabled or disabled */
    MARK_CLOSED,          /* by descriptor */
    MARK_LEASE_CLOSED,    /* by id: only the lease's rows are still valid */
    MARK_LEASE_DROPPED,   /* by id: nothing of the lease is to be restored */
    MARK_ANSWERED,        /* by the serial number of a request */
    MARK_FINAL_ROWS,      /* a removed cgroup's last rows */
    MARK_LAST_ROWS,       /* by id: a lease's rows as last read */
};

enum {
    SAVED_KIND_SHIFT = 56,
};

/* Each object that has a record of its own contains one of these. It starts as all zeros. */
struct saved {
    struct list link; /* in the saver's `changed`; zeroed while the record is up to date */
    uint64_t key;     /* the kind and a number; 0 until the first change */
    bool is_stored;
};

struct saver;

struct saver_ops {
    void (*mark)(struct saver *saver, uint64_t key);
    /* Removes a record at the next commit. */
    void (*erase)(struct saver *saver, uint64_t key);
    /* Saves one object in the middle of a turn. */
    void (*save_now)(struct saver *saver, struct saved *saved);

    /* Saves all changes and unsent packets at once. `answered` is a request's serial, or 0. */
    void (*commit)(struct saver *saver, uint64_t answered);
    /* Removes a packet's record at once. */
    void (*note_sent)(struct saver *saver, uint64_t key);
    /* Follows each commit, once its packets have been sent or queued. */
    void (*end_commit)(struct saver *saver, bool all_sent);
};

struct saver {
    const struct saver_ops *ops;
    struct list changed;
    uint64_t last_number;

    /* The keeper reads these two after a crash or a hang. */
    volatile uint64_t *lease_at_work;
    volatile uint64_t *progress;
};

static inline uint64_t saved_key(enum saved_kind kind, uint64_t number)
{
    return (uint64_t)kind << SAVED_KIND_SHIFT | number;
}

static inline enum saved_kind saved_key_kind(uint64_t key)
{
    return (enum saved_kind)(key >> SAVED_KIND_SHIFT);
}

static inline uint64_t saved_key_number(uint64_t key)
{
    return key & ((UINT64_C(1) << SAVED_KIND_SHIFT) - 1);
}

static inline void saver_note_change(struct saver *saver, struct saved *saved, enum saved_kind kind)
{
    if (!saver || saved->link.next)
        return;
    if (!saved->key)
        saved->key = saved_key(kind, ++saver->last_number);
    list_append(&saver->changed, &saved->link);
}

static inline void saved_unlink(struct saved *saved)
{
    if (saved->link.next)
        list_remove(&saved->link);
    saved->link = (struct list){0};
}

/* Call this last, before the object is freed. */
static inline void saver_forget(struct saver *saver, struct saved *saved)
{
    saved_unlink(saved);
    if (saver && saved->is_stored)
        saver->ops->erase(saver, saved->key);
    *saved = (struct saved){0};
}

static inline void saver_mark(struct saver *saver, enum saved_kind kind, uint64_t number)
{
    if (saver)
        saver->ops->mark(saver, saved_key(kind, number));
}

/* Does nothing for an object that has no record yet. */
static inline void saver_save_now(struct saver *saver, struct saved *saved)
{
    if (saver && saved->is_stored)
        saver->ops->save_now(saver, saved);
}

/* Names the lease that a crash from now on is put down to, or none with 0. */
static inline void saver_blame(struct saver *saver, uint64_t lease)
{
    if (saver)
        *saver->lease_at_work = lease;
}

/* Shows that a long turn is not a hang. */
static inline void saver_note_progress(struct saver *saver)
{
    if (saver && *saver->progress)
        ++*saver->progress;
}
