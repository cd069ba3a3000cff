/* SPDX-License-Identifier: MIT */
#include "daemon/lease/changeover.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/ward.h"
#include "daemon/lease/wiring.h"

static struct ward *lease_ward(const struct lease *lease)
{
    return CONTAINER_OF(lease->wards.next, struct ward, link);
}

/* Disabled events take no counter, and once they are open nothing can keep them from starting. */
static int place_open_disabled(const struct stake *stake, const struct place *place)
{
    if (!cpuset_has(&stake->lease->broker->online_cpus, place->cpu))
        return 0;
    place_start_clocks(place);
    int error = place->clock ? place->clock->group->error : 0;
    for (size_t s = 0; !error && s < stake->n_strands; s++)
        error = kgroup_open(place->taps[s].member->group, NULL, 0);
    return error;
}

static int lease_make_successors(const struct lease *lease)
{
    for (size_t s = 0; s < lease->n_stakes; s++) {
        struct stake *stake = lease->stakes[s];

        stake->ward = lease_ward(lease);
        if (!ARRAY_NEW(stake->successors, stake->n_places))
            return -ENOMEM;
        for (size_t p = 0; p < stake->n_places; p++) {
            stake->successors[p] =
                (struct place){.cpu = stake->places[p].cpu, .has_left_bpf = true};
            int error = place_prepare(stake, &stake->successors[p]);
            if (!error)
                error = place_open_disabled(stake, &stake->successors[p]);
            if (error)
                return error;
        }
    }
    return 0;
}

static void lease_drop_successors(const struct lease *lease)
{
    for (size_t s = 0; s < lease->n_stakes; s++) {
        struct stake *stake = lease->stakes[s];

        for (size_t p = 0; stake->successors && p < stake->n_places; p++)
            place_release(stake, &stake->successors[p]);
        free(TAKE(stake->successors));
        stake->ward = NULL;
    }
}

static bool pool_pins_member(const struct pool *pool, const struct member *member)
{
    list_each(stake, &pool->stakes, const struct stake, link) {
        const struct place *place = stake->bid.mode == BID_PINNED && bid_is_cpu_wide(&stake->bid)
                                        ? stake_find_place(stake, member->group->spec.cpu)
                                        : NULL;

        for (size_t s = 0; place && s < stake->n_strands; s++)
            if (place->taps[s].member == member)
                return true;
    }
    return false;
}

/* Flexible riders must not stay pinned on the counters that are about to be taken again. */
static void stake_vacate(struct stake *stake, int cpu)
{
    struct place *place = stake_find_place(stake, cpu);

    if (!place)
        return;
    for (size_t s = 0; stake->pool && s < stake->n_strands; s++) {
        const struct member *member = place->taps[s].member;

        if (member->group->spec.pinned && !pool_pins_member(stake->pool, member))
            kgroup_repin(member->group, false, false);
    }
    place_release(stake, place);
    *place = stake->successors[place - stake->places];
}

/* What is pinned starts at once; the next plan sees to the rest. */
static void stake_move_in(struct stake *stake, int cpu)
{
    struct broker *broker = stake->lease->broker;
    struct place *place = stake_find_place(stake, cpu);
    const bool starts =
        !stake->pool || (stake->bid.mode == BID_PINNED && !cpuset_has(&stake->bid.denied, cpu));

    if (!place || !cpuset_has(&broker->online_cpus, cpu))
        return;
    for (size_t s = 0; starts && s < stake->n_strands; s++) {
        place->taps[s].member->wanted = true;
        kgroup_raise(place->taps[s].member->group);
    }
    place_rebase(stake, place, ++broker->epoch);
}

static void leases_change_cpu(struct lease *const *leases, size_t n, int cpu)
{
    for (size_t l = 0; l < n; l++)
        if (leases[l]->state == LEASE_ACTIVE)
            ward_leave_bpf_on_cpu(lease_ward(leases[l]), cpu);
    for (size_t l = 0; l < n; l++)
        for (size_t s = 0; s < leases[l]->n_stakes; s++)
            stake_vacate(leases[l]->stakes[s], cpu);
    for (size_t l = 0; l < n; l++) {
        for (size_t s = 0; s < leases[l]->n_stakes; s++)
            stake_move_in(leases[l]->stakes[s], cpu);
        if (leases[l]->state == LEASE_ACTIVE && cpuset_has(&leases[l]->cpus, cpu))
            ward_check_after_leaving_bpf(lease_ward(leases[l]), cpu);
    }
}

static void lease_finish_move(struct lease *lease)
{
    struct ward *ward = lease_ward(lease);

    for (size_t s = 0; s < lease->n_stakes; s++) {
        struct stake *stake = lease->stakes[s];

        free(TAKE(stake->successors));
        list_append(&ward->stakes, &stake->ward_link);
        for (size_t t = 0; t < stake->n_strands; t++)
            wiring_release(TAKE(stake->strands[t].wiring));
    }
    ward_stop_portions(ward);
    lease->uses_bpf = false;
}

int leases_leave_bpf(struct lease *const *leases, size_t n)
{
    struct pmu *pmu = leases[0]->broker->pmu;
    struct cpuset cpus = {0};
    int error = 0;

    for (size_t l = 0; !error && l < n; l++) {
        error = lease_make_successors(leases[l]);
        if (leases[l]->state == LEASE_ACTIVE)
            cpuset_unite(&cpus, &leases[l]->cpus);
    }
    for (size_t l = 0; error && l < n; l++)
        lease_drop_successors(leases[l]);
    if (error)
        return error;
    cpuset_each(cpu, &cpus) {
        pmu->ops->visit(pmu, cpu);
        leases_change_cpu(leases, n, cpu);
    }
    pmu->ops->visit(pmu, -1);
    for (size_t l = 0; l < n; l++)
        lease_finish_move(leases[l]);
    return 0;
}
