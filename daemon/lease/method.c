/* SPDX-License-Identifier: MIT */
#include "daemon/lease/method.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/arbiter/stage.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/changeover.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/ward.h"
#include "daemon/lease/wiring.h"

/* The meter would keep a debug register for a while after its lease had ended. */
struct bpf_counter *lease_bpf_counter(const struct lease *lease)
{
    const struct broker *broker = lease->broker;

    return lease->cgroup_set && lease->cgroup_set->sees_root && lease->request.mode != PMUC_HOLD &&
                   broker->settings->cgroup_method == CGROUPS_AUTO &&
                   !request_samples(&lease->request) && !lease_uses_debug_registers(lease)
               ? broker->bpf_counter
               : NULL;
}

/* Slots are few, so whoever may count only their own cgroups has no more than a part of them. */
static bool lease_may_use_bpf_counter(const struct lease *lease)
{
    size_t n_events = lease->events.n_events;

    if (lease->owner.rights & (RIGHT_SYSTEM | RIGHT_ANY_CGROUP))
        return true;
    list_each(other, &lease->broker->leases, const struct lease, link)
        if (other->uses_bpf && other->ledger == lease->ledger)
            n_events += other->events.n_events;
    return n_events <= BPF_COUNTER_SLOTS / 2;
}

static bool lease_take_slots(const struct lease *lease, struct bpf_counter *bpf_counter)
{
    for (size_t s = 0; s < lease->n_stakes; s++) {
        const struct stake *stake = lease->stakes[s];

        for (struct strand *strand = stake->strands; strand < stake->strands + stake->n_strands;
             strand++) {
            strand->wiring = wiring_take(bpf_counter, strand->twin, stake->pool);
            if (!strand->wiring)
                return false;
        }
    }
    return true;
}

int lease_choose_method(struct lease *lease, struct errmsg *errmsg)
{
    struct bpf_counter *bpf_counter = lease_bpf_counter(lease);
    struct errmsg unused;
    /* Also finds the events that cannot be counted, though no cgroup may match yet. */
    int error = lease_build_stakes(lease, NULL, errmsg);

    if (error)
        return error;
    lease->uses_bpf = bpf_counter && lease_may_use_bpf_counter(lease) &&
                      bpf_counter->ops->prepare(bpf_counter, &unused) == 0 &&
                      bpf_counter->n_watched + lease->n_wards <= bpf_counter->capacity &&
                      lease_take_slots(lease, bpf_counter);
    if (lease->uses_bpf)
        return 0;
    /* The kernel's cgroup events count every task. Samples are screened one by one. */
    if (lease_sees_own_tasks_only(lease) &&
        (!request_samples(&lease->request) || lease_uses_debug_registers(lease)))
        return errmsg_set(
            errmsg, -EACCES,
            "permission denied: %s, and only BPF can leave out the tasks in a cgroup "
            "that uid %u may not count, such as setuid programs; count the processes, "
            "or ask for the right 'any-cgroup'",
            lease_uses_debug_registers(lease) ? "BPF cannot count breakpoints"
                                              : "this lease cannot be counted by BPF",
            lease->owner.uid);
    lease_free_stakes(lease, NULL);
    list_each(ward, &lease->wards, struct ward, link) {
        const size_t first = lease->n_stakes;

        error = lease_build_stakes(lease, ward, errmsg);
        if (!error)
            error = lease_check_complexity(lease, first, errmsg);
        if (error)
            return error;
    }
    return 0;
}

/* Its one ward, if it could move. Only root's may cost CPU-wide pins their time; see below. */
static struct ward *lease_movable_ward(const struct lease *lease)
{
    struct ward *ward = list_first(&lease->wards, struct ward, link);

    return lease->uses_bpf && !lease_has_pattern(lease) && !lease->owner.is_limited && ward &&
                   ward->cgroup
               ? ward
               : NULL;
}

/* The leases that are to move; the first is the newcomer. */
struct move {
    struct lease **leases;
    size_t n_leases;
};

static void move_clear(struct move *move)
{
    free(move->leases);
}

static bool move_add(struct move *move, struct lease *lease)
{
    for (size_t l = 0; l < move->n_leases; l++)
        if (move->leases[l] == lease)
            return true;
    if (!ARRAY_GROW(move->leases, move->n_leases))
        return false;
    move->leases[move->n_leases++] = lease;
    return true;
}

static bool stake_has_key(const struct stake *stake, uint64_t key)
{
    for (size_t c = 0; c < stake->bid.n_claims; c++)
        if (stake->bid.claims[c].key == key)
            return true;
    return false;
}

/* Whether a lease that cannot move keeps these counters anyway. */
static bool pool_keeps_key(const struct pool *pool, uint64_t key)
{
    list_each(stake, &pool->stakes, const struct stake, link)
        if (stake->bid.standing == BID_GRANTED && !lease_movable_ward(stake->lease) &&
            stake_has_key(stake, key))
            return true;
    return false;
}

static bool stakes_are_rivals(const struct stake *newcomer, const struct stake *other)
{
    const struct ward *ours = lease_movable_ward(newcomer->lease);
    const struct ward *theirs = lease_movable_ward(other->lease);

    if (!theirs || other->lease->state != LEASE_ACTIVE ||
        !cpuset_overlaps(&newcomer->bid.cpus, &other->bid.cpus) ||
        cgroup_contains(ours->cgroup, theirs->cgroup) ||
        cgroup_contains(theirs->cgroup, ours->cgroup))
        return false;
    /* A move is a risk to a pin, and certain harm if the broker has to make it from inside. */
    if (other->bid.mode == BID_PINNED &&
        (!bid_is_firm(&newcomer->bid) || theirs->cgroup->has_broker))
        return false;
    for (size_t c = 0; c < other->bid.n_claims; c++)
        if (!pool_keeps_key(other->pool, other->bid.claims[c].key))
            return true;
    return false;
}

/* Distinct CPU-wide groups, added up. */
struct crowd {
    struct load load;
    uint64_t keys[BPF_COUNTER_SLOTS]; /* each has a slot */
    size_t n_keys;
};

static void crowd_add(struct crowd *crowd, const struct stake *stake)
{
    for (const struct claim *claim = stake->bid.claims;
         claim < stake->bid.claims + stake->bid.n_claims; claim++) {
        size_t k = 0;

        while (k < crowd->n_keys && crowd->keys[k] != claim->key)
            k++;
        if (k < crowd->n_keys || k == COUNT_OF(crowd->keys))
            continue;
        crowd->keys[crowd->n_keys++] = claim->key;
        load_add(&crowd->load, &claim->load);
    }
}

/* Adds a stake's rivals. True if their events and its own differ, and do not fit together. */
static bool move_gather(struct move *move, const struct stake *stake)
{
    struct crowd all = {0}, others = {0};

    crowd_add(&all, stake);
    const size_t own = all.n_keys;
    list_each(other, &stake->pool->stakes, const struct stake, link) {
        if (!stakes_are_rivals(stake, other) || !move_add(move, other->lease))
            continue;
        crowd_add(&all, other);
        crowd_add(&others, other);
    }
    return all.n_keys > own && all.n_keys > others.n_keys &&
           !load_fits(&all.load, &stake->pool->constraints.model);
}

/* For the arbiter only: nothing changes in the kernel. */
static void lease_budget_in(const struct lease *lease, const struct cgroup *cgroup)
{
    for (size_t s = 0; s < lease->n_stakes; s++)
        if (lease->stakes[s]->pool)
            stake_set_cgroup(lease->stakes[s], cgroup);
}

static bool lease_would_fit(const struct lease *lease, bool others_changed)
{
    for (size_t s = 0; s < lease->n_stakes; s++) {
        const struct stake *stake = lease->stakes[s];
        struct verdict verdict;

        if (!stake->pool)
            continue;
        const struct market *market = pool_market(stake->pool);
        if (!market || admit_bid(market, &stake->bid, &verdict) < 0 || !verdict.admitted ||
            (others_changed && !admit_all_granted(market)))
            return false;
    }
    return true;
}

/* Budgets its first `n` leases within their cgroups, and undoes that if it does not help. */
static bool move_try(struct move *move, size_t n)
{
    struct errmsg unused;
    for (size_t l = 0; l < n; l++)
        lease_budget_in(move->leases[l], lease_movable_ward(move->leases[l])->cgroup);
    if (lease_check_complexity(move->leases[0], 0, &unused) == 0 &&
        lease_would_fit(move->leases[0], n > 1)) {
        move->n_leases = n;
        return true;
    }
    for (size_t l = 0; l < n; l++)
        lease_budget_in(move->leases[l], NULL);
    return false;
}

void lease_reconsider_method(struct lease *lease)
{
    AUTO(move_clear) struct move move = {0};
    bool is_crowded = false;

    if (!lease_movable_ward(lease) || !move_add(&move, lease))
        return;
    for (size_t s = 0; s < lease->n_stakes; s++)
        if (lease->stakes[s]->pool)
            is_crowded |= move_gather(&move, lease->stakes[s]);
    if (!is_crowded && lease_would_fit(lease, false))
        return;
    /* Beside cgroups that the kernel counts already, it is enough that the newcomer joins them. */
    if (!(!is_crowded && move_try(&move, 1)) &&
        !(move.n_leases > 1 && move_try(&move, move.n_leases)))
        return;
    if (leases_leave_bpf(move.leases, move.n_leases) < 0)
        for (size_t l = 0; l < move.n_leases; l++)
            lease_budget_in(move.leases[l], NULL);
}

/* Whether the stake's events make the kernel stop the PMU at each switch between cgroups. */
static bool stake_disturbs_pins(const struct stake *stake)
{
    return stake->ward && stake->bid.mode != BID_HOLD && stake->lease->owner.is_limited;
}

static bool stake_minds_disturbance(const struct stake *stake)
{
    if (stake->bid.mode != BID_PINNED || stake->lease->request.scope != PMUC_SYSTEM)
        return false;
    for (size_t s = 0; s < stake->n_strands; s++)
        for (size_t e = 0; e < stake->strands[s].n_events; e++)
            if (!(stake->strands[s].encodings[e].exclude & EXCLUDE_KERNEL))
                return true;
    return false;
}

int stake_protect_pins(const struct stake *stake, bool *may_wait, struct errmsg *errmsg)
{
    const bool disturbs = stake_disturbs_pins(stake), minds = stake_minds_disturbance(stake);

    if (stake->pool->kind != POOL_CORE || (!disturbs && !minds) ||
        stake->lease->broker->settings->cgroup_method != CGROUPS_AUTO)
        return 0;
    list_each(other, &stake->pool->stakes, const struct stake, link) {
        if (other->bid.standing != BID_GRANTED ||
            !cpuset_overlaps(&other->bid.cpus, &stake->bid.cpus) ||
            !(disturbs ? stake_minds_disturbance : stake_disturbs_pins)(other))
            continue;
        *may_wait = true;
        return errmsg_set(errmsg, -EBUSY,
                          "the kernel's cgroup events would take kernel-mode time from a CPU-wide "
                          "pin at each switch, and lease %" PRIu64 " has %s; wait for it, or %s",
                          other->lease->id, disturbs ? "such a pin" : "such events",
                          disturbs ? "count the processes" : "count user mode only");
    }
    return 0;
}
