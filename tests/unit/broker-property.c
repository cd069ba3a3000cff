/* SPDX-License-Identifier: MIT */
/*
 * Random grants, exits, forks, preemptions and faults on every simulated machine. Even seeds have
 * no faults, and there a pin must never lose time; a third of those are run again with calls that
 * take time. PROPERTY_STEPS sets the steps for each machine, and PROPERTY_SEED runs one seed.
 * PROPERTY_DIGESTS=1 prints a hash of each seed's decisions and counts, to compare two builds.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/world.h"

enum {
    STEPS_PER_SEED = 500,
};

#define COMMON_EVENTS                                                                              \
    "instructions", "cycles", "cycles:u", "r110", "r210", "r310", "r410", "r510", "r610",          \
        "{r110,r710}", "{cycles,instructions}", "page-faults", "mem:0x1000:w", "mem:0x2000:w",     \
        "mem:0x3000:w"

static unsigned long setting(const char *name, unsigned long otherwise)
{
    const char *text = getenv(name);

    return text ? strtoul(text, NULL, 0) : otherwise;
}

static void world_live(struct world *world)
{
    while (world->step < STEPS_PER_SEED)
        world_step(world);
    while (world->n_outsiders)
        rig_withdraw(world->outsiders[--world->n_outsiders]);
    for (unsigned t = 0; t < WORLD_TENANTS; t++)
        rig_leave(world->tenants[t].user);
    world_require(world, sim_stats(rig.sim).handles == 0, "events outlived their clients");
    world_require(world, broker_deadline(rig.broker) == NEVER, "an idle broker would wake");
    rig_stop();
}

static void machine_keeps_its_promises(const char *machine, const char *const *events,
                                       unsigned steps)
{
    const uint64_t first = setting("PROPERTY_SEED", 0);
    const uint64_t n =
        getenv("PROPERTY_SEED") ? 1 : setting("PROPERTY_STEPS", steps) / STEPS_PER_SEED;
    struct world_estimate seen = {0};
    struct world world, again;

    for (uint64_t seed = first; seed < first + n; seed++) {
        world_start(&world, machine, events, seed);
        world_live(&world);
        if (getenv("PROPERTY_DIGESTS"))
            printf("%s %lu %016lx\n", machine, (unsigned long)seed, (unsigned long)world.digest);
        seen.grants += world.seen.grants;
        seen.refusals += world.seen.refusals;
        seen.queued += world.seen.queued;
        seen.preemptions += world.seen.preemptions;
        seen.exact += world.seen.exact;
        seen.scaled += world.seen.scaled;
        seen.partial += world.seen.partial;
        seen.deduplicated += world.seen.deduplicated;
        if (seed % 6 == 4) {
            world_start(&again, machine, events, seed);
            world_slow_down(&again);
            world_live(&again);
        }
        if (seed >= first + 2)
            continue;
        world_start(&again, machine, events, seed);
        world_live(&again);
        cr_assert_eq(again.digest, world.digest, "seed %lu gave two outcomes", (unsigned long)seed);
    }
    cr_assert(n == 1 || (seen.grants && seen.refusals && seen.queued && seen.preemptions &&
                         seen.exact && seen.scaled && seen.partial && seen.deduplicated),
              "the steps never reached some outcome");
}

Test(property, intel_server)
{
    static const char *const events[] = {COMMON_EVENTS,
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

    machine_keeps_its_promises("intel-server", events, 20000);
}

Test(property, amd_zen)
{
    static const char *const events[] = {
        COMMON_EVENTS,       "cpu/retired-flops/", "cpu/event=3,umask=1/",
        "amd_l3/l3-misses/", "msr/tsc/",           NULL};

    machine_keeps_its_promises("amd-zen", events, 20000);
}

Test(property, hybrid)
{
    static const char *const events[] = {COMMON_EVENTS, NULL};

    machine_keeps_its_promises("hybrid", events, 20000);
}

Test(property, arm_server)
{
    static const char *const events[] = {COMMON_EVENTS, "armv8_pmuv3/event=0x16,long=1/",
                                         "mem:0x4000:x", NULL};

    machine_keeps_its_promises("arm-server", events, 20000);
}

Test(property, cpus_256)
{
    static const char *const events[] = {COMMON_EVENTS, NULL};

    machine_keeps_its_promises("cpus-256", events, 4000);
}
