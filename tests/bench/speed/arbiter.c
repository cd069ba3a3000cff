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
    GROUPS = 4,
};

static struct counter_model model;

static struct node {
    struct pool_demand input;
    struct demand *demands;
    struct cpuset *cpus;
    struct group_demand *groups;
    struct allocation *allocations, **listed;
    struct group_allocation *group_allocations;
    bool *in_the_way;
} large, small;

static struct demand *node_add_demand(struct node *node, enum demand_mode mode, int first,
                                      int n_cpus, size_t n_groups)
{
    const size_t b = node->input.n_demands++;
    struct demand *demand = &node->demands[b];

    node->input.demands[b] = demand;
    node->listed[b] = &node->allocations[b];
    node->allocations[b].groups = &node->group_allocations[b * GROUPS];
    *demand = (struct demand){
        .lease = b + 1,
        .index = b,
        .mode = mode,
        .cpus = &node->cpus[b],
        .on_task = n_cpus == CPUS_PER_JOB,
        .groups = &node->groups[b * GROUPS],
        .n_groups = n_groups,
        .user = (uid_t)(b / 2),
        .user_weight = 1,
        .weight = 1,
    };
    for (int cpu = first; cpu < first + n_cpus; cpu++)
        cpuset_add(&node->cpus[b], cpu);
    for (size_t c = 0; c < n_groups; c++)
        demand->groups[c] = (struct group_demand){.load.events = {1},
                                                  .pack.events = {1},
                                                  .key = demand->on_task ? 0 : b * GROUPS + c + 1};
    return demand;
}

static void node_build(struct node *node, int n_cpus)
{
    const size_t n = 2 * (size_t)n_cpus / CPUS_PER_JOB + 3;

    counter_model_init(&model, 6);
    node->input =
        (struct pool_demand){.model = &model, .demands = calloc(n, sizeof(struct demand *))};
    node->demands = calloc(n, sizeof *node->demands);
    node->cpus = calloc(n, sizeof *node->cpus);
    node->groups = calloc(n * GROUPS, sizeof *node->groups);
    node->allocations = calloc(n, sizeof *node->allocations);
    node->listed = calloc(n, sizeof(struct allocation *));
    node->group_allocations = calloc(n * GROUPS, sizeof *node->group_allocations);
    node->in_the_way = calloc(n, sizeof *node->in_the_way);
    if (!node->input.demands || !node->demands || !node->cpus || !node->groups ||
        !node->allocations || !node->listed || !node->group_allocations || !node->in_the_way)
        err(2, "calloc");
    node->input.cpus = *node_add_demand(node, DEMAND_PINNED, 0, n_cpus, 1)->cpus;
    node_add_demand(node, DEMAND_FLEXIBLE, 0, n_cpus, GROUPS);
    for (int first = 0; first < n_cpus; first += CPUS_PER_JOB) {
        struct demand *job = node_add_demand(node, DEMAND_PINNED, first, CPUS_PER_JOB, 2);

        node_add_demand(node, DEMAND_FLEXIBLE, first, CPUS_PER_JOB, GROUPS)->parent = job;
    }
    node_add_demand(node, DEMAND_PINNED, 0, n_cpus, 1);
}

static void node_decide(const struct node *node)
{
    struct demand *newcomer = &node->demands[node->input.n_demands - 1];
    struct verdict verdict;
    struct plan *plan;

    newcomer->state = DEMAND_QUEUED;
    if (admit_demand(&node->input, newcomer, &verdict, node->in_the_way) < 0 || !verdict.admitted)
        errx(2, "the pin was not admitted");
    newcomer->state = DEMAND_GRANTED;
    if (plan_new(&plan, &node->input, node->listed, 1000000) < 0)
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
    race(large_decide, small_decide, 201, 1, ns);
    race_clock = CLOCK_MONOTONIC;
    report("a decision, simulated 2,560 CPUs", "256 CPUs", ns, 10);
    report_amount("a decision, simulated 256 CPUs", ns[1] / 1e6, "ms", 1);
}
