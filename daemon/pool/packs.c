/* SPDX-License-Identifier: MIT */
#include "daemon/pool/packs.h"

#include "daemon/arbiter/pack.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/counter/eventset_open.h"

/* Arm's and x86's drivers check a group again at each fork, and a failure there fails the fork. */
static bool pool_entry_packs_are_valid(const struct pool_entry *entry, const size_t *pack_of)
{
    struct trial trial = {.n = 0};
    int refusal;

    for (size_t s = 0, first = 0; s < entry->set.n_groups; s++) {
        for (size_t e = 0; e < entry->set.groups[s].n_events; e++)
            trial_add(&trial, &entry->set.groups[s].encodings[e], 1);
        if (s + 1 < entry->set.n_groups && pack_of[s + 1] == pack_of[s])
            continue;
        if (s > first &&
            constraints_validate(&entry->pool->constraints, &trial, &refusal) < trial.n)
            return false;
        first = s + 1;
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
    for (size_t s = 0; s < entry->set.n_groups; s++) {
        pack_of[s] = s;
        if (entry->set.groups[s].is_placeholder)
            continue;
        loads[n++] = entry->set.demand.groups[s].load;
        /* A top-down group needs its own leader, and software events would make a pack too wide. */
        packs &= entry->set.groups[s].n_events == load_size(&loads[s]);
    }
    if (!packs || !n)
        return TAKE(pack_of);
    if (pack_groups(loads, n, &entry->set.allocation.guaranteed, &entry->pool->constraints.model,
                    pack_of) < 0)
        return NULL;
    if (!pool_entry_packs_are_valid(entry, pack_of))
        for (size_t s = 0; s < n; s++)
            pack_of[s] = s;
    return TAKE(pack_of);
}

static bool pool_entry_wants_packs(const struct pool_entry *entry)
{
    /* Sampled events are not packed, because the kernel throttles a whole group for one event. */
    return entry->pool && entry->pool->kind == POOL_CORE && entry->set.allocation.contended &&
           !entry->set.spec.samples;
}

int pool_entry_form_groups(struct pool_entry *entry)
{
    AUTO(free_memory)
    size_t *pack_of = pool_entry_plan_packs(entry, pool_entry_wants_packs(entry));

    if (!pack_of)
        return -ENOMEM;
    for (size_t s = 0; s < entry->set.n_groups; s++)
        for (size_t other = 0; other < entry->set.n_groups; other++)
            if (other != s && pack_of[other] == pack_of[s])
                load_add(&entry->set.demand.groups[s].pack, &entry->set.demand.groups[other].load);
    for (size_t p = 0; p < entry->set.n_cpus; p++)
        if (eventset_cpu_form_groups(&entry->set, &entry->set.cpus[p], pack_of) < 0)
            return -ENOMEM;
    return entry->pool && entry->set.n_cpus ? eventset_add_clocks(&entry->set) : 0;
}

static bool eventset_cpu_is_unshared(const struct pool_entry *entry,
                                     const struct eventset_cpu *on_cpu)
{
    for (size_t s = 0; s < entry->set.n_groups; s++)
        if (on_cpu->readers[s].counter->references > 1)
            return false;
    return true;
}

/* A pack runs whole or not at all, so beside a task's pin the groups stay unpacked. */
void pool_entry_regroup(struct pool_entry *entry)
{
    const bool packs = pool_entry_wants_packs(entry) && entry->set.allocation.rotates &&
                       !entry->pool->has_task_pins;
    const uint64_t layout = packs ? table_key(&entry->set.allocation.guaranteed,
                                              sizeof entry->set.allocation.guaranteed) |
                                        1
                                  : 0;
    AUTO(free_memory) size_t *packed = NULL, *unpacked = NULL;

    for (size_t p = 0; !entry->set.demand.on_task && p < entry->set.n_cpus; p++) {
        struct eventset_cpu *on_cpu = &entry->set.cpus[p];
        const uint64_t wanted = layout && eventset_cpu_is_unshared(entry, on_cpu) ? layout : 0;
        size_t **pack_of = wanted ? &packed : &unpacked;

        if (wanted == on_cpu->packed_for)
            continue;
        if (!*pack_of)
            *pack_of = pool_entry_plan_packs(entry, wanted);
        /* The value 2 matches no layout, so a failure is retried at the next plan. */
        on_cpu->packed_for =
            *pack_of && eventset_cpu_form_groups(&entry->set, on_cpu, *pack_of) == 0 ? wanted : 2;
    }
}
