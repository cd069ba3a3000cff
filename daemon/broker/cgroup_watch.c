/* SPDX-License-Identifier: MIT */
#include "daemon/broker/cgroup_watch.h"

#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"
#include "daemon/broker/charge.h"
#include "daemon/broker/end.h"
#include "daemon/broker/grant.h"
#include "daemon/broker/notify.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/entries.h"
#include "daemon/lease/events.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/removed_cgroups.h"
#include "daemon/lease/rows.h"

enum {
    FAILURES_PER_RETRY = 8,
};

/* During a burst of mkdirs, the broker returns to its requests after this long. */
#define FOLLOWING_MAX (5 * MILLISECOND)

/* Starts to count a cgroup that has appeared after the lease's entries were built. */
static int broker_open_cgroup(struct broker *broker, struct lease *lease, struct lease_cgroup *cgrp,
                              struct errmsg *errmsg)
{
    const size_t first = lease->n_entries;

    if (lease->uses_bpf)
        return lease->state == LEASE_ACTIVE ? lease_cgroup_watch(lease, cgrp, errmsg) : 0;
    int error = lease_build_entries(lease, cgrp, errmsg);

    if (!error)
        error = broker_charge_entries(broker, lease, first, errmsg);
    if (!error && lease->state == LEASE_ACTIVE)
        error = broker_grant_from(broker, lease, first, errmsg);
    if (error) {
        lease_free_entries(lease, cgrp);
        broker_charge_entries(broker, lease, lease->n_entries, NULL);
    }
    return error;
}

static void broker_retry_lease(struct broker *broker, struct lease *lease)
{
    struct errmsg errmsg;
    unsigned failures = 0;

    if (!lease->n_pending)
        return;
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link) {
        if (!cgrp->is_pending || failures == FAILURES_PER_RETRY)
            continue;
        if (broker_open_cgroup(broker, lease, cgrp, &errmsg) < 0) {
            failures++;
            continue;
        }
        gaps_add(&cgrp->gaps, lease->counting, PMUC_GAP_CGROUP_LATE);
        lease_cgroup_set_pending(lease, cgrp, false);
    }
    broker_review_health(broker, lease);
}

void broker_retry_pending_cgroups(struct broker *broker)
{
    if (!broker->context.n_pending_cgroups)
        return;
    list_each(lease, &broker->leases, struct lease, link)
        broker_retry_lease(broker, lease);
}

static void lease_log_miss(const struct lease *lease, const char *name, const char *why)
{
    log_warning("lease %" PRIu64 " is not counting the new cgroup '%.200s': %s", lease->id, name,
                why);
}

/* Returns NULL if the lease could not add the cgroup. */
static struct lease_cgroup *broker_add_cgroup(struct broker *broker, struct lease *lease,
                                              struct cgroup *cgroup)
{
    struct lease_cgroup *cgrp = lease_add_cgroup(lease, cgroup);
    struct errmsg errmsg;

    if (cgrp && lease->state == LEASE_WARMING)
        return cgrp;

    int error = cgrp ? lease_check_cgroup_count(lease, &errmsg) : errmsg_no_memory(&errmsg);
    if (!error)
        error = broker_charge(broker, lease, LIMIT_MEMORY, lease_memory(lease), &errmsg);
    if (!error && lease->state == LEASE_ACTIVE && lease_cgroup_make_rows(lease, cgrp) < 0)
        error = errmsg_no_memory(&errmsg);
    if (error) {
        if (cgrp)
            lease_cgroup_free(lease, TAKE(cgrp));
        lease->missed_a_cgroup = true;
    } else {
        error = broker_open_cgroup(broker, lease, cgrp, &errmsg);
        lease_cgroup_set_pending(lease, cgrp, error);
    }
    if (error) {
        lease_log_miss(lease, cgroup->name, errmsg.text);
        broker_review_health(broker, lease);
    }
    return cgrp;
}

/* The BPF program counts a cgroup from its creation, even if the cgroup has been removed since. */
static void broker_add_cgroup_from_bpf(struct broker *broker, struct lease *lease,
                                       const struct bpf_new_cgroup *created)
{
    struct cgroups *cgroups = lease->backend->cgroups;
    const char *name = cgroups->ops->name(cgroups, lease->cgroup_set, created->cgroup.name);

    if (!name || lease_find_cgroup(lease, created->cgroup.id))
        return;

    struct cgroup *cgroup = malloc(sizeof *cgroup);
    if (cgroup)
        *cgroup =
            (struct cgroup){.id = created->cgroup.id, .depth = created->cgroup.depth, .name = name};

    struct lease_cgroup *cgrp = cgroup ? broker_add_cgroup(broker, lease, cgroup) : NULL;
    if (!cgrp) {
        lease->missed_a_cgroup = true;
        free(cgroup);
        return;
    }
    cgrp->from_bpf = cgroup;
    cgroup->name = cgrp->name;
    if (created->is_watched)
        cgroup_counts_start_from_creation(&cgrp->bpf, &lease->bpf);
    else
        gaps_add(&cgrp->gaps, lease->counting, PMUC_GAP_CGROUP_LATE);
}

static void broker_take_new_cgroups(struct broker *broker)
{
    for (const struct bpf_new_cgroup *created;
         broker->backend->bpf_counter &&
         (created = broker->backend->bpf_counter->ops->next_created(broker->backend->bpf_counter));)
        list_each(lease, &broker->leases, struct lease, link)
            if (lease_follows_cgroups_by_bpf(lease))
                broker_add_cgroup_from_bpf(broker, lease, created);
}

/* Adds a cgroup that inotify has reported, unless BPF has reported it already. */
static void broker_add_listed_cgroup(struct broker *broker, struct lease *lease,
                                     struct cgroup *cgroup)
{
    struct cgroups *cgroups = lease->backend->cgroups;

    broker_take_new_cgroups(broker);

    struct lease_cgroup *cgrp = lease_find_cgroup(lease, cgroup->id);
    if (cgrp && cgrp->from_bpf) {
        if (cgrp->bpf.cgroup)
            cgrp->bpf.cgroup = cgroup;
        free(TAKE(cgrp->from_bpf));
        cgrp->cgroup = cgroup;
        cgroup->context = cgrp;
    } else if (!cgrp && (cgrp = broker_add_cgroup(broker, lease, cgroup)) &&
               !cgroups->ops->is_unused(cgroups, cgroup)) {
        gaps_add(&cgrp->gaps, lease->counting, PMUC_GAP_CGROUP_LATE);
    }
}

/* The rows are final already if an earlier process crashed while it was closing the events. */
static void lease_cgroup_read_last(struct lease *lease, struct lease_cgroup *cgrp)
{
    struct saver *saver = lease->backend->saver;
    struct saved_rows rows = {.lease = lease, .cgrp = cgrp};

    if (!lease->n_rows || !(cgrp->rows->flags & PMUC_ROW_FINAL))
        lease_cgroup_read(lease, cgrp);
    if (!saver)
        return;
    rows.saved.key = saved_key(MARK_FINAL_ROWS, ++saver->last_number);
    saver->ops->save_now(saver, &rows.saved);
}

static void broker_remove_cgroup(struct broker *broker, struct lease *lease,
                                 struct lease_cgroup *cgrp)
{
    if (lease->state == LEASE_ACTIVE) {
        lease_cgroup_read_last(lease, cgrp);
        lease_announce_records(lease);
        /* The sampler closes with its cgroup, and the saved lease is of no use without it. */
        if (lease->sampler)
            saver_mark(broker->backend->saver, MARK_LEASE_CLOSED, lease->id);
        lease_cgroup_close(lease, cgrp);
        lease_cgroup_keep_final_rows(lease, cgrp);
    } else {
        lease_cgroup_free(lease, cgrp);
    }
    if (lease->state != LEASE_WARMING)
        broker_charge_entries(broker, lease, lease->n_entries, NULL);
    if (lease->health != PMUC_RESUMED)
        broker_review_health(broker, lease);
}

/*
 * Removes the cgroups that only BPF has seen. Call this only when inotify has nothing more to
 * report, because only then is it certain that inotify has missed them.
 */
static void broker_take_removals(struct broker *broker)
{
    broker_take_new_cgroups(broker);
    for (uint64_t id;
         broker->backend->bpf_counter &&
         (id = broker->backend->bpf_counter->ops->next_removed(broker->backend->bpf_counter));) {
        list_each(lease, &broker->leases, struct lease, link) {
            struct lease_cgroup *cgrp = lease_find_cgroup(lease, id);

            if (cgrp && cgrp->from_bpf)
                broker_remove_cgroup(broker, lease, cgrp);
        }
    }
}

static void broker_remove_cgroup_set(struct broker *broker, struct lease *lease)
{
    struct errmsg errmsg;

    if (lease->state == LEASE_ACTIVE)
        broker_end_lease(broker, lease, RECLAIM_TARGET_GONE, "its cgroup has been removed");
    else
        broker_refuse(broker, lease, errmsg_set(&errmsg, -ENOENT, "the cgroup has been removed"),
                      &errmsg);
}

void broker_follow_cgroups(struct broker *broker)
{
    struct cgroups *cgroups = broker->backend->cgroups;
    uint64_t end = 0;

    broker->cgroups_are_behind = false;
    for (struct cgroup_change change;
         cgroups && !broker->cgroups_are_behind && cgroups->ops->next_change(cgroups, &change);) {
        struct lease *lease = change.cgroup_set->context;
        const uint64_t now = pmu_now(broker->backend->pmu);

        end = end ? end : now + FOLLOWING_MAX;
        broker->cgroups_are_behind = now > end;

        lease_note_change(lease);
        saver_blame(broker->backend->saver, lease->id);
        switch (change.kind) {
        case CGROUP_ADDED:
            broker_add_listed_cgroup(broker, lease, change.cgroup);
            break;
        case CGROUP_REMOVED:
            if (change.cgroup->context)
                broker_remove_cgroup(broker, lease, change.cgroup->context);
            break;
        case CGROUP_SET_OVERFLOW:
            lease->missed_a_cgroup = true;
            lease_log_miss(lease, "?", "it cannot watch that many directories");
            broker_review_health(broker, lease);
            break;
        case CGROUP_SET_MISSED:
            if (lease->state == LEASE_ACTIVE && lease_has_pattern(lease) &&
                !lease_follows_cgroups_by_bpf(lease))
                lease_add_missed_row(lease);
            break;
        case CGROUP_SET_REMOVED:
            broker_take_new_cgroups(broker);
            broker_remove_cgroup_set(broker, lease);
            break;
        }
        saver_blame(broker->backend->saver, 0);
    }
    if (!broker->cgroups_are_behind)
        broker_take_removals(broker);
}
