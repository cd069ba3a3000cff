/* SPDX-License-Identifier: MIT */
#include "daemon/broker/cgroup_method.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/broker/inside_hold.h"
#include "daemon/broker/leave_bpf.h"
#include "daemon/lease/entries.h"
#include "daemon/lease/events.h"
#include "daemon/lease/quota.h"
#include "daemon/pool/admit.h"
#include "daemon/pool/entry.h"

/* Breakpoints never use BPF, because a BPF map would keep a debug register past the lease. */
struct bpf_counter *lease_bpf_counter(const struct lease *lease)
{
    return lease->cgroup_set && lease->cgroup_set->sees_root && lease->request.mode != PMUC_HOLD &&
                   lease->context->settings->cgroup_method == CGROUPS_AUTO &&
                   !request_samples(&lease->request) && !lease_uses_debug_registers(lease)
               ? lease->backend->bpf_counter
               : NULL;
}

static uint32_t lease_bpf_slot_mask(const struct lease *lease)
{
    uint32_t mask = 0;

    list_each(set, &lease->bpf.eventsets, const struct eventset, bpf_link)
        for (size_t g = 0; g < set->n_groups; g++)
            mask |= set->groups[g].bpf_slots->mask;
    return mask;
}

/*
 * BPF slots are few, and leases that count only their users' tasks have no other method. One user's
 * leases of that kind therefore get at most half. Call this once the lease has taken its slots.
 */
static bool broker_allows_bpf_slots(struct broker *broker, const struct lease *lease)
{
    if ((lease->owner.rights & (RIGHT_SYSTEM | RIGHT_ANY_CGROUP)) &&
        !lease_asks_for_own_tasks(lease))
        return true;

    uint32_t mask = lease_bpf_slot_mask(lease);

    list_each(other, &broker->leases, const struct lease, link)
        if (other->uses_bpf && other->quota == lease->quota && other != lease->predecessor)
            mask |= lease_bpf_slot_mask(other);
    return __builtin_popcount(mask) <= BPF_COUNTER_SLOTS / 2;
}

static bool lease_take_slots(struct lease *lease, struct bpf_counter *bpf_counter)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        list_append(&lease->bpf.eventsets, &entry->set.bpf_link);
        for (struct event_group *group = entry->set.groups;
             group < entry->set.groups + entry->set.n_groups; group++) {
            group->bpf_slots = bpf_slots_take(&group->shared->bpf_slots, bpf_counter,
                                              group->n_events, entry->pool);
            if (!group->bpf_slots)
                return false;
        }
    }
    return true;
}

int broker_choose_method(struct broker *broker, struct lease *lease, struct errmsg *errmsg)
{
    struct bpf_counter *bpf_counter = lease_bpf_counter(lease);
    struct errmsg unused;
    /* This call also finds the events that cannot be counted, even if no cgroup matches yet. */
    int error = lease_build_entries(lease, NULL, errmsg);

    if (error)
        return error;
    /* BPF needs CPU-wide events, which cannot use a cgroup's hold, so a held cgroup avoids BPF. */
    if (!lease_sees_own_tasks_only(lease) && broker_cgroup_is_held(broker, lease))
        bpf_counter = NULL;
    lease->uses_bpf = bpf_counter && bpf_counter->ops->prepare(bpf_counter, &unused) == 0 &&
                      bpf_counter->n_watched + lease->n_cgroups <= bpf_counter->capacity &&
                      lease_take_slots(lease, bpf_counter) &&
                      broker_allows_bpf_slots(broker, lease);
    lease->bpf.per_cpu = lease->request.flags & PMUC_PER_CPU;
    lease_sync_entries(lease);
    if (lease->uses_bpf)
        return 0;
    /* The kernel's cgroup events count every task. Only samples can be filtered afterwards. */
    if (lease_asks_for_own_tasks(lease))
        return errmsg_set(
            errmsg, -EOPNOTSUPP,
            "only BPF can count just the tasks of uid %u in a cgroup, and %s; "
            "or else count the processes, as 'pmuctl stat -- COMMAND' does",
            lease->owner.uid,
            lease_uses_debug_registers(lease) ? "it cannot count breakpoints: leave them out"
            : bpf_counter && bpf_counter->ops->prepare(bpf_counter, &unused) == 0
                ? "it has no room: name fewer events (16 at most in all your cgroup leases)"
                : "this broker does not use it: ask its admin");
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
    lease_free_entries(lease, NULL);
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link) {
        const size_t first = lease->n_entries;

        error = lease_build_entries(lease, cgrp, errmsg);
        if (!error)
            error = lease_check_complexity(lease, first, errmsg);
        if (error)
            return error;
    }
    return 0;
}

/*
 * Returns the lease's only cgroup if the lease could move from BPF to the kernel's cgroup events.
 * Only root's leases may, because those events take counting time from CPU-wide pins.
 */
static struct lease_cgroup *lease_movable_cgroup(const struct lease *lease)
{
    struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    return lease->uses_bpf && !lease_has_pattern(lease) && !lease->owner.is_limited &&
                   !lease->bpf.checks_owner && cgrp && cgrp->cgroup
               ? cgrp
               : NULL;
}

/* The leases that are to move. The first is the one that is being admitted. */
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

/* Returns whether a lease that cannot move would keep this shared group open anyway. */
static bool pool_keeps_key(struct broker *broker, const struct pool *pool, uint64_t key)
{
    list_each(entry, &pool->entries, const struct pool_entry, link)
        if (entry->set.demand.state == DEMAND_GRANTED &&
            !lease_movable_cgroup(broker_lease_of(broker, entry)) &&
            demand_has_key(&entry->set.demand, entry->set.demand.n_groups, key))
            return true;
    return false;
}

static bool entries_are_rivals(struct broker *broker, const struct pool_entry *newcomer,
                               const struct pool_entry *other)
{
    const struct lease_cgroup *ours = lease_movable_cgroup(broker_lease_of(broker, newcomer));
    const struct lease_cgroup *theirs = lease_movable_cgroup(broker_lease_of(broker, other));

    if (!theirs || broker_lease_of(broker, other)->state != LEASE_ACTIVE ||
        !cpuset_overlaps(newcomer->set.demand.cpus, other->set.demand.cpus) ||
        cgroup_contains(ours->cgroup, theirs->cgroup) ||
        cgroup_contains(theirs->cgroup, ours->cgroup))
        return false;
    /* Moving a pinned lease risks a gap in its counts, so that is done only for a guaranteed
     * newcomer, and never if the broker runs in that cgroup, where the gap is certain. */
    if (other->set.demand.mode == DEMAND_PINNED &&
        (!demand_is_guaranteed(&newcomer->set.demand) || theirs->cgroup->has_broker))
        return false;
    for (size_t g = 0; g < other->set.demand.n_groups; g++)
        if (!pool_keeps_key(broker, other->pool, other->set.demand.groups[g].key))
            return true;
    return false;
}

/* The total load of some distinct CPU-wide groups. */
struct group_sum {
    struct load load;
    uint64_t keys[BPF_COUNTER_SLOTS]; /* each group takes at least one BPF slot */
    size_t n_keys;
};

static void group_sum_add(struct group_sum *sum, const struct pool_entry *entry)
{
    for (size_t g = 0; g < entry->set.demand.n_groups; g++) {
        const struct group_demand *group = &entry->set.demand.groups[g];
        size_t k = 0;

        while (k < sum->n_keys && sum->keys[k] != group->key)
            k++;
        if (k < sum->n_keys || k == COUNT_OF(sum->keys))
            continue;
        sum->keys[sum->n_keys++] = group->key;
        load_add(&sum->load, &group->load);
    }
}

/*
 * Adds the leases that compete with the entry. Returns true if their events differ from the
 * entry's, and do not all fit together.
 */
static bool move_gather(struct broker *broker, struct move *move, const struct pool_entry *entry)
{
    struct group_sum all = {0}, others = {0};

    group_sum_add(&all, entry);
    const size_t own = all.n_keys;
    list_each(other, &entry->pool->entries, const struct pool_entry, link) {
        if (!entries_are_rivals(broker, entry, other) ||
            !move_add(move, broker_lease_of(broker, other)))
            continue;
        group_sum_add(&all, other);
        group_sum_add(&others, other);
    }
    return all.n_keys > own && all.n_keys > others.n_keys &&
           !load_fits(&all.load, &entry->pool->constraints.model);
}

/* Changes only what the arbiter is told, and nothing in the kernel. */
static void lease_set_demand_cgroup(const struct lease *lease, const struct cgroup *cgroup)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->pool)
            pool_entry_set_cgroup(lease->entries[e], cgroup);
}

static bool lease_would_fit(const struct lease *lease, bool others_changed)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        const struct pool_entry *entry = lease->entries[e];
        struct verdict verdict;

        if (!entry->pool)
            continue;
        if (pool_ask(entry, &verdict) < 0 || !verdict.admitted ||
            (others_changed && !admit_all_granted(&entry->pool->input)))
            return false;
    }
    return true;
}

/* Plans the first `n` leases as kernel events, and undoes that if the new lease does not fit. */
static bool move_try_kernel_events(struct move *move, size_t n)
{
    struct errmsg unused;
    for (size_t l = 0; l < n; l++)
        lease_set_demand_cgroup(move->leases[l], lease_movable_cgroup(move->leases[l])->cgroup);
    if (lease_check_complexity(move->leases[0], 0, &unused) == 0 &&
        lease_would_fit(move->leases[0], n > 1)) {
        move->n_leases = n;
        return true;
    }
    for (size_t l = 0; l < n; l++)
        lease_set_demand_cgroup(move->leases[l], NULL);
    return false;
}

void broker_reconsider_method(struct broker *broker, struct lease *lease)
{
    AUTO(move_clear) struct move move = {0};
    bool is_crowded = false;

    if (!lease_movable_cgroup(lease) || !move_add(&move, lease))
        return;
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->pool)
            is_crowded |= move_gather(broker, &move, lease->entries[e]);
    if (!is_crowded && lease_would_fit(lease, false))
        return;
    /* If the other cgroups already use the kernel's events, only the new lease needs to move. */
    bool fits = !is_crowded && move_try_kernel_events(&move, 1);
    if (!fits && move.n_leases > 1)
        fits = move_try_kernel_events(&move, move.n_leases);
    if (!fits)
        return;
    if (leases_leave_bpf(move.leases, move.n_leases) < 0)
        for (size_t l = 0; l < move.n_leases; l++)
            lease_set_demand_cgroup(move.leases[l], NULL);
}
