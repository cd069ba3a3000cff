/* SPDX-License-Identifier: MIT */
#include "daemon/restart/restore.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/end.h"
#include "daemon/broker/notify.h"
#include "daemon/broker/queue.h"
#include "daemon/broker/read.h"
#include "daemon/broker/replace.h"
#include "daemon/broker/reserve.h"
#include "daemon/broker/standing.h"
#include "daemon/counter/bpf_slots.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/lease/attach.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/sampling.h"
#include "daemon/pool/switch.h"
#include "daemon/restart/broker_facts.h"
#include "daemon/restart/group_facts.h"
#include "daemon/restart/lease_facts.h"
#include "daemon/restart/peer_facts.h"
#include "daemon/restart/rows_facts.h"

/* New records get numbers past those in the journal. Leases are numbered by their ids. */
static uint64_t index_last_number(const struct journal_index *index)
{
    uint64_t last = 0;

    for (size_t e = 0; e < index->n; e++) {
        const enum saved_kind kind = saved_key_kind(index->entries[e].key);

        if (kind == SAVED_PEER || kind == SAVED_PACKET)
            last = MAX(last, saved_key_number(index->entries[e].key));
    }
    return last;
}

static void shared_group_load(struct facts *facts)
{
    shared_group_facts(facts, NULL);
}

static int restore_each(const struct facts *from, struct saver *saver, enum saved_kind kind,
                        void (*load)(struct facts *facts), struct errmsg *errmsg)
{
    journal_index_each(record, &from->recovery->index, kind)
    {
        struct facts facts = facts_of_record(from, record);

        saver_note_progress(saver);
        saver_blame(saver, kind == SAVED_LEASE ? saved_key_number(record->key) : 0);
        load(&facts);
        if (facts.has_failed && kind == SAVED_LEASE)
            return errmsg_set(errmsg, -EBADMSG, "the saved state of lease %" PRIu64 " is unusable",
                              saved_key_number(record->key));
        if (facts.has_failed)
            return errmsg_set(errmsg, -EBADMSG, "the saved record %#" PRIx64 " is unusable",
                              record->key);
    }
    saver_blame(saver, 0);
    return 0;
}

/* Notes which BPF slots hold events, and forgets the slots of counters that no lease watches. */
static void recovery_find_slots(struct recovery *recovery)
{
    for (size_t s = 0; s < recovery->n_shared; s++) {
        struct group_counter *counter = recovery->shared[s].counter;

        if (!counter->bpf_slots)
            counter->is_attached = counter->is_started = false;
        else if (counter->is_attached)
            recovery->bpf_users.attached[counter->perf_group->spec.cpu] |= counter->bpf_slots->mask;
    }
}

int restore_load(struct recovery *recovery, struct store *store, struct errmsg *errmsg)
{
    struct broker *broker = store->broker;
    struct saver *saver = &store->saver;
    struct facts facts = {.in = (const uint8_t *)"",
                          .version = recovery->index.version,
                          .broker = broker,
                          .machine = store->machine,
                          .recovery = recovery};

    broker->backend->saver = saver;
    saver->last_number = MAX(saver->last_number, index_last_number(&recovery->index));
    recovery->absent = (struct client){.answer = broker->standing_owner.answer,
                                       .notify = broker->standing_owner.notify};
    list_init(&recovery->absent.leases);

    int error = restore_each(&facts, saver, SAVED_BROKER, broker_facts, errmsg);
    if (error)
        return error;
    store->machine->begin_restore(&facts);
    if (store->server)
        peers_load(&facts, store->server);
    error = restore_each(&facts, saver, SAVED_GROUP, shared_group_load, errmsg);
    if (!error)
        error = restore_each(&facts, saver, SAVED_LEASE, lease_load, errmsg);
    if (!error)
        error = restore_each(&facts, saver, MARK_FINAL_ROWS, final_rows_load, errmsg);
    if (!error)
        error = restore_each(&facts, saver, SAVED_LABELS, labels_load, errmsg);
    if (error)
        return error;
    list_each(lease, &broker->leases, const struct lease, link)
        broker->last_id = MAX(broker->last_id, lease->id);
    recovery_find_slots(recovery);
    store->machine->end_restore(&facts);
    return facts.has_failed ? errmsg_set(errmsg, -EBADMSG, "the saved backend is unusable") : 0;
}

/* A task's events that have to be opened again miss the children that it has started. */
static void perf_group_take_over(struct perf_group *group)
{
    const struct target *target = group->spec.target;

    if (!group->is_open && !group->spec.by_open && target && target->inherit)
        CONTAINER_OF(group->spec.owner, struct lease, saved)->lasting_gaps |= PMUC_GAP_RESTART;
    perf_group_recover(group);
}

/* The slice that was on has stayed on, so the other groups' time since its end is not a sample. */
static void pool_count_absence(struct pool *pool)
{
    struct slice_times *times = &pool->times;
    const uint64_t now = pmu_now(pool->context->backend->pmu);

    if (times->next_slice_at >= now)
        return;
    times->stalled_time += now - times->next_slice_at;
    times->next_slice_at = now;
}

void restore_take_over(struct recovery *recovery, struct store *store)
{
    struct broker *broker = store->broker;
    struct shared_groups *shared_groups = &broker->context.counters.shared_groups;

    for (size_t g = 0; g < recovery->n_unsettled; g++)
        perf_group_take_over(recovery->unsettled[g]);
    for (size_t s = 0; s < recovery->n_shared; s++) {
        shared_groups_release_counter(shared_groups, recovery->shared[s].counter);
        shared_groups_release(shared_groups, recovery->shared[s].shared);
    }
    free(TAKE(recovery->unsettled));
    free(TAKE(recovery->shared));
    recovery->n_unsettled = recovery->n_shared = 0;
    store_save_all(store);
}

/* Puts a granted lease back on the broker's timers and lists. */
static void broker_resume_lease(struct broker *broker, struct lease *lease)
{
    broker_start_time_limit(broker, lease);
    broker_watch_cpuset(broker, lease);
    if (lease->page)
        broker_schedule_refresh(broker, lease, 0);
    /* No plan opens the events that need no counter. */
    for (size_t e = 0; e < lease->n_entries; e++) {
        if (!lease->entries[e]->pool) {
            pool_entry_want(lease->entries[e]);
            pool_entry_enable(lease->entries[e]);
        }
    }
}

static void broker_resume_stream(struct broker *broker, struct lease *lease)
{
    struct errmsg cause, reason;

    if (lease_traces(lease) && lease->request.mode != PMUC_HOLD) {
        broker->flush_at = 0;
        if (lease_reopen_trace(lease, &cause) < 0) {
            errmsg_write(&reason, "the trace could not be opened after a restart: %s", cause.text);
            gaps_add(&lease->gaps, lease->counting, PMUC_GAP_RESTART);
            broker_end_lease(broker, lease, RECLAIM_REVOKED, reason.text);
            return;
        }
    }
    lease_drain(lease);
    lease_announce_records(lease);
}

static void broker_resume_change(struct broker *broker, struct lease *lease)
{
    AUTO(free_memory) char *events = TAKE(lease->next_events);

    if (lease->change == CHANGE_SETTLING) {
        list_append(&broker->attaching, &lease->attach_link);
        return;
    }
    lease->change = CHANGE_NONE;
    lease_note_change(lease);
    broker_set_events(broker, lease, events, lease->tag);
}

/* Visits the leases by id, because a step can free any ended lease. */
static void broker_visit(struct broker *broker, bool (*wants)(const struct lease *lease),
                         void (*step)(struct broker *broker, struct lease *lease))
{
    AUTO(free_memory) uint64_t *ids = NULL;
    size_t n = 0;

    list_each(lease, &broker->leases, const struct lease, link)
        if (wants(lease) && ARRAY_GROW(ids, n))
            ids[n++] = lease->id;
    for (size_t i = 0; i < n; i++) {
        struct lease *lease = broker_find_lease(broker, ids[i]);

        saver_blame(broker->backend->saver, ids[i]);
        if (lease && wants(lease))
            step(broker, lease);
    }
    saver_blame(broker->backend->saver, 0);
}

static bool lease_was_being_refused(const struct lease *lease)
{
    return lease->state < LEASE_ACTIVE && lease->end_reason;
}

static void broker_refuse_again(struct broker *broker, struct lease *lease)
{
    struct errmsg errmsg;

    broker_refuse(broker, lease, errmsg_set(&errmsg, lease->refusal, "%s", lease->end_reason),
                  &errmsg);
}

static bool lease_is_granted(const struct lease *lease)
{
    return lease->state == LEASE_ACTIVE;
}

static bool lease_has_stream(const struct lease *lease)
{
    return lease->state == LEASE_ACTIVE && lease->queue.bytes;
}

static bool lease_is_changing(const struct lease *lease)
{
    return lease->change != CHANGE_NONE && list_is_empty(&lease->attach_link);
}

static bool lease_has_untold_end(const struct lease *lease)
{
    return lease->end_reason;
}

void restore_resume(struct recovery *recovery, struct broker *broker)
{
    broker_visit(broker, lease_was_being_refused, broker_refuse_again);
    broker_abandon_leases(broker, &recovery->absent);
    for (size_t p = 0; p < broker->pools.n; p++)
        pool_count_absence(broker->pools.list[p]);
    broker->context.cpus_are_stale |= recovery->cpus_have_changed;
    broker->context.changed = true;
    /* The cgroups that have gone are closed before anything could open an event on them. */
    do
        broker_collect(broker);
    while (broker->cgroups_are_behind);
    broker_visit(broker, lease_is_granted, broker_resume_lease);
    list_each(lease, &broker->orphans, struct lease, client_link)
        if (lease->detachment && lease->state == LEASE_ENDED && !lease->end_reason)
            broker_set_timer(broker, lease, detachment_deadline(lease->detachment));
    broker_collect(broker); /* ends the leases whose time ran out meanwhile */
    broker_settle(broker);
    broker_visit(broker, lease_has_stream, broker_resume_stream);
    broker_resume_requests(broker);
    broker_visit(broker, lease_is_changing, broker_resume_change);
    broker_settle(broker);
}

void restore_announce(struct broker *broker)
{
    broker_visit(broker, lease_has_untold_end, broker_announce_end);
    standing_follow_drivers(broker);
}
