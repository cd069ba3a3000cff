/* SPDX-License-Identifier: MIT */
/*
 * One decision, an admission and a new plan, on a simulated node: two monitors on every CPU, and on
 * each 8 CPUs a job with a pinned lease and a flexible one inside it.
 */
#include "daemon/arbiter/admit.h"
#include "daemon/arbiter/plan.h"
#include "tests/bench/speed/speed.h"

enum {
    CPUS_PER_JOB = 8,
    CLAIMS = 4,
};

static struct counter_model model;

static struct node {
    struct market market;
    struct bid *bids;
    struct claim *claims;
} large, small;

static struct bid *node_add_bid(struct node *node, enum bid_mode mode, int first, int n_cpus,
                                size_t n_claims)
{
    const size_t b = node->market.n_bids++;
    struct bid *bid = node->market.bids[b] = &node->bids[b];

    *bid = (struct bid){
        .lease = b + 1,
        .mode = mode,
        .on_task = n_cpus == CPUS_PER_JOB,
        .claims = &node->claims[b * CLAIMS],
        .n_claims = n_claims,
        .user = (uid_t)(b / 2),
        .user_weight = 1,
        .weight = 1,
    };
    for (int cpu = first; cpu < first + n_cpus; cpu++)
        cpuset_add(&bid->cpus, cpu);
    for (size_t c = 0; c < n_claims; c++)
        bid->claims[c] = (struct claim){
            .load.events = {1}, .pack.events = {1}, .key = bid->on_task ? 0 : b * CLAIMS + c + 1};
    return bid;
}

static void node_build(struct node *node, int n_cpus)
{
    const size_t n = 2 * (size_t)n_cpus / CPUS_PER_JOB + 3;

    counter_model_init(&model, 6);
    node->market = (struct market){.model = &model, .bids = calloc(n, sizeof(struct bid *))};
    node->bids = calloc(n, sizeof *node->bids);
    node->claims = calloc(n * CLAIMS, sizeof *node->claims);
    if (!node->market.bids || !node->bids || !node->claims)
        err(2, "calloc");
    node->market.cpus = node_add_bid(node, BID_PINNED, 0, n_cpus, 1)->cpus;
    node_add_bid(node, BID_FLEXIBLE, 0, n_cpus, CLAIMS);
    for (int first = 0; first < n_cpus; first += CPUS_PER_JOB) {
        struct bid *job = node_add_bid(node, BID_PINNED, first, CPUS_PER_JOB, 2);

        node_add_bid(node, BID_FLEXIBLE, first, CPUS_PER_JOB, CLAIMS)->parent = job;
    }
    node_add_bid(node, BID_PINNED, 0, n_cpus, 1);
}

static void node_decide(const struct node *node)
{
    struct bid *newcomer = &node->bids[node->market.n_bids - 1];
    struct verdict verdict;
    struct plan *plan;

    newcomer->standing = BID_QUEUED;
    if (admit_bid(&node->market, newcomer, &verdict) < 0 || !verdict.admitted)
        errx(2, "the pin was not admitted");
    newcomer->standing = BID_GRANTED;
    if (plan_new(&plan, &node->market, 1000000) < 0)
        errx(2, "there is no plan");
    plan_free(plan);
}

static void large_decide(void)
{
    node_decide(&large);
}

static void small_decide(void)
{
    node_decide(&small);
}

void bench_arbiter(void)
{
    double ns[2];

    node_build(&large, 2560);
    node_build(&small, 256);
    race_clock = CLOCK_THREAD_CPUTIME_ID; /* the longer one is preempted more often */
    race(large_decide, small_decide, 51, 1, ns);
    race_clock = CLOCK_MONOTONIC;
    report("a decision, simulated 2,560 CPUs", "256 CPUs", ns, 12);
    report_amount("a decision, simulated 256 CPUs", ns[1] / 1e6, "ms", 1);
}
