/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/share.h"

#include <errno.h>
#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

enum {
    HALVINGS = 32,
};

/* One lease among those that divide a resource. A user's leases are adjacent. */
struct share_lease {
    const struct demand *demand;
    const struct share_request *requests;
    size_t n_requests;
    unsigned cost; /* the counters that the lease takes if all its groups run */
    double most;   /* the counters that it takes if each group runs up to its limit */
    double least;  /* the counters that its minimum share guarantees */
    double given;  /* the counters that it has been given */
};

static int compare_requests(const void *left, const void *right)
{
    const struct share_request *a = left, *b = right;

    if (a->demand->user != b->demand->user)
        return ORDER_OF(a->demand->user, b->demand->user);
    if (a->demand->lease != b->demand->lease)
        return ORDER_OF(a->demand->lease, b->demand->lease);
    return a->limit != b->limit ? ORDER_OF(a->limit, b->limit) : ORDER_OF(a->group, b->group);
}

static double share_leases_fill(struct share_lease *leases, size_t n, double level)
{
    double total = 0;

    for (size_t i = 0; i < n; i++) {
        struct share_lease *lease = &leases[i];
        const double fair = level * lease->demand->weight;

        lease->given = fair < lease->least ? lease->least : fair > lease->most ? lease->most : fair;
        total += lease->given;
    }
    return total;
}

/*
 * Divides `due` counters between one user's leases, by searching for the argument at which
 * share_leases_fill() gives out that many. Its result is piecewise linear, so a false-position
 * search ends in a few steps.
 */
static void user_divide(struct share_lease *leases, size_t n, double due)
{
    double low = 0, high = due;
    double below = share_leases_fill(leases, n, low) - due;

    if (below >= 0)
        return;
    double above = share_leases_fill(leases, n, high) - due;
    for (int i = 0; i < 2 * HALVINGS && above > 1e-7; i++) {
        const double level =
            i % 2 ? (low + high) / 2 : low + (high - low) * below / (below - above);
        const double excess = share_leases_fill(leases, n, level) - due;

        if (fabs(excess) <= 1e-7)
            return;
        *(excess < 0 ? &low : &high) = level;
        *(excess < 0 ? &below : &above) = excess;
    }
}

/* A lease may name one shared group twice, and pays for it once. */
static bool share_lease_repeats(const struct share_lease *lease, size_t r)
{
    return r > 0 && lease->requests[r].group == lease->requests[r - 1].group;
}

/* Groups are sorted by limit, so the time that one cannot use goes to those after it. */
static void share_lease_divide(const struct share_lease *lease, const struct share_problem *problem)
{
    double left = lease->given;
    unsigned cost = lease->cost;

    for (size_t r = 0; r < lease->n_requests; r++) {
        const struct share_request *request = &lease->requests[r];

        if (share_lease_repeats(lease, r))
            continue;
        const double even = left / cost, share = even < request->limit ? even : request->limit;
        if (share > problem->share[request->group])
            problem->share[request->group] = share;
        left -= share * problem->cost[request->group];
        cost -= problem->cost[request->group];
    }
}

/* Gives each user `level` counters for each unit of weight, and returns the counters used. */
static double share_problem_fill(const struct share_problem *problem, struct share_lease *leases,
                                 size_t n, double level)
{
    double total = 0;

    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && leases[end].demand->user == leases[first].demand->user)
            end++;
        user_divide(leases + first, end - first, level * leases[first].demand->user_weight);
    }
    for (size_t g = 0; g < problem->n_groups; g++)
        problem->share[g] = 0;
    for (size_t e = 0; e < n; e++)
        share_lease_divide(&leases[e], problem);
    for (size_t g = 0; g < problem->n_groups; g++)
        total += problem->share[g] * problem->cost[g];
    return total;
}

int share_solve(const struct share_problem *problem)
{
    AUTO(free_memory) struct share_lease *leases = NULL;
    const struct share_request *requests = problem->requests;
    double low = 0, high = problem->room;
    size_t n = 0;

    if (!ARRAY_NEW(leases, problem->n_requests))
        return -ENOMEM;
    qsort(problem->requests, problem->n_requests, sizeof *requests, compare_requests);
    for (size_t r = 0; r < problem->n_requests; r++) {
        if (r == 0 || requests[r].demand != requests[r - 1].demand)
            leases[n++] =
                (struct share_lease){.demand = requests[r].demand, .requests = &requests[r]};

        struct share_lease *lease = &leases[n - 1];
        const unsigned cost =
            share_lease_repeats(lease, lease->n_requests++) ? 0 : problem->cost[requests[r].group];
        lease->cost += cost;
        lease->most += cost * requests[r].limit;
        lease->least +=
            cost * fmin(requests[r].limit, lease->demand->min_share / 100.0 * MIN_SHARE_MARGIN);
        high += cost;
    }
    if (share_problem_fill(problem, leases, n, high) <= problem->room)
        return 0;
    for (int i = 0; i < HALVINGS; i++) {
        const double level = (low + high) / 2;

        *(share_problem_fill(problem, leases, n, level) <= problem->room ? &low : &high) = level;
    }
    share_problem_fill(problem, leases, n, high);
    return 0;
}
