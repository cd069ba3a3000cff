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
        if (entry->set.groups[g].is_placeholder)
            continue;
        loads[n++] = entry->set.demand.groups[g].load;
        /* A top-down group needs its own leader, and software events would make a pack too wide. */
        packs &= entry->set.groups[g].n_events == load_size(&loads[g]);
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
    for (size_t g = 0; g < entry->set.n_groups; g++)
        for (size_t other = 0; other < entry->set.n_groups; other++)
            if (other != g && pack_of[other] == pack_of[g])
                load_add(&entry->set.demand.groups[g].pack, &entry->set.demand.groups[other].load);
    for (size_t c = 0; c < entry->set.n_cpus; c++)
        if (eventset_cpu_form_groups(&entry->set, &entry->set.cpus[c], pack_of) < 0)
            return -ENOMEM;
    return entry->pool && entry->set.n_cpus ? eventset_add_clocks(&entry->set) : 0;
}

static bool eventset_cpu_is_unshared(const struct pool_entry *entry,
                                     const struct eventset_cpu *on_cpu)
{
    for (size_t g = 0; g < entry->set.n_groups; g++)
        if (on_cpu->readers[g].counter->references > 1)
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

    for (size_t c = 0; !entry->set.demand.on_task && c < entry->set.n_cpus; c++) {
        struct eventset_cpu *on_cpu = &entry->set.cpus[c];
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
