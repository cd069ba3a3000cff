/* SPDX-License-Identifier: MIT */
#include "daemon/broker/refusal.h"

#include <inttypes.h>

#include "daemon/broker/outcome.h"
#include "daemon/pool/branch_recorder.h"
#include "daemon/pool/outsiders.h"

enum {
    HOLDERS_NAMED = 4,
};

static void name_holder(struct broker *broker, struct errmsg *errmsg,
                        const struct pool_entry *holder)
{
    const struct lease *lease = broker_lease_of(broker, holder);
    const unsigned counters = eventset_counters(&holder->set);

    errmsg_append(errmsg, "; lease %" PRIu64 " (pid %d, %s, uid %u) ", lease->id, lease->owner.pid,
                  lease->owner.command, lease->owner.uid);
    if (holder->set.demand.state == DEMAND_QUEUED)
        errmsg_append(errmsg, "is queued for %u", counters);
    else if (holder->set.demand.mode == DEMAND_FLEXIBLE)
        errmsg_append(errmsg, "is guaranteed %u%% of %u", holder->set.demand.min_share, counters);
    else if (holder->set.demand.groups->load.holds_fixed &&
             holder->pool->constraints.model.n_constraints > 1)
        errmsg_append(errmsg, "holds %u and the fixed ones", counters);
    else
        errmsg_append(errmsg, "holds %u", counters);
}

/* Returns whether any lease is in the way. */
static bool name_holders(struct broker *broker, struct errmsg *errmsg,
                         const struct pool_entry *entry)
{
    const struct identity *asker = &broker_lease_of(broker, entry)->owner;
    unsigned named = 0, others = 0, others_counters = 0;

    list_each(holder, &entry->pool->entries, const struct pool_entry, link) {
        if (!holder->in_the_way)
            continue;
        broker_note_holder(broker, holder);
        if (named < HOLDERS_NAMED &&
            identity_may_see(asker, &broker_lease_of(broker, holder)->owner)) {
            name_holder(broker, errmsg, holder);
            named++;
        } else {
            others++;
            others_counters += eventset_counters(&holder->set);
        }
    }
    if (others)
        errmsg_append(errmsg, "; %u %s %s %u", others,
                      named == HOLDERS_NAMED ? "more" : "other users'",
                      others == 1 ? "lease holds" : "leases hold", others_counters);
    return named || others;
}

/* Blames the NMI watchdog if it has a general counter, or if the request would fit without it. */
static bool verdict_blames_watchdog(const struct verdict *verdict, const struct pool *pool,
                                    bool *is_only_cause)
{
    const struct counter_model *model = &pool->constraints.model;
    const int watchdog =
        pool_find_watchdog(pool, &pool->outside[cpuset_next(&verdict->short_cpus, -1)]);
    struct load without = verdict->wanted;

    *is_only_cause = false;
    if (watchdog < 0 || pool->overridden || !without.taken.events[watchdog])
        return false;
    without.taken.events[watchdog]--;
    *is_only_cause = load_fits(&without, model) && !load_fits(&verdict->wanted, model);
    return *is_only_cause || watchdog == UNCONSTRAINED;
}

static void errmsg_name_outsiders(struct errmsg *errmsg, const struct pool *pool, int cpu,
                                  bool blames_watchdog)
{
    struct taken taken = pool->outside[cpu];
    const int watchdog = pool_find_watchdog(pool, &taken);
    unsigned counters = 0, registers = 0;

    if (blames_watchdog)
        errmsg_append(errmsg, "; the NMI watchdog holds %s (" WATCHDOG_ADVICE ")",
                      watchdog > 0 ? "a fixed counter that these events could use" : "1");
    if (watchdog >= 0)
        taken.events[watchdog]--;
    for (unsigned c = 0; c < CONSTRAINTS_MAX; c++)
        counters += taken.events[c];
    for (unsigned r = 0; r < REGISTER_SETS_MAX; r++)
        registers += taken.registers[r];
    if (counters)
        errmsg_append(errmsg, "; something outside the broker holds %u", counters);
    if (registers)
        errmsg_append(errmsg, ", and %u of the extra registers", registers);
}

static void errmsg_name_settings(struct errmsg *errmsg, const struct pool *pool, int cpu)
{
    const bool is_halved = pool->source->has_smt_erratum && !pool->overridden;
    unsigned headroom = 0, unused = 0;

    for (size_t i = 0; i < pool->n_reserved; i++) {
        const struct reserved_demand *reserved = &pool->reserved[i];

        if (reserved->demand.mode == DEMAND_HOLD && cpuset_has(reserved->demand.cpus, cpu)) {
            headroom += reserved->group.load.held;
            unused += reserved->group.load.taken.events[UNCONSTRAINED];
        }
    }
    if (is_halved)
        errmsg_append(errmsg, "; an erratum of this CPU takes %u while SMT is on", unused);
    if (headroom || (unused && !is_halved))
        errmsg_append(
            errmsg, "; the configuration keeps %u free%s", headroom + (is_halved ? 0 : unused),
            headroom && pool->constraints.model.n_constraints > 1 ? " for any event" : "");
    if (pool->input.floor)
        errmsg_append(errmsg, "; the configuration keeps %u for flexible leases",
                      pool->input.floor);
}

static unsigned pool_entry_largest_group(const struct pool_entry *entry)
{
    unsigned largest = 0;

    for (size_t g = 0; g < entry->set.demand.n_groups; g++)
        if (load_size(&entry->set.demand.groups[g].load) > largest)
            largest = load_size(&entry->set.demand.groups[g].load);
    return largest;
}

/*
 * Finds a lease in the way that has another branch filter. A minimum share counts as the cause only
 * if there are enough counters.
 */
static const struct pool_entry *pool_entry_find_other_filter(const struct pool_entry *entry,
                                                             bool has_counters)
{
    const uint16_t filter = demand_branch_filter(&entry->set.demand);

    list_each(holder, &entry->pool->entries, const struct pool_entry, link)
        if (filter && holder->in_the_way && demand_branch_filter(&holder->set.demand) &&
            filters_merge(filter, demand_branch_filter(&holder->set.demand)) == FILTER_CLASH &&
            (has_counters || holder->set.demand.mode != DEMAND_FLEXIBLE))
            return holder;
    return NULL;
}

static int explain_recorder(struct broker *broker, const struct pool_entry *entry,
                            const struct pool_entry *holder, const struct cpuset *cpus,
                            struct errmsg *errmsg)
{
    const struct lease *lease = broker_lease_of(broker, holder);
    const bool may_see = identity_may_see(&broker_lease_of(broker, entry)->owner, &lease->owner);
    const bool has_filter = demand_branch_filter(&holder->set.demand) < FILTER_HELD;
    struct cpuset_text text;

    broker_note_holder(broker, holder);
    errmsg_write(errmsg, "the branch recorder on %s %.200s takes one filter at a time; ",
                 cpuset_count(cpus) > 1 ? "CPUs" : "CPU", cpuset_format(cpus, &text));
    if (may_see)
        errmsg_append(errmsg, "lease %" PRIu64 " (pid %d, %s, uid %u) ", lease->id,
                      lease->owner.pid, lease->owner.command, lease->owner.uid);
    else
        errmsg_append(errmsg, "another user's lease ");
    if (holder->set.demand.state == DEMAND_QUEUED)
        errmsg_append(errmsg, "is queued for it");
    else if (holder->set.demand.mode == DEMAND_FLEXIBLE)
        errmsg_append(errmsg, "is guaranteed %u%% of it", holder->set.demand.min_share);
    else
        errmsg_append(errmsg, "holds it");
    if (has_filter) {
        errmsg_append(errmsg, " with %s", may_see ? "the filter " : "a different filter");
        errmsg_append_filter(errmsg, may_see ? demand_branch_filter(&holder->set.demand) : 0);
    }
    errmsg_append(errmsg, "; %swait for it",
                  has_filter && entry->set.demand.mode != DEMAND_HOLD ? "use the same filter, or "
                                                                      : "");
    if (entry->set.demand.mode == DEMAND_FLEXIBLE)
        errmsg_append(errmsg, ", or ask for a smaller minimum share");
    else if (entry->set.demand.mode == DEMAND_PINNED &&
             !(demand_branch_filter(&entry->set.demand) & PMUC_BRANCH_CALL_STACK))
        errmsg_append(errmsg, ", or make the lease flexible");
    return -EBUSY;
}

static int explain_trace_refusal(struct broker *broker, const struct pool_entry *entry,
                                 struct errmsg *errmsg)
{
    errmsg_write(errmsg, "%s has one owner at a time, on all CPUs", entry->pool->name);
    name_holders(broker, errmsg, entry);
    errmsg_append(errmsg, "; wait for it");
    return -EBUSY;
}

int broker_explain_refusal(struct broker *broker, const struct pool_entry *entry,
                           const struct verdict *verdict, struct errmsg *errmsg)
{
    const struct pool *pool = entry->pool;
    const bool is_flexible = entry->set.demand.mode == DEMAND_FLEXIBLE;
    const bool is_group = is_flexible && (!entry->set.demand.min_share ||
                                          pool_entry_largest_group(entry) > verdict->free);
    const unsigned wanted =
        is_group ? pool_entry_largest_group(entry) : eventset_counters(&entry->set);
    struct cpuset cpus = verdict->short_cpus;
    bool only_watchdog;
    const bool blames_watchdog = verdict_blames_watchdog(verdict, pool, &only_watchdog);
    struct cpuset_text text;

    if (pool->kind == POOL_TRACE && !verdict->never_fits)
        return explain_trace_refusal(broker, entry, errmsg);
    if (cpuset_overlaps(&cpus, &pool->context->backend->online_cpus))
        cpuset_intersect(&cpus, &pool->context->backend->online_cpus);
    if (verdict->never_fits && demand_branch_filter(&entry->set.demand) == FILTER_CLASH)
        return errmsg_set(errmsg, -EBUSY,
                          "the branch recorder takes one filter at a time, and these events count "
                          "at different levels; give the filter its own (u, k or both)");
    const struct pool_entry *holder = pool_entry_find_other_filter(entry, wanted <= verdict->free);
    if (holder)
        return explain_recorder(broker, entry, holder, &cpus, errmsg);
    const bool holds_for_any_event = !broker_lease_of(broker, entry)->events.n_events &&
                                     wanted <= verdict->free &&
                                     pool->constraints.model.n_constraints > 1;

    errmsg_write(errmsg, "not enough %s counters on %s %.200s: ", pool->name,
                 cpuset_count(&cpus) > 1 ? "CPUs" : "CPU", cpuset_format(&cpus, &text));
    if (is_group)
        errmsg_append(errmsg, "a group of %u wanted", wanted);
    else if (is_flexible)
        errmsg_append(errmsg, "%u%% of %u wanted", entry->set.demand.min_share, wanted);
    else
        errmsg_append(errmsg, "%u wanted", wanted);
    errmsg_append(errmsg, ", %u %s of %u", verdict->free,
                  verdict->never_fits ? "to be had" : "free", pool->constraints.model.counters);
    if (holds_for_any_event)
        errmsg_append(errmsg,
                      ", but a hold for any events also needs each fixed counter, and as many of "
                      "the constrained counters and extra registers");
    else if (wanted <= verdict->free && (!is_flexible || is_group))
        errmsg_append(errmsg, ", but not the ones that these events can use, or not all the time");
    const bool has_holders = name_holders(broker, errmsg, entry);

    if (!pool->overridden)
        errmsg_name_outsiders(errmsg, pool, cpuset_next(&verdict->short_cpus, -1), blames_watchdog);
    errmsg_name_settings(errmsg, pool, cpuset_next(&cpus, -1));
    const bool can_wait = !verdict->never_fits && (has_holders || !only_watchdog);

    if (holds_for_any_event)
        errmsg_append(errmsg, "; name the tool's events (pmuctl hold -e), or wait for room");
    else if (is_group)
        errmsg_append(errmsg, "; split the group");
    else if (is_flexible)
        errmsg_append(errmsg, "; ask for a smaller minimum share");
    else
        errmsg_append(errmsg, "; ask for fewer%s%s", can_wait ? ", wait for room" : "",
                      entry->set.demand.mode == DEMAND_PINNED ? ", or make the lease flexible"
                                                              : "");
    return -EBUSY;
}
