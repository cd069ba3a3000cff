/* SPDX-License-Identifier: MIT */
/* Which of a stake's strands share a kernel group. The arbiter's pack.h does the fitting. */
#include <errno.h>

#include "daemon/arbiter/pack.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/pool.h"
#include "daemon/lease/stake.h"

/* Arm's and x86's drivers check a group again at each fork, and a failure there fails the fork. */
static bool stake_packs_are_valid(const struct stake *stake, const size_t *pack_of)
{
    struct trial trial = {.n = 0};
    int refusal;

    for (size_t s = 0, first = 0; s < stake->n_strands; s++) {
        for (size_t e = 0; e < stake->strands[s].n_events; e++)
            trial_add(&trial, &stake->strands[s].encodings[e], 1);
        if (s + 1 < stake->n_strands && pack_of[s + 1] == pack_of[s])
            continue;
        if (s > first &&
            constraints_validate(&stake->pool->constraints, &trial, &refusal) < trial.n)
            return false;
        first = s + 1;
        trial.n = 0;
    }
    return true;
}

/* Numbers each strand's pack; unless it `packs`, each is by itself. */
static size_t *stake_plan_packs(const struct stake *stake, bool packs)
{
    AUTO(free_memory) struct load *loads = NULL;
    AUTO(free_memory) size_t *pack_of = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(loads, stake->n_strands) || !ARRAY_NEW(pack_of, stake->n_strands))
        return NULL;
    for (size_t s = 0; s < stake->n_strands; s++) {
        pack_of[s] = s;
        if (stake->strands[s].is_placeholder)
            continue;
        loads[n++] = stake->bid.claims[s].load;
        /* A top-down group needs its own leader, and software events would make a pack too wide. */
        packs &= stake->strands[s].n_events == load_size(&loads[s]);
    }
    if (!packs || !n)
        return TAKE(pack_of);
    if (pack_groups(loads, n, &stake->bid.firm, &stake->pool->constraints.model, pack_of) < 0)
        return NULL;
    if (!stake_packs_are_valid(stake, pack_of))
        for (size_t s = 0; s < n; s++)
            pack_of[s] = s;
    return TAKE(pack_of);
}

static int place_form_groups(const struct stake *stake, const struct place *place,
                             const size_t *pack_of)
{
    const struct kgroup_spec spec = stake_spec(stake, place->cpu);
    struct member *members[PMU_GROUP_MAX];

    for (size_t s = 0, n = 0; s < stake->n_strands; s++) {
        members[n++] = place->taps[s].member;
        if (s + 1 < stake->n_strands && pack_of[s + 1] == pack_of[s])
            continue;
        const struct kgroup *old = members[0]->group;
        if ((n > 1 || !old || old->n_members > 1) && kgroup_form(&spec, members, n) < 0)
            return -ENOMEM;
        n = 0;
    }
    return 0;
}

static bool stake_wants_packs(const struct stake *stake)
{
    /* The kernel throttles a whole group for the sake of one sampled event. */
    return stake->pool && stake->pool->kind == POOL_CORE && stake->bid.contended &&
           !stake->lease->sampler;
}

int stake_form_groups(struct stake *stake)
{
    AUTO(free_memory)
    size_t *pack_of = stake_plan_packs(stake, stake_wants_packs(stake));

    if (!pack_of)
        return -ENOMEM;
    for (size_t s = 0; s < stake->n_strands; s++)
        for (size_t other = 0; other < stake->n_strands; other++)
            if (other != s && pack_of[other] == pack_of[s])
                load_add(&stake->bid.claims[s].pack, &stake->bid.claims[other].load);
    for (size_t p = 0; p < stake->n_places; p++)
        if (place_form_groups(stake, &stake->places[p], pack_of) < 0)
            return -ENOMEM;
    return stake->pool && stake->n_places ? stake_add_clocks(stake) : 0;
}

static bool place_is_unshared(const struct stake *stake, const struct place *place)
{
    for (size_t s = 0; s < stake->n_strands; s++)
        if (place->taps[s].member->references > 1)
            return false;
    return true;
}

/* A pack runs whole or not at all, so one pinned task event would keep all of it off. */
void stake_regroup(struct stake *stake)
{
    const bool packs =
        stake_wants_packs(stake) && stake->bid.rotates && !stake->pool->has_task_pins;
    const uint64_t layout = packs ? table_key(&stake->bid.firm, sizeof stake->bid.firm) | 1 : 0;
    AUTO(free_memory) size_t *packed = NULL, *unpacked = NULL;

    for (size_t p = 0; !stake->bid.on_task && p < stake->n_places; p++) {
        struct place *place = &stake->places[p];
        const uint64_t wanted = layout && place_is_unshared(stake, place) ? layout : 0;
        size_t **pack_of = wanted ? &packed : &unpacked;

        if (wanted == place->packed_for)
            continue;
        if (!*pack_of)
            *pack_of = stake_plan_packs(stake, wanted);
        /* After a failure the layout is neither the old nor the new, so it will be tried again. */
        place->packed_for = *pack_of && place_form_groups(stake, place, *pack_of) == 0 ? wanted : 2;
    }
}
