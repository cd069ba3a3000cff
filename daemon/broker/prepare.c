/* SPDX-License-Identifier: MIT */
#include "daemon/broker/prepare.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/broker/cgroup_method.h"
#include "daemon/broker/charge.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/inside_hold.h"
#include "daemon/lease/cpuset.h"
#include "daemon/lease/events.h"
#include "daemon/lease/filters.h"
#include "daemon/lease/rows.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"

/* A request that waits for the worker thread. The lease frees this through its `warmup` pointer. */
struct warmup {
    struct pmu_warmup call;
    struct broker *broker;
    struct lease *lease;
    void (*proceed)(struct broker *broker, struct lease *lease);
    struct encoding encodings[];
};

struct lease *broker_new_lease(struct broker *broker, const struct identity *owner)
{
    struct user_quota *quota = user_quotas_take(&broker->quotas, owner);
    struct lease *lease = quota ? calloc(1, sizeof *lease) : NULL;

    if (!lease) {
        user_quotas_release(&broker->quotas, quota);
        return NULL;
    }
    lease->backend = broker->backend;
    lease->context = &broker->context;
    lease->pools = &broker->pools;
    lease->cpus = &no_cpus;
    lease->bpf =
        (struct bpf_reader){.backend = broker->backend, .cpus = lease->cpus, .uid = owner->uid};
    lease->owner = *owner;
    lease->quota = quota;
    membership_take(lease->owner.membership);
    lease->born = pmu_now(broker->backend->pmu);
    lease->health = PMUC_RESUMED;
    lease->cpuset = &broker->backend->pmu->possible_cpus;
    list_init(&lease->queue_link);
    list_init(&lease->attach_link);
    list_init(&lease->timer_link);
    list_init(&lease->tie_link);
    list_init(&lease->cgroups);
    list_init(&lease->removed);
    list_init(&lease->refresh_link);
    list_init(&lease->cpuset_link);
    list_init(&lease->bpf.eventsets);
    list_init(&lease->bpf.watched);
    return lease;
}

void broker_add_lease(struct broker *broker, struct lease *lease, struct client *client,
                      uint64_t id)
{
    lease_set_id(lease, id);
    lease->client = client;
    table_add(&broker->by_id, &lease->entry, id);
    list_append(&broker->leases, &lease->link);
    list_append(client ? &client->leases : &broker->orphans, &lease->client_link);
    lease_note_change(lease);
}

int lease_resolve_events(struct lease *lease, struct errmsg *errmsg)
{
    const struct event_policy policy = lease_event_policy(lease);
    const char *text = lease->request.events;
    int error = *text ? event_list_parse(&lease->events, text, lease->context->catalog, errmsg) : 0;

    if (!error && !ARRAY_NEW(lease->notes, lease->events.n_events))
        error = errmsg_no_memory(errmsg);
    if (error)
        return error;
    lease_describe_held_sampling(lease); /* must run before policy narrows the privilege levels */
    error = lease_describe_trace(lease, errmsg);
    if (!error)
        error = lease_describe_filters(lease, errmsg);
    if (!error)
        error = policy_narrow_events(&policy, &lease->events, errmsg);
    if (!error)
        error = lease_check_policy(lease, errmsg);
    return error ? error : lease_describe_sampling(lease, errmsg);
}

static void warmup_done(struct pmu_warmup *call)
{
    const struct warmup warmup = *CONTAINER_OF(call, struct warmup, call);
    struct pmu *pmu = warmup.broker->backend->pmu;
    struct user_quota *quota = warmup.lease->quota;
    const uint64_t start = pmu_now(pmu);

    free(TAKE(warmup.lease->warmup));
    quota->references++; /* keeps the quota alive if a refusal frees the lease */
    warmup.proceed(warmup.broker, warmup.lease);
    user_quota_spend_time(quota, pmu_now(pmu) - start, pmu_now(pmu));
    user_quotas_release(&warmup.broker->quotas, quota);
}

static bool lease_has_opened(const struct lease *lease, const struct encoding *encoding)
{
    for (size_t e = 0; lease->state == LEASE_ACTIVE && e < lease->events.n_events; e++) {
        const struct encoding *own = &lease->events.events[e].parts->encoding;

        if (own->type == encoding->type && own->config == encoding->config)
            return true;
    }
    return false;
}

bool broker_warm_up(struct broker *broker, struct lease *lease, const struct lease *wanted,
                    void (*proceed)(struct broker *broker, struct lease *lease))
{
    /* Holds and traces warm up no events: a hold opens none, and a trace opens at the grant. */
    const size_t n =
        wanted->request.mode == PMUC_HOLD || lease_traces(wanted) ? 0 : wanted->events.n_events;
    struct bpf_counter *bpf_counter = lease_bpf_counter(wanted);
    struct warmup *warmup = malloc(sizeof *warmup + n * sizeof *warmup->encodings);

    if (!warmup)
        return false;
    *warmup = (struct warmup){{warmup->encodings, 0, warmup_done,
                               bpf_counter ? bpf_counter : lease_bpf_counter_for_moves(wanted)},
                              broker,
                              lease,
                              proceed};
    for (const struct event *event = wanted->events.events; n && event < wanted->events.events + n;
         event++)
        if (!lease_has_opened(lease, &event->parts->encoding))
            warmup->encodings[warmup->call.n++] = event->parts->encoding;
    lease->warmup = &warmup->call;
    if (!broker->backend->pmu->ops->warm_up(broker->backend->pmu, lease->warmup))
        free(TAKE(lease->warmup));
    return lease->warmup;
}

void broker_read_cpusets_for(struct broker *broker, struct lease *lease)
{
    if (!lease_may_use_pool(lease))
        return;
    if (lease_has_cpuset(lease))
        lease_read_cpuset(lease);
    broker_follow_cpusets(broker, false);
}

int broker_build_entries(struct broker *broker, struct lease *lease, struct errmsg *errmsg)
{
    int error = lease_try_filters(lease, errmsg);

    if (!error)
        error = lease->cgroup_set ? broker_choose_method(broker, lease, errmsg)
                                  : lease_build_entries(lease, NULL, errmsg);
    if (error)
        return error;
    broker_watch_cpuset(broker, lease);
    broker_find_holds(broker, lease);
    if (lease->predecessor)
        lease_pass_holds(lease->predecessor, lease);
    error = broker_charge_entries(broker, lease, 0, errmsg);
    return !error && lease_make_rows(lease) < 0 ? errmsg_no_memory(errmsg) : error;
}
