/* SPDX-License-Identifier: MIT */
#include "daemon/lease/lease.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/method.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/refresh.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"

enum {
    ENDED_ORPHANS_MAX = 16, /* a user's ended family leases that are kept for adoption */
};

/* `length` is counted from its request or, once it is granted, from its grant. */
static void lease_set_deadline(struct lease *lease, uint64_t length)
{
    struct list *timers = &lease->broker->timers;

    list_remove(&lease->timer_link);
    if (!length)
        return;
    lease->deadline = time_after(lease->born, length);
    struct list *later = timers;
    while (later->previous != timers &&
           CONTAINER_OF(later->previous, struct lease, timer_link)->deadline > lease->deadline)
        later = later->previous;
    list_append(later, &lease->timer_link);
}

void lease_start_clock(struct lease *lease)
{
    lease_set_deadline(lease, lease_time_limit(lease));
}

static void lease_dequeue(struct lease *lease)
{
    lease->ledger->queued -= !list_is_empty(&lease->queue_link);
    list_remove(&lease->queue_link);
}

/* The one way out, whatever the cause: everything that it holds in the kernel goes here. */
static void lease_reclaim(struct lease *lease)
{
    struct broker *broker = lease->broker;

    if (lease->state == LEASE_WARMING && lease->warmup.done)
        broker->pmu->ops->cancel_warm_up(broker->pmu, &lease->warmup);
    free((struct encoding *)TAKE(lease->warmup.encodings));
    if (broker->lsm && lease->request.mode == PMUC_HOLD)
        broker->lsm->ops->remove(broker->lsm, lease->id);
    lease_close_trace(lease);
    lease_free_stakes(lease, NULL);
    lease_close_sampler(lease);
    lease_close_cgroup_set(lease);
    if (lease->target)
        broker->tasks->ops->close(broker->tasks, TAKE(lease->target));
    lease_dequeue(lease);
    list_remove(&lease->attach_link);
    list_remove(&lease->timer_link);
    lease->ledger->shared_descriptors -= lease->shared_descriptors;
    lease->shared_descriptors = 0;
    lease_set_charge(lease, LIMIT_DESCRIPTORS, 0, NULL);
    broker->unsettled |= broker->n_unserved > 0;
    lease->state = LEASE_ENDED;
}

static void lease_free(struct lease *lease)
{
    lease_reclaim(lease);
    lease_stop_refreshing(lease);
    table_remove(&lease->broker->by_id, &lease->entry);
    list_remove(&lease->link);
    list_remove(&lease->client_link);
    lease_free_wards(lease);
    for (size_t e = 0; lease->notes && e < lease->events.n_events; e++)
        free(lease->notes[e]);
    free(lease->notes);
    event_list_clear(&lease->events);
    lease_set_charge(lease, LIMIT_LEASES, 0, NULL);
    lease_set_charge(lease, LIMIT_MEMORY, 0, NULL);
    ledgers_release(&lease->broker->ledgers, lease->ledger);
    membership_release(lease->owner.membership);
    free((char *)lease->request.cpus);
    free((char *)lease->request.events);
    free((char *)lease->request.label);
    free((char *)lease->request.hold_pmu);
    free((char *)lease->request.cgroup_pattern);
    free(lease->rows);
    free(lease->drafts);
    free(lease->readers);
    queue_clear(&lease->queue);
    free(lease);
}

void lease_refuse(struct lease *lease, int error, const struct errmsg *errmsg)
{
    struct client *client = lease->client;
    const uint32_t tag = lease->tag;

    log_info("refused pid %d (%s, uid %u): %s", lease->owner.pid, lease->owner.command,
             lease->owner.uid, errmsg->text);
    /* Nobody is waiting for a standing lease's answer, so the log must say which it was. */
    if (lease->request.lifetime == PMUC_STANDING && lease->request.label)
        log_error("the standing lease '%s' cannot be had: %s", lease->request.label, errmsg->text);
    totals_add_refusal(&lease->broker->totals, error);
    lease_free(lease);
    client->answer(client, tag, NULL, error, errmsg);
}

static void lease_enqueue(struct lease *lease)
{
    struct list *later = &lease->broker->queue;

    list_each(other, &lease->broker->queue, struct lease, queue_link) {
        if (other->request.priority < lease->request.priority ||
            (other->request.priority == lease->request.priority && other->id > lease->id)) {
            later = &other->queue_link;
            break;
        }
    }
    list_append(later, &lease->queue_link);
    lease->ledger->queued++;
    lease_set_deadline(lease, lease->request.wait_ns);
}

static void lease_announce_grant(struct lease *lease)
{
    lease->broker->totals.grants[lease->request.mode]++;
    lease->state = LEASE_ACTIVE;
    lease->born = pmu_now(lease->broker->pmu);
    lease_dequeue(lease);
    lease_start_clock(lease);
    log_info("lease %" PRIu64 " granted to pid %d (%s, uid %u): %s %s", lease->id, lease->owner.pid,
             lease->owner.command, lease->owner.uid, mode_name(lease->request.mode),
             lease->request.events);
    lease->client->answer(lease->client, lease->tag, lease, 0, NULL);
    lease_review(lease);
}

/* Takes one step towards the grant, and answers unless the lease must wait or take more. */
static void lease_step(struct lease *lease,
                       int (*step)(struct lease *lease, bool *may_wait, struct errmsg *errmsg))
{
    struct errmsg errmsg;
    bool may_wait = false;
    int error = step(lease, &may_wait, &errmsg);

    list_remove(&lease->attach_link);
    lease->state = error == -EINPROGRESS ? LEASE_ATTACHING : LEASE_QUEUED;
    if (error == -EINPROGRESS) {
        lease_dequeue(lease);
        list_remove(&lease->timer_link);
        list_append(&lease->broker->attaching, &lease->attach_link);
        return;
    }
    if (!error) {
        lease_announce_grant(lease);
        return;
    }
    may_wait &= !!(lease->request.flags & PMUC_WAIT);
    if (may_wait && !list_is_empty(&lease->queue_link))
        return;
    if (may_wait && lease->owner.is_limited && lease->ledger->queued >= QUEUED_MAX) {
        may_wait = false;
        error = errmsg_set(&errmsg, -EDQUOT, "over quota: %d requests of yours are waiting already",
                           QUEUED_MAX);
    }
    if (may_wait)
        lease_enqueue(lease);
    else
        lease_refuse(lease, error, &errmsg);
}

void lease_try(struct lease *lease)
{
    lease_step(lease, lease_grant);
}

uint64_t broker_next_attach(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->attaching, const struct lease, attach_link);

    return lease ? lease->attach_at : NEVER;
}

void broker_go_on_attaching(struct broker *broker)
{
    if (broker_next_attach(broker) <= pmu_now(broker->pmu))
        lease_step(CONTAINER_OF(broker->attaching.next, struct lease, attach_link),
                   lease_go_on_granting);
}

static void lease_proceed(struct lease *lease)
{
    struct errmsg errmsg;

    lease->state = LEASE_QUEUED;
    free((struct encoding *)TAKE(lease->warmup.encodings));
    int error = lease->cgroup_set ? lease_choose_method(lease, &errmsg)
                                  : lease_build_stakes(lease, NULL, &errmsg);
    if (!error)
        error = lease_charge_stakes(lease, 0, &errmsg);
    if (!error && lease_make_rows(lease) < 0)
        error = errmsg_no_memory(&errmsg);
    if (error)
        lease_refuse(lease, error, &errmsg);
    else
        lease_try(lease);
}

static void lease_warmed_up(struct pmu_warmup *warmup)
{
    struct lease *lease = CONTAINER_OF(warmup, struct lease, warmup);
    struct broker *broker = lease->broker;
    struct ledger *ledger = lease->ledger;
    const uint64_t start = pmu_now(broker->pmu);

    ledger->references++; /* a refusal frees the lease */
    lease_proceed(lease);
    ledger_spend_time(ledger, pmu_now(broker->pmu) - start, pmu_now(broker->pmu));
    ledgers_release(&broker->ledgers, ledger);
}

static bool lease_warm_up(struct lease *lease)
{
    struct pmu *pmu = lease->broker->pmu;
    struct encoding *encodings;

    if (!ARRAY_NEW(encodings, lease->events.n_events))
        return false;
    for (size_t e = 0; e < lease->events.n_events; e++)
        encodings[e] =
            lease_traces(lease) ? encoding_dummy : lease->events.events[e].parts[0].encoding;
    lease->warmup = (struct pmu_warmup){
        encodings, lease->events.n_events, lease_warmed_up,
        lease_bpf_counter(lease) ? lease_bpf_counter(lease) : lease_bpf_counter_for_moves(lease)};
    return pmu->ops->warm_up(pmu, &lease->warmup);
}

void lease_request(struct broker *broker, struct client *client, const struct pmuc_request *request,
                   int fd, uint32_t tag)
{
    struct ledger *ledger = ledgers_take(&broker->ledgers, &client->identity);
    struct lease *lease = ledger ? calloc(1, sizeof *lease) : NULL;
    struct errmsg errmsg;

    if (!lease) {
        ledgers_release(&broker->ledgers, ledger);
        totals_add_refusal(&broker->totals, -ENOMEM);
        client->answer(client, tag, NULL, errmsg_no_memory(&errmsg), &errmsg);
        return;
    }
    lease->broker = broker;
    lease->id = ++broker->last_id;
    lease->client = client;
    lease->owner = client->identity;
    lease->ledger = ledger;
    membership_take(lease->owner.membership);
    lease->tag = tag;
    lease->born = pmu_now(broker->pmu);
    lease->trouble = PMUC_RESUMED;
    table_add(&broker->by_id, &lease->entry, lease->id);
    list_append(&broker->leases, &lease->link);
    list_append(&client->leases, &lease->client_link);
    list_init(&lease->queue_link);
    list_init(&lease->attach_link);
    list_init(&lease->timer_link);
    list_init(&lease->wards);
    list_init(&lease->departed);
    list_init(&lease->refresh_link);

    const int error = lease_describe(lease, request, fd, &errmsg);
    /* Nobody is waiting for a standing lease's answer, so the log must say which it was. */
    if (error && client == &broker->keeper && !lease->request.label)
        log_error("the standing lease '%s' cannot be had: %s", request->label, errmsg.text);
    if (error) {
        lease_refuse(lease, error, &errmsg);
    } else if (lease->awaits_pmu) {
        lease->state = LEASE_QUEUED;
        log_info("the standing lease '%s' waits for a driver: %s", request->label, errmsg.text);
    } else if (!lease_warm_up(lease)) {
        lease_proceed(lease);
    }
}

static void broker_forget_ended_orphans(struct broker *broker, uid_t uid)
{
    struct lease *oldest = NULL;
    unsigned n = 0;

    list_each(lease, &broker->orphans, struct lease, client_link) {
        if (lease->state == LEASE_ENDED && lease->owner.uid == uid && n++ == 0)
            oldest = lease;
    }
    if (n > ENDED_ORPHANS_MAX)
        lease_free(oldest);
}

static void lease_note_end(const struct lease *lease, enum reclaim cause, const char *reason)
{
    lease->broker->totals.reclaims[cause]++;
    log_info("lease %" PRIu64 " of pid %d (%s, uid %u) reclaimed: %s", lease->id, lease->owner.pid,
             lease->owner.command, lease->owner.uid, reason);
}

void lease_end(struct lease *lease, enum reclaim cause, const char *reason)
{
    if (lease->state == LEASE_ENDED)
        return;
    if (lease->state != LEASE_ACTIVE) {
        struct errmsg errmsg;

        lease_refuse(lease, errmsg_set(&errmsg, -ECANCELED, "%s", reason), &errmsg);
        return;
    }
    lease->was_revoked = cause == RECLAIM_REVOKED || cause == RECLAIM_POLICY;
    gaps_add(&lease->gaps, lease, lease->was_revoked ? PMUC_GAP_REVOKED : 0);
    lease_set_tracing(lease, false);
    lease_read(lease);
    lease_reclaim(lease);
    lease_write_page(lease);
    lease_stop_refreshing(lease);
    lease_note_end(lease, cause, reason);
    lease_notify(lease, lease->was_revoked ? PMUC_REVOKED : PMUC_ENDED, NULL, reason);
    if (!lease->client)
        broker_forget_ended_orphans(lease->broker, lease->owner.uid);
}

void lease_release(struct lease *lease, enum reclaim cause, const char *reason)
{
    if (lease->state == LEASE_ACTIVE)
        lease_note_end(lease, cause, reason);
    else if (lease->state != LEASE_ENDED)
        totals_add_refusal(&lease->broker->totals, -ECANCELED);
    lease_free(lease);
}

void lease_abandon(struct lease *lease)
{
    if (lease->request.lifetime != PMUC_FAMILY || lease->state < LEASE_ACTIVE) {
        lease_release(lease, RECLAIM_OWNER_GONE, "its owner has gone");
        return;
    }
    lease->client = NULL;
    lease_stop_refreshing(lease);
    list_remove(&lease->client_link);
    list_append(&lease->broker->orphans, &lease->client_link);
    if (lease->state == LEASE_ENDED)
        broker_forget_ended_orphans(lease->broker, lease->owner.uid);
}

void lease_adopt(struct lease *lease, struct client *client)
{
    lease->client = client;
    lease->owner.pid = client->identity.pid;
    lease->told_of_records = false;
    memcpy(lease->owner.command, client->identity.command, sizeof lease->owner.command);
    list_remove(&lease->client_link);
    list_append(&client->leases, &lease->client_link);
    if (lease->state == LEASE_ENDED)
        lease_notify(lease, PMUC_ENDED, NULL, "the lease had already ended");
}

void lease_expire(struct lease *lease)
{
    list_remove(&lease->timer_link);
    if (lease->state == LEASE_ACTIVE) {
        /* A limit that its owner did not ask for cuts a measurement short. */
        if (lease_time_limit(lease) == lease->request.time_limit_ns)
            lease_end(lease, RECLAIM_TIME_LIMIT, "its time is up");
        else
            lease_end(lease, RECLAIM_POLICY,
                      "the lease has lasted as long as max_lease_time allows");
        return;
    }
    /* One last try, for the sake of an answer that says what is still in the way. */
    lease->request.flags &= ~(uint32_t)PMUC_WAIT;
    lease_try(lease);
}

void lease_set_counting(struct lease *lease, bool counting)
{
    if (lease->state != LEASE_ACTIVE || lease->counting == counting)
        return;
    lease_set_tracing(lease, counting);
    if (counting) {
        lease_drain(lease);
        lease_audit(lease);
        for (size_t s = 0; s < lease->n_stakes; s++)
            stake_rebase(lease->stakes[s]);
        portions_rebase(lease);
    } else {
        lease_read(lease);
        for (size_t s = 0; s < lease->n_stakes; s++)
            stake_write_off(lease->stakes[s]);
    }
    lease->counting = counting;
}

void lease_reset(struct lease *lease)
{
    lease_zero_rows(lease);
    for (size_t s = 0; s < lease->n_stakes; s++) {
        stake_zero(lease->stakes[s]);
        stake_rebase(lease->stakes[s]);
    }
    portions_zero(lease);
    portions_rebase(lease);
    lease_write_page(lease);
}
