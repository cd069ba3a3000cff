/* SPDX-License-Identifier: MIT */
/* What a lease tells its client unasked, and finding the trouble that there is to tell of. */
#include <inttypes.h>

#include "daemon/base/log.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"

void lease_notify(const struct lease *lease, enum pmuc_notice_type type, const struct cpuset *cpus,
                  const char *message)
{
    struct cpuset_text text;
    const struct pmuc_notice notice = {
        .lease = lease->id,
        .type = type,
        .cpus = cpus ? cpuset_format(cpus, &text) : "",
        .message = message,
    };

    if (lease->client)
        lease->client->notify(lease->client, &notice);
}

static void stake_find_trouble(const struct stake *stake, enum pmuc_notice_type type,
                               struct cpuset *cpus)
{
    if (type == (stake->bid.mode == BID_FLEXIBLE ? PMUC_STARVED : PMUC_PREEMPTED))
        cpuset_unite(cpus, &stake->bid.denied);
    for (size_t p = 0; type == PMUC_LOST && p < stake->n_places; p++) {
        if (stake->places[p].losing && stake->places[p].cpu >= 0)
            cpuset_add(cpus, stake->places[p].cpu);
        else if (stake->places[p].losing)
            cpuset_unite(cpus, &stake->bid.cpus);
    }
}

/* Whether one of its groups could run if only the NMI watchdog were off. */
static bool lease_is_starved_by_watchdog(const struct lease *lease)
{
    for (size_t s = 0; s < lease->n_stakes; s++) {
        const struct stake *stake = lease->stakes[s];
        const int cpu = cpuset_next(&stake->bid.denied, -1);
        const int watchdog =
            cpu < 0 ? -1 : pool_find_watchdog(stake->pool, &stake->pool->outside[cpu]);
        struct load load = {0};

        if (watchdog < 0)
            continue;
        load.taken.events[watchdog] = 1;
        for (size_t c = 0; c < stake->bid.n_claims; c++)
            if (!load_fits_with(&load, &stake->bid.claims[c].load, &stake->pool->constraints.model))
                return true;
    }
    return false;
}

/* Every lease of a pool is reviewed after each plan, and nearly all are well. */
static bool lease_is_well(const struct lease *lease)
{
    for (size_t s = 0; s < lease->n_stakes; s++)
        if (lease->stakes[s]->troubled || lease->stakes[s]->bid.is_denied)
            return false;
    for (size_t s = 0; s < lease->n_stakes; s++)
        for (size_t p = 0; p < lease->stakes[s]->n_places; p++)
            if (lease->stakes[s]->places[p].losing)
                return false;
    return lease->trouble == PMUC_RESUMED && !lease->n_unserved && !lease->missed_a_cgroup;
}

void lease_review(struct lease *lease)
{
    static const char *const messages[] = {
        [PMUC_PREEMPTED] =
            "another lease has preempted this one; it will resume when there is room",
        [PMUC_LOST] = "counters, or part of a minimum share, were lost to something outside the "
                      "broker, or to a CPU going "
                      "offline; the broker will take them back when it can",
        [PMUC_STARVED] =
            "a group does not fit in the counters that are not pinned, or the branch recorder is "
            "pinned with another filter; it will be counted when there is room",
        [PMUC_RESUMED] = "the lease has its counters again",
    };
    enum pmuc_notice_type type = PMUC_PREEMPTED;
    const bool lacks_cgroups = lease->n_unserved || lease->missed_a_cgroup;

    if (lease->state != LEASE_ACTIVE || lease_is_well(lease))
        return;

    struct cpuset cpus = {0};
    for (; type != PMUC_RESUMED; type++) {
        for (size_t s = 0; s < lease->n_stakes; s++) {
            lease->stakes[s]->troubled = false;
            stake_find_trouble(lease->stakes[s], type, &cpus);
        }
        if (type == PMUC_LOST && lacks_cgroups)
            cpus = lease->cpus;
        if (!cpuset_is_empty(&cpus))
            break;
    }
    cpuset_intersect(&cpus, &lease->broker->pmu->possible_cpus);
    const uint64_t key = type == PMUC_RESUMED ? 0 : table_key(&cpus, sizeof cpus);
    if (type == lease->trouble && key == lease->trouble_key)
        return;
    lease->broker->totals.troubles[type] += type != lease->trouble;
    lease->trouble = type;
    lease->trouble_key = key;
    const char *message = type == PMUC_LOST && lacks_cgroups
                              ? "a new cgroup is not being counted, for want of counters or quota; "
                                "see the broker's log"
                              : messages[type];
    if (type == PMUC_STARVED && lease_is_starved_by_watchdog(lease))
        message = "a group needs a counter that the NMI watchdog holds (" WATCHDOG_ADVICE
                  "); split the group";
    log_info("lease %" PRIu64 ": %s", lease->id, message);
    lease_notify(lease, type, &cpus, message);
}
