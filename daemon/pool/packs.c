/* SPDX-License-Identifier: MIT */
#include "daemon/pool/packs.h"

#include "daemon/arbiter/pack.h"
#include "daemon/arbiter/plan.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/pool/outsiders.h"

/*
 * Asks the kernel whether each pack is a valid group. Arm's and x86's drivers check a group again
 * at each fork, and a failure there fails the fork.
 */
static bool pool_entry_packs_are_valid(const struct pool_entry *entry, const size_t *pack_of)
{
    struct trial trial = {.n = 0};
    int refusal;

    for (size_t g = 0, first = 0; g < entry->set.n_groups; g++) {
        for (size_t e = 0; e < entry->set.groups[g].n_events; e++)
            trial_add(&trial, &entry->set.groups[g].encodings[e], 1);
        if (g + 1 < entry->set.n_groups && pack_of[g + 1] == pack_of[g])
            continue;
        if (g > first &&
            constraints_validate(&entry->pool->constraints, &trial, &refusal) < trial.n)
            return false;
        first = g + 1;
        trial.n = 0;
    }
    return true;
}

/* Returns the pack of each event group. Unless `packs` is set, each group is alone. */
static size_t *pool_entry_plan_packs(const struct pool_entry *entry, bool packs)
{
    AUTO(free_memory) struct load *loads = NULL;
    AUTO(free_memory) size_t *pack_of = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(loads, entry->set.n_groups) || !ARRAY_NEW(pack_of, entry->set.n_groups))
        return NULL;
    for (size_t g = 0; g < entry->set.n_groups; g++) {
        pack_of[g] = g;
        if (!entry->set.groups[g].is_placeholder)
            loads[n++] = entry->set.demand.groups[g].load;
    }
    if (!packs || !n)
        return TAKE(pack_of);
    if (pack_groups(loads, n, &entry->set.allocation.guaranteed, &entry->pool->constraints.model,
                    pack_of) < 0)
        return NULL;
    if (!pool_entry_packs_are_valid(entry, pack_of))
        for (size_t g = 0; g < n; g++)
            pack_of[g] = g;
    return TAKE(pack_of);
}

/*
 * Three kinds of entry are never packed. With sampling, the kernel would throttle the whole pack
 * for one event. A top-down group needs its own leader. Software events would make a pack too wide.
 */
static bool pool_entry_can_be_packed(const struct pool_entry *entry)
{
    const struct eventset *set = &entry->set;

    for (size_t g = 0; g < set->n_groups; g++)
        if (!set->groups[g].is_placeholder &&
            set->groups[g].n_events != load_size(&set->demand.groups[g].load))
            return false;
    return entry->pool && entry->pool->kind == POOL_CORE && !set->spec.samples &&
           !entry->pack_failed;
}

static bool pool_entry_wants_packs(const struct pool_entry *entry)
{
    return entry->set.allocation.contended && pool_entry_can_be_packed(entry);
}

int pool_entry_form_groups(struct pool_entry *entry)
{
    AUTO(free_memory)
    size_t *pack_of = pool_entry_plan_packs(entry, pool_entry_wants_packs(entry));

    if (!pack_of)
        return -ENOMEM;
    for (size_t g = 0; g < entry->set.n_groups; g++)
        for (size_t other = 0; other < entry->set.n_groups; other++)
            if (other != g && pack_of[other] == pack_of[g])
                load_add(&entry->set.demand.groups[g].pack, &entry->set.demand.groups[other].load);
    for (size_t c = 0; c < entry->set.n_cpus; c++)
        if (eventset_cpu_form_groups(&entry->set, &entry->set.cpus[c], pack_of) < 0)
            return -ENOMEM;
    return entry->pool && entry->set.n_cpus ? eventset_add_clocks(&entry->set) : 0;
}

/* A pack runs whole or not at all, so beside a task's pin the groups stay unpacked. */
static void pool_entry_regroup_cgroup(struct pool_entry *entry)
{
    const bool packs = pool_entry_wants_packs(entry) && entry->set.allocation.rotates &&
                       !entry->pool->has_task_pins;
    const uint64_t layout = packs ? table_key(&entry->set.allocation.guaranteed,
                                              sizeof entry->set.allocation.guaranteed) |
                                        1
                                  : 0;
    AUTO(free_memory) size_t *packed = NULL, *unpacked = NULL;

    for (size_t c = 0; c < entry->set.n_cpus; c++) {
        struct eventset_cpu *on_cpu = &entry->set.cpus[c];
        const uint64_t wanted = on_cpu->is_own ? layout : 0;
        size_t **pack_of = wanted ? &packed : &unpacked;

        if (wanted == on_cpu->packed_for)
            continue;
        if (!*pack_of)
            *pack_of = pool_entry_plan_packs(entry, wanted);
        /* The value 2 matches no load's hash, so a failure is retried at the next plan. */
        on_cpu->packed_for =
            *pack_of && eventset_cpu_form_groups(&entry->set, on_cpu, *pack_of) == 0 ? wanted : 2;
    }
}

void pool_entry_refuse_packs(struct pool_entry *entry)
{
    entry->pack_failed = entry->pool->pack_failed = true;
}

void pool_prepare_packs(struct pool *pool)
{
    bool has_task = false, has_monitor = false;

    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        struct demand *demand = &entry->set.demand;

        if (!demand_takes_turns(demand))
            continue;
        demand->is_packable = demand_is_cpu_wide(demand) && pool_entry_can_be_packed(entry);
        has_task |= demand->on_task;
        has_monitor |= demand->is_packable;
    }
    if (has_task && has_monitor && !pool->input.pad_constraints)
        pool_learn_pads(pool);
}

static void pool_form_pack(const struct pool *pool, const struct cpu_pack *pack, int cpu,
                           uint64_t epoch)
{
    struct group_counter *counters[PACK_GROUPS_MAX];
    struct pool_entry *entry = NULL;
    size_t n = 0;

    for (const struct pack_group *group = pack->groups; group < pack->groups + pack->n_groups;
         group++) {
        entry = CONTAINER_OF(group->demand, struct pool_entry, set.demand);

        const struct eventset_cpu *on_cpu = eventset_find_cpu(&entry->set, cpu);
        if (on_cpu)
            counters[n++] = on_cpu->readers[group->index].counter;
    }
    if (!n || (n == 1 && !pack->n_pads))
        return;
    if (eventset_form_pack(&entry->set, cpu, counters, n, &pool->pads[pack->pad_constraint],
                           pack->n_pads) == 0)
        counters[0]->perf_group->packed_in = epoch;
    else
        pool_entry_refuse_packs(entry);
}

/* New packs start at once, so that no CPU waits while the other CPUs are packed. */
static void pool_start_packs(const struct pool *pool, int cpu, uint64_t epoch)
{
    struct cpu_pack pack;

    for (size_t cursor = 0; plan_next_pack(pool->plan, cpu, &cursor, &pack);) {
        for (const struct pack_group *group = pack.groups; group < pack.groups + pack.n_groups;
             group++) {
            struct pool_entry *entry = CONTAINER_OF(group->demand, struct pool_entry, set.demand);
            const struct eventset_cpu *on_cpu = eventset_find_cpu(&entry->set, cpu);
            struct perf_group *packed =
                on_cpu ? on_cpu->readers[group->index].counter->perf_group : NULL;

            if (!packed || packed->packed_in != epoch)
                continue;
            if (!packed->is_open && !on_cpu->offline) {
                perf_group_enable(packed);
                packed->started_in = epoch;
            }
            entry->set.switching |= packed->started_in == epoch;
        }
    }
}

/* Gives a kernel group of its own to each CPU-wide counter whose pack the plan has dropped. */
static void pool_entry_unpack(struct pool_entry *entry, uint64_t epoch)
{
    for (size_t c = 0; c < entry->set.n_cpus; c++) {
        const struct eventset_cpu *on_cpu = &entry->set.cpus[c];

        for (size_t g = 0; !on_cpu->is_own && g < entry->set.n_groups; g++) {
            struct group_counter *counter = on_cpu->readers[g].counter;

            if (perf_group_is_pack(counter->perf_group) && counter->perf_group->packed_in != epoch)
                entry->crowded |=
                    eventset_form_pack(&entry->set, on_cpu->cpu, &counter, 1, NULL, 0) < 0;
        }
    }
}

void pool_regroup(struct pool *pool, uint64_t epoch)
{
    struct cpu_pack pack;

    cpuset_each(cpu, &pool->input.cpus) {
        for (size_t cursor = 0; plan_next_pack(pool->plan, cpu, &cursor, &pack);)
            pool_form_pack(pool, &pack, cpu, epoch);
        if (cpuset_has(&pool->context->backend->online_cpus, cpu))
            pool_start_packs(pool, cpu, epoch);
    }
    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        if (entry->set.demand.in_cgroup)
            pool_entry_regroup_cgroup(entry);
        pool_entry_unpack(entry, epoch);
    }
}
