/* SPDX-License-Identifier: MIT */
#include "daemon/broker/end.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/open_error.h"
#include "daemon/broker/notify.h"
#include "daemon/broker/outcome.h"
#include "daemon/broker/queue.h"
#include "daemon/broker/read.h"
#include "daemon/lease/control.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/removed_cgroups.h"
#include "daemon/lease/rows.h"
#include "daemon/lease/trace.h"

enum {
    ENDED_ORPHANS_MAX = 16,   /* how many of a user's ended family leases are kept for adoption */
    ENDED_DETACHED_MAX = 256, /* how many of a user's ended detached leases are kept */
    ENDED_DETACHED_ADMIN_MAX = 4096,
};

int errmsg_lease_has_ended(struct errmsg *errmsg)
{
    return errmsg_set(errmsg, -ESRCH, "the lease has ended; reserve another");
}

static void lease_drop_change(struct lease *lease)
{
    struct errmsg errmsg;

    if (lease->change == CHANGE_NONE)
        return;
    lease->change = CHANGE_NONE;
    lease_cancel_warm_up(lease);
    free(TAKE(lease->next_events));
    list_remove(&lease->attach_link);
    lease->client->answer(lease->client, lease->tag, NULL, errmsg_lease_has_ended(&errmsg),
                          &errmsg);
}

static void broker_reclaim(struct broker *broker, struct lease *lease)
{
    if (lease->saved.is_stored && lease->state != LEASE_ENDED)
        saver_mark(broker->backend->saver, MARK_LEASE_CLOSED, lease->id);
    /* Keep the pending change if the new events are in place: the client still awaits their
     * rows. */
    if (lease->change != CHANGE_SETTLING) {
        lease_drop_change(lease);
        list_remove(&lease->attach_link);
    }
    lease_close(lease);
    lease_dequeue(lease);
    list_remove(&lease->cpuset_link);
    list_remove(&lease->timer_link);
    broker->context.changed |= broker->context.n_pending_cgroups > 0;
}

static void broker_free_lease(struct broker *broker, struct lease *lease)
{
    struct user_quota *quota = lease->quota;

    lease_drop_change(lease);
    broker_reclaim(broker, lease);
    table_remove(&broker->by_id, &lease->entry);
    list_remove(&lease->link);
    list_remove(&lease->client_link);
    lease_free(lease);
    user_quotas_release(&broker->quotas, quota);
}

/* Tools try events to learn what the machine has, so those refusals are not recorded. */
void broker_note_refusal(struct broker *broker, const struct lease *lease, const char *events,
                         int error, const struct errmsg *errmsg)
{
    if (!(lease->request.flags & PMUC_EVERY_EVENT) ||
        !(errno_is_unsupported(error) || error == -ENOSPC))
        broker_record_refusal(broker, lease, events, error, errmsg->text);
    totals_add_refusal(&broker->totals, error);
    broker_note_change(broker);
}

void broker_refuse(struct broker *broker, struct lease *lease, int error,
                   const struct errmsg *errmsg)
{
    struct client *client = lease->client;
    const uint32_t tag = lease->tag;

    broker_note_refusal(broker, lease, lease->request.events, error, errmsg);
    /* No client waits for a standing lease's answer, so the log must name the lease. */
    if (lease->request.lifetime == PMUC_STANDING && lease->request.label)
        log_error("the standing lease '%s' cannot be had: %s", lease->request.label, errmsg->text);
    /* The refusal is saved before the descriptors that the request's record names are closed. */
    if (lease->saved.is_stored && !lease->end_reason) {
        lease->refusal = error;
        lease->end_reason = strdup(errmsg->text);
        saver_save_now(broker->backend->saver, &lease->saved);
    }
    broker_free_lease(broker, lease);
    client->answer(client, tag, NULL, error, errmsg);
}

static void broker_forget_ended_orphans(struct broker *broker, uid_t uid)
{
    struct lease *oldest = NULL;
    unsigned n = 0;

    list_each(lease, &broker->orphans, struct lease, client_link) {
        if (lease->state == LEASE_ENDED && !lease->detachment && lease->owner.uid == uid &&
            n++ == 0)
            oldest = lease;
    }
    if (n > ENDED_ORPHANS_MAX)
        broker_free_lease(broker, oldest);
}

void broker_drop_detached(struct broker *broker, struct lease *lease)
{
    if (!detachment_is_exported(lease->detachment, pmu_now(broker->backend->pmu))) {
        broker_free_lease(broker, lease);
        return;
    }
    lease_note_change(lease);
    lease->detachment->is_released = true;
    lease_set_charge(lease, LIMIT_LEASES, 0, NULL);
    broker_set_timer(broker, lease, detachment_deadline(lease->detachment));
}

/* A released lease is dropped before one that still has to be collected. */
static bool detachment_goes_before(const struct detachment *a, const struct detachment *b)
{
    return a->is_released != b->is_released ? a->is_released : a->ended_at < b->ended_at;
}

static void broker_bound_detached(struct broker *broker, const struct lease *newest)
{
    const unsigned most =
        newest->owner.rights & RIGHT_ADMIN ? ENDED_DETACHED_ADMIN_MAX : ENDED_DETACHED_MAX;
    struct lease *first = NULL;
    unsigned n = 0;

    list_each(lease, &broker->orphans, struct lease, client_link) {
        if (lease->state != LEASE_ENDED || !lease->detachment || lease->end_reason ||
            lease->quota != newest->quota || lease->owner.is_root != newest->owner.is_root)
            continue;
        if (n++ == 0 || detachment_goes_before(lease->detachment, first->detachment))
            first = lease;
    }
    if (n > most)
        broker_free_lease(broker, first);
}

/* Keeps an ended lease that has no client, within its user's bound. May free any ended lease. */
static void broker_keep_ended(struct broker *broker, struct lease *lease)
{
    if (!lease->detachment) {
        broker_forget_ended_orphans(broker, lease->owner.uid);
        return;
    }
    broker_set_timer(broker, lease, detachment_deadline(lease->detachment));
    broker_bound_detached(broker, lease);
}

static void broker_note_end(struct broker *broker, const struct lease *lease, enum reclaim cause,
                            const char *reason, bool has_totals)
{
    broker->totals.reclaims[cause]++;
    broker_record_end(broker, lease, cause, reason, has_totals);
}

static void broker_tell_end(struct broker *broker, struct lease *lease)
{
    AUTO(free_memory) char *owned = TAKE(lease->end_reason);
    const char *reason = owned ? owned : "the lease has ended";

    lease_note_change(lease);
    lease_write_page(lease);
    lease_unmap_page(lease);
    lease_notify(lease, lease->was_revoked ? PMUC_REVOKED : PMUC_ENDED, NULL, reason);
    if (!lease->client)
        broker_keep_ended(broker, lease);
}

void broker_end_lease(struct broker *broker, struct lease *lease, enum reclaim cause,
                      const char *reason)
{
    if (lease->state == LEASE_ENDED)
        return;
    if (lease->state != LEASE_ACTIVE) {
        struct errmsg errmsg;

        broker_refuse(broker, lease, errmsg_set(&errmsg, -ECANCELED, "%s", reason), &errmsg);
        return;
    }
    lease->was_revoked = cause == RECLAIM_REVOKED || cause == RECLAIM_POLICY;
    gaps_add(&lease->gaps, lease->counting, lease->was_revoked ? PMUC_GAP_REVOKED : 0);
    lease_set_tracing(lease, false);
    broker_read(broker, lease);
    /* The final rows are saved before the events that they come from are closed. */
    lease->end_cause = cause;
    if (lease->detachment)
        lease->detachment->ended_at = pmu_now(broker->backend->pmu);
    lease->end_reason = strdup(reason);
    saver_save_now(broker->backend->saver, &lease->saved);
    broker_note_end(broker, lease, cause, reason, true);
    broker_reclaim(broker, lease);
    broker_tell_end(broker, lease);
}

void broker_announce_end(struct broker *broker, struct lease *lease)
{
    broker_note_end(broker, lease, lease->end_cause, lease->end_reason, true);
    broker_tell_end(broker, lease);
}

void broker_release(struct broker *broker, struct lease *lease, enum reclaim cause,
                    const char *reason)
{
    /* Nobody has read the counts of an orphan that is released, as at a stop. */
    const bool is_unread = lease->state == LEASE_ACTIVE && !lease->client && lease->n_rows;

    if (is_unread) {
        gaps_add(&lease->gaps, lease->counting, PMUC_GAP_REVOKED);
        broker_read(broker, lease);
    }
    /* If a crash interrupted this release, the lease has been restored with its end untold. */
    if (lease->state == LEASE_ACTIVE || (lease->state == LEASE_ENDED && lease->end_reason)) {
        broker_note_end(broker, lease, cause, reason, is_unread);
    } else if (lease->state != LEASE_ENDED) {
        totals_add_refusal(&broker->totals, -ECANCELED);
        broker_record_refusal(broker, lease, lease->request.events, -ECANCELED, reason);
    }
    broker_free_lease(broker, lease);
}

void broker_orphan(struct broker *broker, struct lease *lease)
{
    lease_drop_change(lease);
    lease_note_change(lease);
    lease->client = NULL;
    if (lease->page)
        lease_unmap_page(lease);
    list_remove(&lease->client_link);
    list_append(&broker->orphans, &lease->client_link);
    if (lease->state == LEASE_ENDED)
        broker_keep_ended(broker, lease);
}

static void broker_abandon(struct broker *broker, struct lease *lease)
{
    if (lease->request.lifetime != PMUC_FAMILY || lease->state < LEASE_ACTIVE)
        broker_release(broker, lease, RECLAIM_OWNER_GONE, "its owner has gone");
    else
        broker_orphan(broker, lease);
}

void broker_abandon_leases(struct broker *broker, struct client *client)
{
    for (struct lease *lease; (lease = list_first(&client->leases, struct lease, client_link));)
        broker_abandon(broker, lease);
    list_each(lease, &broker->standing_owner.leases, struct lease, client_link)
        lease_forget_reader(lease, client);
}

void lease_adopt(struct lease *lease, struct client *client)
{
    lease_note_change(lease);
    lease->client = client;
    lease->owner.pid = client->identity.pid;
    lease->told_of_records = false;
    memcpy(lease->owner.command, client->identity.command, sizeof lease->owner.command);
    list_remove(&lease->client_link);
    list_append(&client->leases, &lease->client_link);
    if (lease->state == LEASE_ENDED)
        lease_notify(lease, PMUC_ENDED, NULL, "the lease had already ended");
}
