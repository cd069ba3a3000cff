/* SPDX-License-Identifier: MIT */
#include "daemon/restart/lease_facts.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/log.h"
#include "daemon/broker/prepare.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/cpuset.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/filters.h"
#include "daemon/lease/request.h"
#include "daemon/lease/sampling.h"
#include "daemon/restart/entry_facts.h"
#include "daemon/restart/request_facts.h"
#include "daemon/restart/rows_facts.h"
#include "daemon/stream/sample_filter.h"
#include "proto/count.h"
#include "proto/wire.h"

#define CRASH_REASON "the broker crashed, and could not keep this lease; reserve another"

/* These numbers are part of the format. */
enum client_kind {
    CLIENT_NONE,
    CLIENT_STANDING,
    CLIENT_PEER,
};

enum stage {
    STAGE_WAITING,
    STAGE_GRANTED,
    STAGE_ENDED,
};

struct lease_head {
    struct client *client;
    uint32_t tag;
    enum stage stage;
};

static void lease_head_facts(struct facts *facts, struct lease_head *head)
{
    struct client *standing = &facts->broker->standing_owner;
    const enum client_kind kind =
        (enum client_kind)facts_value(facts, !head->client              ? CLIENT_NONE
                                             : head->client == standing ? CLIENT_STANDING
                                                                        : CLIENT_PEER);
    const struct journal_entry *peer =
        facts_refer(facts, head->client ? &head->client->saved : NULL, SAVED_PEER);

    FACTS(facts, head, tag, stage);
    facts_require(facts, head->stage <= STAGE_ENDED &&
                             (kind != CLIENT_NONE || head->stage != STAGE_WAITING));
    if (facts_are_loaded(facts) && kind != CLIENT_NONE)
        head->client = kind == CLIENT_STANDING ? standing
                       : peer && peer->client  ? peer->client
                                               : &facts->recovery->absent;
}

static void lease_detachment_facts(struct facts *facts, struct lease *lease)
{
    if (facts_are_loaded(facts))
        lease->detachment = calloc(1, sizeof *lease->detachment);

    struct detachment *detachment = lease->detachment;
    if (!facts_require(facts, detachment && !lease->client))
        return;
    FACTS(facts, detachment, export_name, note, keep_ns, cgroup, target, ended_at, is_released);
    FACTS_ARRAY(facts, detachment->metrics, detachment->metrics_size, WIRE_PACKET_MAX);
    for (size_t i = 0; i < detachment->metrics_size; i++)
        FACT(facts, detachment->metrics[i]);
    facts_require(facts, detachment->export_name && detachment->note && detachment->cgroup &&
                             (lease->state != LEASE_ENDED || detachment->ended_at));
}

static void lease_request_facts(struct facts *facts, struct lease *lease)
{
    request_facts(facts, &lease->request);
    event_list_facts(facts, &lease->events, lease->context->catalog);
    if (facts_are_loaded(facts))
        facts_require(facts, lease->request.cgroup_pattern &&
                                 ARRAY_NEW(lease->notes, lease->events.n_events));
    for (size_t e = 0; e < lease->events.n_events && !facts->has_failed; e++)
        FACT(facts, lease->notes[e]);
    FACTS(facts, lease, born, cpus, by_cpu, awaits_pmu, counting, health, health_key, change,
          next_events, end_reason, end_cause, charges[LIMIT_LEASES], charges[LIMIT_MEMORY]);
    facts_require(facts, lease->health <= PMUC_RESUMED && lease->end_cause < RECLAIMS &&
                             lease->change <= CHANGE_SETTLING &&
                             (lease->change == CHANGE_NONE || lease->client) &&
                             (lease->change == CHANGE_WARMING) == (lease->next_events != NULL));
    if (lease->state < LEASE_ACTIVE && lease->end_reason) {
        FACT(facts, lease->refusal);
        facts_require(facts, lease->refusal < 0);
    }
    if (facts_if(facts, lease_traces(lease)) && facts_require(facts, lease->events.n_events))
        lease->trace_source = lease->events.events->parts->source;
    if (lease->request.lifetime == PMUC_DETACHED)
        lease_detachment_facts(facts, lease);
}

void tie_save(struct facts *facts, struct tie *tie)
{
    facts->machine->target(facts, &tie->target, false);
}

static struct tie *tie_load(struct facts *facts, struct user_quota *quota)
{
    struct tie *tie = calloc(1, sizeof *tie);

    if (!facts_require(facts, tie))
        return NULL;
    tie->quota = quota;
    list_init(&tie->leases);
    list_append(&facts->broker->ties, &tie->link);
    budget_force(&quota->budgets[LIMIT_DESCRIPTORS], TIE_DESCRIPTORS);
    facts->machine->target(facts, &tie->target, false);
    return tie;
}

static void lease_tie_facts(struct facts *facts, struct lease *lease)
{
    struct journal_entry *record =
        facts_refer(facts, lease->tie ? &lease->tie->saved : NULL, SAVED_TIE);

    if (!record)
        return;
    if (!record->tie) {
        struct facts inner = facts_of_record(facts, record);

        record->tie = tie_load(&inner, lease->quota);
        facts_return(facts, &inner);
    }
    if (!facts_require(facts, record->tie && record->tie->quota == lease->quota))
        return;
    lease->tie = record->tie;
    list_append(&lease->tie->leases, &lease->tie_link);
}

static void lease_cgroup_set_facts(struct facts *facts, struct lease *lease)
{
    const struct cgroup_set_spec spec = lease_cgroup_set_spec(lease, -1);

    if (!facts_require(facts, lease->backend->cgroups))
        return;
    facts->machine->cgroup_set(facts, &spec, &lease->cgroup_set);
    if (facts->has_failed)
        return;
    lease->cgroup_set->context = lease;
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link) {
        if (!facts_if(facts, cgrp->cgroup))
            continue;
        facts->machine->cgroup(facts, lease->cgroup_set, &cgrp->cgroup);
        if (facts->has_failed ||
            !facts_require(facts, cgrp->cgroup->id == cgrp->id &&
                                      (cgrp->rows || lease->state != LEASE_ACTIVE)))
            return;
        cgrp->cgroup->context = cgrp;
        if (facts_if(facts, cgrp->is_pending && lease->state == LEASE_ACTIVE) &&
            facts_are_loaded(facts))
            lease_cgroup_set_pending(lease, cgrp, true);
    }
    facts_require(facts, lease_has_pattern(lease) || lease->n_cgroups == 1 ||
                             (!lease->n_cgroups && lease->state != LEASE_ACTIVE));
}

static void cgroup_counts_facts(struct facts *facts, struct lease *lease, struct lease_cgroup *cgrp,
                                size_t n)
{
    struct cgroup_counts *counts = &cgrp->bpf;

    FACTS(facts, counts, gaps.count, gaps.reasons, lacks_baseline);
    if (!facts_if(facts, counts->counts) ||
        (facts_are_loaded(facts) &&
         !facts_require(facts, n <= facts->left && ARRAY_NEW(counts->counts, n))))
        return;
    for (size_t c = 0; c < n; c++) {
        FACTS(facts, &counts->counts[c], time, missed, count, withheld, stalls_seen);
        estimate_facts(facts, &counts->counts[c].estimate);
    }
    if (!facts_if(facts, counts->cgroup) || !facts_are_loaded(facts) ||
        !facts_require(facts, cgrp->cgroup && lease->uses_bpf && !cgrp->is_pending))
        return;
    if (facts->machine->watch_again(facts, cgrp->cgroup)) {
        counts->cgroup = cgrp->cgroup;
        list_append(&lease->bpf.watched, &counts->link);
    } else {
        /* The cgroup was being removed, or its lease was leaving BPF. It is watched anew later. */
        counts->lacks_baseline = true;
        gaps_add(&cgrp->gaps, lease->counting, PMUC_GAP_RESTART);
        lease_cgroup_set_pending(lease, cgrp, true);
    }
}

static void lease_bpf_facts(struct facts *facts, struct lease *lease)
{
    size_t n = 0;

    FACTS(facts, lease, bpf_features, lost_notifications, unseen_switches, moves_seen,
          missed_a_cgroup, bpf.per_cpu, bpf.checks_owner);
    if (facts_are_loaded(facts) && lease->bpf.checks_owner)
        facts_require(facts,
                      bpf_reader_add_owner(&lease->bpf, lease_asks_for_own_tasks(lease)) == 0);
    if (!facts_require(facts, lease->backend->bpf_counter || !lease->bpf_features))
        return;
    for (enum bpf_feature feature = 0; facts_are_loaded(facts) && feature < BPF_FEATURES; feature++)
        facts->recovery->bpf_users.subscribers[feature] += lease->bpf_features >> feature & 1;
    for (struct count_cursor at = {0}; count_cursor_next(&at, &lease->bpf);)
        n++;
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link)
        if (cgrp->cgroup)
            cgroup_counts_facts(facts, lease, cgrp, n);
}

static void known_task_facts(struct facts *facts, struct known_tasks *tasks,
                             struct known_task *known)
{
    const pid_t process = (pid_t)facts_value(facts, known ? (uint32_t)known->process : 0);
    const pid_t task = (pid_t)facts_value(facts, known ? (uint32_t)known->task : 0);

    if (!known)
        known = known_tasks_get(tasks, process, task);
    if (!facts_require(facts, known))
        return;
    FACTS(facts, known, seen_task, seen_process, is_member, access, has_exited, exited_at,
          query_at);
    if (facts_are_loaded(facts) && known->has_exited) {
        list_remove(&known->link);
        list_append(&tasks->exited, &known->link);
    }
}

static void sample_filter_facts(struct facts *facts, struct sample_filter *filter)
{
    struct known_tasks *tasks = sample_filter_tasks(filter);

    /* What a new filter has found out holds for now, and not for the records that are waiting. */
    if (facts_are_loaded(facts)) {
        known_tasks_clear(tasks);
        list_init(&tasks->living);
        list_init(&tasks->exited);
    }
    FACTS(facts, sample_filter_pidns(filter), level, oldest_pid, oldest_is_init, mount);
    FACTS(facts, tasks, misses_forks, misses_execs);

    const size_t n = facts_count(facts, tasks->by_task.n_entries, KNOWN_TASKS_MAX);
    list_each(known, &tasks->living, struct known_task, link)
        known_task_facts(facts, tasks, known);
    list_each(known, &tasks->exited, struct known_task, link)
        known_task_facts(facts, tasks, known);
    for (size_t t = 0; facts_are_loaded(facts) && t < n; t++)
        known_task_facts(facts, tasks, NULL);
}

static void lease_sampler_facts(struct facts *facts, struct lease *lease)
{
    const bool has_lost = facts->machine->sampler(facts, &lease->sampler);

    if (facts_are_loaded(facts) && (!facts_require(facts, lease->queue.bytes) ||
                                    !facts_require(facts, lease_make_sample_filter(lease) == 0)))
        return;
    lease->sampler->context = lease;
    FACTS(facts, lease, rate.window, rate.left);
    sample_filter_facts(facts, lease->sample_filter);
    if (!has_lost)
        return;
    sample_filter_note_loss(lease->sample_filter);
    queue_lose(&lease->queue, &(struct pmuc_record){.time = pmu_now(lease->backend->pmu)}, 1);
    lease->samples_lost++;
    gaps_add(&lease->gaps, lease->counting, PMUC_GAP_RESTART);
}

static void lease_granted_facts(struct facts *facts, struct lease *lease)
{
    const size_t n_rows = lease->events.n_events * lease_rows_per_event(lease);

    FACTS(facts, lease, shared_descriptors, n_threads, cpuset, cpuset_read_at, missed_a_cpu,
          lasting_gaps, uses_bpf);
    facts_require(facts, lease->n_rows == (lease->request.mode == PMUC_HOLD ? 0 : n_rows) &&
                             (lease->cgroup_set || !lease->uses_bpf));
    if (!lease_has_cpuset(lease))
        lease->cpuset_read_at = 0;
    lease_tie_facts(facts, lease);
    if (lease->request.mode == PMUC_HOLD)
        facts->machine->exemptions(facts, lease->id);
    if (facts_if(facts, lease->sampler) && facts_require(facts, lease->backend->samplers))
        lease_sampler_facts(facts, lease);

    const size_t n_entries = facts_count(facts, lease->n_entries, SIZE_MAX);
    for (size_t e = 0; e < n_entries && !facts->has_failed; e++)
        pool_entry_facts(facts, lease, facts_are_loaded(facts) ? NULL : lease->entries[e]);
    if (lease->cgroup_set && !facts->has_failed)
        lease_bpf_facts(facts, lease);
}

/* A request that was being attached has no events saved, and starts again. */
static void lease_kernel_facts(struct facts *facts, struct lease *lease)
{
    const bool is_granted = lease->state == LEASE_ACTIVE;

    FACT(facts, lease->charges[LIMIT_DESCRIPTORS]);
    if (lease->awaits_pmu)
        return;
    if (request_has_task(&lease->request)) {
        facts->machine->target(facts, &lease->target, is_granted);
        if (!facts->has_failed)
            lease->target->context = lease;
    }
    if (lease->request.scope == PMUC_CGROUP)
        lease_cgroup_set_facts(facts, lease);
    if (is_granted && !facts->has_failed)
        lease_granted_facts(facts, lease);
}

void lease_save(struct facts *facts, struct lease *lease)
{
    struct lease_head head = {lease->client, lease->tag, STAGE_WAITING};

    if (lease->state >= LEASE_ACTIVE)
        head.stage = lease->state == LEASE_ENDED || lease->end_reason ? STAGE_ENDED : STAGE_GRANTED;
    lease_head_facts(facts, &head);
    identity_facts(facts, &lease->owner);
    lease_request_facts(facts, lease);
    lease_results_facts(facts, lease);
    if (head.stage != STAGE_ENDED && !lease->end_reason)
        lease_kernel_facts(facts, lease);
}

static void rows_add_restart_gap(struct pmuc_count *rows, size_t n)
{
    for (size_t r = 0; rows && r < n && !(rows->flags & PMUC_ROW_FINAL); r++) {
        rows[r].gaps++;
        rows[r].reasons |= PMUC_GAP_RESTART;
        count_update_status(&rows[r]);
    }
}

/* The lease keeps the rows that were last saved. restore_resume() tells its client. */
static void lease_give_up(struct facts *facts, struct lease *lease)
{
    facts_require(facts, (lease->end_reason = strdup(CRASH_REASON)));
    lease->end_cause = RECLAIM_REVOKED;
    lease->refusal = -ECONNABORTED;
    if (lease->state != LEASE_ACTIVE)
        return;
    lease->state = LEASE_ENDED;
    lease->was_revoked = true;
    if (lease->detachment)
        lease->detachment->ended_at = pmu_now(lease->backend->pmu);
    if (!lease_has_pattern(lease))
        rows_add_restart_gap(lease->rows, lease->n_rows);
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link)
        if (cgrp->rows != lease->rows)
            rows_add_restart_gap(cgrp->rows, lease->n_rows);
}

static void lease_head_report_drop(const struct lease_head *head, uint64_t id)
{
    log_error("lease %" PRIu64 " cannot be restored, and has been dropped", id);
    if (!head->client)
        return;
    if (head->stage == STAGE_WAITING)
        head->client->answer(head->client, head->tag, NULL, -ECONNABORTED,
                             &(struct errmsg){CRASH_REASON});
    else
        head->client->notify(head->client, &(struct pmuc_notice){.lease = id,
                                                                 .type = PMUC_REVOKED,
                                                                 .cpus = "",
                                                                 .message = CRASH_REASON});
}

static struct lease *lease_load_results(struct facts *facts, const struct lease_head *head,
                                        uint64_t id)
{
    static const enum lease_state states[] = {LEASE_WARMING, LEASE_ACTIVE, LEASE_ENDED};
    struct identity owner = {0};

    identity_facts(facts, &owner);
    if (head->client == &facts->broker->standing_owner)
        owner = head->client->identity;

    struct lease *lease = facts->has_failed ? NULL : broker_new_lease(facts->broker, &owner);
    if (!facts_require(facts, lease))
        return NULL;
    membership_release(owner.membership);
    broker_add_lease(facts->broker, lease, head->client, id);
    lease->tag = head->tag;
    lease->state = states[head->stage];
    lease_request_facts(facts, lease);
    if (!facts->has_failed) {
        lease_register_filters(lease);
        lease_results_facts(facts, lease);
    }
    lease->bpf.cpus = lease->cpus;
    facts_require(facts, !facts->has_failed && request_is_valid(&lease->request) &&
                             lease->owner.weight &&
                             (lease->request.weight || lease->request.mode != PMUC_FLEXIBLE) &&
                             (lease->state != LEASE_ACTIVE || !lease->end_reason));
    if (lease->awaits_pmu && facts_require(facts, lease->state == LEASE_WARMING))
        lease->state = LEASE_QUEUED;
    return facts->has_failed ? NULL : lease;
}

void lease_load(struct facts *facts)
{
    const struct journal_index *index = &facts->recovery->index;
    const uint64_t id = saved_key_number(facts->record->key);
    struct lease_head head = {0};

    lease_head_facts(facts, &head);
    if (journal_index_has_mark(index, facts->record, MARK_LEASE_DROPPED, id)) {
        if (facts->has_failed)
            head.client = NULL;
        facts->has_failed = false;
        lease_head_report_drop(&head, id);
        return;
    }

    struct lease *lease = facts_require(facts, id) ? lease_load_results(facts, &head, id) : NULL;
    if (!lease)
        return;
    if (lease->state == LEASE_ENDED || lease->end_reason)
        lease->charges[LIMIT_DESCRIPTORS] = lease->queue.bytes != NULL;
    else if (journal_index_has_mark(index, facts->record, MARK_LEASE_CLOSED, id))
        lease_give_up(facts, lease);
    else
        lease_kernel_facts(facts, lease);
    for (enum limit limit = 0; limit < LIMITS; limit++)
        budget_force(&lease->quota->budgets[limit], lease->charges[limit]);
    lease->quota->shared_descriptors += lease->shared_descriptors;
    if (!facts->has_failed)
        lease_sync_entries(lease);
}
