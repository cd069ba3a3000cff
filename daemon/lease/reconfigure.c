/* SPDX-License-Identifier: MIT */
/* New settings: leases that are still allowed go on undisturbed, and the others are told why. */
#include <errno.h>

#include "daemon/lease/broker.h"
#include "daemon/lease/policy.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/standing.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"

static size_t ledger_live_charges(const struct broker *broker, const struct ledger *ledger,
                                  enum limit limit)
{
    size_t used = 0;

    list_each(lease, &broker->leases, const struct lease, link)
        if (lease->ledger == ledger && lease->state != LEASE_ENDED)
            used += lease->charges[limit];
    return used;
}

static int lease_check_quotas(const struct lease *lease, struct errmsg *errmsg)
{
    static const enum limit amounts[] = {LIMIT_LEASES, LIMIT_DESCRIPTORS, LIMIT_MEMORY};

    for (size_t i = 0; i < sizeof amounts / sizeof *amounts; i++) {
        const struct budget *budget = &lease->ledger->budgets[amounts[i]];

        if (budget->used <= budget->limit)
            continue;
        /* Ending a lease does not refund these, which it keeps until it is released. */
        const size_t used = amounts[i] == LIMIT_LEASES || amounts[i] == LIMIT_MEMORY
                                ? ledger_live_charges(lease->broker, lease->ledger, amounts[i])
                                : budget->used;
        if (used > budget->limit && (lease->charges[amounts[i]] || amounts[i] == LIMIT_DESCRIPTORS))
            return errmsg_set(errmsg, -EDQUOT, "uid %u is over the new %s of %zu", lease->owner.uid,
                              limit_key(amounts[i]), budget->limit);
    }
    return lease_check_pinned(lease, errmsg);
}

static int lease_check_still_allowed(struct lease *lease, unsigned old_rights,
                                     struct errmsg *errmsg)
{
    if (cpuset_overlaps(&lease->cpus, &lease->broker->settings->excluded_cpus))
        return errmsg_set(errmsg, -EACCES, "it uses CPUs that are now excluded");
    int error = policy_check_request(&lease->owner, &lease->request, errmsg);
    if (!error)
        error = policy_recheck(lease, errmsg);
    if (!error)
        error = lease_check_sampling(lease, errmsg);
    if (!error)
        error = lease_check_trace(lease, errmsg);
    if (!error && lease->sampler &&
        (old_rights & ~lease->owner.rights & (RIGHT_KERNEL | RIGHT_ANY_TASK | RIGHT_ANY_CGROUP)))
        error =
            errmsg_set(errmsg, -EACCES, "its samples were screened for rights that uid %u has lost",
                       lease->owner.uid);
    if (!error && lease->target && (old_rights & ~lease->owner.rights & RIGHT_ANY_TASK))
        error = lease_recheck_target(lease, errmsg);
    if (!error && lease->cgroup_set && (old_rights & ~lease->owner.rights & RIGHT_ANY_CGROUP))
        error = lease_recheck_cgroup_set(lease, errmsg);
    return error ? error : lease_check_quotas(lease, errmsg);
}

static void lease_follow_settings(struct lease *lease)
{
    const struct broker *broker = lease->broker;
    const unsigned old_rights = lease->owner.rights;
    struct errmsg cause, reason;

    rules_assign(broker->settings, &broker->gate, cpuset_count(&broker->online_cpus),
                 &lease->owner);
    ledger_follow(lease->ledger, &lease->owner);
    if (lease_check_still_allowed(lease, old_rights, &cause) < 0) {
        errmsg_write(&reason, "the new configuration ends the lease: %s", cause.text);
        lease_end(lease, RECLAIM_POLICY, reason.text);
        return;
    }
    for (size_t s = 0; s < lease->n_stakes; s++)
        lease->stakes[s]->bid.user_weight = lease->owner.weight;
    if (lease->state == LEASE_ACTIVE)
        lease_start_clock(lease);
}

void broker_reconfigure(struct broker *broker, const struct settings *settings)
{
    broker->settings = settings;
    catalog_set_aliases(broker->catalog, settings->aliases, settings->n_aliases);
    broker_update_cpus(broker);

    /* Newest first, so that those go when a quota shrinks. Ending one can free only ended ones. */
    for (struct lease *lease =
             list_item(&broker->leases, broker->leases.previous, struct lease, link);
         lease;) {
        struct lease *older = lease;

        do
            older = list_item(&broker->leases, older->link.previous, struct lease, link);
        while (older && older->state == LEASE_ENDED);
        if (lease->state != LEASE_ENDED)
            lease_follow_settings(lease);
        lease = older;
    }
    standing_follow_settings(broker);
}
