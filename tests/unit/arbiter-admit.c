/* SPDX-License-Identifier: MIT */
/* Admission beside a brute force that knows nothing of CPU classes, corun sets or loads. */
#include <criterion/criterion.h>

#include "daemon/arbiter/admit.h"
#include "tests/unit/dice.h"

enum {
    COUNTERS = 4,
    CPUS = 3,
    KINDS = 7,
    DEMANDS = 7,
    GROUPS = 2,
    KEYS = 4,
};

/* Bit 4 is a fixed counter. */
static const unsigned masks[KINDS] = {0x0f, 0x04, 0x03, 0x1f, 0x10, 0x06, 0x13};

static bool assignable(const uint16_t *kinds, size_t n, unsigned taken)
{
    for (unsigned counter = 1; n && counter <= 0x10; counter <<= 1)
        if ((masks[*kinds] & counter & ~taken) && assignable(kinds + 1, n - 1, taken | counter))
            return true;
    return n == 0;
}

struct world {
    struct demand demands[DEMANDS];
    struct cpuset cpus[DEMANDS];
    struct group_demand groups[DEMANDS][GROUPS];
    uint16_t kinds[DEMANDS][GROUPS]; /* each group is one event */
    size_t n;
};

static bool encloses(const struct demand *outer, const struct demand *inner)
{
    return inner && (inner == outer || encloses(outer, inner->parent));
}

/* With this task on the CPU, in this cgroup, is there a counter for every event there? */
static bool moment_fits(const struct world *world, int cpu, const struct demand *task,
                        const struct demand *cgroup)
{
    uint16_t kinds[DEMANDS * GROUPS];
    bool seen[KEYS + 1] = {false};
    size_t n = 0;

    for (size_t b = 0; b < world->n; b++) {
        const struct demand *demand = &world->demands[b];

        if (!cpuset_has(demand->cpus, cpu) || (demand->on_task && !encloses(demand, task)) ||
            (demand->in_cgroup && !encloses(demand, cgroup)))
            continue;
        for (size_t c = 0; c < demand->n_groups; c++) {
            if (!seen[demand->groups[c].key])
                kinds[n++] = world->kinds[b][c];
            seen[demand->groups[c].key] = demand->groups[c].key != 0;
        }
    }
    return assignable(kinds, n, 0);
}

static struct cpuset brute_force_short_cpus(const struct world *world)
{
    struct cpuset cpus = {0};

    for (int cpu = 0; cpu < CPUS; cpu++)
        for (size_t t = 0; t <= world->n; t++)
            for (size_t c = 0; c <= world->n; c++)
                if (!moment_fits(world, cpu, t < world->n ? &world->demands[t] : NULL,
                                 c < world->n ? &world->demands[c] : NULL))
                    cpuset_add(&cpus, cpu);
    return cpus;
}

static struct demand *world_add_demand(struct world *world, struct dice *dice,
                                       const uint16_t *key_kinds)
{
    const size_t b = world->n++;
    const unsigned sort = dice_roll(dice, 5);
    struct demand *demand = &world->demands[b];

    world->cpus[b].words[0] = 1 + dice_roll(dice, (1 << CPUS) - 1);
    *demand = (struct demand){
        .lease = b + 1,
        .index = b,
        .mode = DEMAND_PINNED,
        .state = DEMAND_QUEUED,
        .cpus = &world->cpus[b],
        .on_task = sort <= 1,
        .in_cgroup = sort >= 3,
        .groups = world->groups[b],
        .n_groups = 1 + dice_roll(dice, GROUPS),
    };
    struct demand *parent = &world->demands[dice_roll(dice, (unsigned)world->n)];
    if (parent != demand &&
        ((demand->on_task && parent->on_task) || (demand->in_cgroup && parent->in_cgroup)))
        demand->parent = parent;
    for (size_t c = 0; c < demand->n_groups; c++) {
        const unsigned key = sort == 2 ? 1 + dice_roll(dice, KEYS) : 0;

        world->kinds[b][c] = key ? key_kinds[key] : (uint16_t)dice_roll(dice, KINDS);
        demand->groups[c] = (struct group_demand){.key = key};
        load_add_events(&demand->groups[c].load, world->kinds[b][c], 1);
    }
    return demand;
}

Test(admit, agrees_with_brute_force)
{
    struct counter_model model;
    unsigned admitted = 0, refused = 0;

    counter_model_init(&model, COUNTERS);
    for (int k = 0; k < KINDS; k++) {
        const uint64_t fixed = (uint64_t)(masks[k] >> COUNTERS) << FIRST_FIXED_COUNTER;

        cr_assert_eq(
            counter_model_add(&model, (struct constraint){(masks[k] & 0xf) | fixed, false}), k);
    }
    for (uint64_t seed = 0; seed < 3000; seed++) {
        struct dice dice = {seed};
        struct world world = {0};
        const struct demand *demands[DEMANDS];
        uint16_t key_kinds[KEYS + 1];

        for (int key = 0; key <= KEYS; key++)
            key_kinds[key] = (uint16_t)dice_roll(&dice, KINDS);
        for (int tries = 0; tries < 12 && world.n < DEMANDS; tries++) {
            struct demand *demand = world_add_demand(&world, &dice, key_kinds);
            const struct pool_demand input = {.model = &model,
                                              .cpus.words[0] = (1 << CPUS) - 1,
                                              .demands = demands,
                                              .n_demands = world.n};
            const struct cpuset expected = brute_force_short_cpus(&world);
            bool in_the_way[DEMANDS];
            struct verdict verdict;

            demands[world.n - 1] = demand;
            if (admit_demand(&input, demand, &verdict, in_the_way) ||
                verdict.admitted != cpuset_is_empty(&expected) ||
                !cpuset_equal(&verdict.short_cpus, &expected))
                cr_assert_fail("seed %lu, try %d", (unsigned long)seed, tries);
            demand->state = DEMAND_GRANTED;
            world.n -= !verdict.admitted;
            admitted += verdict.admitted;
            refused += !verdict.admitted;
        }
    }
    cr_assert(admitted > 5000 && refused > 5000, "%u admitted, %u refused", admitted, refused);
}
