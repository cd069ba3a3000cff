/* SPDX-License-Identifier: MIT */
/*
 * Measuring a pool. The kernel publishes no number of counters, and CPUID knows nothing of errata,
 * hypervisors or the NMI watchdog. So the broker asks how large a group the kernel would accept,
 * and then tries how many pinned events really run.
 */
#include <errno.h>
#include <linux/hw_breakpoint.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/stake.h"

enum {
    COUNTERS_MAX = PMU_GROUP_MAX / 2, /* a PMU that takes this many is free-running */
    USER_ONLY = EXCLUDE_KERNEL | EXCLUDE_HV,
};

static struct encoding debug_filler(bool execute)
{
    return (struct encoding){
        .type = PERF_TYPE_BREAKPOINT,
        .bp_type = execute ? HW_BREAKPOINT_X : HW_BREAKPOINT_W,
        .config1 = 0x1000, /* below the lowest address that can be mapped */
        .config2 = execute ? sizeof(long) : 1,
        .exclude = USER_ONLY,
    };
}

/* Runs `n` fillers, and `last` after them unless it is NULL. */
static int probe_fillers(struct pmu *pmu, const struct encoding *filler, size_t n,
                         const struct encoding *last, int cpu)
{
    struct encoding events[COUNTERS_MAX + 1];

    for (size_t i = 0; i < n; i++)
        events[i] = *filler;
    if (last)
        events[n++] = *last;
    return n ? pmu->ops->probe(pmu, events, n, cpu) : 0;
}

bool debug_registers_are_split(struct pmu *pmu, int cpu)
{
    const struct encoding watch = debug_filler(false), execute = debug_filler(true);
    const int watches = probe_fillers(pmu, &watch, COUNTERS_MAX, NULL, cpu);

    return watches > 0 && probe_fillers(pmu, &watch, (size_t)watches, &execute, cpu) > watches;
}

/*
 * When an event leaves, the kernel neither refills its counter nor moves the others. On Arm that
 * can leave cycles on a general counter while their own is free, or split a pair, so that what the
 * plan has room for does not fit. Enabling a pinned group, even an empty one, has all placed anew.
 */
void pool_reshuffle(const struct pool *pool, int cpu)
{
    struct pmu *pmu = pool->broker->pmu;
    struct pmu_open open = {.encoding = &encoding_dummy,
                            .task = -1,
                            .cpu = cpu,
                            .leader = -1,
                            .flags = PMU_PINNED | PMU_DISABLED};

    if (pool->kind != POOL_CORE || list_is_empty(&pool->stakes) ||
        !cpuset_has(&pool->broker->usable_cpus, cpu))
        return;
    const int leader = pmu->ops->open(pmu, &open);
    if (leader < 0)
        return;
    open.encoding = &pool->kinds.filler;
    open.leader = leader;
    open.flags = PMU_DISABLED;
    const int sibling = pmu->ops->open(pmu, &open);
    if (sibling >= 0) {
        pmu->ops->enable(pmu, leader, true);
        pmu->ops->close(pmu, sibling, pool->kinds.filler.type);
    }
    pmu->ops->close(pmu, leader, encoding_dummy.type);
}

static int pool_probe(const struct pool *pool, size_t n, const struct encoding *last, int cpu)
{
    const int ran = probe_fillers(pool->broker->pmu, &pool->kinds.filler, n, last, cpu);
    bool may_have_displaced = false;

    list_each(stake, &pool->in_play, const struct stake, fold.link)
        may_have_displaced |=
            stake->is_open && !stake->bid.on_task && stake->bid.mode == BID_FLEXIBLE;
    if (may_have_displaced)
        pool_reshuffle(pool, cpu);
    return ran;
}

/*
 * Any event that can use every general-purpose counter, and no other, will do as a filler. None of
 * these codes has a fixed counter on any known PMU, so the one that fits most often is plain.
 */
static int pool_find_filler(struct pool *pool)
{
    static const uint64_t codes[] = {0xc5, 0x10, 0x01, 0x02, 0x00};
    struct pmu *pmu = pool->broker->pmu;
    struct kinds *kinds = &pool->kinds;
    struct encoding events[COUNTERS_MAX];

    kinds->gauge.counters = 0;
    for (size_t c = 0; c < COUNT_OF(codes) && (c < 3 || !kinds->gauge.counters); c++) {
        int refusal = 0;

        for (size_t i = 0; i < COUNTERS_MAX; i++)
            events[i] = (struct encoding){
                .type = pool->source->type,
                .config = codes[c],
                .exclude = pool->kind == POOL_CORE ? USER_ONLY | EXCLUDE_GUEST : 0,
            };
        const size_t n = pmu->ops->validate(pmu, events, COUNTERS_MAX, kinds->cpu, &refusal);
        if (n < COUNTERS_MAX && !errno_is_unsupported(refusal) && refusal != -ENOSPC)
            return refusal;
        if (n > kinds->gauge.counters) {
            kinds->gauge.counters = (unsigned)n;
            kinds->filler = events[0];
        }
    }
    return 0;
}

static int pool_count_counters(struct pool *pool)
{
    struct kinds *kinds = &pool->kinds;

    /* Even a disabled event would keep its owner from opening. */
    if (pool->kind == POOL_TRACE) {
        kinds->gauge.counters = 1;
        return 0;
    }
    if (pool->kind == POOL_DEBUG) {
        kinds->filler = debug_filler(pool == pool->broker->execute_pool);
    } else {
        const int error = pool_find_filler(pool);

        if (error || (kinds->gauge.counters > 0 && kinds->gauge.counters < COUNTERS_MAX))
            return error;
        if (!kinds->gauge.counters) {
            /* It takes only events of its own choosing, as free-running counters do. */
            kinds->gauge.counters = COUNTERS_MAX;
            return 0;
        }
    }
    /* This driver checks no group, so only running tells. */
    const int ran = pool_probe(pool, COUNTERS_MAX, NULL, kinds->cpu);
    kinds->gauge.counters = ran > 0 ? (unsigned)ran : 0;
    return ran < 0 && !errno_is_unsupported(ran) ? ran : 0;
}

static void pool_find_cycles(struct pool *pool)
{
    uint16_t kind;
    bool bound;

    pool->cycles = (struct encoding){
        .type = PERF_TYPE_HARDWARE,
        .config =
            PERF_COUNT_HW_CPU_CYCLES | (pool->is_hybrid ? (uint64_t)pool->source->type << 32 : 0),
        .exclude = USER_ONLY | EXCLUDE_GUEST,
    };
    if (kinds_take(&pool->kinds, &pool->cycles, NULL, &kind, &bound) == 0 && kind != KIND_PLAIN)
        load_add_kind(&pool->cycles_load, kind);
}

/* Our own pins that have their counters on a CPU while the broker is there, each once. */
static struct load pool_running_pins(struct pool *pool, int cpu)
{
    const uint64_t epoch = ++pool->broker->epoch;
    struct load load = {0};

    list_each(stake, &pool->in_play, struct stake, fold.link) {
        const bool is_here =
            bid_is_cpu_wide(&stake->bid) || (stake->cgroup && stake->cgroup->has_broker);
        const struct place *place = is_here ? stake_find_place(stake, cpu) : NULL;

        for (size_t s = 0; place && s < stake->n_strands; s++) {
            struct kgroup *group = place->taps[s].member->group;

            if (!group || !(group->spec.pinned || group->spec.by_open) || group->epoch == epoch)
                continue;
            kgroup_read(group, epoch);
            if (group->leader_on && !group->unreadable)
                load_add(&load, &stake->bid.claims[s].load);
        }
    }
    return load;
}

static bool pool_measure_cpu(struct pool *pool, int cpu)
{
    struct gauge *gauge = &pool->kinds.gauge;
    struct load load = pool_running_pins(pool, cpu);
    const int ran = pool_probe(pool, gauge->counters, NULL, cpu);
    const bool cycles_were_taken = cpuset_has(&pool->cycles_taken, cpu);
    bool cycles_are_taken = cycles_were_taken;

    if (ran < 0)
        return false;
    struct load full = load;
    load_add_plain(&full, load_spare(&load, gauge));
    if (load_size(&pool->cycles_load) && load_fits_with(&full, &pool->cycles_load, gauge))
        cycles_are_taken = pool_probe(pool, (size_t)ran, &pool->cycles, cpu) == ran;
    if (cycles_are_taken)
        load_add(&load, &pool->cycles_load);

    const unsigned expected = load_spare(&load, gauge);
    const uint8_t outside = (uint8_t)(expected > (unsigned)ran ? expected - (unsigned)ran : 0);
    if (outside == pool->outside[cpu] && cycles_are_taken == cycles_were_taken)
        return false;
    pool_invalidate(pool);
    pool->outside[cpu] = outside;
    (cycles_are_taken ? cpuset_add : cpuset_remove)(&pool->cycles_taken, cpu);
    return true;
}

static bool pool_can_be_probed(const struct pool *pool)
{
    return pool->measured && !pool->overridden && pool->kind != POOL_TRACE &&
           pool->kinds.gauge.counters < COUNTERS_MAX;
}

/* The CPU that we are on costs nothing to look at. */
static int pool_nearest_cpu(const struct pool *pool, const struct cpuset *among)
{
    struct pmu *pmu = pool->broker->pmu;
    const int here = pmu->ops->current_cpu(pmu);
    struct cpuset cpus = *among;

    cpuset_intersect(&cpus, &pool->broker->usable_cpus);
    return cpuset_has(&cpus, here) ? here : cpuset_next(&cpus, -1);
}

/* Takes one CPU for all. Where that is wrong, a refusal or a loss has the others looked at. */
static void pool_measure_sample(struct pool *pool)
{
    const int sample = pool_nearest_cpu(pool, &pool->market.cpus);

    if (sample < 0 || !pool_can_be_probed(pool) || !pool_measure_cpu(pool, sample))
        return;
    cpuset_each(cpu, &pool->market.cpus)
        pool->outside[cpu] = pool->outside[sample];
    pool->cycles_taken =
        cpuset_has(&pool->cycles_taken, sample) ? pool->market.cpus : (struct cpuset){0};
}

int pool_measure(struct pool *pool, struct fault *fault)
{
    struct pmu *pmu = pool->broker->pmu;

    if (pool->measured || pool->kinds.cpu < 0)
        return 0;
    const int error = pool_count_counters(pool);
    if (error)
        return fault_explain_open(error, fault);
    if (pool->kind == POOL_CORE)
        pool_find_cycles(pool);
    pool->measured = true;
    pool->watchdog = pool->kind == POOL_CORE && pmu->ops->watchdog_is_on(pmu);
    pool_invalidate(pool);
    pool_measure_sample(pool);
    return 0;
}

void pool_check_watchdog(struct pool *pool)
{
    struct pmu *pmu = pool->broker->pmu;

    if (pool->kind != POOL_CORE || !pool->measured ||
        pool->watchdog == pmu->ops->watchdog_is_on(pmu))
        return;
    pool->watchdog = !pool->watchdog;
    log_info("the NMI watchdog is now %s", pool->watchdog ? "on" : "off");
    pool_remeasure(pool, &pool->market.cpus);
}

bool pool_remeasure(struct pool *pool, const struct cpuset *cpus)
{
    struct cpuset tour = *cpus;
    bool changed = false;

    if (!pool_can_be_probed(pool))
        return false;
    /* Nothing tells how many debug registers there are, beyond how many could once be had. */
    if (pool->kind == POOL_DEBUG) {
        const int ran = pool_probe(pool, COUNTERS_MAX, NULL, pool->kinds.cpu);

        changed = ran > (int)pool->kinds.gauge.counters;
        if (changed) {
            pool_invalidate(pool);
            pool->kinds.gauge.counters = (unsigned)ran;
        }
    }
    cpuset_intersect(&tour, &pool->market.cpus);
    cpuset_intersect(&tour, &pool->broker->usable_cpus);
    cpuset_each(cpu, &tour)
        changed |= pool_measure_cpu(pool, cpu);
    cpuset_subtract(&pool->suspect, cpus);
    return changed;
}

void pool_outside_cpus(const struct pool *pool, struct cpuset *cpus)
{
    *cpus = pool->cycles_taken;
    cpuset_each(cpu, &pool->market.cpus)
        if (pool->outside[cpu])
            cpuset_add(cpus, cpu);
}

static bool pool_cpu_has_room(struct pool *pool, int cpu, unsigned spare)
{
    struct load load = pool_running_pins(pool, cpu);

    load_add_plain(&load, pool->outside[cpu]);
    if (cpuset_has(&pool->cycles_taken, cpu))
        load_add(&load, &pool->cycles_load);
    const unsigned free = load_spare(&load, &pool->kinds.gauge);
    const unsigned needed = free > spare ? free - spare : 0;
    const int ran = pool_probe(pool, needed, NULL, cpu);

    return ran < 0 || (unsigned)ran == needed;
}

/*
 * The probe is no larger than the grant will be, so it displaces nothing that the grant would not.
 * A CPU-wide pin proves itself when it is opened, but by then it could have pushed out a task's.
 * A task pin is tried on one CPU only: visiting hundreds would cost more than a rare outsider does.
 */
bool pool_check_live(struct pool *pool, const struct stake *stake, unsigned spare)
{
    struct cpuset cpus = stake->bid.cpus;

    if (stake->bid.mode == BID_FLEXIBLE || pool->kind != POOL_CORE || !pool_can_be_probed(pool))
        return true;
    if (!bid_is_cpu_wide(&stake->bid) || stake->bid.mode == BID_HOLD) {
        const int cpu = pool_nearest_cpu(pool, &cpus);

        return cpu < 0 || pool_cpu_has_room(pool, cpu, spare);
    }
    cpuset_each(cpu, &cpus)
        if (pool->has_task_pins && !pool_cpu_has_room(pool, cpu, spare))
            return false;
    return true;
}
