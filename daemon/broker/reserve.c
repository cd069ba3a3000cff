/* SPDX-License-Identifier: MIT */
#include "daemon/broker/reserve.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/broker/cgroup_method.h"
#include "daemon/broker/charge.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/end.h"
#include "daemon/broker/grant.h"
#include "daemon/broker/inside_hold.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/cpuset.h"
#include "daemon/lease/events.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/request.h"
#include "daemon/lease/rows.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"

/* A request that waits for the worker thread. The lease frees this through its `warmup` pointer. */
struct warmup {
    struct pmu_warmup call;
    struct broker *broker;
    uint64_t lease;
    struct encoding encodings[];
};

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
    const struct event_policy policy = lease_event_policy(lease);
    int error = request_copy(own, request, lease->client == &broker->standing_owner, errmsg);

    if (!error)
        error = policy_check_request(&lease->owner, own, errmsg);
    if (!error && own->time_limit_ns > lease_time_limit(lease))
        error = errmsg_set(
            errmsg, -EDQUOT, "over quota: uid %u may have a lease for %.3f s (%s); ask for less",
            lease->owner.uid, (double)lease_time_limit(lease) / 1e9, limit_key(LIMIT_LEASE_TIME));
    if (!error)
        error = broker_charge(broker, lease, LIMIT_LEASES, 1, errmsg);
    lease->awaits_pmu = !error && own->lifetime == PMUC_STANDING &&
                        request_awaits_pmu(own, lease->context->catalog, errmsg);
    if (lease->awaits_pmu)
        return 0;
    if (!error && *own->events)
        error = event_list_parse(&lease->events, own->events, lease->context->catalog, errmsg);
    if (!error && !ARRAY_NEW(lease->notes, lease->events.n_events))
        error = errmsg_no_memory(errmsg);
    if (!error)
        error = lease_describe_trace(lease, errmsg);
    if (!error)
        error = policy_narrow_events(&policy, &lease->events, errmsg);
    if (!error)
        error = lease_check_policy(lease, errmsg);
    if (!error)
        error = lease_describe_sampling(lease, errmsg);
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
    return error;
}

static void broker_proceed(struct broker *broker, struct lease *lease)
{
    struct errmsg errmsg;

    lease->state = LEASE_QUEUED;
    free(TAKE(lease->warmup));
    if (lease_has_cpuset(lease) && lease_may_use_pool(lease))
        lease_read_cpuset(lease);
    if (lease_may_use_pool(lease))
        broker_follow_cpusets(broker, false);
    int error = lease->cgroup_set ? broker_choose_method(broker, lease, &errmsg)
                                  : lease_build_entries(lease, NULL, &errmsg);
    if (!error) {
        broker_watch_cpuset(broker, lease);
        broker_find_holds(broker, lease);
        error = broker_charge_entries(broker, lease, 0, &errmsg);
    }
    if (!error && lease_make_rows(lease) < 0)
        error = errmsg_no_memory(&errmsg);
    if (error)
        broker_refuse(broker, lease, error, &errmsg);
    else
        broker_try_grant(broker, lease);
}

static void warmup_done(struct pmu_warmup *call)
{
    const struct warmup *warmup = CONTAINER_OF(call, struct warmup, call);
    struct broker *broker = warmup->broker;
    struct lease *lease = broker_find_lease(broker, warmup->lease);
    struct user_quota *quota = lease->quota;
    const uint64_t start = pmu_now(broker->backend->pmu);

    quota->references++; /* a refusal would drop the lease's reference */
    broker_proceed(broker, lease);
    user_quota_spend_time(quota, pmu_now(broker->backend->pmu) - start,
                          pmu_now(broker->backend->pmu));
    user_quotas_release(&broker->quotas, quota);
}

/* Returns true if slow calls are needed first. The request then continues in warmup_done(). */
static bool broker_warm_up(struct broker *broker, struct lease *lease)
{
    const size_t n = lease->events.n_events;
    struct bpf_counter *bpf_counter = lease_bpf_counter(lease);
    struct warmup *warmup = malloc(sizeof *warmup + n * sizeof *warmup->encodings);

    if (!warmup)
        return false;
    *warmup = (struct warmup){{warmup->encodings, n, warmup_done,
                               bpf_counter ? bpf_counter : lease_bpf_counter_for_moves(lease)},
                              broker,
                              lease->id};
    for (size_t e = 0; e < n; e++)
        warmup->encodings[e] =
            lease_traces(lease) ? encoding_dummy : lease->events.events[e].parts[0].encoding;
    lease->warmup = &warmup->call;
    return broker->backend->pmu->ops->warm_up(broker->backend->pmu, lease->warmup);
}

void broker_reserve(struct broker *broker, struct client *client,
                    const struct pmuc_request *request, int fd, uint32_t tag)
{
    struct user_quota *quota = user_quotas_take(&broker->quotas, &client->identity);
    struct lease *lease = quota ? calloc(1, sizeof *lease) : NULL;
    struct errmsg errmsg;

    if (!lease) {
        user_quotas_release(&broker->quotas, quota);
        totals_add_refusal(&broker->totals, -ENOMEM);
        client->answer(client, tag, NULL, errmsg_no_memory(&errmsg), &errmsg);
        return;
    }
    lease->backend = broker->backend;
    lease->context = &broker->context;
    lease->pools = &broker->pools;
    lease->bpf = (struct bpf_reader){
        .backend = broker->backend, .cpus = &lease->cpus, .uid = client->identity.uid};
    lease->id = ++broker->last_id;
    lease->client = client;
    lease->owner = client->identity;
    lease->quota = quota;
    membership_take(lease->owner.membership);
    lease->tag = tag;
    lease->born = pmu_now(broker->backend->pmu);
    lease->health = PMUC_RESUMED;
    lease->cpuset = broker->backend->pmu->possible_cpus;
    table_add(&broker->by_id, &lease->entry, lease->id);
    list_append(&broker->leases, &lease->link);
    list_append(&client->leases, &lease->client_link);
    list_init(&lease->queue_link);
    list_init(&lease->attach_link);
    list_init(&lease->timer_link);
    list_init(&lease->cgroups);
    list_init(&lease->removed);
    list_init(&lease->refresh_link);
    list_init(&lease->cpuset_link);
    list_init(&lease->bpf.eventsets);
    list_init(&lease->bpf.watched);

    const int error = broker_check_request(broker, lease, request, fd, &errmsg);
    /* If the request was never copied, broker_refuse() cannot log the standing lease's name. */
    if (error && client == &broker->standing_owner && !lease->request.label)
        log_error("the standing lease '%s' cannot be had: %s", request->label, errmsg.text);
    if (error) {
        broker_refuse(broker, lease, error, &errmsg);
    } else if (lease->awaits_pmu) {
        lease->state = LEASE_QUEUED;
        log_info("the standing lease '%s' waits for a driver: %s", request->label, errmsg.text);
    } else if (!broker_warm_up(broker, lease)) {
        broker_proceed(broker, lease);
    }
}

bool broker_can_count_cpus(const struct broker *broker)
{
    struct pmu *pmu = broker->backend->pmu;
    const struct pmu_site site = {cpuset_next(&broker->backend->online_cpus, -1), .cpu_wide = true};
    int refusal = 0;

    pmu->ops->validate(pmu, &encoding_dummy, 1, site, &refusal);
    return refusal != -EACCES && refusal != -EPERM;
}
