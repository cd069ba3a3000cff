/* SPDX-License-Identifier: MIT */
#include "daemon/broker/reserve.h"

#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/broker/charge.h"
#include "daemon/broker/end.h"
#include "daemon/broker/grant.h"
#include "daemon/broker/metrics.h"
#include "daemon/broker/prepare.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/filters.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/request.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"

static unsigned broker_count_patterns(const struct broker *broker, const struct lease *lease)
{
    unsigned n = 0;

    if (!lease_has_pattern(lease))
        return 0;
    list_each(other, &broker->leases, const struct lease, link)
        n += other->cgroup_set && other->quota == lease->quota && lease_has_pattern(other);
    return n;
}

/* Checks everything that can be checked without opening an event, and finds the target. */
static int broker_check_request(struct broker *broker, struct lease *lease,
                                const struct pmuc_request *request, int fd, struct errmsg *errmsg)
{
    struct pmuc_request *own = &lease->request;
    int error = request_copy(own, request, lease->client == &broker->standing_owner, errmsg);

    if (error)
        return error;
    lease_register_filters(lease);
    error = policy_check_request(&lease->owner, own, errmsg);
    if (!error && own->time_limit_ns > lease_time_limit(lease))
        error = errmsg_set(
            errmsg, -EDQUOT, "over quota: uid %u may have a lease for %.3f s (%s); ask for less",
            lease->owner.uid, (double)lease_time_limit(lease) / 1e9, limit_key(LIMIT_LEASE_TIME));
    if (!error)
        error = broker_charge(broker, lease, LIMIT_LEASES, 1, errmsg);
    lease->awaits_pmu = !error && own->lifetime == PMUC_STANDING &&
                        (broker_standing_awaits_metrics(broker, own->label, errmsg) ||
                         request_awaits_pmu(own, lease->context->catalog, errmsg));
    if (lease->awaits_pmu)
        return 0;
    if (!error)
        error = lease_resolve_events(lease, errmsg);
    if (!error)
        error = lease_choose_cpus(lease, errmsg);
    if (!error)
        error = lease_check_trace(lease, errmsg);
    if (!error && (request_has_task(own) || lease_traces(lease)))
        error = lease_charge_target(lease, 0, errmsg);
    if (!error && request_has_task(own))
        error = lease_find_target(lease, fd, errmsg);
    if (!error)
        error = lease_check_inheritance(lease, errmsg);
    if (!error && own->scope == PMUC_CGROUP)
        error = lease_open_cgroup_set(lease, fd, broker_count_patterns(broker, lease), errmsg);
    if (error == -EACCES && !cpuset_is_empty(lease->cpus) && lease_reads_own_tasks_only(lease))
        errmsg_append(errmsg, "; the stacks and tracepoint fields of other users' tasks need both "
                              "'any-task' and 'kernel'");
    return error;
}

/* Returns false if the lease has been refused. */
static bool broker_enter_pools(struct broker *broker, struct lease *lease)
{
    struct errmsg errmsg;

    lease->state = LEASE_QUEUED;
    broker_read_cpusets_for(broker, lease);

    const int error = broker_build_entries(broker, lease, &errmsg);
    if (error)
        broker_refuse(broker, lease, error, &errmsg);
    return !error;
}

static void broker_proceed(struct broker *broker, struct lease *lease)
{
    if (broker_enter_pools(broker, lease))
        broker_try_grant(broker, lease);
}

/* All requests enter their pools before the first is tried, so that none overtakes another. */
void broker_resume_requests(struct broker *broker)
{
    struct list waiting;

    list_init(&waiting);
    list_each(lease, &broker->leases, struct lease, link)
        if (lease->state == LEASE_WARMING && !lease->warmup)
            list_append(&waiting, &lease->attach_link);
    list_each_safe(lease, &waiting, struct lease, attach_link)
        broker_enter_pools(broker, lease);
    for (struct lease *lease; (lease = list_first(&waiting, struct lease, attach_link));)
        broker_try_grant(broker, lease);
}

/* Returns a lease that has passed its checks and may go on to admission, or NULL. */
static struct lease *broker_take_request(struct broker *broker, struct client *client,
                                         const struct pmuc_request *request, int fd, uint32_t tag,
                                         uint64_t id)
{
    struct lease *lease = broker_new_lease(broker, &client->identity);
    struct errmsg errmsg;

    if (!lease) {
        totals_add_refusal(&broker->totals, -ENOMEM);
        client->answer(client, tag, NULL, errmsg_no_memory(&errmsg), &errmsg);
        return NULL;
    }
    lease->tag = tag;
    broker_add_lease(broker, lease, client, id);

    const int error = broker_check_request(broker, lease, request, fd, &errmsg);
    /* If the request was never copied, broker_refuse() cannot log the standing lease's name. */
    if (error && client == &broker->standing_owner && !lease->request.label)
        log_error("the standing lease '%s' cannot be had: %s", request->label, errmsg.text);
    if (error) {
        broker_refuse(broker, lease, error, &errmsg);
    } else if (lease->awaits_pmu) {
        lease->state = LEASE_QUEUED;
        log_info("the standing lease '%s' waits for a driver or the event tables: %s",
                 request->label, errmsg.text);
    }
    return error || lease->awaits_pmu ? NULL : lease;
}

void broker_reserve(struct broker *broker, struct client *client,
                    const struct pmuc_request *request, int fd, uint32_t tag)
{
    struct lease *lease = broker_take_request(broker, client, request, fd, tag, ++broker->last_id);

    if (lease && !broker_warm_up(broker, lease, lease, broker_proceed))
        broker_proceed(broker, lease);
}

struct lease *broker_reserve_now(struct broker *broker, struct client *client,
                                 const struct pmuc_request *request, int fd, uint64_t id)
{
    struct lease *lease = broker_take_request(broker, client, request, fd, 0, id);

    if (lease)
        broker_proceed(broker, lease);
    while ((lease = broker_find_lease(broker, id)) && lease->state == LEASE_ATTACHING) {
        usleep((useconds_t)(time_since(pmu_now(broker->backend->pmu), lease->attach_at) /
                            MICROSECOND));
        broker_try_grant(broker, lease);
    }
    return lease;
}

bool broker_can_count_cpus(const struct broker *broker)
{
    struct pmu *pmu = broker->backend->pmu;
    const struct pmu_site site = {cpuset_next(&broker->backend->online_cpus, -1), .cpu_wide = true};
    int refusal = 0;

    pmu->ops->validate(pmu, &encoding_dummy, 1, site, &refusal);
    return refusal != -EACCES && refusal != -EPERM;
}
