/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/share.h"

#include <errno.h>
#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

enum {
    HALVINGS = 32,
};

/* One lease's place in the contest. A user's entrants are adjacent. */
struct entrant {
    const struct bid *bid;
    const struct wish *wishes;
    size_t n_wishes;
    unsigned cost; /* counters, if all its groups run */
    double demand; /* counters, if each runs up to its limit */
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
    return a->limit != b->limit ? ORDER_OF(a->limit, b->limit) : ORDER_OF(a->group, b->group);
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

/* A lease may name one shared group twice, and pays for it once. */
static bool entrant_repeats(const struct entrant *entrant, size_t w)
{
    return w > 0 && entrant->wishes[w].group == entrant->wishes[w - 1].group;
}

/* What the groups with low limits cannot use goes to the others, which come after them. */
static void entrant_divide(const struct entrant *entrant, const struct contest *contest)
{
    double left = entrant->given;
    unsigned cost = entrant->cost;

    for (size_t w = 0; w < entrant->n_wishes; w++) {
        const struct wish *wish = &entrant->wishes[w];

        if (entrant_repeats(entrant, w))
            continue;
        const double even = left / cost, share = even < wish->limit ? even : wish->limit;
        if (share > contest->share[wish->group])
            contest->share[wish->group] = share;
        left -= share * contest->cost[wish->group];
        cost -= contest->cost[wish->group];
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
    for (size_t e = 0; e < n; e++)
        entrant_divide(&entrants[e], contest);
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
        if (w == 0 || wishes[w].bid != wishes[w - 1].bid)
            entrants[n++] = (struct entrant){.bid = wishes[w].bid, .wishes = &wishes[w]};

        struct entrant *entrant = &entrants[n - 1];
        const unsigned cost =
            entrant_repeats(entrant, entrant->n_wishes++) ? 0 : contest->cost[wishes[w].group];
        entrant->cost += cost;
        entrant->demand += cost * wishes[w].limit;
        entrant->least +=
            cost * fmin(wishes[w].limit, entrant->bid->min_share / 100.0 * MIN_SHARE_MARGIN);
        high += cost;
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
