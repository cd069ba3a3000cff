/* SPDX-License-Identifier: MIT */
#include "daemon/lease/topdown.h"

#include <errno.h>

#include "daemon/events/source.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"

bool topdown_find_leader(const struct pool *pool, const struct encoding *event,
                         struct encoding *leader)
{
    const struct alias *alias =
        pool->kind == POOL_CORE ? source_find_alias(pool->source, "slots") : NULL;

    if (!alias)
        return false;
    *leader = source_encode_alias(pool->source, alias);
    leader->exclude = event->exclude;
    return true;
}

int topdown_check_metric(struct pool *pool, const struct encoding *event)
{
    struct trial trial = {.n = 1};
    int refusal = -EINVAL;

    if (!topdown_find_leader(pool, event, trial.events))
        return refusal;
    trial_add(&trial, event, 1);
    return constraints_validate(&pool->constraints, &trial, &refusal) == trial.n ? 0 : refusal;
}

/* A bit for each of a strand's events that is `slots` or a metric. */
static uint64_t strand_topdown_events(const struct strand *strand, const struct encoding *slots)
{
    uint64_t events = strand->metrics;

    for (size_t e = 0; e < strand->n_events; e++)
        if (strand->encodings[e].type == slots->type &&
            strand->encodings[e].config == slots->config)
            events |= UINT64_C(1) << e;
    return events;
}

/* Moving `other` into `strand` must not tie one unrelated event to another. */
static bool strands_can_merge(const struct strand *strand, const struct strand *other,
                              const struct encoding *slots)
{
    const uint64_t ours = strand_topdown_events(strand, slots);
    const uint64_t theirs = strand_topdown_events(other, slots);

    if (!ours || !theirs || strand->n_events + other->n_events >= EVENT_GROUP_MAX ||
        ((size_t)__builtin_popcountll(ours) < strand->n_events &&
         (size_t)__builtin_popcountll(theirs) < other->n_events))
        return false;
    for (size_t a = 0; a < strand->n_events; a++)
        for (size_t b = 0; (ours >> a & 1) && b < other->n_events; b++)
            if ((theirs >> b & 1) && (strand->encodings[a].config == other->encodings[b].config ||
                                      strand->encodings[a].exclude != other->encodings[b].exclude))
                return false;
    return true;
}

static int stake_lead_with_slots(struct stake *stake, size_t s, struct errmsg *errmsg)
{
    struct strand *strand = &stake->strands[s];
    const struct encoding metric = strand->encodings[__builtin_ctzll(strand->metrics)];
    struct encoding slots = {0};

    topdown_find_leader(stake->pool, &metric, &slots);
    const uint64_t events = strand_topdown_events(strand, &slots);
    for (size_t e = 0; e < strand->n_events; e++)
        if ((events >> e & 1) && strand->encodings[e].exclude != metric.exclude)
            return errmsg_set(errmsg, -EINVAL,
                              "%s would count in the modes of its group's slots event, which are "
                              "not its own; give the top-down events of a group the same modifiers",
                              stake->lease->events.events[strand->events[e]].name);
    if (events != strand->metrics) {
        strand_move_to_front(strand, (size_t)__builtin_ctzll(events & ~strand->metrics));
        return 0;
    }

    struct load load;
    const int error = constraints_learn(&stake->pool->constraints, &slots, &load);
    if (error)
        return errmsg_explain_open(error, errmsg);
    if (stake_add_event(stake, s, &slots, EVENT_UNLISTED, &load) < 0)
        return errmsg_no_memory(errmsg);
    strand_move_to_front(strand, strand->n_events - 1);
    return 0;
}

int stake_group_topdown(struct stake *stake, struct errmsg *errmsg)
{
    struct encoding slots;
    int error = 0;

    if (!stake->pool || !topdown_find_leader(stake->pool, &encoding_dummy, &slots))
        return 0;
    for (size_t s = 0; !error && s < stake->n_strands; s++) {
        for (size_t other = s + 1; other < stake->n_strands;) {
            if (!strands_can_merge(&stake->strands[s], &stake->strands[other], &slots))
                other++;
            else if (stake_merge_strands(stake, s, other) < 0)
                return errmsg_no_memory(errmsg);
        }
        if (stake->strands[s].metrics)
            error = stake_lead_with_slots(stake, s, errmsg);
    }
    return error;
}
