/* SPDX-License-Identifier: MIT */
#include "daemon/broker/replace.h"

#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/broker/cgroup_method.h"
#include "daemon/broker/charge.h"
#include "daemon/broker/end.h"
#include "daemon/broker/grant.h"
#include "daemon/broker/inside_hold.h"
#include "daemon/broker/notify.h"
#include "daemon/broker/prepare.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/lease/attach.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/control.h"
#include "daemon/lease/open_error.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/request.h"
#include "daemon/lease/target.h"
#include "daemon/pool/entry.h"

static int lease_check_replaceable(const struct lease *lease, struct errmsg *errmsg)
{
    const struct pmuc_request *request = &lease->request;
    const char *flaw =
        request_samples(request) || lease_traces(lease)   ? "samples or traces"
        : request->refresh_ns || lease_has_pattern(lease) ? "has a page or a cgroup pattern"
        : *request->filters                               ? "has filters"
        : !*request->events                               ? "holds a number of counters"
        : request->scope == PMUC_PROCESS && request->mode != PMUC_HOLD ? "counts a whole process"
                                                                       : NULL;

    return flaw ? errmsg_set(errmsg, -EINVAL,
                             "bad request: a lease that %s cannot be given other events; reserve "
                             "another",
                             flaw)
                : 0;
}

static int lease_borrow_cgroup(struct lease *next, const struct lease *old, struct errmsg *errmsg)
{
    struct cgroup *cgroup = lease_first_cgroup(old)->cgroup;

    if (!cgroup)
        return errmsg_lease_has_ended(errmsg);
    if (!(old->owner.rights & RIGHT_ANY_CGROUP) && !lease_may_count_cgroup(old, cgroup))
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: uid %u no longer owns the cgroup; that needs a rule "
                          "that allows 'any-cgroup'",
                          old->owner.uid);
    next->cgroup_set = old->cgroup_set;
    return lease_add_cgroup(next, cgroup) ? 0 : errmsg_no_memory(errmsg);
}

/* Gives the successor its request and events, with every check that needs no pool. */
static int lease_describe_successor(struct lease *next, struct lease *old, const char *events,
                                    struct errmsg *errmsg)
{
    struct pmuc_request request = old->request;

    lease_set_id(next, old->id);
    next->predecessor = old;
    next->state = LEASE_QUEUED;
    next->client = old->client;
    next->tag = old->tag;
    next->born = old->born;
    next->deadline = old->deadline;
    next->health = old->health;
    next->health_key = old->health_key;
    next->by_cpu = old->by_cpu;
    next->target = old->target;
    next->n_threads = old->n_threads;
    request.events = events;

    int error = *events ? request_copy(&next->request, &request, false, errmsg)
                        : errmsg_set(errmsg, -EINVAL, "bad request: it names no event");
    if (!error && lease_set_cpus(next, old->cpus) < 0)
        error = errmsg_no_memory(errmsg);
    if (!error)
        error = lease_resolve_events(next, errmsg);
    if (!error)
        error = lease_check_replaceable(next, errmsg);
    if (!error)
        error = lease_check_inheritance(next, errmsg);
    return !error && old->cgroup_set ? lease_borrow_cgroup(next, old, errmsg) : error;
}

/* Frees `lease`. What it shared with `kept`, such as a hold's LSM exemption, stays with `kept`. */
static void broker_discard(struct broker *broker, struct lease *lease, struct lease *kept)
{
    struct lease_cgroup *cgrp = lease_first_cgroup(kept);

    lease->id = 0;
    lease->target = NULL;
    lease->cgroup_set = NULL;
    list_remove(&lease->cpuset_link);
    lease_close(lease);
    lease_free(lease);
    user_quotas_release(&broker->quotas, kept->quota);
    kept->predecessor = NULL;
    if (kept->target)
        kept->target->context = kept;
    if (kept->cgroup_set)
        kept->cgroup_set->context = kept;
    if (cgrp && cgrp->cgroup)
        cgrp->cgroup->context = cgrp;
}

/* Moves the lease id and the quota charges from `from` to `to`. */
static void broker_hand_over(struct broker *broker, struct lease *from, struct lease *to)
{
    table_remove(&broker->by_id, &from->entry);
    table_add(&broker->by_id, &to->entry, to->id);
    memcpy(to->charges, from->charges, sizeof to->charges);
    memset(from->charges, 0, sizeof from->charges);
    to->shared_descriptors = from->shared_descriptors;
    from->shared_descriptors = 0;
}

static void lease_set_replaced(const struct lease *lease, bool is_replaced)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        pool_entry_set_replaced(lease->entries[e], is_replaced);
}

static void pool_entry_place_in_queue(struct pool_entry *entry, const struct lease *old)
{
    entry->set.demand.queue_place = QUEUE_LAST;
    for (size_t e = 0; e < old->n_entries; e++)
        if (old->entries[e]->pool == entry->pool &&
            eventset_counters(&entry->set) <= eventset_counters(&old->entries[e]->set))
            entry->set.demand.queue_place = QUEUE_FIRST;
}

/* The old descriptors are closed within this turn, so the user's quota does not count them. */
static int broker_grant_successor(struct broker *broker, struct lease *next, struct errmsg *errmsg)
{
    const struct lease *old = next->predecessor;
    struct budget *descriptors = &next->quota->budgets[LIMIT_DESCRIPTORS];
    const size_t limit = descriptors->limit;

    for (size_t e = 0; e < old->n_entries; e++)
        descriptors->limit +=
            MIN(eventset_lasting_descriptors(&old->entries[e]->set), SIZE_MAX - descriptors->limit);
    for (size_t e = 0; e < next->n_entries; e++)
        pool_entry_place_in_queue(next->entries[e], old);
    broker_reconsider_method(broker, next);

    const int error = broker_grant_from(broker, next, 0, errmsg);
    for (size_t e = 0; e < next->n_entries; e++)
        next->entries[e]->set.demand.queue_place = QUEUE_BY_AGE;
    descriptors->limit = limit;
    return error == -EBUSY_FOR_NOW ? -EBUSY : error;
}

/* Returns -EINPROGRESS if the successor is open, and its target may be in a fork. */
static int broker_open_successor(struct broker *broker, struct lease *next, struct errmsg *errmsg)
{
    int error = next->target ? lease_charge_target(next, next->n_threads, errmsg) : 0;

    if (!error)
        error = broker_build_entries(broker, next, errmsg);
    if (!error)
        error = broker_grant_successor(broker, next, errmsg);
    if (!error)
        error = lease_start_cgroups(next, errmsg);
    return error ? error : lease_end_reopen(next, errmsg);
}

/* If the old events were turned off to make room, the next plan turns them on again. */
static void broker_roll_back(struct broker *broker, struct lease *next, struct lease *old)
{
    broker_hand_over(broker, next, old);
    lease_pass_holds(next, old);
    broker_discard(broker, next, old);
    lease_set_replaced(old, false);
    broker_charge_entries(broker, old, old->n_entries, NULL);
    if (old->target)
        lease_charge_target(old, old->n_threads, NULL);
}

static void broker_commit(struct broker *broker, struct lease *next, struct lease *old)
{
    next->counting = old->counting;
    next->saved.is_stored = old->saved.is_stored; /* the old record stands until the next commit */
    next->tie = TAKE(old->tie);
    list_replace(&old->link, &next->link);
    list_replace(&old->client_link, &next->client_link);
    list_replace(&old->timer_link, &next->timer_link);
    list_replace(&old->tie_link, &next->tie_link);
    broker_discard(broker, old, next);
    /* Closing the old events can disturb the new ones, so the baselines are taken afterwards. */
    for (size_t p = 0; p < broker->pools.n; p++)
        broker_replan_pool(broker, broker->pools.list[p]);
    next->state = LEASE_ACTIVE;
    lease_sync_entries(next);
    lease_reset(next);
}

/* `result` is that of lease_end_reopen(). */
static void broker_answer_change(struct broker *broker, struct lease *lease, int result)
{
    list_remove(&lease->attach_link);
    lease_note_change(lease);
    lease->change = result == -EINPROGRESS ? CHANGE_SETTLING : CHANGE_NONE;
    if (lease->change == CHANGE_SETTLING) {
        list_append(&broker->attaching, &lease->attach_link);
        return;
    }
    lease->client->answer(lease->client, lease->tag, lease, 0, NULL);
    broker_review_health(broker, lease);
}

void broker_settle_change(struct broker *broker, struct lease *lease)
{
    struct errmsg unused;

    broker_answer_change(broker, lease, lease_end_reopen(lease, &unused));
}

static int broker_replace(struct broker *broker, struct lease *next, struct errmsg *errmsg)
{
    struct lease *old = next->predecessor;

    broker_read_cpusets_for(broker, next);
    broker_hand_over(broker, old, next);
    lease_set_replaced(old, true);

    const int result = broker_open_successor(broker, next, errmsg);
    if (result && result != -EINPROGRESS) {
        broker_roll_back(broker, next, old);
        return result;
    }
    broker_commit(broker, next, old);
    broker_answer_change(broker, next, result);
    return 0;
}

static void broker_resume_change(struct broker *broker, struct lease *lease);

/* The rights and the PMUs can change during a warm-up, so the events are parsed again after it. */
static int broker_try_events(struct broker *broker, struct lease *lease, const char *events,
                             bool is_warm, struct errmsg *errmsg)
{
    struct lease *next = broker_new_lease(broker, &lease->owner);

    if (!next)
        return errmsg_no_memory(errmsg);
    int error = lease_describe_successor(next, lease, events, errmsg);

    if (!error)
        error = lease_begin_reopen(next, errmsg);
    if (!error && (is_warm || !broker_warm_up(broker, lease, next, broker_resume_change)))
        return broker_replace(broker, next, errmsg);
    if (!error) {
        lease_note_change(lease);
        lease->change = CHANGE_WARMING;
        lease->next_events = (char *)TAKE(next->request.events);
    }
    broker_discard(broker, next, lease);
    return error;
}

static void broker_change(struct broker *broker, struct lease *lease, const char *events,
                          bool is_warm)
{
    struct errmsg errmsg;
    const int error = broker_try_events(broker, lease, events, is_warm, &errmsg);

    if (error && error != -ESTALE)
        broker_note_refusal(broker, lease, events, error, &errmsg);
    if (error)
        lease->client->answer(lease->client, lease->tag, NULL, error, &errmsg);
}

static void broker_resume_change(struct broker *broker, struct lease *lease)
{
    AUTO(free_memory) char *events = TAKE(lease->next_events);

    lease_note_change(lease);
    lease->change = CHANGE_NONE;
    broker_change(broker, lease, events, true);
}

void broker_set_events(struct broker *broker, struct lease *lease, const char *events, uint32_t tag)
{
    struct errmsg errmsg;
    int error = lease_check_replaceable(lease, &errmsg);

    if (!error && lease->state == LEASE_ENDED)
        error = errmsg_lease_has_ended(&errmsg);
    if (!error && lease->change != CHANGE_NONE)
        error = errmsg_set(&errmsg, -EALREADY,
                           "the lease's events are being replaced already; wait for the answer");
    if (error) {
        lease->client->answer(lease->client, tag, NULL, error, &errmsg);
        return;
    }
    lease->tag = tag;
    broker_change(broker, lease, events, false);
}
