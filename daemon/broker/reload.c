/* SPDX-License-Identifier: MIT */
#include "daemon/broker/reload.h"

#include "daemon/broker/end.h"
#include "daemon/broker/queue.h"
#include "daemon/broker/standing.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"

static size_t broker_live_charges(const struct broker *broker, const struct user_quota *quota,
                                  enum limit limit)
{
    size_t used = 0;

    list_each(lease, &broker->leases, const struct lease, link)
        if (lease->quota == quota && lease->state != LEASE_ENDED)
            used += lease->charges[limit];
    return used;
}

static int broker_recheck_quotas(struct broker *broker, const struct lease *lease,
                                 struct errmsg *errmsg)
{
    static const enum limit amounts[] = {LIMIT_LEASES, LIMIT_DESCRIPTORS, LIMIT_MEMORY};

    for (size_t i = 0; i < sizeof amounts / sizeof *amounts; i++) {
        const struct budget *budget = &lease->quota->budgets[amounts[i]];

        if (budget->used <= budget->limit)
            continue;
        /* An ended lease stays charged until released, so only live leases are summed. */
        const size_t used = amounts[i] == LIMIT_LEASES || amounts[i] == LIMIT_MEMORY
                                ? broker_live_charges(broker, lease->quota, amounts[i])
                                : budget->used;
        if (used > budget->limit && (lease->charges[amounts[i]] || amounts[i] == LIMIT_DESCRIPTORS))
            return errmsg_set(errmsg, -EDQUOT, "uid %u is over the new %s of %zu", lease->owner.uid,
                              limit_key(amounts[i]), budget->limit);
    }
    return lease_check_pinned(lease, errmsg);
}

static int broker_recheck_lease(struct broker *broker, struct lease *lease, unsigned old_rights,
                                struct errmsg *errmsg)
{
    if (cpuset_overlaps(lease->cpus, &lease->context->settings->excluded_cpus))
        return errmsg_set(errmsg, -EACCES, "it uses CPUs that are now excluded");
    int error = policy_check_request(&lease->owner, &lease->request, errmsg);
    if (!error)
        error = lease_check_policy(lease, errmsg);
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
    /* Without `any-task` and `system` too, the lease would have to leave out other users' tasks. */
    if (!error && lease->cgroup_set &&
        (old_rights & ~lease->owner.rights &
         (RIGHT_ANY_CGROUP | (lease_sees_own_tasks_only(lease) && !lease->bpf.checks_owner
                                  ? RIGHT_ANY_TASK | RIGHT_SYSTEM
                                  : 0))))
        error = lease_recheck_cgroup_set(lease, errmsg);
    return error ? error : broker_recheck_quotas(broker, lease, errmsg);
}

static void broker_apply_settings(struct broker *broker, struct lease *lease)
{
    const unsigned old_rights = lease->owner.rights;
    struct errmsg cause, reason;

    rules_assign(broker->context.settings, &broker->paranoid_group,
                 cpuset_count(&broker->backend->online_cpus), &lease->owner);
    user_quota_follow(lease->quota, &lease->owner);
    if (broker_recheck_lease(broker, lease, old_rights, &cause) < 0) {
        errmsg_write(&reason, "the new configuration ends the lease: %s", cause.text);
        broker_end_lease(broker, lease, RECLAIM_POLICY, reason.text);
        return;
    }
    lease_sync_entries(lease);
    if (lease->state == LEASE_ACTIVE)
        broker_start_time_limit(broker, lease);
}

void broker_reconfigure(struct broker *broker, const struct settings *settings)
{
    broker->context.settings = settings;
    catalog_set_aliases(broker->context.catalog, settings->aliases, settings->n_aliases);
    pools_update_cpus(&broker->pools);

    /*
     * The newest leases are checked first, so that they end when a quota shrinks. Ending a lease
     * can free other ended leases, so the loop skips those.
     */
    for (struct lease *lease =
             list_item(&broker->leases, broker->leases.previous, struct lease, link);
         lease;) {
        struct lease *older = lease;

        do
            older = list_item(&broker->leases, older->link.previous, struct lease, link);
        while (older && older->state == LEASE_ENDED);
        if (lease->state != LEASE_ENDED)
            broker_apply_settings(broker, lease);
        lease = older;
    }
    standing_follow_settings(broker);
}
