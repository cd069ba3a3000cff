/* SPDX-License-Identifier: MIT */
/*
 * Implements saver_ops: writes the objects that have changed to a journal.
 *
 * When the journal has grown by half, everything is saved afresh to a second one, which then takes
 * its place. A turn's packets come last, so that they can be cut off again once they are sent.
 */
#pragma once

#include "daemon/restart/host_facts.h"
#include "daemon/server/turn.h"

struct store {
    struct saver saver;
    struct journal journals[2];
    _Atomic uint32_t *current;
    bool is_mapped; /* the journals are shared mappings, whose unused pages can be given back */

    struct broker *broker;
    const struct machine_facts *machine;
    struct server *server;      /* may be NULL */
    struct host *host;          /* may be NULL */
    volatile uint64_t *last_id; /* receives the last lease id before any client does; or NULL */

    /* The rest is store.c's own. */
    uint64_t *erased;
    size_t n_erased;
    const struct settings *settings; /* to be saved at the next commit */
    size_t packets_start, compact_at;
    bool has_early_packets; /* store_save_all() has saved packets that the next commit will send */
    bool must_keep_packets; /* cutting the packets off would also cut off a mark or an erasure */
};

/* The caller fills in the members before `erased`, and the saver's two pointers. */
void store_init(struct store *store);
void store_clear(struct store *store);

/* Saves everything to the other journal, and makes that the current one. */
void store_save_all(struct store *store);

/* Saves the configuration at the next commit. */
void store_save_settings(struct store *store, const struct settings *settings);

/* Writes the journal that the first serving process starts from. It needs no broker. */
void store_save_start(struct store *store, const struct settings *settings);
