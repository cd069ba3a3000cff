/* SPDX-License-Identifier: MIT */
#include "daemon/lease/nest.h"

#include <sys/param.h>

#include "daemon/lease/lease.h"
#include "daemon/lease/pool.h"
#include "daemon/lease/stake.h"

/* Among leases on one process, the lower rank covers the higher. */
static int target_rank(const struct target *target)
{
    if (target->inherit)
        return 0; /* a thread's too: /proc does not say which thread a child came from */
    return target->task ? 2 : 1;
}

static bool task_stake_encloses(const struct stake *outer_stake, const struct stake *inner_stake)
{
    const struct target *outer = outer_stake->lease->target, *inner = inner_stake->lease->target;

    for (size_t a = 0; a < inner->n_ancestors; a++) {
        if (inner->ancestors[a].pid != outer->pid ||
            inner->ancestors[a].born != outer->ancestors[0].born)
            continue;
        if (a > 0)
            return outer->inherit && inner->ancestors[a - 1].born >= outer->opened;
        if (target_rank(outer) != target_rank(inner))
            return target_rank(outer) < target_rank(inner);
        return (target_rank(outer) < 2 || outer->task == inner->task) &&
               outer_stake->bid.lease < inner_stake->bid.lease;
    }
    return false;
}

static bool stake_encloses(const struct stake *outer, const struct stake *inner)
{
    if (outer == inner || outer->bid.on_task != inner->bid.on_task ||
        outer->bid.in_cgroup != inner->bid.in_cgroup)
        return false;
    if (outer->bid.on_task)
        return task_stake_encloses(outer, inner);
    return cgroup_contains(outer->cgroup, inner->cgroup) &&
           (outer->cgroup->depth < inner->cgroup->depth || outer->bid.lease < inner->bid.lease);
}

static struct stake *stake_parent(const struct stake *stake)
{
    return stake->bid.parent ? CONTAINER_OF(stake->bid.parent, struct stake, bid) : NULL;
}

static void stake_set_parent(struct stake *stake, struct stake *parent)
{
    if (stake->bid.parent)
        stake_parent(stake)->n_children--;
    stake->bid.parent = parent ? &parent->bid : NULL;
    if (!parent)
        return;
    parent->n_children++;
    stake_unfold(parent);
    stake_unfold(stake);
}

/* Puts `inner` directly inside `outer`, if it is inside it and nothing nearer is known. */
static void stake_try_parent(struct stake *inner, struct stake *outer)
{
    if (stake_encloses(outer, inner) &&
        (!inner->bid.parent || stake_encloses(stake_parent(inner), outer)) &&
        !bid_descends_from(&outer->bid, &inner->bid))
        stake_set_parent(inner, outer);
}

static struct stake *stake_of(struct table_entry *by_pid)
{
    return by_pid ? CONTAINER_OF(by_pid, struct stake, by_pid) : NULL;
}

static struct stake *stake_previous(const struct stake *stake)
{
    return list_item(&stake->pool->stakes, stake->link.previous, struct stake, link);
}

/* It can be inside only its ancestors' stakes, and around only its own process's and a newborn's.
 */
static void nest_add_task(struct stake *stake)
{
    const struct target *target = stake->lease->target;
    struct table *by_pid = &stake->pool->by_pid;

    for (size_t a = 0; a < target->n_ancestors; a++) {
        stake->latest_birth = MAX(stake->latest_birth, target->ancestors[a].born);
        for (struct stake *other = stake_of(table_find(by_pid, (uint64_t)target->ancestors[a].pid));
             other; other = stake_of(table_find_next(&other->by_pid)))
            stake_try_parent(stake, other);
    }
    for (struct stake *other = stake_of(table_find(by_pid, (uint64_t)target->pid)); other;
         other = stake_of(table_find_next(&other->by_pid)))
        stake_try_parent(other, stake);
    for (struct stake *other = stake_previous(stake);
         other && other->latest_birth >= target->opened; other = stake_previous(other))
        stake_try_parent(other, stake);
    table_add(by_pid, &stake->by_pid, (uint64_t)target->pid);
}

void nest_add(struct stake *stake)
{
    const struct stake *previous = stake_previous(stake);

    stake->latest_birth = MAX(stake->latest_birth, previous ? previous->latest_birth : 0);
    if (stake->bid.on_task)
        nest_add_task(stake);
    if (!stake->bid.in_cgroup)
        return;
    list_each(other, &stake->pool->in_play, struct stake, fold.link)
        stake_try_parent(stake, other);
    list_each(other, &stake->pool->in_play, struct stake, fold.link)
        stake_try_parent(other, stake);
}

void nest_remove(struct stake *stake)
{
    list_each(other, &stake->pool->in_play, struct stake, fold.link) {
        if (!stake->n_children)
            break;
        if (other->bid.parent == &stake->bid)
            stake_set_parent(other, stake_parent(stake));
    }
    stake_set_parent(stake, NULL);
    if (stake->bid.on_task)
        table_remove(&stake->pool->by_pid, &stake->by_pid);
}
