/* SPDX-License-Identifier: MIT */
/* The sentence for a lease that does not fit: what is short, where, and who has it. */
#include <errno.h>
#include <inttypes.h>

#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/recorder.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/status.h"

enum {
    HOLDERS_NAMED = 4,
};

static void errmsg_name_holder(struct errmsg *errmsg, const struct stake *holder)
{
    const struct lease *lease = holder->lease;
    const unsigned counters = stake_counters(holder);

    errmsg_append(errmsg, "; lease %" PRIu64 " (pid %d, %s, uid %u) ", lease->id, lease->owner.pid,
                  lease->owner.command, lease->owner.uid);
    if (holder->bid.standing == BID_QUEUED)
        errmsg_append(errmsg, "is queued for %u", counters);
    else if (holder->bid.mode == BID_FLEXIBLE)
        errmsg_append(errmsg, "is guaranteed %u%% of %u", holder->bid.min_share, counters);
    else if (holder->bid.claims->load.holds_fixed &&
             holder->pool->constraints.model.n_constraints > 1)
        errmsg_append(errmsg, "holds %u and the fixed ones", counters);
    else
        errmsg_append(errmsg, "holds %u", counters);
}

static void errmsg_name_holders(struct errmsg *errmsg, const struct stake *stake)
{
    const struct identity *asker = &stake->lease->owner;
    unsigned named = 0, others = 0, others_counters = 0;

    list_each(holder, &stake->pool->stakes, const struct stake, link) {
        if (!holder->bid.blamed)
            continue;
        if (named < HOLDERS_NAMED && identity_may_see(asker, holder->lease)) {
            errmsg_name_holder(errmsg, holder);
            named++;
        } else {
            others++;
            others_counters += stake_counters(holder);
        }
    }
    if (others)
        errmsg_append(errmsg, "; %u %s %s %u", others,
                      named == HOLDERS_NAMED ? "more" : "other users'",
                      others == 1 ? "lease holds" : "leases hold", others_counters);
}

/* Whether the watchdog is in the way: what is wanted would fit without it, or it has a general
 * counter. */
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

    for (size_t i = 0; i < pool->n_absentees; i++) {
        const struct absentee *absentee = &pool->absentees[i];

        if (absentee->bid.mode == BID_HOLD && cpuset_has(&absentee->bid.cpus, cpu)) {
            headroom += absentee->claim.load.held;
            unused += absentee->claim.load.taken.events[UNCONSTRAINED];
        }
    }
    if (is_halved)
        errmsg_append(errmsg, "; an erratum of this CPU takes %u while SMT is on", unused);
    if (headroom || (unused && !is_halved))
        errmsg_append(
            errmsg, "; the configuration keeps %u free%s", headroom + (is_halved ? 0 : unused),
            headroom && pool->constraints.model.n_constraints > 1 ? " for any event" : "");
    if (pool->market.floor)
        errmsg_append(errmsg, "; the configuration keeps %u for flexible leases",
                      pool->market.floor);
}

static bool pool_has_blamed(const struct pool *pool)
{
    list_each(holder, &pool->stakes, const struct stake, link)
        if (holder->bid.blamed)
            return true;
    return false;
}

static unsigned stake_largest_group(const struct stake *stake)
{
    unsigned largest = 0;

    for (size_t c = 0; c < stake->bid.n_claims; c++)
        if (load_size(&stake->bid.claims[c].load) > largest)
            largest = load_size(&stake->bid.claims[c].load);
    return largest;
}

/* A minimum share is the cause only if there are counters enough. */
static const struct stake *stake_find_other_filter(const struct stake *stake, bool has_counters)
{
    const uint16_t filter = stake_filter(stake);

    list_each(holder, &stake->pool->stakes, const struct stake, link)
        if (filter && holder->bid.blamed && stake_filter(holder) &&
            filters_merge(filter, stake_filter(holder)) == FILTER_CLASH &&
            (has_counters || holder->bid.mode != BID_FLEXIBLE))
            return holder;
    return NULL;
}

static int stake_explain_recorder(const struct stake *stake, const struct stake *holder,
                                  const struct cpuset *cpus, struct errmsg *errmsg)
{
    const struct lease *lease = holder->lease;
    const bool may_see = identity_may_see(&stake->lease->owner, lease);
    const bool has_filter = stake_filter(holder) < FILTER_HELD;
    struct cpuset_text text;

    errmsg_write(errmsg, "the branch recorder on %s %.200s takes one filter at a time; ",
                 cpuset_count(cpus) > 1 ? "CPUs" : "CPU", cpuset_format(cpus, &text));
    if (may_see)
        errmsg_append(errmsg, "lease %" PRIu64 " (pid %d, %s, uid %u) ", lease->id,
                      lease->owner.pid, lease->owner.command, lease->owner.uid);
    else
        errmsg_append(errmsg, "another user's lease ");
    if (holder->bid.standing == BID_QUEUED)
        errmsg_append(errmsg, "is queued for it");
    else if (holder->bid.mode == BID_FLEXIBLE)
        errmsg_append(errmsg, "is guaranteed %u%% of it", holder->bid.min_share);
    else
        errmsg_append(errmsg, "holds it");
    if (has_filter) {
        errmsg_append(errmsg, " with %s", may_see ? "the filter " : "a different filter");
        errmsg_append_filter(errmsg, may_see ? stake_filter(holder) : 0);
    }
    errmsg_append(errmsg, "; %swait for it",
                  has_filter && stake->bid.mode != BID_HOLD ? "use the same filter, or " : "");
    if (stake->bid.mode == BID_FLEXIBLE)
        errmsg_append(errmsg, ", or ask for a smaller minimum share");
    else if (stake->bid.mode == BID_PINNED && !(stake_filter(stake) & PMUC_BRANCH_CALL_STACK))
        errmsg_append(errmsg, ", or make the lease flexible");
    return -EBUSY;
}

static int stake_explain_trace_refusal(const struct stake *stake, struct errmsg *errmsg)
{
    errmsg_write(errmsg, "%s has one owner at a time, on all CPUs", stake->pool->name);
    errmsg_name_holders(errmsg, stake);
    errmsg_append(errmsg, "; wait for it");
    return -EBUSY;
}

int stake_explain_refusal(const struct stake *stake, const struct verdict *verdict,
                          struct errmsg *errmsg)
{
    const struct pool *pool = stake->pool;
    const bool is_flexible = stake->bid.mode == BID_FLEXIBLE;
    const bool is_group =
        is_flexible && (!stake->bid.min_share || stake_largest_group(stake) > verdict->free);
    const unsigned wanted = is_group ? stake_largest_group(stake) : stake_counters(stake);
    struct cpuset cpus = verdict->short_cpus;
    bool only_watchdog;
    const bool blames_watchdog = verdict_blames_watchdog(verdict, pool, &only_watchdog);
    struct cpuset_text text;

    if (pool->kind == POOL_TRACE && !verdict->hopeless)
        return stake_explain_trace_refusal(stake, errmsg);
    if (cpuset_overlaps(&cpus, &pool->broker->online_cpus))
        cpuset_intersect(&cpus, &pool->broker->online_cpus);
    if (verdict->hopeless && stake_filter(stake) == FILTER_CLASH)
        return errmsg_set(errmsg, -EBUSY,
                          "the branch recorder takes one filter at a time, and these events count "
                          "at different levels; give the filter its own (u, k or both)");
    const struct stake *holder = stake_find_other_filter(stake, wanted <= verdict->free);
    if (holder)
        return stake_explain_recorder(stake, holder, &cpus, errmsg);
    const bool is_blind_hold = stake->lease->request.mode == PMUC_HOLD &&
                               !stake->lease->events.n_events && wanted <= verdict->free &&
                               pool->constraints.model.n_constraints > 1;

    errmsg_write(errmsg, "not enough %s counters on %s %.200s: ", pool->name,
                 cpuset_count(&cpus) > 1 ? "CPUs" : "CPU", cpuset_format(&cpus, &text));
    if (is_group)
        errmsg_append(errmsg, "a group of %u wanted", wanted);
    else if (is_flexible)
        errmsg_append(errmsg, "%u%% of %u wanted", stake->bid.min_share, wanted);
    else
        errmsg_append(errmsg, "%u wanted", wanted);
    errmsg_append(errmsg, ", %u %s of %u", verdict->free, verdict->hopeless ? "to be had" : "free",
                  pool->constraints.model.counters);
    if (is_blind_hold)
        errmsg_append(errmsg,
                      ", but a hold for any events also needs each fixed counter, and as many of "
                      "the constrained counters and extra registers");
    else if (wanted <= verdict->free && (!is_flexible || is_group))
        errmsg_append(errmsg, ", but not the ones that these events can use, or not all the time");
    errmsg_name_holders(errmsg, stake);
    if (!pool->overridden)
        errmsg_name_outsiders(errmsg, pool, cpuset_next(&verdict->short_cpus, -1), blames_watchdog);
    errmsg_name_settings(errmsg, pool, cpuset_next(&cpus, -1));
    if (is_blind_hold)
        errmsg_append(errmsg, "; name the tool's events (pmuctl hold -e), or wait for room");
    else if (is_group)
        errmsg_append(errmsg, "; split the group");
    else if (is_flexible)
        errmsg_append(errmsg, "; ask for a smaller minimum share");
    else
        errmsg_append(
            errmsg, "; ask for fewer%s%s",
            verdict->hopeless || (only_watchdog && !pool_has_blamed(pool)) ? "" : ", wait for room",
            stake->bid.mode == BID_PINNED ? ", or make the lease flexible" : "");
    return -EBUSY;
}
