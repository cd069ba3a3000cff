/* SPDX-License-Identifier: MIT */
#include "daemon/pool/topdown.h"

#include "daemon/base/open_error.h"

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

/* Returns a bit for each of the group's events that is `slots` or a metric. */
static uint64_t event_group_topdown_events(const struct event_group *group,
                                           const struct encoding *slots)
{
    uint64_t events = group->metrics;

    for (size_t e = 0; e < group->n_events; e++)
        if (group->encodings[e].type == slots->type && group->encodings[e].config == slots->config)
            events |= UINT64_C(1) << e;
    return events;
}

/* A merge must not force two unrelated events into one group. */
static bool event_groups_can_merge(const struct event_group *group, const struct event_group *other,
                                   const struct encoding *slots)
{
    const uint64_t ours = event_group_topdown_events(group, slots);
    const uint64_t theirs = event_group_topdown_events(other, slots);

    if (!ours || !theirs || group->n_events + other->n_events >= EVENT_GROUP_MAX ||
        ((size_t)__builtin_popcountll(ours) < group->n_events &&
         (size_t)__builtin_popcountll(theirs) < other->n_events))
        return false;
    for (size_t a = 0; a < group->n_events; a++)
        for (size_t b = 0; (ours >> a & 1) && b < other->n_events; b++)
            if ((theirs >> b & 1) && (group->encodings[a].config == other->encodings[b].config ||
                                      group->encodings[a].exclude != other->encodings[b].exclude))
                return false;
    return true;
}

static int pool_entry_lead_with_slots(struct pool_entry *entry, size_t g,
                                      const struct event_list *list, struct errmsg *errmsg)
{
    struct event_group *group = &entry->set.groups[g];
    const struct encoding metric = group->encodings[__builtin_ctzll(group->metrics)];
    struct encoding slots = {0};

    topdown_find_leader(entry->pool, &metric, &slots);
    const uint64_t events = event_group_topdown_events(group, &slots);
    for (size_t e = 0; e < group->n_events; e++)
        if ((events >> e & 1) && group->encodings[e].exclude != metric.exclude)
            return errmsg_set(errmsg, -EINVAL,
                              "%s would count in the modes of its group's slots event, which are "
                              "not its own; give the top-down events of a group the same modifiers",
                              list->events[group->events[e]].name);
    if (events != group->metrics) {
        event_group_move_to_front(group, (size_t)__builtin_ctzll(events & ~group->metrics));
        return 0;
    }

    struct load load;
    const int error = constraints_learn(&entry->pool->constraints, &slots, &load);
    if (error)
        return errmsg_explain_open(error, errmsg);
    if (eventset_add_event(&entry->set, g, &slots, EVENT_UNLISTED, &load) < 0)
        return errmsg_no_memory(errmsg);
    event_group_move_to_front(group, group->n_events - 1);
    return 0;
}

int pool_entry_group_topdown(struct pool_entry *entry, const struct event_list *list,
                             struct errmsg *errmsg)
{
    struct encoding slots;
    int error = 0;

    if (!entry->pool || !topdown_find_leader(entry->pool, &encoding_dummy, &slots))
        return 0;
    for (size_t g = 0; !error && g < entry->set.n_groups; g++) {
        for (size_t other = g + 1; other < entry->set.n_groups;) {
            if (!event_groups_can_merge(&entry->set.groups[g], &entry->set.groups[other], &slots))
                other++;
            else if (eventset_merge_groups(&entry->set, g, other) < 0)
                return errmsg_no_memory(errmsg);
        }
        if (entry->set.groups[g].metrics)
            error = pool_entry_lead_with_slots(entry, g, list, errmsg);
    }
    return error;
}
