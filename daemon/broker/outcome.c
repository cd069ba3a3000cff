/* SPDX-License-Identifier: MIT */
#include "daemon/broker/outcome.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/text.h"
#include "daemon/broker/labels.h"
#include "daemon/history/history.h"
#include "daemon/lease/target.h"
#include "proto/count.h"
#include "proto/request.h"
#include "proto/wire.h"

enum {
    ROWS_BY_CPU_MAX = 64, /* a lease with more rows has its totals summed over the CPUs */
};

_Static_assert(COUNT_OF(((struct lease_ids *)NULL)->ids) == ENTRY_OTHERS_MAX, "they must agree");

/* An entry with the strings that it borrows from no lease. */
struct outcome {
    struct history_entry entry;
    struct cpuset_text cpus;
    char others_cpus[ENTRY_OTHERS_MAX][ENTRY_TEXT_MAX + 1];
};

static void broker_note_history(struct broker *broker)
{
    broker->outcomes.version = broker->outcomes.history->archive.version;
    broker_note_change(broker);
}

int broker_open_history(struct broker *broker, const struct history_files *files,
                        struct errmsg *errmsg)
{
    const uint64_t now = clock_read(CLOCK_REALTIME);

    broker->outcomes.history = history_new(files, broker->outcomes.version, now);
    if (!broker->outcomes.history)
        return errmsg_set(errmsg, -ENOMEM, "cannot open the history: out of memory");
    history_end_lost_leases(broker->outcomes.history, &broker->by_id, now);
    broker_note_history(broker);
    return 0;
}

void broker_commit_history(const struct broker *broker)
{
    if (broker->outcomes.history)
        archive_commit(&broker->outcomes.history->archive);
}

/* Finding a client's labels takes system calls, so the result is kept until any labels change. */
static const char *broker_owner_labels(struct broker *broker, const struct identity *owner)
{
    if (!broker->labels.by_id.n_entries || !*identity_cgroup(owner))
        return "";

    const char *path = identity_cgroup(owner);
    const uint64_t key = table_key(path, strlen(path)) ^ (uint64_t)owner->pid;
    struct client_labels *known = &broker->outcomes.known[key % COUNT_OF(broker->outcomes.known)];

    if (!known->text || known->key != key)
        *known = (struct client_labels){key, broker_client_labels(broker, owner)};
    return known->text;
}

void broker_record_labels(struct broker *broker, uint64_t cgroup_id, const char *labels)
{
    memset(broker->outcomes.known, 0, sizeof broker->outcomes.known);
    if (!broker->outcomes.history || !*labels)
        return;
    history_label_cgroup(broker->outcomes.history, cgroup_id, labels);
    broker_note_history(broker);
}

static const char *lease_format_cpus(const struct lease *lease, struct cpuset_text *text)
{
    struct cpuset cpus =
        lease->target && !lease->by_cpu ? lease->backend->online_cpus : *lease->cpus;

    cpuset_intersect(&cpus, lease->cpuset);
    return cpuset_is_empty(&cpus) ? lease->request.cpus : cpuset_format(&cpus, text);
}

/* A request that was refused early has no strings, no CPUs and no target yet. */
static void broker_describe(struct broker *broker, const struct lease *lease, const char *cpus,
                            struct pmuc_lease_info *info)
{
    const struct pmuc_request *request = &lease->request;

    info->id = lease->id;
    info->uid = lease->owner.uid;
    info->pid = lease->owner.pid;
    info->command = lease->owner.command;
    info->owner_labels = broker_owner_labels(broker, &lease->owner);
    info->label = request->label;
    info->events = request->events;
    info->cpus = cpus;
    info->mode = request->mode;
    info->scope = request->scope;
    info->lifetime = request->lifetime;
    info->flags = request->flags & PMUC_PREEMPTIBLE;
    info->priority = request->priority;
    info->min_share = request->min_share;
    info->counters = request->hold_counters;
    info->pools = request->hold_pmu;
    info->target = lease->target ? lease_target_id(lease) : 0;
    info->cgroup = lease->cgroup_set ? lease->cgroup_set->path : NULL;
    info->cgroup_pattern = request->cgroup_pattern;
    info->cgroup_labels = request->cgroup_pattern ? broker_lease_labels(broker, lease) : NULL;
}

static void outcome_begin(struct outcome *outcome, struct broker *broker, const struct lease *lease,
                          const char *name, const char *reason)
{
    struct history_entry *entry = &outcome->entry;
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    history_entry_init(entry, name, reason, clock_read(CLOCK_REALTIME));
    history_entry_set_owner(entry, &lease->owner);
    broker_describe(broker, lease, lease_format_cpus(lease, &outcome->cpus),
                    history_entry_add_lease(entry));
    if (cgrp && !lease_has_pattern(lease))
        entry->head.cgroup_id = cgrp->id;
    if (*entry->leases->lease.owner_labels)
        entry->head.flags |= ENTRY_LABELLED;
}

/* Moves the entry's start back to the grant or, for a request, to when it was made. */
static void outcome_backdate(struct outcome *outcome, const struct lease *lease)
{
    struct entry_head *head = &outcome->entry.head;

    head->start = time_since(time_since(lease->born, pmu_now(lease->backend->pmu)), head->end);
}

static void outcome_add_others(struct outcome *outcome, struct broker *broker,
                               const struct lease *lease, const struct lease_ids *others)
{
    struct history_entry *entry = &outcome->entry;
    struct identity viewer = lease->owner;
    struct cpuset_text text;

    viewer.rights = 0;
    for (size_t o = 0; o < others->n; o++) {
        const struct lease *other = broker_find_lease(broker, others->ids[o]);

        if (!other)
            continue;
        if (identity_may_see(&viewer, &other->owner))
            entry->head.visible |= (uint8_t)(1U << entry->summary.history.n_leases);
        snprintf(outcome->others_cpus[o], sizeof outcome->others_cpus[o], "%.*s", ENTRY_TEXT_MAX,
                 lease_format_cpus(other, &text));
        broker_describe(broker, other, outcome->others_cpus[o], history_entry_add_lease(entry));
    }
}

/* The notice has told the owner the revoker's uid, which the entry's reason repeats. */
static void outcome_add_revoker(struct outcome *outcome, const struct identity *revoker)
{
    struct pmuc_lease_info *info = history_entry_add_lease(&outcome->entry);

    info->uid = revoker->uid;
    info->pid = revoker->pid;
    info->command = revoker->command;
}

static void lease_ids_add(struct lease_ids *list, uint64_t id)
{
    for (size_t i = 0; i < list->n; i++)
        if (list->ids[i] == id)
            return;
    if (list->n < COUNT_OF(list->ids))
        list->ids[list->n++] = id;
}

void broker_note_holder(struct broker *broker, const struct pool_entry *holder)
{
    if (holder->set.demand.lease != broker->outcomes.asker)
        lease_ids_add(&broker->outcomes.holders, holder->set.demand.lease);
}

/* `payer` is the client that has caused the line. */
static void outcome_log(const struct outcome *outcome, struct broker *broker,
                        const struct identity *payer, const char *verb, const char *detail)
{
    const struct pmuc_lease_info *lease = &outcome->entry.leases->lease;
    const char *label = or_empty(lease->label), *cpus = or_empty(lease->cpus);
    const char *cgroup = or_empty(lease->cgroup), *pattern = or_empty(lease->cgroup_pattern);

    if (!log_shares_take(&broker->outcomes.history->log_shares, payer,
                         pmu_now(broker->backend->pmu)))
        return;
    log_info("lease %" PRIu64 " of pid %d (%s, uid %u) %s: %s%s%.128s%s%s%.80s%s%.250s%s%.60s; %s",
             lease->id, lease->pid, lease->command, lease->uid, verb, mode_name(lease->mode),
             *label ? ", label '" : "", label, *label ? "'" : "", *cpus ? ", CPUs " : "", cpus,
             *cgroup ? ", cgroup " : "", cgroup, *pattern ? ", pattern " : "", pattern, detail);
}

void broker_record_grant(struct broker *broker, const struct lease *lease)
{
    struct outcome outcome;

    if (!broker->outcomes.history)
        return;
    outcome_begin(&outcome, broker, lease, "active", NULL);
    outcome_log(&outcome, broker, &lease->owner, "granted",
                *lease->request.events ? lease->request.events : "no events");
    history_add_grant(broker->outcomes.history, &outcome.entry);
    broker_note_history(broker);
}

/* Rows that do not fit are counted. `cgroup` and `labels` are NULL unless the lease has a pattern.
 */
static void outcome_add_rows(struct outcome *outcome, struct wire_writer *writer,
                             const struct lease *lease, const struct pmuc_count *rows,
                             const char *cgroup, const char *labels)
{
    struct pmuc_history_entry *summary = &outcome->entry.summary.history;
    const size_t step = lease->n_rows > ROWS_BY_CPU_MAX || cgroup ? lease_rows_per_event(lease) : 1;

    for (size_t r = 0; rows && r + step <= lease->n_rows; r += step) {
        struct record record = {.kind = RECORD_COUNT, .count = rows[r]};

        for (size_t c = 1; c < step; c++) {
            count_add_row(&record.count, &rows[r + c]);
            record.count.cpu = -1;
        }
        record.count.cgroup = cgroup;
        record.count.cgroup_labels = labels;
        if (writer->buffer && !summary->counts_left_out && wire_put(writer, &record) == 0)
            summary->n_counts++;
        else
            summary->counts_left_out++;
    }
}

static void broker_add_with_totals(struct broker *broker, struct outcome *outcome,
                                   const struct lease *lease)
{
    AUTO(free_memory) uint8_t *buffer = malloc(ENTRY_COUNTS_SIZE_MAX);
    struct wire_writer writer = {buffer, ENTRY_COUNTS_SIZE_MAX, 0};

    if (lease_has_pattern(lease)) {
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            outcome_add_rows(outcome, &writer, lease, cgrp->rows, cgrp->name,
                             broker_cgroup_labels(broker, cgrp->id));
    } else {
        outcome_add_rows(outcome, &writer, lease, lease->rows, NULL, NULL);
    }
    outcome->entry.counts = (struct bytes){buffer, writer.length};
    history_add(broker->outcomes.history, &outcome->entry, ENTRY_OF_LEASE);
}

void broker_record_detach(struct broker *broker, const struct lease *lease)
{
    struct outcome outcome;

    /* An ended family lease has its totals in the history already. */
    if (!broker->outcomes.history ||
        (lease->state == LEASE_ENDED && lease->request.lifetime == PMUC_FAMILY))
        return;
    outcome_begin(&outcome, broker, lease, "detached", "the lease had already ended");
    if (lease->state == LEASE_ACTIVE) {
        outcome_backdate(&outcome, lease);
        history_remove_grant(broker->outcomes.history, &outcome.entry);
        outcome.entry.summary.history.reason = NULL;
    }
    outcome.entry.leases->lease.lifetime = PMUC_DETACHED;
    if (lease->state == LEASE_ACTIVE)
        history_add_grant(broker->outcomes.history, &outcome.entry);
    else
        broker_add_with_totals(broker, &outcome, lease);
    broker_note_history(broker);
}

void broker_record_end(struct broker *broker, const struct lease *lease, enum reclaim cause,
                       const char *reason, bool has_totals)
{
    const struct outcomes *outcomes = &broker->outcomes;
    const enum pmuc_lifetime lifetime = lease->request.lifetime;
    struct outcome outcome;

    if (!outcomes->history)
        return;
    outcome_begin(&outcome, broker, lease,
                  outcomes->is_stopping ? "broker-stopped" : reclaim_name(cause), reason);
    outcome_backdate(&outcome, lease);
    history_remove_grant(outcomes->history, &outcome.entry);
    outcome_log(&outcome, broker, &lease->owner, "reclaimed", reason);
    if (outcomes->revoker && cause == RECLAIM_REVOKED)
        outcome_add_revoker(&outcome, outcomes->revoker);
    if (has_totals && lease->n_rows && (lifetime == PMUC_FAMILY || lifetime == PMUC_DETACHED))
        broker_add_with_totals(broker, &outcome, lease);
    else
        history_add(outcomes->history, &outcome.entry,
                    outcomes->revoker ? ENTRY_OF_CONFLICT : ENTRY_OF_LEASE);
    broker_note_history(broker);
}

void broker_record_refusal(struct broker *broker, const struct lease *lease, const char *events,
                           int error, const char *reason)
{
    const struct outcomes *outcomes = &broker->outcomes;
    struct outcome outcome;

    if (!outcomes->history)
        return;
    outcome_begin(&outcome, broker, lease, error == -ECANCELED ? "cancelled" : "refused", reason);
    outcome.entry.leases->lease.events = events;
    if (lease->state < LEASE_ACTIVE)
        outcome_backdate(&outcome, lease);
    if (error == -EBUSY && outcomes->asker == lease->id)
        outcome_add_others(&outcome, broker, lease, &outcomes->holders);
    else if (error == -ECANCELED && outcomes->revoker)
        outcome_add_revoker(&outcome, outcomes->revoker);
    outcome_log(&outcome, broker, &lease->owner, outcome.entry.summary.history.outcome, reason);
    history_add(outcomes->history, &outcome.entry,
                error == -EBUSY || outcomes->revoker ? ENTRY_OF_CONFLICT : ENTRY_OF_LEASE);
    broker_note_history(broker);
}

/* Returns whether `other` ranks above the demand, and can run where that has been denied. */
static bool demand_displaces(const struct demand *other, const struct demand *demand,
                             const struct cpuset *denied)
{
    const bool ranks_above = demand->mode == DEMAND_FLEXIBLE || !other->preemptible ||
                             other->priority > demand->priority ||
                             (other->priority == demand->priority && other->lease < demand->lease);
    const bool are_alike =
        (other->on_task && demand->on_task) || (other->in_cgroup && demand->in_cgroup);

    return other->lease != demand->lease && other->state == DEMAND_GRANTED &&
           demand_is_guaranteed(other) && ranks_above &&
           (!are_alike || demand_descends_from(other, demand) ||
            demand_descends_from(demand, other)) &&
           cpuset_overlaps(other->cpus, denied);
}

static void lease_find_displacers(const struct lease *lease, const struct lease *newcomer,
                                  struct lease_ids *found)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        const struct pool_entry *entry = lease->entries[e];
        const struct allocation *allocation = &entry->set.allocation;

        if (!entry->pool || !allocation->is_denied)
            continue;
        for (size_t n = 0; newcomer && n < newcomer->n_entries; n++)
            if (newcomer->entries[n]->pool == entry->pool &&
                demand_displaces(&newcomer->entries[n]->set.demand, &entry->set.demand,
                                 allocation_denied(allocation)))
                lease_ids_add(found, newcomer->id);
        if (newcomer)
            continue;
        list_each(other, &entry->pool->visible, const struct pool_entry, dedup.link) {
            if (demand_displaces(&other->set.demand, &entry->set.demand,
                                 allocation_denied(allocation)))
                lease_ids_add(found, other->set.demand.lease);
            if (found->n == COUNT_OF(found->ids))
                return;
        }
    }
}

void broker_record_health(struct broker *broker, const struct lease *lease,
                          const struct cpuset *cpus, const char *message)
{
    static const char *const names[] = {[PMUC_PREEMPTED] = "preempted",
                                        [PMUC_LOST] = "lost",
                                        [PMUC_STARVED] = "starved",
                                        [PMUC_RESUMED] = "resumed"};
    const bool is_displaced = lease->health == PMUC_PREEMPTED || lease->health == PMUC_STARVED;
    const struct lease *newcomer = broker_find_lease(broker, broker->outcomes.asker);
    const struct identity *payer = &lease->owner;
    struct lease_ids others = {0};
    struct outcome outcome;

    if (!broker->outcomes.history)
        return;
    outcome_begin(&outcome, broker, lease, names[lease->health], message);
    if (!cpuset_is_empty(cpus))
        outcome.entry.leases->lease.cpus = cpuset_format(cpus, &outcome.cpus);
    if (is_displaced && newcomer && newcomer->state != LEASE_ACTIVE)
        lease_find_displacers(lease, newcomer, &others);
    /* The lease that is being granted pays, so nobody can fill up another user's history. */
    if (newcomer && others.n)
        payer = &newcomer->owner;
    else if (is_displaced)
        lease_find_displacers(lease, NULL, &others);
    outcome_log(&outcome, broker, payer, names[lease->health], message);
    if (!is_displaced)
        return;
    outcome_add_others(&outcome, broker, lease, &others);
    outcome.entry.head.account = identity_account(payer);
    history_add(broker->outcomes.history, &outcome.entry, ENTRY_OF_CONFLICT);
    broker_note_history(broker);
}
