/* SPDX-License-Identifier: MIT */
#include "daemon/broker/tie.h"

#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/broker/end.h"
#include "daemon/lease/target.h"

static void broker_end_tied(struct broker *broker, struct lease *lease)
{
    broker_end_lease(broker, lease, RECLAIM_OWNER_GONE,
                     "the process that it is tied to has exited");
}

/* The pid cannot be stale: when a process exits, its tie ends before the next request is served. */
static struct tie *broker_find_tie(const struct broker *broker, const struct user_quota *quota,
                                   pid_t pid)
{
    list_each(tie, &broker->ties, struct tie, link)
        if (tie->quota == quota && tie->target->pid == pid)
            return tie;
    return NULL;
}

/* If the LSM restricts perf_event_open, exempts a hold's tied process, provided that the hold's
 * owner may count that process. */
static int lease_exempt_tied(const struct lease *lease, pid_t pid, struct errmsg *errmsg)
{
    struct lsm *lsm = lease->backend->lsm;

    if (!lsm || lease->request.mode != PMUC_HOLD ||
        (!(lease->owner.rights & RIGHT_ANY_TASK) && lease_check_process(lease, pid, errmsg) < 0))
        return 0;
    return lsm->ops->allow(lsm, &(struct lsm_exemption){.lease = lease->id, .owner = pid}, errmsg);
}

/* Takes `*target` if the user has no tie to its process yet. */
static int broker_join_tie(struct broker *broker, struct lease *lease, struct target **target,
                           struct errmsg *errmsg)
{
    struct tie *tie = broker_find_tie(broker, lease->quota, (*target)->pid);
    const size_t descriptors = tie ? 0 : TIE_DESCRIPTORS;
    AUTO(free_memory) struct tie *made = NULL;

    if (lease->tie)
        return lease->tie == tie
                   ? 0
                   : errmsg_set(errmsg, -EALREADY,
                                "lease %" PRIu64 " is tied to another process already", lease->id);
    if (!tie && !(made = malloc(sizeof *made)))
        return errmsg_no_memory(errmsg);
    int error = user_quota_charge(lease->quota, LIMIT_DESCRIPTORS, descriptors, errmsg);

    if (!error && (error = lease_exempt_tied(lease, (*target)->pid, errmsg)))
        user_quota_refund(lease->quota, LIMIT_DESCRIPTORS, descriptors);
    if (error)
        return error;
    if (!tie) {
        tie = TAKE(made);
        *tie = (struct tie){.quota = lease->quota, .target = TAKE(*target)};
        list_init(&tie->leases);
        list_append(&broker->ties, &tie->link);
    }
    saver_note_change(broker->backend->saver, &tie->saved, SAVED_TIE);
    lease_note_change(lease);
    lease->tie = tie;
    list_append(&tie->leases, &lease->tie_link);
    return 0;
}

int broker_tie(struct broker *broker, struct lease *lease, int pidfd, struct errmsg *errmsg)
{
    struct tasks *tasks = broker->backend->tasks;
    const struct target_spec spec = {.pidfd = pidfd, .watch_end = true, .is_tie = true};
    struct target *target;

    if (pidfd < 0)
        return errmsg_set(errmsg, -EINVAL, "bad request: a tie needs a pidfd of the process");
    if (lease->state == LEASE_ENDED)
        return 0;
    int error = tasks->ops->open(tasks, &spec, &target, errmsg);

    if (error == -ESRCH)
        broker_end_tied(broker, lease);
    if (error)
        return error == -ESRCH ? 0 : error;
    error = broker_join_tie(broker, lease, &target, errmsg);
    if (target)
        tasks->ops->close(tasks, target);
    return error;
}

/* The tie is freed with its last lease. */
void broker_end_tied_leases(struct broker *broker, const struct target *gone)
{
    list_each(tie, &broker->ties, struct tie, link) {
        if (tie->target != gone)
            continue;
        for (bool is_last = false; !is_last;) {
            is_last = tie->leases.next == tie->leases.previous;
            broker_end_tied(broker, CONTAINER_OF(tie->leases.next, struct lease, tie_link));
        }
        return;
    }
}
