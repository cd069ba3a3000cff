/* SPDX-License-Identifier: MIT */
/*
 * On x86 the kernel wipes the recorder at a task switch only while it has a user, and for a new
 * user only if that event has never run. So an event that is enabled again, under a running task,
 * finds the branches of whoever had the last turn. A wiper prevents that: a fresh event with the
 * same filter and scope, open for the instant in which the real one is enabled. Reopening the real
 * one would do as well, but would lose its children and restart its sample period.
 */
#include "daemon/lease/recorder.h"

#include "daemon/base/cleanup.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "proto/request.h"

bool pool_has_recorder(struct pool *pool)
{
    struct trial trial = {{pool->constraints.filler}, 1};
    int refusal = 0;

    if (pool->kind != POOL_CORE || !pool->measured || pool->recorder_is_known)
        return pool->has_recorder;
    trial.events->role = ROLE_SAMPLED;
    trial.events->branches = PMUC_BRANCH_ANY | PMUC_BRANCH_USER;
    pool->has_recorder = constraints_validate(&pool->constraints, &trial, &refusal) == 1;
    pool->recorder_is_known = pool->has_recorder || errno_is_unsupported(refusal);
    return pool->has_recorder;
}

uint16_t stake_filter(const struct stake *stake)
{
    uint16_t filter = 0;

    for (size_t c = 0; c < stake->bid.n_claims; c++)
        filter = filters_merge(filter, stake->bid.claims[c].load.filter);
    return filter;
}

void errmsg_append_filter(struct errmsg *errmsg, uint16_t filter)
{
    const char *separator = "";

    for (size_t w = 0; w < COUNT_OF(branch_filter_names); w++) {
        if (filter & branch_filter_names[w].bit) {
            errmsg_append(errmsg, "%s%s", separator, branch_filter_names[w].name);
            separator = ",";
        }
    }
}

/* The event that records branches in a member whose turn is about to begin; else NULL. */
static const struct encoding *member_resuming_event(const struct member *member)
{
    if (!member->wanted || member->on || !member->group->is_open || member->group->spec.on_exec)
        return NULL;
    for (size_t e = 0; e < member->n_events; e++)
        if (member->events[e].encoding.branches)
            return &member->events[e].encoding;
    return NULL;
}

/* NULL if it could not be opened. */
static struct member *wiper_open(const struct stake *stake, const struct member *member, int cpu)
{
    struct member *wiper = member_new(member_resuming_event(member), 1);
    struct kgroup_spec spec = member->group->spec;

    spec.cpu = cpu;
    spec.sampler = NULL;
    spec.descriptors = &stake->lease->broker->ledgers.descriptors;
    if (wiper && kgroup_form(&spec, &wiper, 1) == 0) {
        wiper->wanted = true;
        kgroup_raise(wiper->group);
        if (wiper->group->is_open)
            return wiper;
    }
    member_free(wiper);
    return NULL;
}

/* One wiper serves places `first` to `end`. */
static void strand_resume(struct stake *stake, size_t strand, size_t first, size_t end, int cpu)
{
    struct member *wiper = NULL;

    for (size_t p = first; p < end; p++) {
        struct member *member = stake->places[p].taps[strand].member;

        if (!member_resuming_event(member))
            continue;
        /* A second pin on the CPU could push out a task's. This follows only a preemption. */
        if (member->group->spec.pinned && !stake->bid.on_task) {
            kgroup_close(member->group);
            continue;
        }
        if (!wiper)
            wiper = wiper_open(stake, member, cpu);
        if (wiper) {
            kgroup_raise(member->group);
        } else {
            member->wanted = false;
            stake->is_unwiped = true;
        }
    }
    /* Its counter may have been a task's, which the kernel would not give back by itself. */
    const bool may_have_displaced = wiper && !stake->bid.on_task;
    member_free(wiper);
    if (may_have_displaced)
        pool_reshuffle(stake->pool, cpu);
}

void stake_wipe_and_raise(struct stake *stake)
{
    struct cpuset elsewhere = stake->pool->market.cpus;

    cpuset_intersect(&elsewhere, &stake->lease->broker->online_cpus);
    cpuset_subtract(&elsewhere, &stake->bid.cpus);
    const bool is_anywhere = stake->bid.on_task && cpuset_is_empty(&elsewhere);

    stake->is_unwiped = false;
    for (size_t s = 0; s < stake->n_strands; s++) {
        if (is_anywhere)
            strand_resume(stake, s, 0, stake->n_places, -1);
        for (size_t p = 0; !is_anywhere && p < stake->n_places; p++)
            strand_resume(stake, s, p, p + 1, stake->places[p].cpu);
    }
}
