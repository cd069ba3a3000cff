/* SPDX-License-Identifier: MIT */
/* Admitting a lease and opening it: all of it, or none. */
#include <errno.h>

#include "daemon/lease/attach.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/method.h"
#include "daemon/lease/reserve.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"
#include "daemon/stream/sample_filter.h"

/* Outsiders may have left since they were last counted. */
static bool stake_finds_room(const struct stake *stake, const struct verdict *verdict)
{
    struct cpuset cpus;

    pool_outside_cpus(stake->pool, &cpus);
    cpuset_intersect(&cpus, &verdict->short_cpus);
    if (stake->pool->kind == POOL_DEBUG && verdict->hopeless)
        cpuset_add(&cpus, stake->pool->constraints.site.cpu);
    return !cpuset_is_empty(&cpus) && pool_remeasure(stake->pool, &cpus);
}

static int stake_blame_outsider(const struct stake *stake, const struct cpuset *cpus,
                                bool *may_wait, struct errmsg *errmsg)
{
    struct cpuset_text text;

    *may_wait = true;
    return errmsg_set(errmsg, -EBUSY,
                      "not enough %s counters on CPU %.200s: something outside the broker holds "
                      "some, or the events need the same counter or filter as another; ask for "
                      "fewer, or make the lease flexible",
                      stake->pool->name, cpuset_format(cpus, &text));
}

static int stake_admit(const struct stake *stake, bool *may_wait, struct errmsg *errmsg)
{
    struct pool *pool = stake->pool;
    enum pin_trial trial = TRIAL_PASSED;
    struct verdict verdict;
    struct cpuset tried;

    if (!pool)
        return 0;
    pool_check_watchdog(pool);
    if (stake_protect_pins(stake, may_wait, errmsg) < 0)
        return -EBUSY;
    for (int round = 0; round < 3; round++) {
        const struct market *market = pool_market(pool);

        if (!market || admit_bid(market, &stake->bid, &verdict) < 0)
            return errmsg_no_memory(errmsg);
        trial = verdict.admitted ? pool_try_pin(pool, stake, &verdict, &tried) : TRIAL_PASSED;
        if (round == 2 ||
            !(verdict.admitted ? trial != TRIAL_PASSED && pool_remeasure(pool, &stake->bid.cpus)
                               : stake_finds_room(stake, &verdict)))
            break;
    }
    *may_wait = !verdict.admitted && !verdict.hopeless;
    if (verdict.admitted)
        return trial == TRIAL_FAILED ? stake_blame_outsider(stake, &tried, may_wait, errmsg)
                                     : stake_spare_standing_leases(stake, may_wait, errmsg);
    pool_spread_blame(pool);
    return stake_explain_refusal(stake, &verdict, errmsg);
}

int lease_explain_open(const struct lease *lease, int error, bool *may_wait, struct errmsg *errmsg)
{
    size_t needed = 0;

    *may_wait = error == (lease_traces(lease) ? -EBUSY : -ENOSPC);
    if (lease_traces(lease))
        return lease_explain_trace(lease, error, errmsg);
    if (error == -ENOSPC)
        return errmsg_set(
            errmsg, -EBUSY,
            "not enough debug registers: a debugger holds some, or a lease on a "
            "process that the target was orphaned from; ask for fewer, or make the lease flexible");
    if (lease->cgroup_set && (error == -ENOENT || error == -EBADF))
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "the kernel cannot open events on that cgroup: its perf_event controller "
                          "is mounted on a v1 hierarchy, or not yet in use; unmount it, or enable "
                          "any controller in the root's cgroup.subtree_control");
    error = errmsg_explain_open(error, errmsg);
    for (size_t s = 0; (error == -EMFILE || error == -EDQUOT) && s < lease->n_stakes; s++)
        for (size_t t = 0; t < lease->stakes[s]->n_strands; t++)
            needed += lease->stakes[s]->strands[t].n_events * lease->stakes[s]->n_places;
    if (needed)
        errmsg_append(errmsg, " (this lease needs %zu%s)", needed,
                      lease->target ? " for each thread" : "");
    if (error == -EMFILE && lease->broker->ledgers.descriptors.limit < SIZE_MAX)
        errmsg_append(errmsg, "; all leases together may have %zu",
                      lease->broker->ledgers.descriptors.limit);
    return error;
}

/* The last word on a CPU-wide stake is the kernel's: did it open, and do its pins run? */
static int stake_verify(struct stake *stake, struct cpuset *lost)
{
    for (size_t p = 0; !stake->bid.on_task && p < stake->n_places; p++) {
        const struct member *clock = stake->places[p].clock;

        if (clock && clock->group->error && clock->group->error != -ESTALE)
            return clock->group->error;
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct kgroup *group = stake->places[p].taps[s].member->group;
            const bool crowded = group->unreadable || (!group->is_open && group->error == -ENOSPC);

            if (crowded && stake->bid.mode == BID_PINNED)
                cpuset_add(lost, stake->places[p].cpu);
            else if (!crowded && !group->is_open && group->error && group->error != -ESTALE)
                return group->error;
        }
    }
    return 0;
}

static int lease_make_room(struct lease *lease, size_t first)
{
    for (size_t s = first; s < lease->n_stakes; s++) {
        struct stake *stake = lease->stakes[s];

        if (stake->pool)
            pool_invalidate(stake->pool);
        if (stake_prepare(stake) < 0)
            return -ENOMEM;
        stake->bid.standing = BID_GRANTED;
    }
    for (size_t s = first; s < lease->n_stakes; s++) {
        struct stake *stake = lease->stakes[s];

        if (stake->pool && pool_replan(stake->pool) < 0)
            return -ENOMEM;
        if (!stake->pool) {
            stake_make_wishes(stake);
            stake_raise(stake);
        }
    }
    return 0;
}

static void lease_withdraw(struct lease *lease, size_t first)
{
    for (size_t s = first; s < lease->n_stakes; s++)
        stake_withdraw(lease->stakes[s]);
    lease_close_sampler(lease);
    lease_close_trace(lease);
    if (lease->target) {
        lease->broker->tasks->ops->unfollow(lease->broker->tasks, lease->target);
        lease_charge_target(lease, 0, NULL);
    }
}

/* Returns -ERESTART if flexible groups, pinned in the kernel until now, may have been in the way.
 */
static int lease_refuse_for_outsider(struct lease *lease, size_t first, const struct stake *stake,
                                     const struct cpuset *lost, bool *may_wait,
                                     struct errmsg *errmsg)
{
    lease_withdraw(lease, first);
    if (stake->pool->kind == POOL_UNCORE && !stake->pool->doubts_plan) {
        stake->pool->doubts_plan = true;
        return -ERESTART;
    }
    if (pool_remeasure(stake->pool, lost) && stake_admit(stake, may_wait, errmsg) < 0)
        return -EBUSY;
    return stake_blame_outsider(stake, lost, may_wait, errmsg);
}

/* `error` is that of opening the stakes from `first` on. */
static int lease_confirm(struct lease *lease, size_t first, int error, bool *may_wait,
                         struct errmsg *errmsg)
{
    for (size_t s = first; !error && s < lease->n_stakes; s++) {
        struct stake *stake = lease->stakes[s];
        struct cpuset lost = {0};

        stake_rebase(stake);
        error = stake_verify(stake, &lost);
        if (error)
            error = lease_explain_open(lease, error, may_wait, errmsg);
        else if (!cpuset_is_empty(&lost) && stake->pool)
            return lease_refuse_for_outsider(lease, first, stake, &lost, may_wait, errmsg);
    }
    if (error && error != -EINPROGRESS)
        lease_withdraw(lease, first);
    return error;
}

static int lease_grant_once(struct lease *lease, size_t first, bool *may_wait,
                            struct errmsg *errmsg)
{
    int error = 0;

    for (size_t s = first; !error && s < lease->n_stakes; s++)
        error = stake_admit(lease->stakes[s], may_wait, errmsg);
    if (error)
        return error;
    error = lease_open_sampler(lease, errmsg);
    if (!error && lease_make_room(lease, first) < 0)
        error = errmsg_no_memory(errmsg);
    if (!error && lease->target)
        error = lease_start_attach(lease, may_wait, errmsg);
    else if (!error && (error = lease_open_trace(lease, &(pid_t){-1}, 1)))
        error = lease_explain_open(lease, error, may_wait, errmsg);
    return lease_confirm(lease, first, error, may_wait, errmsg);
}

int lease_grant_from(struct lease *lease, size_t first, bool *may_wait, struct errmsg *errmsg)
{
    int error;

    do
        error = lease_grant_once(lease, first, may_wait, errmsg);
    while (error == -ERESTART);
    return error;
}

static int lease_exempt_from_lsm(const struct lease *lease, struct errmsg *errmsg)
{
    struct lsm *lsm = lease->broker->lsm;
    const struct ward *ward = list_first(&lease->wards, const struct ward, link);
    const bool is_detached_from_cpus =
        lease->request.scope == PMUC_SYSTEM && lease->request.lifetime != PMUC_OWNER;
    const struct lsm_exemption exemption = {
        .lease = lease->id,
        .owner = lease->request.lifetime == PMUC_STANDING ? 0 : lease->owner.pid,
        .target = lease->target ? lease->target->pid : 0,
        .cgroup = ward ? ward->id : 0,
        .cpus = is_detached_from_cpus ? &lease->cpus : NULL,
    };

    return lsm && lease->request.mode == PMUC_HOLD ? lsm->ops->allow(lsm, &exemption, errmsg) : 0;
}

/* No failure here can wait, so the lease is then about to be freed. */
static int lease_start(struct lease *lease, struct errmsg *errmsg)
{
    int error = lease_start_wards(lease, errmsg);

    if (!error)
        error = lease_exempt_from_lsm(lease, errmsg);
    lease_audit(lease); /* of the time before the grant, which is no part of the lease */
    lease->counting = !error && !(lease->request.flags & PMUC_STOPPED);
    lease_set_tracing(lease, lease->counting);
    return error;
}

int lease_grant(struct lease *lease, bool *may_wait, struct errmsg *errmsg)
{
    lease_reconsider_method(lease);

    const int error = lease_grant_from(lease, 0, may_wait, errmsg);
    return error ? error : lease_start(lease, errmsg);
}

int lease_go_on_granting(struct lease *lease, bool *may_wait, struct errmsg *errmsg)
{
    const int error =
        lease_confirm(lease, 0, lease_go_on_attaching(lease, may_wait, errmsg), may_wait, errmsg);

    if (error == -ERESTART)
        return lease_grant(lease, may_wait, errmsg);
    return error ? error : lease_start(lease, errmsg);
}
