/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-limits.h"

#include "tests/unit/world-room.h"

void world_limit_user(struct user *user)
{
    const unsigned basic = RIGHT_OWN_TASKS | RIGHT_RAW;
    int64_t *limits = user->client.identity.limits;

    switch (user->client.identity.uid) {
    case 1000:
        rig_limit(user, basic | RIGHT_HOLD);
        limits[LIMIT_LEASES] = 2;
        limits[LIMIT_DESCRIPTORS] = 8;
        break;
    case 1001:
        rig_limit(user, basic | RIGHT_KERNEL);
        limits[LIMIT_PINNED] = 3;
        limits[LIMIT_MEMORY] = 48 << 10;
        break;
    case 1002:
        rig_limit(user, RIGHTS_ALL & ~RIGHT_ADMIN);
        limits[LIMIT_PINNED] = 4;
        limits[LIMIT_LEASE_TIME] = 60 * MILLISECOND;
        break;
    default:
        break;
    }
}

bool world_forbids(const struct world_client *client, const struct world_task *target)
{
    const struct identity *identity = &client->user->client.identity;
    const struct pmuc_request *request = &client->request;
    unsigned needed = 0;

    if (request->scope == PMUC_SYSTEM)
        needed |= RIGHT_SYSTEM;
    if (request->mode == PMUC_HOLD)
        needed |= RIGHT_HOLD;
    if (target && target->uid != identity->uid)
        needed |= RIGHT_ANY_TASK;
    if (request->events && strstr(request->events, ":k"))
        needed |= RIGHT_KERNEL;
    return (needed & ~identity->rights) || request->priority > identity->max_priority;
}

void world_check_answer(struct world *world, const struct world_client *client)
{
    const struct user *user = client->user;
    const struct identity *identity = &user->client.identity;
    const struct event_list *events = client->lease ? &client->lease->events : NULL;
    /* Only BPF can hide other users' tasks in a cgroup, and BPF cannot count every lease. */
    const bool needs_bpf =
        client->request.scope == PMUC_CGROUP && !(identity->rights & RIGHT_ANY_CGROUP);

    world->seen[SEEN_FORBIDDEN] += user->error == -EACCES;
    world->seen[SEEN_OVER_QUOTA] += user->error == -EDQUOT;
    world_require(world, !client->is_forbidden || !client->lease,
                  "uid %u was granted more than its rights allow", identity->uid);
    world_require(world, user->error != -EACCES || client->is_forbidden || needs_bpf,
                  "uid %u had the rights, yet: %s", identity->uid, user->errmsg.text);
    world_require(world, user->error != -EDQUOT || identity->is_limited,
                  "uid %u has no quota, yet: %s", identity->uid, user->errmsg.text);
    for (size_t e = 0; events && !(identity->rights & RIGHT_KERNEL) && e < events->n_events; e++)
        for (size_t p = 0; p < events->events[e].n_parts; p++)
            world_require(world, events->events[e].parts[p].encoding.exclude & EXCLUDE_KERNEL,
                          "uid %u counts %s in the kernel", identity->uid, events->events[e].name);
}

/* The distinct hardware events in a set of leases. Equal events may share a counter. */
struct distinct_events {
    const struct encoding *encodings[WORLD_CLIENTS * WORLD_EVENTS];
    int64_t n;
};

static void distinct_events_add(struct distinct_events *set, const struct event_part *part, int cpu)
{
    const struct source *source = part->source;
    const struct encoding *encoding = &part->encoding;

    if (!source || source->kind != SOURCE_CORE ||
        (source->has_cpus && !cpuset_has(&source->cpus, cpu)))
        return;
    for (int64_t e = 0; e < set->n; e++)
        if (set->encodings[e]->type == encoding->type &&
            set->encodings[e]->config == encoding->config)
            return;
    set->encodings[set->n++] = encoding;
}

/* Returns a lower bound on the counters that a user's pins and holds occupy on a CPU now. */
static int64_t world_pinned_counters(const struct world *world, uid_t uid, int cpu)
{
    struct distinct_events pinned = {0};
    int64_t held = 0;

    world_each_client(client, world) {
        /*
         * A pattern's new cgroup is not counted while the quota has no room for it. A lease inside
         * a hold may need no counter of its own.
         */
        if (client->user->client.identity.uid != uid || client->request.cgroup_pattern ||
            !world_lease_is_on(world, client, cpu) || lease_is_inside_hold(client->lease))
            continue;
        const struct event_list *events = &client->lease->events;

        held += client->request.hold_counters;
        for (size_t e = 0; client->request.mode == PMUC_PINNED && e < events->n_events; e++)
            for (size_t p = 0; p < events->events[e].n_parts; p++)
                distinct_events_add(&pinned, &events->events[e].parts[p], cpu);
    }
    return pinned.n + held;
}

static int64_t world_count_leases(const struct world *world, uid_t uid)
{
    int64_t n = 0;

    world_each_client(client, world)
        n += client->user->client.identity.uid == uid && (client->lease || client->waiting);
    return n;
}

void world_check_quotas(const struct world *world)
{
    world_each_client(client, world) {
        const struct identity *identity = &client->user->client.identity;
        const int64_t *limits = identity->limits;

        if (!identity->is_limited || !client->lease || client->lease->state != LEASE_ACTIVE)
            continue;
        world_require(world, world_count_leases(world, identity->uid) <= limits[LIMIT_LEASES],
                      "uid %u exceeds max_leases", identity->uid);
        world_require(world,
                      (int64_t)(pmu_now(rig.pmu) - client->granted_at) <=
                              limits[LIMIT_LEASE_TIME] ||
                          world->features & WORLD_IS_SLOW,
                      "uid %u exceeds max_lease_time", identity->uid);
        for (int c = 0; c < WORLD_CPUS && !world->has_unknown_overlap; c++)
            world_require(world,
                          world_pinned_counters(world, identity->uid, world->cpus[c]) <=
                              limits[LIMIT_PINNED],
                          "uid %u exceeds max_pinned", identity->uid);
    }
}
