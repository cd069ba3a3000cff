/* SPDX-License-Identifier: MIT */
/*
 * Who can meet whom.
 *
 * CPUs with the same bids form a zone, so the work grows with the variety of CPU lists and not with
 * the number of CPUs. A scene is what can be on one CPU of a zone at one instant: its CPU-wide
 * bids, one chain of nested cgroup bids and one of nested task bids. A promise holds if it holds in
 * every scene.
 */
#pragma once

#include "daemon/arbiter/bid.h"

enum chain {
    CHAIN_TASKS,
    CHAIN_CGROUPS,
    CHAINS,
};

struct scene {
    size_t zone;
    const struct bid *tips[CHAINS]; /* the innermost bids; NULL where nothing leased is running */
};

static inline bool scene_is_bare(const struct scene *scene)
{
    return !scene->tips[CHAIN_TASKS] && !scene->tips[CHAIN_CGROUPS];
}

/* Walks both chains: the first bid after NULL, and NULL after the last. */
static inline const struct bid *scene_next(const struct scene *scene, const struct bid *bid)
{
    const struct bid *next = bid ? bid->parent : scene->tips[CHAIN_TASKS];

    return next || (bid && bid->in_cgroup) ? next : scene->tips[CHAIN_CGROUPS];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here. */
#define scene_each(item, scene)                                                                    \
    for (const struct bid *item = NULL; (item = scene_next(scene, item));)
/* NOLINTEND(bugprone-macro-parentheses) */

struct zone {
    struct cpuset cpus;
    int first_cpu;
    size_t first_scene, n_scenes; /* the first is bare */
    struct load fixed;            /* the CPU-wide pins and holds that have been placed */
    uint64_t *keys;               /* of those pins */
    size_t n_keys;
};

struct stage {
    const struct market *market;
    struct zone *zones;
    size_t n_zones;
    struct scene *scenes;
    size_t n_scenes;
    bool *placed; /* by bid, then zone */
    uint64_t *keys;
    bool has_guarantees;
    bool has_flexible_filters;
    struct guarantee *guarantees; /* scratch */
};

int stage_build(struct stage *stage, const struct market *market);
void stage_clear(struct stage *stage);

/* Whether a bid needs room of its own: a pin, a hold or a minimum share. */
bool bid_is_firm(const struct bid *bid);

/* Higher priority, then age. */
bool bid_precedes(const struct bid *a, const struct bid *b);

bool zone_has_bid(const struct zone *zone, const struct bid *bid);
bool zone_has_key(const struct zone *zone, uint64_t key);
bool stage_scene_has_bid(const struct stage *stage, const struct scene *scene,
                         const struct bid *bid);
bool stage_is_placed(const struct stage *stage, const struct bid *bid, size_t zone);

/* Adds the placed task and cgroup bids of one mode in a scene to `load`. */
void stage_add_nested(const struct stage *stage, const struct scene *scene, enum bid_mode mode,
                      struct load *load);

/* Every placed pin and hold in a scene, and those of `extra` unless it is NULL. */
struct load stage_firm_load(const struct stage *stage, const struct scene *scene,
                            const struct bid *extra);

/* Whether every promise in the scene could still be kept with `bid` in it. */
bool stage_scene_admits(const struct stage *stage, const struct scene *scene,
                        const struct bid *bid);

/* Places a bid on all its CPUs, room or not. */
void stage_place(struct stage *stage, const struct bid *bid);

/*
 * Places the granted bids: the firm ones, then each preemptible one where there is room, in order
 * of precedence. With a `newcomer`, leaves out the preemptible bids that it may preempt.
 */
int stage_place_granted(struct stage *stage, const struct bid *newcomer);
