/* SPDX-License-Identifier: MIT */
/* Sorting a lease's events into stakes and strands, and finding those that cannot be counted. */
#include <errno.h>
#include <stdio.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/source.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/drivers.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/topdown.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"

static const enum bid_mode bid_modes[] = {
    [PMUC_FLEXIBLE] = BID_FLEXIBLE,
    [PMUC_PINNED] = BID_PINNED,
    [PMUC_HOLD] = BID_HOLD,
};

/* An uncore PMU counts for a package or a cache, so it is opened on the CPU that reads that. */
struct cpuset lease_cpus_in(const struct lease *lease, const struct pool *pool)
{
    struct cpuset cpus = lease->cpus;

    if (pool && pool->kind == POOL_TRACE)
        return pool->market.cpus;
    if (pool)
        cpuset_intersect(&cpus,
                         pool->kind == POOL_UNCORE ? &pool->source->cpus : &pool->market.cpus);
    if (!pool || pool->kind != POOL_UNCORE)
        return cpus;
    if (!cpuset_equal(&cpus, &pool->source->cpus)) {
        cpuset_each(cpu, &lease->cpus) {
            const int reader = catalog_find_reader(lease->broker->catalog, pool->source, cpu);

            if (reader >= 0)
                cpuset_add(&cpus, reader);
        }
    }
    cpuset_intersect(&cpus, &lease->broker->usable_cpus);
    return cpus;
}

/* A ward's stakes are made together, so they are the lease's last. */
struct stake *lease_stake_in(struct lease *lease, struct ward *ward, struct pool *pool)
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
        .user = identity_account(&lease->owner),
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
    struct errmsg *errmsg;
};

/* Adds an event to the group's strand in a stake, which is the last one if the group has begun it.
 */
static struct strand *gathering_add(const struct gathering *group, struct pool *pool, size_t event,
                                    const struct encoding *encoding, const struct load *load)
{
    struct stake *stake = lease_stake_in(group->lease, group->ward, pool);

    if (!stake)
        return NULL;
    struct strand *strand = stake->n_strands ? &stake->strands[stake->n_strands - 1] : NULL;
    if (!strand || strand->events[0] < group->first)
        strand = stake_add_strand(stake);
    return strand && stake_add_event(stake, stake->n_strands - 1, encoding, event, load) == 0
               ? strand
               : NULL;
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
    if (!part->encoding.role && part->source->kind == SOURCE_IBS &&
        lease->request.mode != PMUC_HOLD)
        return "IBS only takes samples; use pmuctl record";
    if (source_event_is_snapshot(part->source, &part->encoding))
        return "it is a level, such as a temperature, and not a count; read it with perf stat";
    if (part->source->excludes_guests && (part->encoding.exclude & EXCLUDE_HOST))
        return "KVM gives this PMU to its guests whole, so the host cannot count them";
    if (pool && pool->kind == POOL_UNCORE && lease->cgroup_set)
        return "an uncore PMU cannot tell one cgroup from another";
    if (pool && cpuset_is_empty(&cpus))
        return "its PMU counts on none of the lease's CPUs";
    if (pool && !pool->constraints.model.counters)
        return "its PMU has no counters on this machine";
    return NULL;
}

/* Asks the kernel about one event, and gives what it needs of its pool. */
static int lease_examine_part(const struct lease *lease, struct pool *pool, struct event_part *part,
                              struct load *load)
{
    const struct broker *broker = lease->broker;
    const struct pmu_site site = {
        .cpu = cpuset_next(&broker->usable_cpus, -1),
        .cpu_wide = !lease->target && part->source->kind != SOURCE_BREAKPOINT,
    };
    int error = 0;

    if (pool && (pool->kind == POOL_CORE || pool->kind == POOL_UNCORE)) {
        error = constraints_learn(&pool->constraints, &part->encoding, load);
        /* The driver of Apple's cores takes no event that would count guests. */
        if (error == -EOPNOTSUPP && pool->kind == POOL_CORE &&
            !(part->encoding.exclude & (EXCLUDE_HOST | EXCLUDE_GUEST))) {
            part->encoding.exclude |= EXCLUDE_GUEST;
            part->needs_no_guests = true;
            error = constraints_learn(&pool->constraints, &part->encoding, load);
        }
        if (error != -EINVAL)
            return error;
        *load = (struct load){0};
        return topdown_check_metric(pool, &part->encoding);
    }
    *load = (struct load){.events[UNCONSTRAINED] = pool != NULL};
    if ((part->source->kind == SOURCE_SOFTWARE && part->encoding.config <= PERF_COUNT_SW_DUMMY) ||
        part->source->kind == SOURCE_TRACEPOINT ||
        (part->source->kind == SOURCE_IBS && lease->request.mode == PMUC_HOLD) ||
        broker->pmu->ops->validate(broker->pmu, &part->encoding, 1, site, &error))
        return 0;
    return error == -ENOSPC ? 0 : error;
}

static const char *part_why_refused(const struct event_part *part)
{
    if (part->source->kind == SOURCE_BREAKPOINT)
        return "the kernel cannot watch that address with that length and access; align the "
               "address to the length";
    if (part->encoding.branches)
        return "this machine has no branch recorder, or not for this event and filter";
    if (part->source->kind == SOURCE_IBS)
        return "IBS samples user and kernel mode together, and before Linux 6.2 only on whole "
               "CPUs; leave out the modifiers u and k, or use -a";
    return "the kernel cannot count it on this machine, or not with these modifiers";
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

/* Sets either the part's `is_counted` or `note`, unless it fails. */
static int gathering_place(const struct gathering *group, size_t e, struct event_part *part,
                           const char **note)
{
    struct lease *lease = group->lease;
    struct pool *pool = broker_pool_for(lease->broker, part);
    struct load load;
    int error = pool ? pool_measure(pool, group->errmsg) : 0;

    if (error)
        return error;
    part->is_counted = false;
    *note = pool_why_unusable(lease, pool, part);
    if (*note)
        return 0;
    if (pool && pool->resets_at_open && !list_is_empty(&pool->stakes))
        return errmsg_set(group->errmsg, -EBUSY,
                          "%s has one lease at a time, since its driver zeroes every counter when "
                          "an event is opened; ask again when that lease has ended",
                          pool->name);
    /* AMD's driver would hand a precise event to IBS, which cannot leave out kernel mode. */
    const bool seeks_precision = lease->events.events[e].wants_precision && part->encoding.role &&
                                 pool && pool->kind == POOL_CORE &&
                                 !catalog_find(lease->broker->catalog, "ibs_op");
    if (seeks_precision)
        part->encoding.precise = 3;
    while (errno_is_unsupported(error = lease_examine_part(lease, pool, part, &load)) &&
           seeks_precision && part->encoding.precise)
        part->encoding.precise--;
    if (errno_is_unsupported(error)) {
        *note = part_why_refused(part);
        return 0;
    }
    if (error)
        return errmsg_explain_open(error, group->errmsg);
    load.filter = pool ? (uint16_t)part->encoding.branches : 0;

    struct strand *strand =
        gathering_add(group, pool ? pool : gathering_host(group), e, &part->encoding, &load);
    if (!strand)
        return errmsg_no_memory(group->errmsg);
    strand->metrics |= (uint64_t)(pool && !load_size(&load)) << (strand->n_events - 1);
    part->is_counted = true;
    return 0;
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

bool event_is_counted(const struct event *event)
{
    for (size_t p = 0; p < event->n_parts; p++)
        if (event->parts[p].is_counted)
            return true;
    return false;
}

bool event_is_missing_on(const struct event *event, const struct source *core)
{
    if (event->names_pmu || !event_is_counted(event) || event->parts->source->kind != SOURCE_CORE)
        return false;
    for (size_t p = 0; p < event->n_parts; p++)
        if (event->parts[p].source == core && event->parts[p].is_counted)
            return false;
    return true;
}

static int gathering_run(const struct gathering *group)
{
    struct lease *lease = group->lease;
    const struct event *pooled = NULL;

    for (size_t e = group->first; e < group->end; e++) {
        const struct event *event = &lease->events.events[e];
        const char *note = NULL;

        if (broker_pool_for(lease->broker, event->parts)) {
            if (pooled && !events_share_a_pool(lease->broker, pooled, event))
                return errmsg_set(group->errmsg, -EINVAL,
                                  "%s and %s use different PMUs, so they cannot be one group; take "
                                  "one out of the braces",
                                  pooled->name, event->name);
            pooled = event;
        }
        for (size_t p = 0; p < event->n_parts; p++) {
            const int error = gathering_place(group, e, &event->parts[p], &note);

            if (error)
                return error;
        }
        if (event_is_counted(event) || lease->notes[e])
            continue;
        if (lease->request.mode == PMUC_HOLD)
            return errmsg_set(group->errmsg, -EOPNOTSUPP, "no counter can be held for %.200s: %s",
                              event->name, note);
        if (!(lease->notes[e] = strdup(note ? note : "")))
            return errmsg_no_memory(group->errmsg);
    }
    return 0;
}

/* Config1 keeps it apart from the dummies that CPU-wide leases share for other ends. */
static int lease_add_placeholders(struct lease *lease, struct ward *ward, struct pool *pool,
                                  struct errmsg *errmsg)
{
    const struct cpuset cpus = lease_cpus_in(lease, pool);
    struct encoding placeholder = encoding_dummy;
    struct cpuset_text text;
    struct errmsg note;

    placeholder.config1 = 1;
    for (size_t e = 0; e < lease->events.n_events && !cpuset_is_empty(&cpus); e++) {
        const struct gathering group = {.lease = lease, .ward = ward, .first = SIZE_MAX};

        if (!event_is_missing_on(&lease->events.events[e], pool->source))
            continue;
        const int error = pool_measure(pool, errmsg);
        if (error)
            return error;
        struct strand *strand = gathering_add(&group, pool, e, &placeholder, &(struct load){0});
        errmsg_write(&note, "%s cannot count it, so the row lacks any time on %s %.200s",
                     pool->name, cpuset_count(&cpus) > 1 ? "CPUs" : "CPU",
                     cpuset_format(&cpus, &text));
        if (!strand || (!lease->notes[e] && !(lease->notes[e] = strdup(note.text))))
            return errmsg_no_memory(errmsg);
        strand->is_placeholder = true;
    }
    return 0;
}

static int lease_gather_events(struct lease *lease, struct ward *ward, struct errmsg *errmsg)
{
    const struct broker *broker = lease->broker;
    const struct event_list *list = &lease->events;
    struct gathering group = {.lease = lease, .ward = ward, .errmsg = errmsg};
    const size_t first_stake = lease->n_stakes;
    int error = 0;

    for (; !error && group.first < list->n_events; group.first = group.end) {
        while (group.end < list->n_events &&
               list->events[group.end].group == list->events[group.first].group)
            group.end++;
        error = gathering_run(&group);
    }
    for (size_t s = first_stake; !error && s < lease->n_stakes; s++)
        error = stake_group_topdown(lease->stakes[s], errmsg);
    for (size_t p = 0; !error && lease->request.mode != PMUC_HOLD && p < broker->n_pools; p++) {
        if (broker->pools[p]->is_hybrid)
            error = lease_add_placeholders(lease, ward, broker->pools[p], errmsg);
    }
    if (error || !request_samples(&lease->request))
        return error;

    struct encoding sideband = encoding_dummy;
    sideband.role = ROLE_SIDEBAND;
    return gathering_add(&group, NULL, EVENT_UNLISTED, &sideband, &(struct load){0})
               ? 0
               : errmsg_no_memory(errmsg);
}

bool lease_uses_debug_registers(const struct lease *lease)
{
    for (size_t e = 0; e < lease->events.n_events; e++)
        if (lease->events.events[e].parts[0].encoding.type == PERF_TYPE_BREAKPOINT)
            return true;
    return strncmp(lease->request.hold_pmu, "breakpoint", strlen("breakpoint")) == 0;
}

int lease_build_stakes(struct lease *lease, struct ward *ward, struct errmsg *errmsg)
{
    const size_t first = lease->n_stakes;

    if (lease_uses_debug_registers(lease) && broker_sort_debug_registers(lease->broker) < 0)
        return errmsg_no_memory(errmsg);
    int error =
        !lease->events.n_events ? lease_gather_holds(lease, ward, errmsg)
        : lease_traces(lease)
            ? lease_gather_trace(
                  lease, ward, broker_pool_for(lease->broker, lease->events.events->parts), errmsg)
            : lease_gather_events(lease, ward, errmsg);

    for (size_t s = first; !error && s < lease->n_stakes; s++)
        if (stake_enter(lease->stakes[s]) < 0)
            error = errmsg_no_memory(errmsg);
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
