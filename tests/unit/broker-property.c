/* SPDX-License-Identifier: MIT */
/*
 * Runs random grants, exits, forks, preemptions and faults on every simulated machine. Even seeds
 * have no faults, so a pinned lease must never lose time in them. A third of those seeds run again
 * with backend calls that take time.
 *
 * The suite `property` has leases on tasks and CPUs, from users with every right. The suite
 * `random` adds cgroups, cpusets, users with limited rights and quotas, new events for granted
 * leases, and ties. The suite `crashes` runs both kinds with a broker that crashes at random.
 *
 * PROPERTY_STEPS sets the number of steps for each test, and PROPERTY_SEED runs one seed.
 * PROPERTY_DIGESTS=1 prints a hash of each seed's decisions and counts, to compare two builds.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/world-steps.h"

#define COMMON_EVENTS                                                                              \
    "instructions", "cycles", "cycles:u", "r110", "r210", "r310", "r410", "r510", "r610",          \
        "{r110,r710}", "{cycles,instructions}", "page-faults", "mem:0x1000:w", "mem:0x2000:w",     \
        "mem:0x3000:w"

static unsigned long setting(const char *name, unsigned long otherwise)
{
    const char *text = getenv(name);

    return text ? strtoul(text, NULL, 0) : otherwise;
}

/* Whether a test with these features must reach an outcome. */
static bool outcome_is_expected(enum world_outcome outcome, unsigned features)
{
    /* The runs with crashes are too short to reach the rare outcomes of the others. */
    if (features & WORLD_HAS_CRASHES)
        return outcome >= SEEN_CRASH_BETWEEN_TURNS || outcome == SEEN_SCALED;
    switch (outcome) {
    case SEEN_DEDUP:
    case SEEN_PREEMPTION:
        return !features;
    case SEEN_EXACT_BY_BPF:
    case SEEN_EXACT_BY_KERNEL:
    case SEEN_NEW_CGROUP:
    case SEEN_FINAL_ROW:
        return features & WORLD_HAS_CGROUPS;
    case SEEN_MIGRATION:
        return features == WORLD_HAS_CGROUPS;
    case SEEN_FORBIDDEN:
    case SEEN_OVER_QUOTA:
        return features & WORLD_HAS_LIMITS;
    case SEEN_PRIVATE_TASK:
        return features == (WORLD_HAS_CGROUPS | WORLD_HAS_LIMITS);
    case SEEN_EXACT_CONFINED:
    case SEEN_CPUSET_GAP:
    case SEEN_INSIDE_HOLD:
        return features & WORLD_HAS_CPUSETS;
    case SEEN_NEW_EVENTS:
    case SEEN_OLD_EVENTS_KEPT:
    case SEEN_TIED_EXIT:
        return features;
    default:
        return outcome < SEEN_CRASH_BETWEEN_TURNS;
    }
}

static void check_machine(const char *machine, const char *const *events, unsigned steps,
                          unsigned features)
{
    static struct world world, again;
    const uint64_t first = setting("PROPERTY_SEED", 0);
    const uint64_t n = getenv("PROPERTY_SEED") ? 1 : setting("PROPERTY_STEPS", steps) / WORLD_STEPS;
    unsigned seen[WORLD_OUTCOMES] = {0};

    for (uint64_t seed = first; seed < first + n; seed++) {
        world_run(&world, machine, events, seed, features);
        if (getenv("PROPERTY_DIGESTS"))
            printf("%s %lu %016lx\n", machine, (unsigned long)seed, (unsigned long)world.digest);
        for (size_t o = 0; o < WORLD_OUTCOMES; o++)
            seen[o] += world.seen[o];
        if (seed % 6 == 4)
            world_run(&again, machine, events, seed, features | WORLD_IS_SLOW);
        if (seed >= first + 2)
            continue;
        world_run(&again, machine, events, seed, features);
        cr_assert_eq(again.digest, world.digest, "seed %lu gave two outcomes", (unsigned long)seed);
    }
    for (enum world_outcome o = 0; n > 1 && o < WORLD_OUTCOMES; o++) {
        cr_log_info("outcome %d: %u times", o, seen[o]);
        cr_expect(seen[o] || !outcome_is_expected(o, features), "no step reached outcome %d", o);
    }
}

static const char *const intel_events[] = {COMMON_EVENTS,
                                           "ref-cycles",
                                           "cpu/l1d-pending/",
                                           "cpu/stalls-l1d-pending/",
                                           "L1-dcache-loads",
                                           "cpu/event=0xb7,umask=1,offcore_rsp=1/",
                                           "cpu/event=0xb7,umask=1,offcore_rsp=2/",
                                           "cpu/event=0xbb,umask=1,offcore_rsp=3/",
                                           "{cpu/slots/,cpu/topdown-retiring/}",
                                           "imc/cas_count_read/",
                                           "power/energy-pkg/",
                                           NULL};

Test(property, intel_server)
{
    check_machine("intel-server", intel_events, 20000, 0);
}

Test(property, amd_zen)
{
    static const char *const events[] = {
        COMMON_EVENTS,       "cpu/retired-flops/", "cpu/event=3,umask=1/",
        "amd_l3/l3-misses/", "msr/tsc/",           NULL};

    check_machine("amd-zen", events, 20000, 0);
}

Test(property, hybrid)
{
    static const char *const events[] = {COMMON_EVENTS, NULL};

    check_machine("hybrid", events, 20000, 0);
}

Test(property, arm_server)
{
    static const char *const events[] = {COMMON_EVENTS, "armv8_pmuv3/event=0x16,long=1/",
                                         "mem:0x4000:x", NULL};

    check_machine("arm-server", events, 20000, 0);
}

Test(property, cpus_256)
{
    static const char *const events[] = {COMMON_EVENTS, NULL};

    check_machine("cpus-256", events, 4000, 0);
}

/* The kernel counts every lease that has a watchpoint, so few of these events are watchpoints. */
static const char *const few_watchpoints[] = {
    "instructions", "cycles",       "cycles:u", "branches:k",  "r110",
    "r210",         "r310",         "r410",     "r510",        "r610",
    "r810",         "r910",         "ra10",     "{r110,r710}", "{cycles,instructions}",
    "page-faults",  "mem:0x1000:w", NULL};

Test(random, cgroups_on_intel_server)
{
    check_machine("intel-server", few_watchpoints, 15000, WORLD_HAS_CGROUPS);
}

Test(random, cgroups_on_hybrid)
{
    check_machine("hybrid", few_watchpoints, 10000, WORLD_HAS_CGROUPS);
}

Test(random, cgroups_on_arm_server)
{
    check_machine("arm-server", few_watchpoints, 15000, WORLD_HAS_CGROUPS);
}

Test(random, limited_users)
{
    check_machine("hybrid", few_watchpoints, 15000, WORLD_HAS_LIMITS);
}

Test(random, limited_users_with_cgroups)
{
    check_machine("amd-zen", few_watchpoints, 20000, WORLD_HAS_CGROUPS | WORLD_HAS_LIMITS);
}

Test(random, cpusets_on_hybrid)
{
    check_machine("hybrid", few_watchpoints, 10000, WORLD_HAS_CGROUPS | WORLD_HAS_CPUSETS);
}

Test(random, cpusets_of_limited_users)
{
    check_machine("arm-server", few_watchpoints, 20000,
                  WORLD_HAS_CGROUPS | WORLD_HAS_CPUSETS | WORLD_HAS_LIMITS);
}

Test(crashes, intel_server)
{
    check_machine("intel-server", intel_events, 6000, WORLD_HAS_CRASHES);
}

Test(crashes, hybrid)
{
    static const char *const events[] = {COMMON_EVENTS, NULL};

    check_machine("hybrid", events, 4000, WORLD_HAS_CRASHES);
}

Test(crashes, cgroups)
{
    check_machine("arm-server", few_watchpoints, 6000, WORLD_HAS_CRASHES | WORLD_HAS_CGROUPS);
}

Test(crashes, limited_users_with_cpusets)
{
    check_machine("amd-zen", few_watchpoints, 6000, WORLD_HAS_CRASHES | WORLD_EXTENSIONS);
}
