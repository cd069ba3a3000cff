/* SPDX-License-Identifier: MIT */
#include "daemon/sim/constraint.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>

#include "daemon/base/table.h"

enum {
    SOFTWARE_EVENTS = 12,
    KERNEL_SHARE = 8, /* one event in this many happens in the kernel */
};

static uint64_t rate_from_encoding(uint64_t config, uint64_t config1, uint64_t most)
{
    const uint64_t words[] = {config, config1};

    return 1 + (table_key(words, sizeof words) >> 16) % most;
}

static uint64_t rate_filter(uint64_t rate, unsigned exclude)
{
    const uint64_t kernel = rate / KERNEL_SHARE;

    return (exclude & EXCLUDE_USER ? 0 : rate - kernel) + (exclude & EXCLUDE_KERNEL ? 0 : kernel);
}

static int constraint_find_software(struct event_constraint *constraint,
                                    const struct encoding *encoding)
{
    constraint->is_clock =
        encoding->config == PERF_COUNT_SW_CPU_CLOCK || encoding->config == PERF_COUNT_SW_TASK_CLOCK;
    if (encoding->config != PERF_COUNT_SW_DUMMY && encoding->config != PERF_COUNT_SW_BPF_OUTPUT)
        constraint->rate =
            rate_filter(rate_from_encoding(encoding->config, 0, 4), encoding->exclude);
    return encoding->config < SOFTWARE_EVENTS ? 0 : -ENOENT;
}

static int constraint_find_breakpoint(struct event_constraint *constraint,
                                      const struct machine *machine,
                                      const struct encoding *encoding)
{
    const bool execute = encoding->bp_type == HW_BREAKPOINT_X;
    const uint64_t length = encoding->config2;

    if (!encoding->bp_type || encoding->bp_type > HW_BREAKPOINT_X || !length || length > 8 ||
        (length & (length - 1)) || (!execute && encoding->config1 % length))
        return -EINVAL;
    constraint->is_breakpoint = true;
    constraint->slot_type = execute && machine->breakpoints ? SLOT_INSTRUCTION : SLOT_DATA;
    constraint->rate =
        rate_filter(rate_from_encoding(encoding->bp_type, encoding->config1, 4), encoding->exclude);
    return 0;
}

static bool encoding_is_generic(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_HARDWARE || encoding->type == PERF_TYPE_HW_CACHE;
}

static const struct pmu_model *machine_find_pmu(const struct machine *machine,
                                                const struct encoding *encoding, int cpu)
{
    const bool generic = encoding_is_generic(encoding);
    const uint64_t named = generic ? encoding->config >> 32 : encoding->type;
    const uint64_t type = named ? named : PERF_TYPE_RAW;

    for (size_t u = 0; u < machine->n_pmus; u++)
        if (machine->pmus[u].source->type == type)
            return &machine->pmus[u];
    /*
     * If no PMU is registered as PERF_TYPE_RAW, as on Arm, the kernel offers the event to each PMU.
     */
    return type == PERF_TYPE_RAW ? machine_core(machine, cpu) : NULL;
}

static const struct named_event *pmu_find_named_event(const struct pmu_model *pmu,
                                                      const struct encoding *encoding)
{
    for (size_t r = 0; r < pmu->n_events; r++) {
        const struct named_event *named = &pmu->events[r];

        if (encoding_is_generic(encoding)
                ? named->is_generic && named->generic.type == encoding->type &&
                      named->generic.config == (uint32_t)encoding->config
                : !((named->config ^ encoding->config) & pmu->select))
            return named;
    }
    return NULL;
}

static int constraint_find_hardware(struct event_constraint *constraint,
                                    const struct pmu_model *pmu, const struct encoding *encoding)
{
    const struct named_event *named = pmu_find_named_event(pmu, encoding);
    const uint64_t general = (UINT64_C(1) << pmu->counters) - 1;

    if (!named && encoding_is_generic(encoding))
        return -ENOENT;
    if ((!named && pmu->named_only) || (encoding->exclude && pmu->source->kind != SOURCE_CORE))
        return -EINVAL;
    if (pmu->refuses_guests && !(encoding->exclude & EXCLUDE_GUEST))
        return -EOPNOTSUPP;
    constraint->pmu = pmu;
    constraint->named = named;
    constraint->counters = general;
    constraint->pair = encoding->config1 & pmu->chain;
    if (named) {
        /* Each of the 8 top-down metrics can be open once, so model it as a fixed counter. */
        constraint->counters = named->has_leader
                                   ? UINT64_C(1) << (FIRST_METRIC + (named->config >> 8 & 7))
                                   : (named->general & general) | named->fixed << FIRST_FIXED;
        constraint->pair |= named->pair;
        constraint->uses_register = named->uses_register;
        constraint->own_register = named->own_register;
        if (named->uses_register)
            constraint->register_value =
                encoding_is_generic(encoding) ? named->config1 : encoding->config1;
        if (pmu->counters && !constraint->counters)
            return -EINVAL;
    }
    constraint->rate = rate_filter(
        named && named->rate ? named->rate
                             : rate_from_encoding(named ? named->config : encoding->config,
                                                  constraint->register_value, 400),
        encoding->exclude);
    return 0;
}

/* An IBS PMU runs one event on a CPU, so model it as a fixed counter that no other PMU uses. */
static int constraint_find_ibs(struct event_constraint *constraint, const struct machine *machine,
                               const struct pmu_model *pmu, const struct encoding *encoding)
{
    if (encoding->role != ROLE_SAMPLED || encoding->exclude)
        return -EINVAL;
    constraint->pmu = pmu;
    constraint->counters = UINT64_C(1) << (63 - (pmu - machine->pmus) % 8);
    constraint->rate = 3000;
    return 0;
}

/* AMD's driver hands precise cycles to IBS, and refuses other precise events. */
static int constraint_forward_to_ibs(struct event_constraint *constraint,
                                     const struct machine *machine, const struct source *ibs,
                                     const struct encoding *encoding)
{
    if (encoding->type != PERF_TYPE_HARDWARE || encoding->config != PERF_COUNT_HW_CPU_CYCLES)
        return -EOPNOTSUPP;
    return constraint_find_ibs(constraint, machine,
                               machine_find_pmu(machine, &(struct encoding){.type = ibs->type}, -1),
                               encoding);
}

int event_constraint_find(struct event_constraint *constraint, const struct machine *machine,
                          const struct encoding *encoding, int cpu)
{
    *constraint = (struct event_constraint){
        .role = encoding->role, .exclude = encoding->exclude, .branches = encoding->branches};
    if (encoding->type == PERF_TYPE_SOFTWARE)
        return constraint_find_software(constraint, encoding);
    if (encoding->type == PERF_TYPE_BREAKPOINT)
        return constraint_find_breakpoint(constraint, machine, encoding);
    if (encoding->type == PERF_TYPE_TRACEPOINT)
        return -EINVAL; /* the kernel's answer to any id that tracefs does not list */

    const struct pmu_model *pmu = machine_find_pmu(machine, encoding, cpu);
    if (!pmu || (pmu->source->kind == SOURCE_CORE && cpu >= 0 && !cpuset_has(&pmu->cpus, cpu)))
        return -ENOENT;
    if (pmu->source->kind == SOURCE_IBS)
        return constraint_find_ibs(constraint, machine, pmu, encoding);

    const struct source *ibs = encoding->precise && encoding->role == ROLE_SAMPLED
                                   ? catalog_find(machine->catalog, "ibs_op")
                                   : NULL;
    return ibs ? constraint_forward_to_ibs(constraint, machine, ibs, encoding)
               : constraint_find_hardware(constraint, pmu, encoding);
}

const struct pmu_model *event_constraint_hw_pmu(const struct event_constraint *constraint)
{
    return constraint->pmu && constraint->pmu->source->kind != SOURCE_OTHER ? constraint->pmu
                                                                            : NULL;
}
