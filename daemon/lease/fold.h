/* SPDX-License-Identifier: MIT */
/*
 * Keeping a crowded pool's market small.
 *
 * Unrelated tasks never meet, so two of their stakes that ask for the same make the same scene
 * twice, and the second tells the arbiter nothing. While it runs undisturbed it is folded into the
 * first, which leads it: it leaves the market, and no admission, plan or switch looks at it. It
 * comes back into play when it nests, is in trouble, or a plan no longer gives its lead all the
 * time.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"

struct pool;
struct stake;

struct fold {
    struct list link;         /* in the pool's `in_play`, unless it is folded */
    struct list alike;        /* a ring with no head: a lead, and those folded into it */
    struct table_entry entry; /* its key stands for what the stake asks for */
    bool is_folded;
};

/* A stake enters its pool in play. */
void fold_enter(struct stake *stake);
void fold_leave(struct stake *stake);

/* Puts a stake in play, to stand for itself alone. Call it before its bid changes. */
void stake_unfold(struct stake *stake);

/* Before a plan: folds what can be. */
void pool_fold(struct pool *pool);

/* After it: unfolds those whose lead has to make way. If it did, the plan is void. */
bool pool_unfold_disturbed(struct pool *pool);

/* After a refusal: those that are folded are as much in the way as their leads. */
void pool_spread_blame(struct pool *pool);
