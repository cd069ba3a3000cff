/* SPDX-License-Identifier: MIT */
#include "daemon/pool/dedup.h"

#include "daemon/base/cleanup.h"

static uint64_t pool_entry_key(const struct pool_entry *entry)
{
    const struct demand *demand = &entry->set.demand;
    uint64_t key = table_key(demand->cpus, sizeof *demand->cpus) + demand->mode + 4 * demand->user;

    for (size_t g = 0; g < demand->n_groups; g++)
        key = 31 * key + table_key(&demand->groups[g].load, sizeof demand->groups[g].load);
    return key;
}

/* Duplicates must belong to one user, so that the visible entries suffice to check a quota. */
static bool pool_entries_are_alike(const struct pool_entry *a, const struct pool_entry *b)
{
    if (a->user_key != b->user_key || a->set.demand.mode != b->set.demand.mode ||
        a->set.demand.hold != b->set.demand.hold ||
        a->set.demand.n_groups != b->set.demand.n_groups ||
        !cpuset_equal(a->set.demand.cpus, b->set.demand.cpus))
        return false;
    for (size_t g = 0; g < a->set.demand.n_groups; g++)
        if (!load_equal(&a->set.demand.groups[g].load, &b->set.demand.groups[g].load))
            return false;
    return true;
}

static bool pool_entry_runs_all_the_time(const struct pool_entry *entry)
{
    return !entry->set.allocation.contended && !entry->set.allocation.is_denied &&
           (entry->set.demand.mode != DEMAND_FLEXIBLE || !entry->set.allocation.meets_pins);
}

/* Returns whether the entry's age, priority and nesting have no effect on any decision. */
static bool pool_entry_is_ordinary(const struct pool_entry *entry)
{
    const struct demand *demand = &entry->set.demand;

    return demand->on_task && !demand->parent && !entry->n_children && !demand->preemptible &&
           !demand->min_share && !demand->pressure && !demand_branch_filter(demand);
}

/* Returns whether a switch would leave the entry as it is, and no notice is due. */
static bool pool_entry_is_steady(const struct pool_entry *entry)
{
    if (!entry->is_active || !entry->is_healthy || entry->set.awaits_exec ||
        entry->health_changed || entry->crowded || entry->set.exceeds_budget)
        return false;
    eventset_each_counter(counter, &entry->set)
        if (!counter->wanted || !counter->on || !counter->perf_group->is_open)
            return false;
    return true;
}

/* The arbiter expects the visible entries in order of age. */
static void dedup_make_visible(struct pool_entry *entry)
{
    struct list *visible = &entry->pool->visible, *later = visible;

    while (later->previous != visible &&
           CONTAINER_OF(later->previous, struct pool_entry, dedup.link)->set.demand.lease >
               entry->set.demand.lease)
        later = later->previous;
    list_append(later, &entry->dedup.link);
    entry->dedup.is_hidden = false;
}

void dedup_update_key(struct pool_entry *entry)
{
    entry->dedup.entry.key = entry->set.demand.on_task ? pool_entry_key(entry) : 0;
}

void dedup_enter(struct pool_entry *entry)
{
    entry->dedup = (struct dedup){0};
    dedup_update_key(entry);
    list_init(&entry->dedup.alike);
    dedup_make_visible(entry);
}

void dedup_leave(struct pool_entry *entry)
{
    dedup_show(entry);
    list_remove(&entry->dedup.link);
}

void dedup_show(struct pool_entry *entry)
{
    struct pool_entry *next = list_first(&entry->dedup.alike, struct pool_entry, dedup.alike);

    if (!next)
        return;
    pool_invalidate(entry->pool);
    list_remove(&entry->dedup.alike);
    dedup_make_visible(entry->dedup.is_hidden ? entry : next);
}

static struct pool_entry *representatives_find(struct table *representatives,
                                               const struct pool_entry *entry)
{
    for (struct table_entry *found = table_find(representatives, entry->dedup.entry.key); found;
         found = table_find_next(found)) {
        struct pool_entry *representative = CONTAINER_OF(found, struct pool_entry, dedup.entry);

        if (pool_entries_are_alike(representative, entry))
            return representative;
    }
    return NULL;
}

void dedup_hide_duplicates(struct pool *pool)
{
    AUTO(table_clear) struct table representatives = {0};

    list_each_safe(entry, &pool->visible, struct pool_entry, dedup.link) {
        if (!pool_entry_runs_all_the_time(entry) || !pool_entry_is_ordinary(entry) ||
            !pool_entry_is_steady(entry))
            continue;
        struct pool_entry *representative = representatives_find(&representatives, entry);
        if (!representative) {
            table_add(&representatives, &entry->dedup.entry, entry->dedup.entry.key);
            continue;
        }
        pool_invalidate(pool);
        list_remove(&entry->dedup.link);
        list_join(&representative->dedup.alike, &entry->dedup.alike);
        entry->dedup.is_hidden = true;
    }
}

bool dedup_show_contended(struct pool *pool)
{
    bool any = false;

    list_each(representative, &pool->visible, struct pool_entry, dedup.link) {
        if (pool_entry_runs_all_the_time(representative))
            continue;
        any |= !list_is_empty(&representative->dedup.alike);
        list_each_safe(other, &representative->dedup.alike, struct pool_entry, dedup.alike) {
            list_remove(&other->dedup.alike);
            other->dedup.is_hidden = false;
        }
    }
    if (!any)
        return false;
    pool_invalidate(pool);
    list_init(&pool->visible);
    list_each(entry, &pool->entries, struct pool_entry, link)
        if (!entry->dedup.is_hidden)
            dedup_make_visible(entry);
    return true;
}
