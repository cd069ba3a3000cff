/* SPDX-License-Identifier: MIT */
#include "daemon/lease/broker.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/lease/departures.h"
#include "daemon/lease/drivers.h"
#include "daemon/lease/hotplug.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/refresh.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/standing.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"

#define HOUSEKEEPING_EVERY (1050 * MILLISECOND)

/* A driver announces its PMU before it has put the PMU's events in sysfs. */
#define RESCAN_AFTER (100 * MILLISECOND)

enum {
    WAKES_PER_MEASURE = 16,
};

void broker_update_cpus(struct broker *broker)
{
    broker->cpus_are_stale = false;
    broker->pmu->ops->online_cpus(broker->pmu, &broker->online_cpus);
    broker->usable_cpus = broker->online_cpus;
    cpuset_subtract(&broker->usable_cpus, &broker->settings->excluded_cpus);
    for (size_t p = 0; p < broker->n_pools; p++)
        pool_update_cpus(broker->pools[p]);
}

/* Asks without opening anything, since the first task event is slow. */
static bool pmu_counts_kernel(struct pmu *pmu)
{
    struct encoding event = encoding_dummy;
    int refusal = 0;

    event.exclude = 0;
    event.config = PERF_COUNT_SW_MAX + 1000; /* checked for rights first, then found not to exist */
    pmu->ops->validate(pmu, &event, 1, (struct pmu_site){.cpu = -1}, &refusal);
    return refusal != -EACCES && refusal != -EPERM;
}

int broker_new(struct broker **broker, struct pmu *pmu, struct tasks *tasks,
               struct catalog *catalog, const struct settings *settings)
{
    struct broker *made = malloc(sizeof *made);

    if (!made)
        return -ENOMEM;
    *made = (struct broker){
        .pmu = pmu,
        .tasks = tasks,
        .catalog = catalog,
        .settings = settings,
        .counts_kernel = pmu_counts_kernel(pmu),
        .housekeeping_at = NEVER,
        .flush_at = NEVER,
        .rescan_at = NEVER,
    };
    ledgers_init(&made->ledgers);
    standing_init(made);
    list_init(&made->leases);
    list_init(&made->orphans);
    list_init(&made->queue);
    list_init(&made->attaching);
    list_init(&made->timers);
    list_init(&made->refreshes);
    if (broker_add_pools(made) < 0) {
        broker_free(made);
        return -ENOMEM;
    }
    broker_update_cpus(made);
    *broker = made;
    return 0;
}

void broker_free(struct broker *broker)
{
    if (!broker)
        return;
    list_each_safe(lease, &broker->leases, struct lease, link)
        lease_release(lease, RECLAIM_RELEASED, "the broker is stopping");
    for (size_t p = 0; p < broker->n_pools; p++)
        pool_free(broker->pools[p]);
    free(broker->pools);
    free(broker);
}

void broker_forget_reader(struct broker *broker, const struct client *client)
{
    list_each(lease, &broker->keeper.leases, struct lease, client_link)
        lease_forget_reader(lease, client);
}

void client_abandon_leases(struct client *client)
{
    for (struct lease *lease; (lease = list_first(&client->leases, struct lease, client_link));)
        lease_abandon(lease);
}

struct lease *broker_find_lease(struct broker *broker, uint64_t id)
{
    struct table_entry *entry = table_find(&broker->by_id, id);

    return entry ? CONTAINER_OF(entry, struct lease, entry) : NULL;
}

struct pool *broker_pool_for(const struct broker *broker, const struct event_part *part)
{
    if (part->source && part->source->kind == SOURCE_BREAKPOINT)
        return part->encoding.bp_type == HW_BREAKPOINT_X && broker->execute_pool
                   ? broker->execute_pool
                   : broker->watch_pool;
    for (size_t p = 0; p < broker->n_pools; p++)
        if (broker->pools[p]->source == part->source)
            return broker->pools[p];
    return NULL;
}

unsigned broker_sliced_pools(const struct broker *broker)
{
    unsigned n = 0;

    for (size_t p = 0; p < broker->n_pools; p++)
        n += broker->pools[p]->pace.n_stakes > 0;
    return n;
}

int errmsg_explain_open(int error, struct errmsg *errmsg)
{
    switch (error) {
    case -EACCES:
    case -EPERM:
        return errmsg_set(
            errmsg, -EACCES,
            "the kernel does not let this broker count that; (re)start pmubrokerd as root, "
            "or lower kernel.perf_event_paranoid (2 allows one's own processes in user "
            "mode, 1 kernel mode too, 0 whole CPUs)");
    case -EMFILE:
    case -ENFILE:
        return errmsg_set(errmsg, -EMFILE,
                          "the broker has run out of file descriptors; raise its limit, or ask for "
                          "fewer events or CPUs");
    case -EDQUOT:
        return errmsg_set(errmsg, error,
                          "over quota: this would take more of the broker's descriptors than "
                          "one user may have, by max_descriptors or as 5/8 of its RLIMIT_NOFILE; "
                          "ask for fewer events or CPUs");
    case -ENOMEM:
        return errmsg_no_memory(errmsg);
    case -ESRCH:
        return errmsg_set(errmsg, error, "the target does not exist, or has already exited");
    case -ENOSYS:
        return errmsg_set(errmsg, error, "this kernel, or this sandbox, has no perf_event_open");
    default:
        return errmsg_set(errmsg, error, "the kernel refused to open the events: %s",
                          strerror(-error));
    }
}

void broker_collect(struct broker *broker)
{
    broker->idle_since = 0;
    for (const struct target *target; (target = broker->tasks->ops->next_gone(broker->tasks));) {
        struct lease *lease = target->context;
        struct errmsg errmsg;

        if (lease->state == LEASE_ACTIVE)
            lease_end(lease, RECLAIM_TARGET_GONE, "its target has exited");
        else
            lease_refuse(lease, errmsg_explain_open(-ESRCH, &errmsg), &errmsg);
    }
    broker_follow_cgroups(broker);
    for (struct lease *lease; (lease = list_first(&broker->timers, struct lease, timer_link)) &&
                              lease->deadline <= pmu_now(broker->pmu);)
        lease_expire(lease);
}

static void broker_serve_queue(struct broker *broker)
{
    list_each_safe(lease, &broker->queue, struct lease, queue_link)
        lease_try(lease);
    for (struct lease *lease = list_first(&broker->leases, struct lease, link);
         lease && broker->n_unserved;
         lease = list_item(&broker->leases, lease->link.next, struct lease, link))
        lease_serve_wards(lease);
}

static bool broker_needs_housekeeping(const struct broker *broker)
{
    for (size_t p = 0; p < broker->n_pools; p++) {
        /* Nothing can take a debug register from whoever has it. */
        list_each(stake, &broker->pools[p]->in_play, const struct stake, fold.link)
            if (stake->pool->kind != POOL_DEBUG || stake->bid.standing == BID_QUEUED ||
                stake->bid.contended || stake->lease->trouble != PMUC_RESUMED ||
                stake_is_stalled(stake))
                return true;
    }
    return false;
}

static void broker_replan(struct broker *broker)
{
    /* Carrying out a plan can turn up an outsider or an offline CPU, and so call for another. */
    for (int round = 0; round < 3 && broker->unsettled; round++) {
        if (broker->cpus_are_stale)
            broker_follow_hotplug(broker);
        if (round == 0)
            broker_serve_queue(broker);
        broker->unsettled = false;
        for (size_t p = 0; p < broker->n_pools; p++)
            pool_replan(broker->pools[p]);
    }
    if (!broker_needs_housekeeping(broker))
        broker->housekeeping_at = NEVER;
    else if (broker->housekeeping_at == NEVER)
        broker->housekeeping_at = pmu_now(broker->pmu) + HOUSEKEEPING_EVERY;
}

void broker_settle(struct broker *broker)
{
    if (broker->unsettled)
        broker_replan(broker);
    for (size_t p = 0; p < broker->n_pools; p++)
        constraints_rest(&broker->pools[p]->constraints);
}

uint64_t broker_deadline(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->timers, const struct lease, timer_link);
    uint64_t deadline = broker->cgroups_are_behind
                            ? pmu_now(broker->pmu)
                            : MIN(broker->housekeeping_at, lease ? lease->deadline : NEVER);

    for (size_t p = 0; p < broker->n_pools; p++)
        deadline = MIN(deadline, broker->pools[p]->next_slice_at);
    deadline = MIN(deadline, MIN(broker->flush_at, broker->rescan_at));
    return MIN(deadline, MIN(broker_next_refresh(broker), broker_next_attach(broker)));
}

/* Going to sleep and waking again is part of what a slice costs. */
static uint64_t broker_slice_start(struct broker *broker, uint64_t idle_since)
{
    struct pmu *pmu = broker->pmu;

    if (idle_since && broker->quiet_wakes++ % WAKES_PER_MEASURE)
        return idle_since;
    const uint64_t cpu_time = pmu->ops->cpu_time(pmu);
    if (idle_since)
        broker->wake_cost = cpu_time - idle_since;
    return cpu_time - MIN(cpu_time, broker->wake_cost);
}

static void broker_end_slices(struct broker *broker, uint64_t idle_since, uint64_t now)
{
    uint64_t cpu_time = 0;

    for (size_t p = 0; p < broker->n_pools; p++)
        if (broker->pools[p]->next_slice_at <= now)
            cpu_time = pool_next_slice(
                broker->pools[p], cpu_time ? cpu_time : broker_slice_start(broker, idle_since));
    broker->idle_since = cpu_time;
}

bool broker_has_only_slices_due(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->timers, const struct lease, timer_link);
    const uint64_t now = pmu_now(broker->pmu);

    return !broker->unsettled && !broker->cgroups_are_behind && broker->housekeeping_at > now &&
           broker_next_attach(broker) > now && (!lease || lease->deadline > now);
}

void broker_advance(struct broker *broker, bool poll_backend)
{
    struct pmu *pmu = broker->pmu;

    if (poll_backend || !broker_has_only_slices_due(broker)) {
        broker_collect(broker);
        if (poll_backend)
            broker_drain_samplers(broker);
        if (poll_backend && broker->bpf_counter)
            broker->bpf_counter->ops->dispatch(broker->bpf_counter);
        const unsigned changes = poll_backend ? pmu->ops->dispatch(pmu) : 0;
        if (changes & PMU_CPUS_CHANGED)
            broker->cpus_are_stale = broker->unsettled = true;
        if (changes & PMU_DRIVERS_CHANGED)
            broker->rescan_at = MIN(broker->rescan_at, pmu_now(pmu) + RESCAN_AFTER);
        broker_settle(broker);
    }
    const uint64_t now = pmu_now(pmu);
    broker_end_slices(broker, broker->idle_since, now);
    if (broker_next_attach(broker) <= now) {
        broker->idle_since = 0;
        broker_go_on_attaching(broker);
    }
    if (broker->rescan_at <= now) {
        broker->rescan_at = NEVER;
        broker_collect(broker);
        broker_follow_drivers(broker);
        standing_follow_drivers(broker);
    }
    if (broker->flush_at <= now) {
        broker->idle_since = 0;
        broker_flush_traces(broker);
    }
    if (broker_next_refresh(broker) <= now) {
        broker_refresh_pages(broker);
        broker->idle_since = 0;
    }
    if (broker->housekeeping_at <= now) {
        broker_collect(broker);
        broker->housekeeping_at = now + HOUSEKEEPING_EVERY;
        for (size_t p = 0; p < broker->n_pools; p++)
            if (!list_is_empty(&broker->pools[p]->stakes))
                pool_keep_house(broker->pools[p]);
        broker->unsettled |= !list_is_empty(&broker->queue);
    }
    broker_settle(broker);
}
