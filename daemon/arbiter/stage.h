/* SPDX-License-Identifier: MIT */
/*
 * Who can meet whom.
 *
 * A scene is what can be on one CPU of a zone at one instant: its CPU-wide
 * bids, one chain of nested cgroup bids and one of nested task bids. A promise holds if it holds in
 * every scene.
 */
#pragma once

#include "daemon/arbiter/zone.h"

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

struct stage {
    const struct market *market;
    struct zoning zoning;
    struct scene *scenes;
    size_t n_scenes;
    bool *placed; /* by seat */
    uint64_t *keys;
    bool has_guarantees;
    bool has_flexible_filters;
    struct guarantee *guarantees; /* scratch */
    const struct bid **cast;      /* likewise */
};

int stage_build(struct stage *stage, const struct market *market);
void stage_clear(struct stage *stage);

/* Whether a bid needs room of its own: a pin, a hold or a minimum share. */
bool bid_is_firm(const struct bid *bid);

/* Higher priority, then age. */
bool bid_precedes(const struct bid *a, const struct bid *b);

/* Lists the bids of a scene in `cast`, the CPU-wide ones first, and returns how many there are. */
size_t stage_cast(const struct stage *stage, const struct scene *scene);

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

/* Takes back every placing. */
void stage_unplace(struct stage *stage);

/* Places a bid on all its CPUs, room or not. */
void stage_place(struct stage *stage, const struct bid *bid);

/*
 * Places the granted bids: the firm ones, then each preemptible one where there is room, in order
 * of precedence. With a `newcomer`, leaves out the preemptible bids that it may preempt.
 */
int stage_place_granted(struct stage *stage, const struct bid *newcomer);
