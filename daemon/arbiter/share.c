/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/share.h"

#include <errno.h>
#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

enum {
    HALVINGS = 32,
};

/* Switching costs a little time, so a minimum share is planned with a margin. */
static const double guarantee_margin = 1.03;

/* One lease's place in the contest. A user's entrants are adjacent. */
struct entrant {
    const struct bid *bid;
    double demand; /* counters */
    double least;  /* counters, by its minimum share */
    double given;  /* counters */
};

static int compare_wishes(const void *left, const void *right)
{
    const struct wish *a = left, *b = right;

    if (a->bid->user != b->bid->user)
        return ORDER_OF(a->bid->user, b->bid->user);
    if (a->bid->lease != b->bid->lease)
        return ORDER_OF(a->bid->lease, b->bid->lease);
    return ORDER_OF(a->group, b->group);
}

static double entrants_fill(struct entrant *entrants, size_t n, double level)
{
    double total = 0;

    for (size_t i = 0; i < n; i++) {
        struct entrant *entrant = &entrants[i];
        const double fair = level * entrant->bid->weight;

        entrant->given = fair < entrant->least    ? entrant->least
                         : fair > entrant->demand ? entrant->demand
                                                  : fair;
        total += entrant->given;
    }
    return total;
}

/*
 * Divides a user's due between their leases. The total is piecewise linear in the level, so a
 * false-position search ends in a few steps.
 */
static void user_divide(struct entrant *entrants, size_t n, double due)
{
    double low = 0, high = due;
    double below = entrants_fill(entrants, n, low) - due;

    if (below >= 0)
        return;
    double above = entrants_fill(entrants, n, high) - due;
    for (int i = 0; i < 2 * HALVINGS && above > 1e-7; i++) {
        const double level =
            i % 2 ? (low + high) / 2 : low + (high - low) * below / (below - above);
        const double excess = entrants_fill(entrants, n, level) - due;

        if (fabs(excess) <= 1e-7)
            return;
        *(excess < 0 ? &low : &high) = level;
        *(excess < 0 ? &below : &above) = excess;
    }
}

/* Gives each user `level` counters for each unit of weight, and returns what that costs. */
static double contest_fill(const struct contest *contest, struct entrant *entrants, size_t n,
                           double level)
{
    double total = 0;

    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && entrants[end].bid->user == entrants[first].bid->user)
            end++;
        user_divide(entrants + first, end - first, level * entrants[first].bid->user_weight);
    }
    for (size_t g = 0; g < contest->n_groups; g++)
        contest->share[g] = 0;
    for (size_t w = 0, e = 0; w < contest->n_wishes; w++) {
        const size_t g = contest->wishes[w].group;

        if (contest->wishes[w].bid != entrants[e].bid)
            e++;
        const double share = contest->cost[g] ? entrants[e].given / entrants[e].demand : 1;
        if (share > contest->share[g])
            contest->share[g] = share;
    }
    for (size_t g = 0; g < contest->n_groups; g++)
        total += contest->share[g] * contest->cost[g];
    return total;
}

int contest_settle(const struct contest *contest)
{
    AUTO(free_memory) struct entrant *entrants = NULL;
    const struct wish *wishes = contest->wishes;
    double low = 0, high = contest->room;
    size_t n = 0;

    if (!ARRAY_NEW(entrants, contest->n_wishes))
        return -ENOMEM;
    qsort(contest->wishes, contest->n_wishes, sizeof *wishes, compare_wishes);
    for (size_t w = 0; w < contest->n_wishes; w++) {
        const bool same_bid = w > 0 && wishes[w].bid == wishes[w - 1].bid;

        if (!same_bid)
            entrants[n++].bid = wishes[w].bid;
        if (!same_bid || wishes[w].group != wishes[w - 1].group)
            entrants[n - 1].demand += contest->cost[wishes[w].group];
    }
    for (size_t e = 0; e < n; e++) {
        entrants[e].least =
            entrants[e].demand * fmin(1, entrants[e].bid->min_share / 100.0 * guarantee_margin);
        high += entrants[e].demand;
    }
    if (contest_fill(contest, entrants, n, high) <= contest->room)
        return 0;
    for (int i = 0; i < HALVINGS; i++) {
        const double level = (low + high) / 2;

        *(contest_fill(contest, entrants, n, level) <= contest->room ? &low : &high) = level;
    }
    contest_fill(contest, entrants, n, high);
    return 0;
}
