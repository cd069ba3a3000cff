/* SPDX-License-Identifier: MIT */
/*
 * Brings the history file up to date. The event loop copies the blocks that have changed, at most
 * four times a second, and a thread writes that copy. The loop never waits for the thread.
 */
#pragma once

#include "daemon/history/archive.h"

struct history_write;

struct history_writer {
    struct archive *archive;
    int file;       /* borrowed; or -1 */
    bool is_paused; /* no further write is to begin */

    /* The rest is writer.c's own. */
    struct history_write *write; /* the one that has begun and has not been looked at */
    uint64_t due_at;             /* of the next write, or the next look at this one; or NEVER */
    uint64_t began_at, sync_at;
    bool needs_sync;
};

void history_writer_init(struct history_writer *writer, struct archive *archive, int file);

/* Does what is due, and returns when to call again, or NEVER. `now` is on any steady clock. */
uint64_t history_writer_run(struct history_writer *writer, uint64_t now);

/* Returns false if a write is still under way after 4 s. While paused, any one thread may call. */
bool history_writer_await(struct history_writer *writer);

/* Writes the rest, and marks the file as closed. This waits up to 8 s for a slow disk. */
void history_writer_finish(struct history_writer *writer);
