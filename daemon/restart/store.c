/* SPDX-License-Identifier: MIT */
#include "daemon/restart/store.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "daemon/base/array.h"
#include "daemon/base/log.h"
#include "daemon/restart/broker_facts.h"
#include "daemon/restart/group_facts.h"
#include "daemon/restart/lease_facts.h"
#include "daemon/restart/peer_facts.h"
#include "daemon/restart/pool_facts.h"
#include "daemon/restart/rows_facts.h"
#include "daemon/restart/settings_facts.h"

enum {
    SLACK = 128 << 10, /* the least that a journal grows before it is replaced; whole pages */
};

static struct store *store_of(struct saver *saver)
{
    return CONTAINER_OF(saver, struct store, saver);
}

static struct journal *store_journal(struct store *store)
{
    return &store->journals[*store->current & 1];
}

static struct facts store_begin_record(const struct store *store, const struct journal *journal)
{
    struct facts facts = {
        .version = STATE_VERSION, .broker = store->broker, .machine = store->machine};

    facts.out = journal_room(journal, &facts.left);
    return facts;
}

static void store_end_record(struct journal *journal, const struct facts *facts, uint64_t key)
{
    size_t room;

    journal_room(journal, &room);
    if (facts->has_failed)
        log_error("the record %#" PRIx64 " cannot be saved, and a restart would lose it", key);
    journal_append(journal, key, room - facts->left);
}

static void store_write(struct store *store, struct journal *journal, struct saved *saved,
                        bool saves_everything)
{
    struct facts facts = store_begin_record(store, journal);

    facts.saves_everything = saves_everything;
    switch (saved_key_kind(saved->key)) {
    case SAVED_BROKER:
        broker_facts(&facts);
        break;
    case SAVED_POOL:
        pool_save(&facts, CONTAINER_OF(saved, struct pool, saved));
        break;
    case SAVED_PEER:
        peer_save(&facts, CONTAINER_OF(saved, struct peer, client.saved));
        break;
    case SAVED_GROUP:
        shared_group_facts(&facts, CONTAINER_OF(saved, struct perf_group, saved));
        break;
    case SAVED_LEASE:
        lease_save(&facts, CONTAINER_OF(saved, struct lease, saved));
        break;
    case SAVED_TIE:
        tie_save(&facts, CONTAINER_OF(saved, struct tie, saved));
        break;
    case SAVED_LABELS:
        labels_save(&facts, CONTAINER_OF(saved, struct labelled_cgroup, saved));
        break;
    case MARK_LAST_ROWS:
        last_rows_facts(&facts, CONTAINER_OF(saved, struct saved_rows, saved)->lease);
        break;
    case MARK_FINAL_ROWS:
        final_rows_save(&facts, CONTAINER_OF(saved, struct saved_rows, saved));
        break;
    default:
        store->machine->save(&facts, saved);
    }
    store_end_record(journal, &facts, saved->key);
    saved->is_stored = true;
}

/* Saving one object can add others to the list. */
static void store_write_changed(struct store *store, struct journal *journal, bool saves_everything)
{
    broker_note_change(store->broker);
    if (store->last_id)
        *store->last_id = store->broker->last_id;
    for (struct saved *saved; (saved = list_first(&store->saver.changed, struct saved, link));) {
        saved_unlink(saved);
        /* A peer that is closing has been marked so, and a later record would undo the mark. */
        if (saved_key_kind(saved->key) != SAVED_PEER ||
            !CONTAINER_OF(saved, struct peer, client.saved)->is_closing)
            store_write(store, journal, saved, saves_everything);
    }
}

static void store_write_packets(const struct store *store, struct journal *journal,
                                const struct list *packets)
{
    list_each(packet, packets, struct queued_packet, link) {
        struct facts facts = store_begin_record(store, journal);

        packet_save(&facts, packet);
        store_end_record(journal, &facts, packet->key);
    }
}

static void store_write_settings(const struct store *store, struct journal *journal,
                                 const struct settings *settings)
{
    struct facts facts = store_begin_record(store, journal);

    settings_facts(&facts, (struct settings *)settings);
    store_end_record(journal, &facts, saved_key(SAVED_SETTINGS, 0));
}

static void store_begin_journal(const struct store *store, struct journal *journal,
                                const struct settings *settings)
{
    journal_begin(journal);
    if (!store->host)
        return;
    store_write_settings(store, journal, settings);

    struct facts facts = store_begin_record(store, journal);
    host_facts(&facts, store->host);
    store_end_record(journal, &facts, saved_key(SAVED_HOST, 0));
}

void store_save_start(struct store *store, const struct settings *settings)
{
    store_begin_journal(store, store_journal(store), settings);
    journal_commit(store_journal(store));
}

void store_save_settings(struct store *store, const struct settings *settings)
{
    store->settings = settings;
    broker_note_change(store->broker);
}

static void store_note_everything(struct store *store)
{
    struct broker *broker = store->broker;
    struct bpf_counter *bpf_counter = broker->backend->bpf_counter;

    list_each(lease, &broker->leases, struct lease, link)
        lease_note_change(lease);
    list_each(labelled, &broker->labels.all, struct labelled_cgroup, link)
        saver_note_change(&store->saver, &labelled->saved, SAVED_LABELS);
    for (size_t p = 0; p < broker->pools.n; p++)
        if (broker->pools.list[p]->measured)
            pool_note_change(broker->pools.list[p]);
    if (bpf_counter)
        saver_note_change(&store->saver, &bpf_counter->saved, SAVED_BPF);
    if (store->server)
        list_each(peer, &store->server->peers, struct peer, link)
            peer_note_change(peer);
}

void store_save_all(struct store *store)
{
    const struct journal *old = store_journal(store);
    struct journal *journal = &store->journals[!(*store->current & 1)];

    store_begin_journal(store, journal, store->broker->context.settings);
    store_note_everything(store);
    store_write_changed(store, journal, true);
    if (store->server) {
        list_each(peer, &store->server->peers, const struct peer, link)
            store_write_packets(store, journal, &peer->outbox);
        store_write_packets(store, journal, &store->server->context.unsent);
    }
    journal_commit(journal);
    *store->current = !(*store->current & 1);

    store->n_erased = 0;
    store->settings = NULL;
    store->has_early_packets = store->server && !list_is_empty(&store->server->context.unsent);
    store->compact_at = journal->length + journal->length / 2 + SLACK;
    /* Packets that were cut off may have touched pages beyond the old length. */
    if (store->is_mapped)
        madvise(old->bytes + 2 * (size_t)SLACK, old->capacity - 2 * (size_t)SLACK, MADV_REMOVE);
}

static void store_mark(struct saver *saver, uint64_t key)
{
    struct journal *journal = store_journal(store_of(saver));

    journal_append(journal, key, 0);
    journal_commit(journal);
    store_of(saver)->must_keep_packets = true;
}

static void store_erase(struct saver *saver, uint64_t key)
{
    struct store *store = store_of(saver);

    if (ARRAY_GROW(store->erased, store->n_erased))
        store->erased[store->n_erased++] = key;
    else
        store->compact_at = 0;
}

static void store_save_now(struct saver *saver, struct saved *saved)
{
    struct store *store = store_of(saver);

    store_write(store, store_journal(store), saved, false);
    journal_commit(store_journal(store));
}

static void store_commit(struct saver *saver, uint64_t answered)
{
    struct store *store = store_of(saver);
    struct journal *journal = store_journal(store);

    if (store->n_erased || !list_is_empty(&saver->changed)) {
        while (store->n_erased)
            journal_erase(journal, store->erased[--store->n_erased]);
        if (store->settings)
            store_write_settings(store, journal, TAKE(store->settings));
        store_write_changed(store, journal, false);
    }
    store->packets_start = journal->length;
    store->must_keep_packets = store->has_early_packets;
    store->has_early_packets = false;
    if (answered)
        journal_append(journal, saved_key(MARK_ANSWERED, saved_key_number(answered)), 0);
    if (store->server)
        store_write_packets(store, journal, &store->server->context.unsent);
    journal_commit(journal);
}

static void store_note_sent(struct saver *saver, uint64_t key)
{
    struct journal *journal = store_journal(store_of(saver));

    journal_erase(journal, key);
    journal_commit(journal);
}

static void store_end_commit(struct saver *saver, bool all_sent)
{
    struct store *store = store_of(saver);
    struct journal *journal = store_journal(store);

    if (all_sent && !store->must_keep_packets) {
        journal->length = store->packets_start;
        journal_commit(journal);
    }
    if (journal->length > store->compact_at || journal->is_full)
        store_save_all(store);
}

void store_init(struct store *store)
{
    static const struct saver_ops ops = {
        .mark = store_mark,
        .erase = store_erase,
        .save_now = store_save_now,
        .commit = store_commit,
        .note_sent = store_note_sent,
        .end_commit = store_end_commit,
    };

    store->saver.ops = &ops;
    list_init(&store->saver.changed);
    store_journal(store)->length = *store_journal(store)->end;
}

void store_clear(struct store *store)
{
    list_each_safe(saved, &store->saver.changed, struct saved, link)
        saved_unlink(saved);
    free(TAKE(store->erased));
    store->n_erased = 0;
}
