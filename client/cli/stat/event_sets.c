/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/event_sets.h"

#include <unistd.h>

#include "client/cli/common/alloc.h"

/* -d, -dd and -ddd add the first one, two or three of these lists. */
static const char *const detailed_events[] = {
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
};

static const char *const topdown_events[] = {
    "slots",
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
    "topdown-heavy-ops",
    "topdown-br-mispredict",
    "topdown-fetch-lat",
    "topdown-mem-bound",
};

/* This asks sysfs and not the broker, which would load its tables to look for a missing name. */
static bool pmu_has_event(const char *pmu, const char *event)
{
    char path[128];

    snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/events/%s", pmu, event);
    return access(path, F_OK) == 0;
}

static void events_add_topdown(char **events)
{
    const bool is_hybrid = pmu_has_event("cpu_core", "slots");
    const char *pmu = is_hybrid ? "cpu_core" : "cpu";
    char *group = NULL;

    if (!pmu_has_event(pmu, "slots"))
        return;
    for (size_t i = 0; i < COUNT_OF(topdown_events); i++)
        if (pmu_has_event(pmu, topdown_events[i]))
            comma_append(&group, is_hybrid ? "cpu_core/%s/" : "%s", topdown_events[i]);
    if (group)
        comma_append(events, "{%s}", group);
    free(group);
}

void event_sets_add_default(char **events, bool counts_cpus, bool is_this_machine)
{
    static const char *const stalls[] = {"stalled-cycles-frontend", "stalled-cycles-backend"};

    comma_append(events, "%s-clock,context-switches,cpu-migrations,page-faults,cycles",
                 counts_cpus ? "cpu" : "task");
    for (size_t i = 0; is_this_machine && i < COUNT_OF(stalls); i++)
        if (pmu_has_event("cpu", stalls[i]))
            comma_append(events, "%s", stalls[i]);
    comma_append(events, "instructions,branches,branch-misses");
    if (is_this_machine)
        events_add_topdown(events);
}

bool event_sets_have_core_types(void)
{
    return pmu_has_event("cpu_core", "cpu-cycles") && pmu_has_event("cpu_atom", "cpu-cycles");
}

void event_sets_add_detailed(char **events, unsigned detail)
{
    for (size_t i = 0; i < detail && i < COUNT_OF(detailed_events); i++)
        comma_append(events, "%s", detailed_events[i]);
}

bool event_sets_have_transaction(void)
{
    return pmu_has_event("cpu", "cycles-t") && pmu_has_event("cpu", "tx-start");
}

void event_sets_add_transaction(char **events)
{
    const bool has_elision = pmu_has_event("cpu", "el-start") && pmu_has_event("cpu", "cycles-ct");

    comma_append(events, "task-clock,{instructions,cycles,cpu/cycles-t/,cpu/tx-start/%s}",
                 has_elision ? ",cpu/el-start/,cpu/cycles-ct/" : "");
}
