/* SPDX-License-Identifier: MIT */
#include "daemon/pool/outsiders.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/events/core_type.h"
#include "daemon/pool/probe.h"
#include "daemon/pool/topdown.h"

/* Marks the constraints and registers to probe: those that leases want, or all in an idle pool. */
static struct load pool_what_to_probe(const struct pool *pool, int cpu)
{
    const struct counter_model *model = &pool->constraints.model;
    struct load to_probe = {.taken = pool->outside[cpu]};

    to_probe.taken.events[pool->cycles_constraint] = 1;
    for (unsigned k = 0; k < model->n_constraints; k++)
        if (pool->input.pad_constraints >> k & 1)
            to_probe.taken.events[k] |= 1;
    if (list_is_empty(&pool->entries))
        memset(&to_probe.taken, 1, sizeof to_probe.taken);
    list_each(entry, &pool->visible, const struct pool_entry, dedup.link) {
        for (size_t g = 0; g < entry->set.demand.n_groups; g++) {
            const struct load *load = &entry->set.demand.groups[g].load;

            for (unsigned k = 0; k < model->n_constraints; k++)
                to_probe.taken.events[k] |= load->events[k];
            for (unsigned v = 0; v < load->n_values && v < LOAD_VALUES_MAX; v++)
                to_probe.taken.registers[load->value_sets[v]] = 1;
        }
    }
    return to_probe;
}

/*
 * While one of the broker's pins could be on a fixed counter, no probe tells whether an outsider
 * has that counter or a general one. The earlier finding is then kept, unless more events ran than
 * it allows.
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

/* Adds an outsider's event, in place of a less constrained one if that explains the probes. */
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
    const struct taken to_probe = pool_what_to_probe(pool, cpu).taken;
    struct load load = pool_running_pins(pool, cpu);
    const int ran = pool_probe_copies(pool, pool_runnable_probe_event(pool), model->counters, cpu);
    int error = 0;

    if (ran < 0)
        return ran;
    load_keep_known(&load, pool, cpu, (unsigned)ran);
    while (load_spare(&load, model) > (unsigned)ran)
        load.taken.events[UNCONSTRAINED]++;
    for (unsigned s = model->n_sets; !error && s-- > 0;)
        for (unsigned c = 1; !error && c < model->n_constraints; c++)
            if (to_probe.events[c] && model->constraints[c].counters == model->sets[s].counters &&
                !model->constraints[c].paired)
                error = pool_find_on_counters(pool, cpu, c, &load);
    for (unsigned r = 0; !error && r < model->n_register_sets; r++)
        if (to_probe.registers[r])
            error = pool_find_on_registers(pool, cpu, r, &load);
    /*
     * The SMT erratum also keeps half the counters from a probe. pool.c reserves that half already,
     * so it is not put down to outsiders.
     */
    if (pool->source->has_smt_erratum && load.taken.events[UNCONSTRAINED] >= model->counters / 2)
        load.taken.events[UNCONSTRAINED] -= (uint8_t)(model->counters / 2);
    *taken = load.taken;
    return error;
}

/*
 * Assumes that the NMI watchdog is the only outsider on a CPU outside the broker's cpuset. A probe
 * there would have to be CPU-wide, and could displace a task's pin.
 */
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
    pool_note_change(pool);
    pool->outside[cpu] = taken;
    return true;
}

/* Returns a generic hardware event, encoded for this pool's PMU. */
static struct encoding pool_generic_event(const struct pool *pool, uint64_t config)
{
    return core_type_bind(
        pool->context->catalog, pool->source,
        (struct encoding){.config = config, .exclude = pool->constraints.probe_event.exclude});
}

/* Returns the event's constraint, which is UNCONSTRAINED if the PMU lacks the event. */
static unsigned pool_learn_generic(struct pool *pool, uint64_t config)
{
    const struct encoding event = pool_generic_event(pool, config);
    struct load load;

    if (constraints_learn(&pool->constraints, &event, &load) < 0)
        return UNCONSTRAINED;
    return load_constraint(&load);
}

void pool_learn_fixed_counters(struct pool *pool)
{
    struct encoding slots;
    struct load load;

    if (pool->kind != POOL_CORE)
        return;
    pool_learn_generic(pool, PERF_COUNT_HW_INSTRUCTIONS);
    pool_learn_generic(pool, PERF_COUNT_HW_REF_CPU_CYCLES);
    if (topdown_find_leader(pool, &pool->constraints.probe_event, &slots))
        constraints_learn(&pool->constraints, &slots, &load);
}

void pool_learn_pads(struct pool *pool)
{
    static const uint64_t configs[] = {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS,
                                       PERF_COUNT_HW_REF_CPU_CYCLES};

    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        const unsigned constraint = pool_learn_generic(pool, configs[c]);

        if (pool->constraints.model.constraints[constraint].paired)
            continue;
        pool->pads[constraint] = pool_generic_event(pool, configs[c]);
        pool->input.pad_constraints |= (uint16_t)(1U << constraint);
    }
    pool->pads[UNCONSTRAINED] = pool->constraints.probe_event;
    pool->input.pad_constraints |= 1U << UNCONSTRAINED;
}

void pool_find_first_outsiders(struct pool *pool)
{
    struct pmu *pmu = pool->context->backend->pmu;
    const int first = pool_nearest_cpu(pool, &pool->input.cpus);

    if (pool->kind == POOL_CORE) {
        pool->cycles_constraint = pool_learn_generic(pool, PERF_COUNT_HW_CPU_CYCLES);
        pool->watchdog = pmu->ops->watchdog_is_on(pmu);
    }
    if (first < 0 || !pool_can_be_probed(pool))
        return;
    /* With the boot option nmi_watchdog=r300, the watchdog uses another fixed counter. */
    if (!pool_measure_cpu(pool, first) && pool->watchdog) {
        pool_learn_fixed_counters(pool);
        pool_measure_cpu(pool, first);
    }
    cpuset_each(cpu, &pool->input.cpus)
        pool->outside[cpu] = pool->outside[first];
}

void pool_check_watchdog(struct pool *pool)
{
    struct pmu *pmu = pool->context->backend->pmu;

    if (pool->kind != POOL_CORE || !pool->measured ||
        pool->watchdog == pmu->ops->watchdog_is_on(pmu))
        return;
    pool->watchdog = !pool->watchdog;
    pool_note_change(pool);
    log_info("the NMI watchdog is now %s", pool->watchdog ? "on" : "off");
    pool_remeasure(pool, &pool->input.cpus);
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
    struct cpuset probed = *cpus;
    bool changed = false;

    if (!pool_can_be_probed(pool))
        return false;
    /* The kernel does not say how many debug registers exist, so the most ever seen is used. */
    if (pool->kind == POOL_DEBUG) {
        const int ran = pool_count_running(pool);

        changed = ran > (int)pool->constraints.model.counters;
        if (changed) {
            pool_invalidate(pool);
            pool_note_change(pool);
            counter_model_init(&pool->constraints.model, (unsigned)ran);
        }
    }
    cpuset_intersect(&probed, &pool->input.cpus);
    cpuset_intersect(&probed, &pool->context->backend->usable_cpus);
    cpuset_each(cpu, &probed)
        changed |= pool_measure_cpu(pool, cpu);
    cpuset_subtract(&pool->suspect_cpus, cpus);
    return changed;
}
