/* SPDX-License-Identifier: MIT */
#include "daemon/events/core_type.h"

#include "daemon/base/cleanup.h"
#include "daemon/events/generic.h"

enum {
    /* A generic event names its PMU's type in the config bits from this one up. */
    PMU_TYPE_SHIFT = 32,
};

/* The Arm driver's mapping of generic events. The first row whose event the PMU has applies. */
static const struct {
    const char *generic, *own;
} arm_events[] = {
    {"cycles", "cpu_cycles"},
    {"instructions", "inst_retired"},
    {"cache-references", "l1d_cache"},
    {"cache-misses", "l1d_cache_refill"},
    {"branches", "br_retired"},
    {"branches", "pc_write_retired"},
    {"branch-misses", "br_mis_pred"},
    {"bus-cycles", "bus_cycles"},
    {"stalled-cycles-frontend", "stall_frontend"},
    {"stalled-cycles-backend", "stall_backend"},
    {"L1-dcache-loads", "l1d_cache"},
    {"L1-dcache-load-misses", "l1d_cache_refill"},
    {"L1-icache-loads", "l1i_cache"},
    {"L1-icache-load-misses", "l1i_cache_refill"},
    {"dTLB-loads", "l1d_tlb"},
    {"dTLB-load-misses", "l1d_tlb_refill"},
    {"iTLB-loads", "l1i_tlb"},
    {"iTLB-load-misses", "l1i_tlb_refill"},
    {"LLC-loads", "ll_cache_rd"},
    {"LLC-load-misses", "ll_cache_miss_rd"},
    {"branch-loads", "br_pred"},
    {"branch-load-misses", "br_mis_pred"},
};

/*
 * The encoding must name the PMU, or the kernel would always give the event to the same core type.
 */
struct encoding core_type_bind(const struct catalog *catalog, const struct source *core,
                               struct encoding encoding)
{
    if (catalog_count_kind(catalog, SOURCE_CORE) == 1)
        return encoding;
    if (encoding.type == PERF_TYPE_RAW) {
        encoding.type = core->type;
        return encoding;
    }
    /* Arm's driver takes no PMU type in the config before Linux 6.6. */
    for (size_t i = 0; i < COUNT_OF(arm_events); i++) {
        const struct alias *own = source_find_alias(core, arm_events[i].own);
        struct encoding generic;

        if (own && generic_find(arm_events[i].generic, &generic) && generic.type == encoding.type &&
            generic.config == encoding.config) {
            encoding.type = core->type;
            encoding.config = source_encode_alias(core, own).config;
            return encoding;
        }
    }
    encoding.config |= (uint64_t)core->type << PMU_TYPE_SHIFT;
    return encoding;
}
