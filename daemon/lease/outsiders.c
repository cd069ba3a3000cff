/* SPDX-License-Identifier: MIT */
/*
 * Finding what outsiders have pinned, the NMI watchdog among them.
 *
 * The broker pins events for an instant and sees how many run. It explains each shortfall by
 * events of the widest constraint that could cause it.
 */
#include <errno.h>
#include <limits.h>

#include "daemon/base/log.h"
#include "daemon/events/core_type.h"
#include "daemon/events/source.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/stake.h"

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
    open.encoding = &pool->constraints.filler;
    open.leader = leader;
    open.flags = PMU_DISABLED;
    const int sibling = pmu->ops->open(pmu, &open);
    if (sibling >= 0) {
        pmu->ops->enable(pmu, leader, true);
        pmu->ops->close(pmu, sibling, pool->constraints.filler.type);
    }
    pmu->ops->close(pmu, leader, encoding_dummy.type);
}

/* The kernel does not by itself bring back the flexible events that a probe has displaced. */
static void pool_end_probes(const struct pool *pool, int cpu)
{
    bool may_have_displaced = false;

    list_each(stake, &pool->in_play, const struct stake, fold.link)
        may_have_displaced |=
            stake->is_open && !stake->bid.on_task && stake->bid.mode == BID_FLEXIBLE;
    if (may_have_displaced)
        pool_reshuffle(pool, cpu);
}

static int pool_probe_copies(struct pool *pool, const struct encoding *event, size_t n, int cpu)
{
    struct trial trial = {.n = 0};

    trial_add(&trial, event, n);
    return constraints_probe(&pool->constraints, &trial, cpu);
}

/* A made-up code can make an uncore driver write to a register that does not exist. */
static const struct encoding *pool_runnable_filler(const struct pool *pool)
{
    const struct known_event *example = &pool->constraints.examples[UNCONSTRAINED];

    if (pool->runs_fillers)
        return &pool->constraints.filler;
    return load_size(&example->load) && !example->load.n_values ? &example->encoding : NULL;
}

static bool pool_can_be_probed(const struct pool *pool)
{
    return pool->measured && !pool->overridden && pool_runnable_filler(pool) &&
           pool->constraints.model.counters < POOL_COUNTERS_MAX;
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
    load.filter = 0;
    return load;
}

/* The constraints and registers to look at: those that leases want, or all if there is no lease. */
static struct load pool_interests(const struct pool *pool, int cpu)
{
    const struct counter_model *model = &pool->constraints.model;
    struct load interests = {.taken = pool->outside[cpu]};

    interests.taken.events[pool->cycles_constraint] = 1;
    if (list_is_empty(&pool->stakes))
        memset(&interests.taken, 1, sizeof interests.taken);
    list_each(stake, &pool->in_play, const struct stake, fold.link) {
        for (size_t c = 0; c < stake->bid.n_claims; c++) {
            const struct load *load = &stake->bid.claims[c].load;

            for (unsigned k = 0; k < model->n_constraints; k++)
                interests.taken.events[k] |= load->events[k];
            for (unsigned v = 0; v < load->n_values && v < LOAD_VALUES_MAX; v++)
                interests.taken.registers[load->value_sets[v]] = 1;
        }
    }
    return interests;
}

/*
 * While one of our pins could be on a fixed counter, no probe tells whether an outsider has that
 * counter or a general one. What was known before then stands, unless more events ran than it
 * allows.
 */
static void load_keep_known(struct load *load, const struct pool *pool, int cpu, unsigned ran)
{
    const struct counter_model *model = &pool->constraints.model;

    for (unsigned c = 1; c < model->n_constraints; c++) {
        const unsigned spare = load_spare(load, model);

        if (!pool->outside[cpu].events[c] && !(pool->watchdog && c == pool->cycles_constraint))
            continue;
        load->taken.events[c] = 1;
        if (!(model->constraints[c].counters & FIXED_COUNTERS) || !load_fits(load, model) ||
            load_spare(load, model) == spare || load_spare(load, model) < ran)
            load->taken.events[c] = 0;
    }
}

/* Adds an outsider's event, in place of a less constrained one if the probes leave room for one. */
static void load_take(struct load *load, unsigned constraint, const struct counter_model *model)
{
    const struct load before = *load;
    const uint64_t counters = model->constraints[constraint].counters;

    load->taken.events[constraint]++;
    if (load_fits(load, model) && load_spare(load, model) == load_spare(&before, model))
        return;
    for (unsigned c = 0; c < model->n_constraints; c++) {
        if (c != constraint && load->taken.events[c] &&
            !(counters & ~model->constraints[c].counters)) {
            load->taken.events[c]--;
            return;
        }
    }
}

static int pool_find_on_counters(struct pool *pool, int cpu, unsigned constraint, struct load *load)
{
    const struct counter_model *model = &pool->constraints.model;
    const struct known_event *example = &pool->constraints.examples[constraint];
    const int ran = pool_probe_copies(pool, &example->encoding,
                                      load_spare_for(load, &example->load, model), cpu);

    while (ran >= 0 && load_spare_for(load, &example->load, model) > (unsigned)ran)
        load_take(load, constraint, model);
    return ran < 0 ? ran : 0;
}

static int pool_find_on_registers(struct pool *pool, int cpu, unsigned set, struct load *load)
{
    const struct known_event *examples = pool->constraints.register_examples[set];
    const struct counter_model *model = &pool->constraints.model;
    struct trial trial = {.n = 0};
    struct load all = *load;

    while (trial.n < model->registers[set] &&
           load_fits_with(&all, &examples[trial.n].load, model)) {
        load_add(&all, &examples[trial.n].load);
        trial_add(&trial, &examples[trial.n].encoding, 1);
    }
    const int ran = constraints_probe(&pool->constraints, &trial, cpu);
    if (ran >= 0 && (size_t)ran < trial.n)
        load->taken.registers[set] = (uint8_t)(trial.n - (size_t)ran);
    return ran < 0 ? ran : 0;
}

static int pool_find_outsiders(struct pool *pool, int cpu, struct taken *taken)
{
    const struct counter_model *model = &pool->constraints.model;
    const struct taken interests = pool_interests(pool, cpu).taken;
    struct load load = pool_running_pins(pool, cpu);
    const int ran = pool_probe_copies(pool, pool_runnable_filler(pool), model->counters, cpu);
    int error = 0;

    if (ran < 0)
        return ran;
    load_keep_known(&load, pool, cpu, (unsigned)ran);
    while (load_spare(&load, model) > (unsigned)ran)
        load.taken.events[UNCONSTRAINED]++;
    for (unsigned s = model->n_sets; !error && s-- > 0;)
        for (unsigned c = 1; !error && c < model->n_constraints; c++)
            if (interests.events[c] && model->constraints[c].counters == model->sets[s].counters &&
                !model->constraints[c].paired)
                error = pool_find_on_counters(pool, cpu, c, &load);
    for (unsigned r = 0; !error && r < model->n_register_sets; r++)
        if (interests.registers[r])
            error = pool_find_on_registers(pool, cpu, r, &load);
    /* A probe meets the half that the SMT erratum takes, which the market leaves out already. */
    if (pool->source->has_smt_erratum && load.taken.events[UNCONSTRAINED] >= model->counters / 2)
        load.taken.events[UNCONSTRAINED] -= (uint8_t)(model->counters / 2);
    *taken = load.taken;
    return error;
}

/* A probe from another CPU would have to be CPU-wide, and could then push out a task's pin. */
static struct taken pool_presume_outsiders(struct pool *pool, int cpu)
{
    struct taken taken = {0};

    if (!pool->has_warned_of_cpuset)
        log_warning("CPU %d is outside the broker's cpuset, so of the outsiders on %s there only "
                    "the NMI watchdog is allowed for; let the broker run on every CPU",
                    cpu, pool->name);
    pool->has_warned_of_cpuset = true;
    taken.events[pool->cycles_constraint] = pool->watchdog;
    return taken;
}

static bool pool_measure_cpu(struct pool *pool, int cpu)
{
    struct taken taken;
    const int error = pool_find_outsiders(pool, cpu, &taken);

    if (error == -EXDEV)
        taken = pool_presume_outsiders(pool, cpu);
    else
        pool_end_probes(pool, cpu);
    if ((error && error != -EXDEV) || memcmp(&taken, &pool->outside[cpu], sizeof taken) == 0)
        return false;
    pool_invalidate(pool);
    pool->outside[cpu] = taken;
    return true;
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

/* Returns its constraint, which is UNCONSTRAINED if the PMU lacks the event. */
static unsigned pool_learn_generic(struct pool *pool, uint64_t config)
{
    const struct encoding event = core_type_bind(
        pool->broker->catalog, pool->source,
        (struct encoding){.config = config, .exclude = pool->constraints.filler.exclude});
    unsigned constraint = CONSTRAINTS_MAX - 1;
    struct load load;

    if (constraints_learn(&pool->constraints, &event, &load) < 0)
        return UNCONSTRAINED;
    while (!load.events[constraint])
        constraint--;
    return constraint;
}

void pool_learn_fixed_counters(struct pool *pool)
{
    const struct alias *alias = source_find_alias(pool->source, "slots");
    struct load load;

    if (pool->kind != POOL_CORE)
        return;
    pool_learn_generic(pool, PERF_COUNT_HW_INSTRUCTIONS);
    pool_learn_generic(pool, PERF_COUNT_HW_REF_CPU_CYCLES);
    if (alias) {
        struct encoding slots = source_encode_alias(pool->source, alias);

        slots.exclude = pool->constraints.filler.exclude;
        constraints_learn(&pool->constraints, &slots, &load);
    }
}

/* Takes one CPU for all. Where that is wrong, a refusal or a loss has the others looked at. */
void pool_find_first_outsiders(struct pool *pool)
{
    struct pmu *pmu = pool->broker->pmu;
    const int sample = pool_nearest_cpu(pool, &pool->market.cpus);

    if (pool->kind == POOL_CORE) {
        pool->cycles_constraint = pool_learn_generic(pool, PERF_COUNT_HW_CPU_CYCLES);
        pool->watchdog = pmu->ops->watchdog_is_on(pmu);
    }
    if (sample < 0 || !pool_can_be_probed(pool))
        return;
    /* With nmi_watchdog=r300 on its command line, the kernel gives it another fixed counter. */
    if (!pool_measure_cpu(pool, sample) && pool->watchdog) {
        pool_learn_fixed_counters(pool);
        pool_measure_cpu(pool, sample);
    }
    cpuset_each(cpu, &pool->market.cpus)
        pool->outside[cpu] = pool->outside[sample];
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

int pool_find_watchdog(const struct pool *pool, const struct taken *taken)
{
    const struct counter_model *model = &pool->constraints.model;

    if (!pool->watchdog)
        return -1;
    if (taken->events[pool->cycles_constraint])
        return (int)pool->cycles_constraint;
    for (unsigned c = model->n_constraints; c-- > 0;)
        if (taken->events[c] &&
            (c == UNCONSTRAINED || model->constraints[c].counters & FIXED_COUNTERS))
            return (int)c;
    return -1;
}

bool pool_remeasure(struct pool *pool, const struct cpuset *cpus)
{
    struct cpuset tour = *cpus;
    bool changed = false;

    if (!pool_can_be_probed(pool))
        return false;
    /* Nothing tells how many debug registers there are, beyond how many could once be had. */
    if (pool->kind == POOL_DEBUG) {
        const int ran = pool_count_running(pool);

        changed = ran > (int)pool->constraints.model.counters;
        if (changed) {
            pool_invalidate(pool);
            counter_model_init(&pool->constraints.model, (unsigned)ran);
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
    *cpus = (struct cpuset){0};
    cpuset_each(cpu, &pool->market.cpus)
        if (memcmp(&pool->outside[cpu], &(struct taken){0}, sizeof(struct taken)) != 0)
            cpuset_add(cpus, cpu);
}

/* Adds those of a stake's events that take a counter, without their branch filters. */
static void trial_add_stake(struct trial *trial, struct load *load, const struct stake *stake)
{
    for (size_t s = 0; s < stake->n_strands; s++) {
        const struct strand *strand = &stake->strands[s];

        load_add(load, &stake->bid.claims[s].load);
        for (size_t e = 0; e < strand->n_events; e++) {
            struct encoding event = strand->encodings[e];

            event.branches = 0;
            trial_add(trial, &event, strand->on_counter >> e & 1);
        }
    }
    load->filter = 0;
}

/*
 * Runs a stake's own events and those of `others` on a CPU, and fillers up to `spare` free
 * counters. It is no larger than the grant will be, so it displaces nothing that the grant would
 * not.
 */
static enum pin_trial pool_try_on(struct pool *pool, const struct stake *stake,
                                  const struct load *others, unsigned spare, int cpu)
{
    const struct counter_model *model = &pool->constraints.model;
    struct load load = pool_running_pins(pool, cpu);
    struct trial trial = {.n = 0};

    load.taken = pool->outside[cpu];
    trial_add_stake(&trial, &load, stake);
    if (others) {
        trial_add_load(&trial, &pool->constraints, others, &load);
        load_add(&load, others);
        load.filter = 0;
    }
    /* Pins that are about to be preempted, or that the stake will share, are in the way. */
    if (!load_fits(&load, model))
        return TRIAL_DOUBTFUL;
    const size_t needed = trial.n;
    if (load_spare(&load, model) > spare)
        trial_add(&trial, &pool->constraints.filler, load_spare(&load, model) - spare);

    const int ran = constraints_probe(&pool->constraints, &trial, cpu);
    if (trial.n && ran != -EXDEV)
        pool_end_probes(pool, cpu);
    if (ran < 0 || (size_t)ran == trial.n)
        return TRIAL_PASSED;
    return (size_t)ran < needed ? TRIAL_FAILED : TRIAL_DOUBTFUL;
}

static enum pin_trial pool_try_beside_all(struct pool *pool, const struct stake *stake,
                                          const struct verdict *verdict, int cpu)
{
    enum pin_trial result = pool_try_on(pool, stake, NULL, verdict->spare, cpu);

    if (result == TRIAL_PASSED && verdict->n_nested > VERDICT_NESTED_MAX)
        return TRIAL_DOUBTFUL;
    for (size_t n = 0; result == TRIAL_PASSED && n < verdict->n_nested; n++)
        result = pool_try_on(pool, stake, &verdict->nested[n], UINT_MAX, cpu);
    return result;
}

/*
 * A CPU-wide pin proves itself when it is opened, but by then it could have pushed out a task's.
 * A task's pin is tried on one CPU only: visiting hundreds would cost more than a rare outsider
 * does.
 */
enum pin_trial pool_try_pin(struct pool *pool, const struct stake *stake,
                            const struct verdict *verdict, struct cpuset *where)
{
    enum pin_trial worst = TRIAL_PASSED;
    struct cpuset cpus = {0};

    *where = (struct cpuset){0};
    if (stake->bid.mode == BID_FLEXIBLE || pool->kind != POOL_CORE || !pool_can_be_probed(pool))
        return TRIAL_PASSED;
    if (!bid_is_cpu_wide(&stake->bid) || stake->bid.mode == BID_HOLD) {
        const int cpu = pool_nearest_cpu(pool, &stake->bid.cpus);

        if (cpu >= 0)
            cpuset_add(&cpus, cpu);
    } else if (pool->has_task_pins) {
        cpus = stake->bid.cpus;
    }
    cpuset_each(cpu, &cpus) {
        const enum pin_trial result = pool_try_beside_all(pool, stake, verdict, cpu);

        if (result != TRIAL_PASSED)
            cpuset_add(where, cpu);
        worst = result > worst ? result : worst;
    }
    return worst;
}
