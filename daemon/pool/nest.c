/* SPDX-License-Identifier: MIT */
#include "daemon/pool/nest.h"

#include <sys/param.h>

#include "daemon/pool/dedup.h"

/* Among leases on one process, a lease of lower rank counts wherever one of higher rank does. */
static int target_rank(const struct target *target)
{
    if (target->inherit)
        return 0; /* also for one thread: /proc does not say which thread forked a child */
    return target->task ? 2 : 1;
}

static bool pool_entry_is_older(const struct pool_entry *a, const struct pool_entry *b)
{
    return a->set.demand.lease < b->set.demand.lease ||
           (a->set.demand.lease == b->set.demand.lease && a->set.demand.state == DEMAND_REPLACED);
}

static bool task_entry_encloses(const struct pool_entry *outer_entry,
                                const struct pool_entry *inner_entry)
{
    const struct target *outer = outer_entry->set.spec.target,
                        *inner = inner_entry->set.spec.target;

    for (size_t a = 0; a < inner->n_ancestors; a++) {
        if (inner->ancestors[a].pid != outer->pid ||
            inner->ancestors[a].born != outer->ancestors[0].born)
            continue;
        if (a > 0)
            return outer->inherit && inner->ancestors[a - 1].born >= outer->opened;
        if (target_rank(outer) != target_rank(inner))
            return target_rank(outer) < target_rank(inner);
        return (target_rank(outer) < 2 || outer->task == inner->task) &&
               pool_entry_is_older(outer_entry, inner_entry);
    }
    return false;
}

static bool pool_entry_encloses(const struct pool_entry *outer, const struct pool_entry *inner)
{
    if (outer == inner || outer->set.demand.on_task != inner->set.demand.on_task ||
        outer->set.demand.in_cgroup != inner->set.demand.in_cgroup)
        return false;
    if (outer->set.demand.on_task)
        return task_entry_encloses(outer, inner);
    return cgroup_contains(outer->cgroup, inner->cgroup) &&
           (outer->cgroup->depth < inner->cgroup->depth || pool_entry_is_older(outer, inner));
}

static struct pool_entry *pool_entry_parent(const struct pool_entry *entry)
{
    return entry->set.demand.parent
               ? CONTAINER_OF(entry->set.demand.parent, struct pool_entry, set.demand)
               : NULL;
}

static void pool_entry_set_parent(struct pool_entry *entry, struct pool_entry *parent)
{
    if (entry->set.demand.parent)
        pool_entry_parent(entry)->n_children--;
    entry->set.demand.parent = parent ? &parent->set.demand : NULL;
    if (!parent)
        return;
    parent->n_children++;
    dedup_show(parent);
    dedup_show(entry);
}

/* Makes `outer` the parent of `inner`, if it encloses `inner` and no closer parent is known. */
static void pool_entry_try_parent(struct pool_entry *inner, struct pool_entry *outer)
{
    if (pool_entry_encloses(outer, inner) &&
        (!inner->set.demand.parent || pool_entry_encloses(pool_entry_parent(inner), outer)) &&
        !demand_descends_from(&outer->set.demand, &inner->set.demand))
        pool_entry_set_parent(inner, outer);
}

static struct pool_entry *pool_entry_of(struct table_entry *by_pid)
{
    return by_pid ? CONTAINER_OF(by_pid, struct pool_entry, by_pid) : NULL;
}

static struct pool_entry *pool_entry_previous(const struct pool_entry *entry)
{
    return list_item(&entry->pool->entries, entry->link.previous, struct pool_entry, link);
}

/*
 * An entry can be inside only the entries of its target's ancestors. It can enclose only entries on
 * the same process, or on a process born after its own target was opened.
 */
static void nest_add_task(struct pool_entry *entry)
{
    const struct target *target = entry->set.spec.target;
    struct table *by_pid = &entry->pool->by_pid;

    for (size_t a = 0; a < target->n_ancestors; a++) {
        entry->latest_birth = MAX(entry->latest_birth, target->ancestors[a].born);
        for (struct pool_entry *other =
                 pool_entry_of(table_find(by_pid, (uint64_t)target->ancestors[a].pid));
             other; other = pool_entry_of(table_find_next(&other->by_pid)))
            pool_entry_try_parent(entry, other);
    }
    for (struct pool_entry *other = pool_entry_of(table_find(by_pid, (uint64_t)target->pid)); other;
         other = pool_entry_of(table_find_next(&other->by_pid)))
        pool_entry_try_parent(other, entry);
    for (struct pool_entry *other = pool_entry_previous(entry);
         other && other->latest_birth >= target->opened; other = pool_entry_previous(other))
        pool_entry_try_parent(other, entry);
    table_add(by_pid, &entry->by_pid, (uint64_t)target->pid);
}

void nest_add(struct pool_entry *entry)
{
    const struct pool_entry *previous = pool_entry_previous(entry);

    entry->latest_birth = MAX(entry->latest_birth, previous ? previous->latest_birth : 0);
    if (entry->set.demand.on_task)
        nest_add_task(entry);
    if (!entry->set.demand.in_cgroup)
        return;
    list_each(other, &entry->pool->visible, struct pool_entry, dedup.link)
        pool_entry_try_parent(entry, other);
    list_each(other, &entry->pool->visible, struct pool_entry, dedup.link)
        pool_entry_try_parent(other, entry);
}

void nest_remove(struct pool_entry *entry)
{
    list_each(other, &entry->pool->visible, struct pool_entry, dedup.link) {
        if (!entry->n_children)
            break;
        if (other->set.demand.parent == &entry->set.demand)
            pool_entry_set_parent(other, pool_entry_parent(entry));
    }
    pool_entry_set_parent(entry, NULL);
    if (entry->set.demand.on_task)
        table_remove(&entry->pool->by_pid, &entry->by_pid);
}
