/* SPDX-License-Identifier: MIT */
#include "daemon/sim/need.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>

#include "daemon/base/table.h"

enum {
    SOFTWARE_EVENTS = 12,
    KERNEL_SHARE = 8, /* one event in this many happens in the kernel */
};

static uint64_t rate_invent(uint64_t config, uint64_t config1, uint64_t most)
{
    const uint64_t words[] = {config, config1};

    return 1 + (table_key(words, sizeof words) >> 16) % most;
}

static uint64_t rate_filter(uint64_t rate, unsigned exclude)
{
    const uint64_t kernel = rate / KERNEL_SHARE;

    return (exclude & EXCLUDE_USER ? 0 : rate - kernel) + (exclude & EXCLUDE_KERNEL ? 0 : kernel);
}

static int need_find_software(struct need *need, const struct encoding *encoding)
{
    need->is_clock =
        encoding->config == PERF_COUNT_SW_CPU_CLOCK || encoding->config == PERF_COUNT_SW_TASK_CLOCK;
    if (encoding->config != PERF_COUNT_SW_DUMMY && encoding->config != PERF_COUNT_SW_BPF_OUTPUT)
        need->rate = rate_filter(rate_invent(encoding->config, 0, 4), encoding->exclude);
    return encoding->config < SOFTWARE_EVENTS ? 0 : -ENOENT;
}

static int need_find_breakpoint(struct need *need, const struct machine *machine,
                                const struct encoding *encoding)
{
    const bool execute = encoding->bp_type == HW_BREAKPOINT_X;
    const uint64_t length = encoding->config2;

    if (!encoding->bp_type || encoding->bp_type > HW_BREAKPOINT_X || !length || length > 8 ||
        (length & (length - 1)) || (!execute && encoding->config1 % length))
        return -EINVAL;
    need->is_breakpoint = true;
    need->debug_bank = execute && machine->breakpoints ? DEBUG_EXECUTE : DEBUG_WATCH;
    need->rate =
        rate_filter(rate_invent(encoding->bp_type, encoding->config1, 4), encoding->exclude);
    return 0;
}

static bool encoding_is_generic(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_HARDWARE || encoding->type == PERF_TYPE_HW_CACHE;
}

static const struct unit *machine_find_unit(const struct machine *machine,
                                            const struct encoding *encoding, int cpu)
{
    const bool generic = encoding_is_generic(encoding);
    const uint64_t named = generic ? encoding->config >> 32 : encoding->type;
    const uint64_t type = named ? named : PERF_TYPE_RAW;

    for (size_t u = 0; u < machine->n_units; u++)
        if (machine->units[u].source->type == type)
            return &machine->units[u];
    /* Where none is registered as RAW, as on Arm, the kernel offers the event to each in turn. */
    return type == PERF_TYPE_RAW ? machine_core(machine, cpu) : NULL;
}

static const struct rule *unit_find_rule(const struct unit *unit, const struct encoding *encoding)
{
    for (size_t r = 0; r < unit->n_rules; r++) {
        const struct rule *rule = &unit->rules[r];

        if (encoding_is_generic(encoding)
                ? rule->is_generic && rule->generic.type == encoding->type &&
                      rule->generic.config == (uint32_t)encoding->config
                : !((rule->config ^ encoding->config) & unit->select))
            return rule;
    }
    return NULL;
}

static int need_find_hardware(struct need *need, const struct unit *unit,
                              const struct encoding *encoding)
{
    const struct rule *rule = unit_find_rule(unit, encoding);
    const uint64_t general = (UINT64_C(1) << unit->counters) - 1;

    if (!rule && encoding_is_generic(encoding))
        return -ENOENT;
    if ((!rule && unit->named_only) || (encoding->exclude && unit->source->kind != SOURCE_CORE))
        return -EINVAL;
    if (unit->refuses_guests && !(encoding->exclude & EXCLUDE_GUEST))
        return -EOPNOTSUPP;
    need->unit = unit;
    need->rule = rule;
    need->counters = general;
    need->pair = encoding->config1 & unit->chain;
    if (rule) {
        /* Each of the 8 top-down metrics has one place, like a fixed counter. */
        need->counters = rule->has_leader ? UINT64_C(1) << (FIRST_METRIC + (rule->config >> 8 & 7))
                                          : (rule->general & general) | rule->fixed << FIRST_FIXED;
        need->pair |= rule->pair;
        need->uses_register = rule->uses_register;
        need->own_register = rule->own_register;
        if (rule->uses_register)
            need->register_value =
                encoding_is_generic(encoding) ? rule->config1 : encoding->config1;
        if (unit->counters && !need->counters)
            return -EINVAL;
    }
    need->rate =
        rate_filter(rule && rule->rate ? rule->rate
                                       : rate_invent(rule ? rule->config : encoding->config,
                                                     need->register_value, 400),
                    encoding->exclude);
    return 0;
}

/* Each IBS PMU has one place on a CPU. It is kept as a fixed counter that no other event can use.
 */
static int need_find_ibs(struct need *need, const struct machine *machine, const struct unit *unit,
                         const struct encoding *encoding)
{
    if (encoding->role != ROLE_SAMPLED || encoding->exclude)
        return -EINVAL;
    need->unit = unit;
    need->counters = UINT64_C(1) << (63 - (unit - machine->units) % 8);
    need->rate = 3000;
    return 0;
}

/* AMD's driver hands precise cycles to IBS, and refuses other precise events. */
static int need_forward_to_ibs(struct need *need, const struct machine *machine,
                               const struct source *ibs, const struct encoding *encoding)
{
    if (encoding->type != PERF_TYPE_HARDWARE || encoding->config != PERF_COUNT_HW_CPU_CYCLES)
        return -EOPNOTSUPP;
    return need_find_ibs(need, machine,
                         machine_find_unit(machine, &(struct encoding){.type = ibs->type}, -1),
                         encoding);
}

int need_find(struct need *need, const struct machine *machine, const struct encoding *encoding,
              int cpu)
{
    *need = (struct need){
        .role = encoding->role, .exclude = encoding->exclude, .branches = encoding->branches};
    if (encoding->type == PERF_TYPE_SOFTWARE)
        return need_find_software(need, encoding);
    if (encoding->type == PERF_TYPE_BREAKPOINT)
        return need_find_breakpoint(need, machine, encoding);
    if (encoding->type == PERF_TYPE_TRACEPOINT)
        return -EINVAL; /* as for any id that tracefs does not list */

    const struct unit *unit = machine_find_unit(machine, encoding, cpu);
    if (!unit || (unit->source->kind == SOURCE_CORE && cpu >= 0 && !cpuset_has(&unit->cpus, cpu)))
        return -ENOENT;
    if (unit->source->kind == SOURCE_IBS)
        return need_find_ibs(need, machine, unit, encoding);

    const struct source *ibs = encoding->precise && encoding->role == ROLE_SAMPLED
                                   ? catalog_find(machine->catalog, "ibs_op")
                                   : NULL;
    return ibs ? need_forward_to_ibs(need, machine, ibs, encoding)
               : need_find_hardware(need, unit, encoding);
}

const struct unit *need_home(const struct need *need)
{
    return need->unit && need->unit->source->kind != SOURCE_OTHER ? need->unit : NULL;
}
