/* SPDX-License-Identifier: MIT */
/* Sorting a lease's events into stakes and strands, and finding those that cannot be counted. */
#include <errno.h>
#include <stdio.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/trace_device.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/policy.h"
#include "daemon/lease/recorder.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"

static const enum bid_mode bid_modes[] = {
    [PMUC_FLEXIBLE] = BID_FLEXIBLE,
    [PMUC_PINNED] = BID_PINNED,
    [PMUC_HOLD] = BID_HOLD,
};

/* An uncore PMU counts for a package, so it is opened on its own CPUs whatever the scope. */
static struct cpuset lease_cpus_in(const struct lease *lease, const struct pool *pool)
{
    struct cpuset cpus = lease->cpus;

    if (pool && pool->kind == POOL_TRACE)
        return pool->market.cpus;

    if (pool)
        cpuset_intersect(&cpus,
                         pool->kind == POOL_UNCORE ? &pool->source->cpus : &pool->market.cpus);
    if (pool && pool->kind == POOL_UNCORE)
        cpuset_intersect(&cpus, &lease->broker->usable_cpus);
    return cpus;
}

/* A ward's stakes are made together, so they are the lease's last. */
static struct stake *lease_stake_in(struct lease *lease, struct ward *ward, struct pool *pool)
{
    const struct pmuc_request *request = &lease->request;

    for (size_t s = lease->n_stakes; s-- > 0 && lease->stakes[s]->ward == ward;)
        if (lease->stakes[s]->pool == pool)
            return lease->stakes[s];
    struct stake *stake = ARRAY_GROW(lease->stakes, lease->n_stakes) ? malloc(sizeof *stake) : NULL;
    if (!stake)
        return NULL;
    *stake = (struct stake){.lease = lease, .pool = pool, .ward = ward};
    stake->bid = (struct bid){
        .lease = lease->id,
        .mode = bid_modes[request->mode],
        .standing = BID_QUEUED,
        .cpus = lease_cpus_in(lease, pool),
        .on_task =
            lease->target && (!pool || (pool->kind != POOL_UNCORE && pool->kind != POOL_TRACE)),
        .priority = request->priority,
        .preemptible = request->flags & PMUC_PREEMPTIBLE,
        .user = lease->owner.uid,
        .user_weight = lease->owner.weight,
        .weight = request->weight,
        .min_share = request->min_share,
    };
    list_init(&stake->link);
    list_init(&stake->ward_link);
    if (ward)
        list_append(&ward->stakes, &stake->ward_link);
    lease->stakes[lease->n_stakes++] = stake;
    return stake;
}

/* The events of one {} group, as they are being placed. */
struct gathering {
    struct lease *lease;
    struct ward *ward;
    size_t first, end;
    struct fault *fault;
};

/* The group's strand in a stake; the last one, if the group has begun it. */
static int gathering_add(const struct gathering *group, struct pool *pool, size_t event,
                         const struct encoding *encoding, struct stake **stake)
{
    *stake = lease_stake_in(group->lease, group->ward, pool);
    if (!*stake)
        return -ENOMEM;
    struct strand *strand =
        (*stake)->n_strands ? &(*stake)->strands[(*stake)->n_strands - 1] : NULL;
    if (!strand || strand->events[0] < group->first)
        strand = stake_add_strand(*stake);
    return strand ? strand_add_event(strand, encoding, event) : -ENOMEM;
}

static const char *pool_why_unusable(const struct lease *lease, const struct pool *pool,
                                     const struct event_part *part)
{
    const struct cpuset cpus = lease_cpus_in(lease, pool);

    if (!part->source && (part->encoding.type >= PERF_TYPE_MAX ||
                          catalog_find_kind(lease->broker->catalog, SOURCE_CORE)))
        return "this event is for a PMU or a CPU model that this machine lacks; see pmuctl list";
    if (!part->source)
        return "this machine has no hardware PMU; if it is a virtual machine, the host must "
               "expose one";
    if (part->encoding.role &&
        (part->source->kind == SOURCE_UNCORE || part->source->kind == SOURCE_OTHER))
        return "its PMU only counts, and takes no samples";
    if (pool && pool->kind == POOL_UNCORE && lease->grove)
        return "an uncore PMU cannot tell one cgroup from another";
    if (pool && cpuset_is_empty(&cpus))
        return "its PMU counts on none of the lease's CPUs";
    if (pool && !pool->kinds.gauge.counters)
        return "its PMU has no counters on this machine";
    return NULL;
}

/* Asks the kernel about one event. Only a PMU's events have a kind. */
static int gathering_examine(const struct gathering *group, struct pool *pool,
                             const struct event_part *part, uint16_t *kind, bool *bound)
{
    const struct broker *broker = group->lease->broker;
    const struct event *leader = &group->lease->events.events[group->first];
    int refusal = 0;

    if (pool && pool->kind != POOL_DEBUG) {
        const struct encoding *lead = NULL;

        for (size_t p = 0; p < leader->n_parts; p++)
            if (leader->parts[p].source == part->source && &leader->parts[p] != part)
                lead = &leader->parts[p].encoding;
        return kinds_take(&pool->kinds, &part->encoding, lead, kind, bound);
    }
    if ((part->source->kind == SOURCE_SOFTWARE && part->encoding.config <= PERF_COUNT_SW_DUMMY) ||
        part->source->kind == SOURCE_TRACEPOINT ||
        broker->pmu->ops->validate(broker->pmu, &part->encoding, 1,
                                   cpuset_next(&broker->usable_cpus, -1), &refusal))
        return 0;
    return refusal == -ENOSPC ? 0 : refusal;
}

/*
 * Software events stay in a core group, to run when it does. Anywhere else they would be opened
 * twice, or on the wrong CPUs, so they go by themselves.
 */
static struct pool *gathering_host(const struct gathering *group)
{
    const struct lease *lease = group->lease;

    for (size_t e = group->first; e < group->end; e++) {
        const struct event *event = &lease->events.events[e];
        struct pool *pool = broker_pool_for(lease->broker, event->parts);

        if (pool && pool->kind == POOL_CORE && !pool->is_hybrid)
            return pool;
    }
    return NULL;
}

/* 1 if the part was placed, 0 with `note` set if it cannot be counted. */
static int gathering_place(const struct gathering *group, size_t e, const struct event_part *part,
                           const char **note)
{
    struct lease *lease = group->lease;
    struct pool *pool = broker_pool_for(lease->broker, part);
    uint16_t kind = KIND_PLAIN;
    struct stake *stake;
    bool bound = false;
    int error = pool ? pool_measure(pool, group->fault) : 0;

    if (error)
        return error;
    *note = pool_why_unusable(lease, pool, part);
    if (*note)
        return 0;
    error = gathering_examine(group, pool, part, &kind, &bound);
    if (errno_is_unsupported(error)) {
        *note = pool && pool->kind == POOL_DEBUG
                    ? "the kernel cannot watch that address with that length and access; align "
                      "the address to the length"
                : part->encoding.branches
                    ? "this machine has no branch recorder, or not for this event and filter"
                    : "the kernel cannot count it on this machine, or not with these modifiers";
        return 0;
    }
    if (error)
        return fault_explain_open(error, group->fault);

    struct load load = {.filter = pool ? (uint16_t)part->encoding.branches : 0};
    if (pool)
        load_add_kind(&load, kind);
    if (gathering_add(group, pool ? pool : gathering_host(group), e, &part->encoding, &stake) < 0) {
        if (pool)
            kinds_release(&pool->kinds, &load);
        return fault_no_memory(group->fault);
    }
    load_add(&stake->bid.claims[stake->n_strands - 1].load, &load);
    stake->strands[stake->n_strands - 1].bound |= bound;
    return 1;
}

static bool events_share_a_pool(const struct broker *broker, const struct event *a,
                                const struct event *b)
{
    for (size_t i = 0; i < a->n_parts; i++)
        for (size_t j = 0; j < b->n_parts; j++)
            if (broker_pool_for(broker, &a->parts[i]) == broker_pool_for(broker, &b->parts[j]))
                return true;
    return false;
}

static int gathering_run(const struct gathering *group)
{
    struct lease *lease = group->lease;
    const struct event *pooled = NULL;

    for (size_t e = group->first; e < group->end; e++) {
        const struct event *event = &lease->events.events[e];
        const char *note = NULL;
        bool placed = false;

        if (broker_pool_for(lease->broker, event->parts)) {
            if (pooled && !events_share_a_pool(lease->broker, pooled, event))
                return fault_set(group->fault, -EINVAL,
                                 "%s and %s use different PMUs, so they cannot be one group; take "
                                 "one out of the braces",
                                 pooled->name, event->name);
            pooled = event;
        }
        for (size_t p = 0; p < event->n_parts; p++) {
            const int result = gathering_place(group, e, &event->parts[p], &note);

            if (result < 0)
                return result;
            placed |= result;
        }
        if (!placed && !lease->notes[e] && !(lease->notes[e] = strdup(note ? note : "")))
            return fault_no_memory(group->fault);
    }
    return 0;
}

static int lease_gather_events(struct lease *lease, struct ward *ward, struct fault *fault)
{
    const struct event_list *list = &lease->events;
    struct gathering group = {.lease = lease, .ward = ward, .fault = fault};
    int error = 0;

    for (; !error && group.first < list->n_events; group.first = group.end) {
        while (group.end < list->n_events &&
               list->events[group.end].group == list->events[group.first].group)
            group.end++;
        error = gathering_run(&group);
    }
    if (error || !request_samples(&lease->request))
        return error;

    struct encoding sideband = encoding_dummy;
    struct stake *stake;
    sideband.role = ROLE_SIDEBAND;
    return gathering_add(&group, NULL, EVENT_UNLISTED, &sideband, &stake) < 0
               ? fault_no_memory(fault)
               : 0;
}

/* "All" is what the machine can give wherever the hold is, not what happens to be free. */
static int pool_whole_capacity(struct pool *pool, const struct cpuset *cpus)
{
    AUTO(free_memory) struct usage *usages = NULL;
    const struct market *market = pool_market(pool);
    unsigned least = pool->kinds.gauge.counters;
    size_t n;

    if (!market || admit_survey(market, &usages, &n) < 0)
        return -ENOMEM;
    for (size_t u = 0; u < n; u++) {
        const unsigned absent = usages[u].taken + usages[u].kept + market->floor;
        const unsigned capacity =
            absent < market->gauge->counters ? market->gauge->counters - absent : 0;

        if (cpuset_overlaps(&usages[u].cpus, cpus) && capacity < least)
            least = capacity;
    }
    return least ? (int)least : 1;
}

static int lease_hold_in(struct lease *lease, struct ward *ward, struct pool *pool,
                         struct fault *fault)
{
    const uint32_t wanted = lease->request.hold_counters ? lease->request.hold_counters : 1;
    const int error = pool_measure(pool, fault);

    if (error)
        return error;
    struct stake *stake = lease_stake_in(lease, ward, pool);
    if (!stake || !ARRAY_NEW(stake->bid.claims, 1))
        return fault_no_memory(fault);
    stake->bid.n_claims = 1;
    const int all = wanted == PMUC_HOLD_ALL ? pool_whole_capacity(pool, &stake->bid.cpus) : 0;
    if (all < 0)
        return fault_no_memory(fault);
    load_add_plain(&stake->bid.claims->load, all ? (unsigned)all : wanted);
    if (strcmp(lease->request.hold_pmu, RECORDER_NAME) == 0)
        stake->bid.claims->load.filter = FILTER_HELD;
    return 0;
}

/* Takes in the pools that the kernel would not let anyone else use meanwhile. */
static int lease_gather_trace(struct lease *lease, struct ward *ward, struct pool *pool,
                              struct fault *fault)
{
    const struct broker *broker = lease->broker;
    int error = lease_hold_in(lease, ward, pool, fault);

    for (size_t p = 0; !error && p < broker->n_pools; p++)
        if (broker->pools[p] != pool &&
            trace_source_excludes(pool->source, broker->pools[p]->source))
            error = lease_hold_in(lease, ward, broker->pools[p], fault);
    return error;
}

static int lease_gather_holds(struct lease *lease, struct ward *ward, struct fault *fault)
{
    const struct broker *broker = lease->broker;
    const char *name = lease->request.hold_pmu;
    const bool wants_recorder = strcmp(name, RECORDER_NAME) == 0;
    int error = 0;

    for (size_t p = 0; !error && p < broker->n_pools; p++) {
        struct pool *pool = broker->pools[p];
        const struct cpuset cpus = lease_cpus_in(lease, pool);

        if (wants_recorder && pool->kind == POOL_CORE)
            error = pool_measure(pool, fault);
        if (!error &&
            ((!*name && pool->kind == POOL_CORE) || pool_is_called(pool, name) ||
             (wants_recorder && pool_has_recorder(pool))) &&
            !cpuset_is_empty(&cpus))
            error = (pool->kind == POOL_TRACE ? lease_gather_trace : lease_hold_in)(lease, ward,
                                                                                    pool, fault);
    }
    if (error || lease->n_stakes)
        return error ? error : policy_recheck(lease, fault);
    if (wants_recorder)
        fault_write(fault, "these CPUs have no branch recorder; the pools are");
    else if (*name)
        fault_write(fault, "there is no pool called '%.64s' on these CPUs; the pools are", name);
    else
        fault_write(fault, "this machine has no core PMU to hold; name one of its pools:");
    for (size_t p = 0; p < broker->n_pools; p++)
        fault_append(fault, "%s %s", p ? "," : "", broker->pools[p]->name);
    return -EINVAL;
}

bool lease_uses_debug_registers(const struct lease *lease)
{
    for (size_t e = 0; e < lease->events.n_events; e++)
        if (lease->events.events[e].parts[0].encoding.type == PERF_TYPE_BREAKPOINT)
            return true;
    return strncmp(lease->request.hold_pmu, "breakpoint", strlen("breakpoint")) == 0;
}

int lease_build_stakes(struct lease *lease, struct ward *ward, struct fault *fault)
{
    const size_t first = lease->n_stakes;

    if (lease_uses_debug_registers(lease) && broker_sort_debug_registers(lease->broker) < 0)
        return fault_no_memory(fault);
    int error =
        lease->request.mode == PMUC_HOLD ? lease_gather_holds(lease, ward, fault)
        : lease_traces(lease)
            ? lease_gather_trace(lease, ward,
                                 broker_pool_for(lease->broker, lease->events.events->parts), fault)
            : lease_gather_events(lease, ward, fault);

    for (size_t s = first; !error && s < lease->n_stakes; s++)
        if (stake_enter(lease->stakes[s]) < 0)
            error = fault_no_memory(fault);
    return error;
}

void lease_free_stakes(struct lease *lease, const struct ward *ward)
{
    size_t kept = 0;

    for (size_t s = lease->n_stakes; s-- > 0;)
        if (!ward || lease->stakes[s]->ward == ward)
            stake_free(TAKE(lease->stakes[s]));
    for (size_t s = 0; s < lease->n_stakes; s++)
        if (lease->stakes[s])
            lease->stakes[kept++] = lease->stakes[s];
    lease->n_stakes = kept;
    if (!kept)
        free(TAKE(lease->stakes));
}
