/* SPDX-License-Identifier: MIT */
#include "daemon/broker/status.h"

#include <math.h>

#include "daemon/arbiter/admit.h"
#include "daemon/base/cleanup.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/labels.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/events.h"
#include "daemon/lease/target.h"
#include "daemon/pool/branch_recorder.h"
#include "daemon/pool/capacity.h"
#include "daemon/pool/outsiders.h"

static const char *pool_note(const struct pool *pool, const struct class_usage *usage)
{
    const int watchdog = pool_find_watchdog(pool, &usage->outsiders);
    unsigned outsiders = 0;

    for (unsigned c = 0; c < CONSTRAINTS_MAX; c++)
        outsiders += usage->outsiders.events[c];
    for (unsigned r = 0; r < REGISTER_SETS_MAX; r++)
        outsiders += usage->outsiders.registers[r];
    if (pool->overridden)
        return "set by the configuration";
    if (usage->taken == pool->constraints.model.counters && usage->taken)
        return "busy: every counter is pinned by something outside the broker";
    if (watchdog >= 0 && outsiders > 1)
        return "the NMI watchdog and something else outside the broker hold some";
    if (usage->taken && watchdog >= 0)
        return "the NMI watchdog holds one";
    if (usage->taken)
        return "some are pinned by something outside the broker, or do not work";
    if (pool->source->has_smt_erratum)
        return watchdog < 0 ? "an erratum halves them while SMT is on"
                            : "an erratum halves them while SMT is on, and the NMI watchdog holds "
                              "a fixed counter";
    if (outsiders && watchdog < 0)
        return "something outside the broker holds a fixed counter";
    if (outsiders)
        return usage->kept ? "the configuration keeps headroom, and the NMI watchdog holds a fixed "
                             "counter"
                           : "the NMI watchdog holds a fixed counter";
    return usage->kept ? "the configuration keeps headroom" : "";
}

static void pool_info_report(struct record_sink *sink, struct pmuc_pool_info info)
{
    sink->add(sink, &(struct record){.kind = RECORD_POOL, .pool = info});
}

static bool usages_match(const struct class_usage *a, const struct class_usage *b)
{
    return a->taken == b->taken && a->kept == b->kept && a->pinned == b->pinned &&
           a->flexible == b->flexible && a->free == b->free &&
           memcmp(&a->outsiders, &b->outsiders, sizeof a->outsiders) == 0;
}

/* Reports the branch recorder (such as LBR) as a pool whose one counter a branch filter takes. */
static void pool_report_recorder(const struct pool *pool, const struct class_usage *usages,
                                 size_t n, struct record_sink *sink)
{
    struct cpuset left = pool->context->backend->usable_cpus;
    struct cpuset_text text;

    for (const struct class_usage *usage = usages; usage < usages + n; usage++) {
        struct cpuset cpus = {0};

        for (const struct class_usage *alike = usage; alike < usages + n; alike++)
            if (alike->recorder_is_pinned == usage->recorder_is_pinned &&
                alike->filters == usage->filters)
                cpuset_unite(&cpus, &alike->cpus);
        cpuset_intersect(&cpus, &left);
        cpuset_subtract(&left, &cpus);
        if (!cpuset_is_empty(&cpus))
            pool_info_report(sink, (struct pmuc_pool_info){
                                       .name = RECORDER_NAME,
                                       .kind = "branch",
                                       .cpus = cpuset_format(&cpus, &text),
                                       .note = "",
                                       .counters = 1,
                                       .capacity = 1,
                                       .pinned = usage->recorder_is_pinned,
                                       .flexible = usage->filters,
                                       .free = !usage->recorder_is_pinned,
                                   });
    }
}

static int pool_report(struct pool *pool, struct record_sink *sink)
{
    AUTO(free_memory) struct class_usage *usages = NULL;
    const struct pool_demand *input = pool_arbiter_input(pool);
    struct cpuset left = pool->context->backend->usable_cpus;
    struct cpuset_text text;
    size_t n;

    if (!input || admit_survey(input, &usages, &n) < 0)
        return -ENOMEM;
    for (size_t u = 0; u < n; u++) {
        struct class_usage merged = usages[u], *usage = &merged;

        for (size_t later = u + 1; later < n; later++) {
            if (usages_match(usage, &usages[later]))
                cpuset_unite(&usage->cpus, &usages[later].cpus);
        }
        cpuset_intersect(&usage->cpus, &left);
        cpuset_subtract(&left, &usage->cpus);
        if (cpuset_is_empty(&usage->cpus))
            continue;
        pool_info_report(sink, (struct pmuc_pool_info){
                                   .name = pool->name,
                                   .kind = pool_kind_name(pool->kind),
                                   .cpus = cpuset_format(&usage->cpus, &text),
                                   .note = pool_note(pool, usage),
                                   .counters = input->model->counters,
                                   .outside = usage->taken,
                                   .capacity = input->model->counters - usage->taken - usage->kept,
                                   .pinned = usage->pinned,
                                   .flexible = usage->flexible,
                                   .free = usage->free,
                               });
    }
    if (pool_has_recorder(pool))
        pool_report_recorder(pool, usages, n, sink);
    return 0;
}

static enum condition lease_condition(const struct lease *lease)
{
    static const enum condition health_changes[] = {[PMUC_PREEMPTED] = CONDITION_PREEMPTED,
                                                    [PMUC_LOST] = CONDITION_LOST,
                                                    [PMUC_STARVED] = CONDITION_STARVED};

    if (lease->state != LEASE_ACTIVE)
        return CONDITION_QUEUED;
    if (lease->health != PMUC_RESUMED)
        return health_changes[lease->health];
    return lease->counting ? CONDITION_ACTIVE : CONDITION_STOPPED;
}

/* Returns whether the lease has events, and this machine can count none of them. */
static bool lease_is_unsupported(const struct lease *lease)
{
    for (size_t e = 0; e < lease->events.n_events; e++)
        if (event_is_counted(&lease->events.events[e]) || !lease->notes[e])
            return false;
    return lease->events.n_events > 0;
}

static void lease_describe_detachment(const struct lease *lease, struct pmuc_lease_info *info)
{
    const struct detachment *detachment = lease->detachment;

    info->export_name = detachment->export_name;
    info->note = detachment->note;
    if (lease->state != LEASE_ENDED)
        return;
    info->state = lease->was_revoked ? "revoked" : "ended";
    info->age_ns = time_since(lease->born, detachment->ended_at);
    info->target = detachment->target;
    info->cgroup = detachment->cgroup;
    info->cgroup_pattern = lease->request.cgroup_pattern;
}

void lease_report(struct broker *broker, const struct lease *lease, const struct identity *viewer,
                  struct record_sink *sink)
{
    const struct pmuc_request *request = &lease->request;
    struct cpuset cpus = *lease->cpus;
    struct cpuset_text text;
    struct errmsg pools = {{0}};
    bool uses_recorder = false;

    if (lease->target && !lease->by_cpu)
        cpus = lease->backend->online_cpus;
    cpuset_intersect(&cpus, lease->cpuset);
    struct pmuc_lease_info info = {
        .id = lease->id,
        .age_ns = pmu_now(lease->backend->pmu) - lease->born,
        .command = lease->owner.command,
        .label = request->label,
        .events = request->events,
        .cpus = cpuset_format(&cpus, &text),
        .pools = pools.text,
        .state = condition_name(lease_condition(lease)),
        .uid = lease->owner.uid,
        .pid = lease->owner.pid,
        .mode = request->mode,
        .scope = request->scope,
        .lifetime = request->lifetime,
        .flags = request->flags,
        .priority = request->priority,
        .weight = request->weight,
        .min_share = request->min_share,
        .share = lease->state == LEASE_ACTIVE && !lease_is_unsupported(lease),
        .branch_filter = request->branch_filter,
        .samples = lease->samples_taken,
        .samples_lost = lease->samples_lost,
        .samples_withheld = lease_sees_own_tasks_only(lease) ? 0 : lease->samples_withheld,
        .cgroup_labels = broker_lease_labels(broker, lease),
        .owner_labels =
            viewer->rights & RIGHT_ADMIN ? broker_client_labels(broker, &lease->owner) : "",
    };

    if (lease->target)
        info.target = lease_target_id(lease);
    if (lease->detachment)
        lease_describe_detachment(lease, &info);
    if (lease->cgroup_set) {
        info.cgroup = lease->cgroup_set->path;
        info.cgroup_pattern = request->cgroup_pattern;
        info.cgroup_method = request->mode == PMUC_HOLD || lease->state == LEASE_WARMING ? ""
                             : lease->uses_bpf                                           ? "bpf"
                                                                                         : "kernel";
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            info.cgroups += cgrp->cgroup && !cgrp->is_pending;
    }
    for (size_t e = 0; e < lease->n_entries; e++) {
        const struct pool_entry *entry = lease->entries[e];

        if (!entry->pool)
            continue;
        if (entry->set.spec.cgroup == lease->entries[0]->set.spec.cgroup)
            errmsg_append(&pools, "%s%s", *pools.text ? "," : "", entry->pool->name);
        uses_recorder |= demand_branch_filter(&entry->set.demand) != 0;
        if (eventset_counters(&entry->set) > info.counters)
            info.counters = eventset_counters(&entry->set);
        for (size_t g = 0; g < entry->set.demand.n_groups; g++)
            info.share = fmin(info.share, entry->set.allocation.groups[g].share);
    }
    if (uses_recorder)
        errmsg_append(&pools, "," RECORDER_NAME);
    sink->add(sink, &(struct record){.kind = RECORD_LEASE, .lease = info});
}

/* Measures the pool's capacity again only if it is idle, when the probe disturbs no lease. */
static void pool_remeasure_if_idle(struct pool *pool)
{
    pool_check_watchdog(pool);
    if (!list_is_empty(&pool->entries))
        return;
    pool_learn_fixed_counters(pool);
    struct cpuset cpus = pool_outside_cpus(pool);

    if (cpuset_is_empty(&cpus) && pool->constraints.site.cpu >= 0)
        cpuset_add(&cpus, pool->constraints.site.cpu);
    if (pool_remeasure(pool, &cpus))
        pool_remeasure(pool, &pool->input.cpus);
}

static void broker_report_totals(const struct broker *broker, struct record_sink *sink)
{
    struct lease_counts live = {0};

    list_each(lease, &broker->leases, const struct lease, link)
        if (lease->state != LEASE_ENDED)
            live.leases[lease->request.mode][lease_condition(lease)]++;
    totals_report(&broker->totals, &live, sink);
}

int broker_report(struct broker *broker, const struct identity *viewer, struct record_sink *sink,
                  struct errmsg *errmsg)
{
    if (pools_split_debug_registers(&broker->pools) < 0)
        return errmsg_no_memory(errmsg);
    broker_follow_cpusets(broker, true);
    for (size_t p = 0; p < broker->pools.n; p++) {
        struct pool *pool = broker->pools.list[p];
        struct errmsg unmeasurable;

        /* A private broker may not open most uncore PMUs, so it leaves them out. */
        if (pool_measure(pool, &unmeasurable) < 0 || !pool->measured)
            continue;
        pool_remeasure_if_idle(pool);
        if (pool_report(pool, sink) < 0)
            return errmsg_no_memory(errmsg);
    }
    list_each(lease, &broker->leases, const struct lease, link)
        if ((lease->state != LEASE_ENDED ||
             (lease->detachment && !lease->detachment->is_released)) &&
            (identity_may_see(viewer, &lease->owner) ||
             (lease->request.lifetime == PMUC_STANDING &&
              rules_allow_reading(broker->context.settings, viewer, lease->request.label))))
            lease_report(broker, lease, viewer, sink);

    broker_report_totals(broker, sink);
    return 0;
}
