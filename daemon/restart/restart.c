/* SPDX-License-Identifier: MIT */
#include "daemon/restart/restart.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/base/log.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/hotplug.h"
#include "daemon/broker/outcome.h"
#include "daemon/history/history.h"
#include "daemon/restart/boot_file.h"
#include "daemon/restart/linux_facts.h"
#include "daemon/restart/restore.h"
#include "daemon/restart/ring_holder.h"
#include "daemon/restart/settings_facts.h"
#include "daemon/server/connection.h"
#include "daemon/server/deferred_close.h"
#include "daemon/server/reload.h"
#include "daemon/server/reply.h"
#include "daemon/server/table_reader.h"

enum {
    OTHER_FAULTS_BORNE = 3,
};

static void restart_open_store(struct restart *restart)
{
    struct state_header *header = restart->file.header;
    struct store *store = &restart->store;

    *store = (struct store){
        .saver = {.lease_at_work = &header->lease_at_work, .progress = &header->exchange.progress},
        .journals = {restart->file.journals[0], restart->file.journals[1]},
        .current = &header->current,
        .is_mapped = true,
        .machine = &linux_facts,
        .host = &restart->host,
    };
    store_init(store);
}

int restart_prepare(struct restart *restart, const struct settings *settings, struct errmsg *errmsg)
{
    const int error = state_file_create(&restart->file, errmsg);

    if (error)
        return error;
    restart->host.start_time = time(NULL);
    restart_open_store(restart);
    store_save_start(&restart->store, settings);
    return 0;
}

static int recovery_read(struct recovery *recovery, const uint8_t *bytes, size_t length,
                         struct settings **settings, struct errmsg *errmsg)
{
    const int error = journal_index_read(&recovery->index, bytes, length, errmsg);
    if (error)
        return error;

    struct journal_entry *record = journal_index_next(&recovery->index, SAVED_SETTINGS, NULL);
    if (!record || !(*settings = calloc(1, sizeof **settings)))
        return errmsg_set(errmsg, -EBADMSG, "the saved state has no configuration");

    struct facts facts = facts_of_record(
        &(struct facts){.version = recovery->index.version, .recovery = recovery}, record);
    settings_facts(&facts, *settings);
    return facts.has_failed ? errmsg_set(errmsg, -EBADMSG, "the saved configuration is unusable")
                            : 0;
}

int restart_read_settings(int fd, struct settings **settings, struct errmsg *errmsg)
{
    AUTO(free_memory) struct recovery *recovery = calloc(1, sizeof *recovery);
    const size_t length = (size_t)MAX(lseek(fd, 0, SEEK_END), 0);
    uint8_t *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, 0);

    if (!recovery || bytes == MAP_FAILED)
        return errmsg_set(errmsg, -EINVAL,
                          "--check-state needs a saved state as its input; it is "
                          "for 'pmuctl restart' to use");

    const int error = recovery_read(recovery, bytes, length, settings, errmsg);
    journal_index_clear(&recovery->index);
    munmap(bytes, length);
    return error;
}

/*
 * A lease that was at work in two faults in a row is ended, and after a third it is dropped. If no
 * lease is to blame, the newest ones are ended, twice as many after each further fault.
 */
static void restart_give_up_leases(struct restart *restart)
{
    struct state_header *header = restart->file.header;
    const struct journal *journal = state_file_journal(&restart->file);
    AUTO(journal_index_clear) struct journal_index index = {0};
    struct saver *saver = &restart->store.saver;

    if (header->culprit_faults > 1)
        saver_mark(saver, header->culprit_faults > 2 ? MARK_LEASE_DROPPED : MARK_LEASE_CLOSED,
                   saved_key_number(header->culprit));
    if (!header->had_other_fault || header->other_faults <= OTHER_FAULTS_BORNE ||
        journal_index_read(&index, journal->bytes, *journal->end, &(struct errmsg){0}) < 0)
        return;

    const uint64_t n = UINT64_C(1) << MIN(header->other_faults - OTHER_FAULTS_BORNE - 1, 32U);
    log_error("the broker has crashed %u times for no known reason, so it gives up its newest "
              "%" PRIu64 " leases",
              header->other_faults, n);
    for (size_t e = index.n, left = n; e-- > 0 && left;) {
        if (saved_key_kind(index.entries[e].key) != SAVED_LEASE)
            continue;
        saver_mark(saver, MARK_LEASE_CLOSED, saved_key_number(index.entries[e].key));
        left--;
    }
}

int restart_begin(struct restart *restart, struct settings **settings, struct errmsg *errmsg)
{
    struct state_header *header = restart->file.header;
    struct recovery *recovery = &restart->recovery;
    const struct journal *journal = state_file_journal(&restart->file);

    *recovery = (struct recovery){.events = &restart->inherited,
                                  .files = &restart->inherited,
                                  .was_in_turn = header->exchange.progress,
                                  .old_inotify = -1};
    header->exchange.progress = 1;
    /* This holder had not mapped every ring yet, or had just been replaced. */
    if (header->next_ring_holder != header->ring_holder)
        ring_holder_end(&header->next_ring_holder, false);
    header->next_ring_holder = -1;

    int error = descriptors_add_open(&restart->inherited);
    if (error)
        return errmsg_set(errmsg, error, "cannot take over the broker's descriptors: %s",
                          strerror(-error));
    if ((error = ring_holder_start(&header->next_ring_holder))) {
        header->next_ring_holder = -1;
        log_warning("cannot start the ring holder (%s), so the next restart will leave gaps",
                    strerror(-error));
    }
    restart_open_store(restart);
    restart_give_up_leases(restart);
    restart->keeps_crashing = header->had_other_fault && header->other_faults >= OTHER_FAULTS_BORNE;
    header->had_other_fault = false;
    error = recovery_read(recovery, journal->bytes, *journal->end, settings, errmsg);
    if (error)
        return error;
    restart->is_first = !journal_index_next(&recovery->index, SAVED_BROKER, NULL);

    struct journal_entry *record = journal_index_next(&recovery->index, SAVED_HOST, NULL);
    if (!record)
        return errmsg_set(errmsg, -EBADMSG, "the saved state has no socket");

    struct facts facts = facts_of_record(
        &(struct facts){.version = recovery->index.version, .recovery = recovery}, record);
    restart->host = (struct host){0};
    host_facts(&facts, &restart->host);
    return facts.has_failed ? errmsg_set(errmsg, -EBADMSG, "the saved socket is unusable") : 0;
}

void restart_fail(struct restart *restart, const struct errmsg *errmsg)
{
    log_error("%s", errmsg->text);
    if (restart->file.header->upgrade == UPGRADE_TRYING)
        restart->file.header->failure = *errmsg;
    _exit(EXIT_FAILURE);
}

/* Returns the peer whose request was received and not answered, and claims its descriptors. */
static struct peer *restart_find_request(struct restart *restart)
{
    struct exchange *exchange = &restart->file.header->exchange;
    const struct journal_index *index = &restart->recovery.index;
    const struct journal_entry *sender = journal_index_find(index, exchange->peer);
    int fds[PASSED_MAX];
    size_t n;

    if (!exchange->received.msg_len || saved_key_kind(exchange->peer) != SAVED_PEER || !sender ||
        !sender->client ||
        journal_index_find(index, saved_key(MARK_ANSWERED, saved_key_number(exchange->serial)))) {
        exchange->received.msg_len = 0;
        return NULL;
    }
    exchange_read_extras(exchange, fds, &n);
    for (size_t f = 0; f < n; f++)
        descriptors_claim(&restart->inherited, fds[f]);
    return CONTAINER_OF(sender->client, struct peer, client);
}

static bool broker_has_trace(const struct broker *broker)
{
    list_each(lease, &broker->leases, const struct lease, link)
        if (lease_traces(lease))
            return true;
    return false;
}

/* Frees what the last process had and no restored object has claimed. */
static void restart_sweep(struct restart *restart, struct server *server)
{
    struct state_header *header = restart->file.header;
    struct broker *broker = server->context.broker;
    const int kept[] = {restart->file.fd, header->keeper_fd, header->ring_holder,
                        header->upgrade == UPGRADE_TRYING ? header->old_binary : -1};
    AUTO(free_memory) int *rest = NULL;

    for (size_t k = 0; k < COUNT_OF(kept); k++)
        descriptors_claim(&restart->inherited, kept[k]);
    /* What the first process inherits belongs to whoever started the broker. */
    if (!restart->is_first) {
        const size_t n = descriptors_close_events(&restart->inherited, &rest);

        deferred_close_start(&server->context.background, &broker->quotas, NULL, rest, n);
    }
    descriptors_clear(&restart->inherited);

    /* The new holder is named first, so that a crash here leaves one that has every ring. */
    const int32_t old_holder = header->ring_holder;
    header->ring_holder = header->next_ring_holder;
    atomic_signal_fence(memory_order_seq_cst);
    header->next_ring_holder = old_holder;
    /* A trace PMU is free only once its old buffers are unmapped. */
    ring_holder_end(&header->next_ring_holder, broker_has_trace(broker));
}

static void restart_explain(const struct restart *restart, const char *cause, struct errmsg *errmsg)
{
    errmsg_write(errmsg, "%.200s cannot take over: %s; the old broker goes on serving",
                 restart->file.header->path, cause);
    log_error("%s", errmsg->text);
}

/* Refuses the restart that a peer has asked for, or with no error has the next reload answer it. */
static void server_answer_restart(struct server *server, int error, const struct errmsg *errmsg)
{
    list_each_safe(peer, &server->peers, struct peer, link) {
        const uint32_t id = peer->restart_id;

        if (!id)
            continue;
        peer->restart_id = 0;
        peer_note_change(peer);
        if (error)
            reply_error(peer, WIRE_REPLY, id, error, errmsg);
        else
            peer->reload_id = id;
    }
}

static void restart_report_upgrade(struct restart *restart, struct server *server)
{
    struct state_header *header = restart->file.header;
    struct errmsg errmsg = {"the broker crashed before it could restart; try again"};

    if (header->upgrade == UPGRADE_FAILED)
        restart_explain(restart, header->failure.text, &errmsg);
    server_answer_restart(server, header->upgrade == UPGRADE_TRYING ? 0 : -ENOEXEC, &errmsg);
    header->wants_reload |= header->upgrade == UPGRADE_TRYING;
    list_each(peer, &server->peers, const struct peer, link)
        header->wants_reload |= peer->reload_id != 0;
}

/* A reload is started again after each crash, so it may be their cause. */
static void restart_give_up_reload(struct restart *restart, struct server *server)
{
    const struct errmsg errmsg = {"the broker keeps crashing during a reload, and has given it up; "
                                  "please report that, with the configuration and the log"};

    log_error("%s", errmsg.text);
    list_each(peer, &server->peers, struct peer, link)
        peer->awaits_this_reload = peer->reload_id;
    server_end_reload(server, -ECONNABORTED, &errmsg);
    restart->file.header->wants_reload = false;
}

static struct history_writer *restart_history_writer(const struct restart *restart)
{
    return &restart->store.broker->outcomes.history->writer;
}

static void restart_check(struct background_job *job)
{
    struct restart *restart = CONTAINER_OF(job, struct restart, checking);

    restart->check_error = check_finish(&restart->check, &restart->check_errmsg);
    /* The process could not exit while one of its threads waits for the disk. */
    if (restart->check_error || history_writer_await(restart_history_writer(restart)))
        return;
    close_fd(&restart->check.binary);
    restart->check_error =
        errmsg_set(&restart->check_errmsg, -EBUSY, "the history's disk does not answer");
}

static void restart_end_check(struct background_job *job)
{
    struct restart *restart = CONTAINER_OF(job, struct restart, checking);
    struct state_header *header = restart->file.header;
    struct server *server = restart->store.server;
    struct errmsg errmsg;

    restart->is_checking = false;
    if (header->is_stopping)
        return;
    if (restart->check_error) {
        restart_history_writer(restart)->is_paused = false;
        restart_explain(restart, restart->check_errmsg.text, &errmsg);
        server_answer_restart(server, restart->check_error, &errmsg);
        return;
    }
    log_info("restarting %s", header->path);
    do
        broker_collect(server->context.broker);
    while (server->context.broker->cgroups_are_behind);
    server_end_turn(server);
    header->next_binary = restart->check.binary;
    header->upgrade = UPGRADE_WANTED;
    _exit(EXIT_SUCCESS);
}

static int restart_start(struct restarter *restarter, struct errmsg *errmsg)
{
    struct restart *restart = CONTAINER_OF(restarter, struct restart, restarter);
    struct errmsg cause;

    if (restart->is_checking)
        return errmsg_set(errmsg, -EBUSY, "a restart is under way already");

    const int error = check_start(&restart->check, restart->file.header->path, restart->argv,
                                  state_file_journal(&restart->file), &cause);
    if (error) {
        restart_explain(restart, cause.text, errmsg);
        return error;
    }
    restart->checking = (struct background_job){.run = restart_check, .done = restart_end_check};
    restart_history_writer(restart)->is_paused = true;
    restart->is_checking =
        background_try_start(&restart->store.server->context.background, &restart->checking);
    if (restart->is_checking)
        return 0;
    restart_check(&restart->checking);
    restart_history_writer(restart)->is_paused = false;
    close_fd(&restart->check.binary);
    return errmsg_no_memory(errmsg);
}

/* Gives the backend and the server what they need to outlive this process. */
static void restart_join(struct restart *restart, struct server *server)
{
    struct state_header *header = restart->file.header;
    struct store *store = &restart->store;
    const struct backend *backend = server->context.broker->backend;

    store->server = server;
    store->broker = server->context.broker;
    store->last_id = boot_file_map_last_id(restart->host.boot_file);
    store->saver.last_number = saved_key_number(header->exchange.sending);
    backend->tasks->saver = &store->saver;
    backend->tasks->ring_owner = backend->samplers->ring_owner = getppid();
    if (backend->bpf_counter)
        backend->bpf_counter->saver = &store->saver;

    restart->restarter.start = restart_start;
    server->context.restarter = &restart->restarter;
    server->context.exchange = &header->exchange;
    server->context.start_time = restart->host.start_time;
    server->context.crashes = header->crashes;
    server->context.restarts = header->restarts + (header->upgrade == UPGRADE_TRYING);
}

static void restart_end_upgrade(struct restart *restart)
{
    struct state_header *header = restart->file.header;
    const bool has_upgraded = header->upgrade == UPGRADE_TRYING;

    header->upgrade = UPGRADE_NONE;
    header->restarts += has_upgraded;
    if (has_upgraded)
        close_fd(&header->old_binary);
    header->is_ready = true;
}

int restart_resume(struct restart *restart, struct server *server, struct errmsg *errmsg)
{
    struct state_header *header = restart->file.header;
    struct broker *broker = server->context.broker;

    restart_join(restart, server);

    int error = restore_load(&restart->recovery, &restart->store, errmsg);
    if (!error)
        error = broker_open_history(broker, &restart->host.history, errmsg);
    if (error)
        return error;
    /* A request that crashed gets its unsaved id again, but no lease does after a second fault. */
    if (header->culprit_faults > 1)
        broker->last_id = MAX(broker->last_id, header->culprit);
    if (restart->store.last_id)
        broker->last_id = MAX(broker->last_id, *restart->store.last_id);

    struct peer *sender = restart_find_request(restart);
    restart_sweep(restart, server);
    restore_take_over(&restart->recovery, &restart->store);
    header->exchange.sending = 0;
    journal_index_clear(&restart->recovery.index);

    server_update_paranoid_group(server);
    if (restart->is_first) {
        broker_follow_drivers(broker);
        boot_file_restore_holds(restart->host.boot_file, broker);
    }
    server_collect_peers(server);
    restore_resume(&restart->recovery, broker);
    restart_report_upgrade(restart, server);
    if (header->wants_reload && restart->keeps_crashing)
        restart_give_up_reload(restart, server);
    header->is_restored = true;
    /* At the first start, the standing leases are granted before any client is served. */
    if (!restart->is_first)
        server_read_tables_in_background(server);
    if (sender)
        server_serve_received(server, sender);
    restore_announce(broker);
    server_end_turn(server);
    restart_end_upgrade(restart);
    if (header->wants_reload && !server->is_reloading)
        server_start_reload(server);
    return 0;
}

/* A peer's request is saved, and is cleared in the very commit that answers it. */
void restart_begin_reload(struct restart *restart)
{
    bool is_requested = false;

    list_each(peer, &restart->store.server->peers, const struct peer, link)
        is_requested |= peer->awaits_this_reload;
    restart->file.header->wants_reload = !is_requested;
}

void restart_note_reload(struct restart *restart, const struct settings *settings)
{
    struct server *server = restart->store.server;

    if (restart->file.header->is_stopping)
        return;
    if (settings)
        store_save_settings(&restart->store, settings);
    peer_context_commit(&server->context, false);
    restart->file.header->wants_reload &= server->is_reloading;
}

void restart_stop(struct restart *restart)
{
    struct server *server = restart->store.server;
    struct backend *backend = server->context.broker->backend;

    server_begin_turn(server);
    server_end_turn(server);
    boot_file_save_holds(restart->host.boot_file, server->context.broker);
    restart->file.header->is_stopping = true;
    store_clear(&restart->store);
    backend->saver = backend->tasks->saver = NULL;
    if (backend->bpf_counter)
        backend->bpf_counter->saver = NULL;
}
