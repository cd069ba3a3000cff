/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/topology.h"

#include <stdlib.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/procfs.h"

/* Returns -1 if sysfs lacks the id, as it does for an offline CPU. */
static long cpu_read_id(size_t cpu, const char *name)
{
    char text[32];

    file_read(text, sizeof text, "/sys/devices/system/cpu/cpu%zu/topology/%s", cpu, name);
    return *text ? strtol(text, NULL, 10) : -1;
}

static size_t topology_locate(struct topology *topology, size_t cpu)
{
    long die = cpu_read_id(cpu, "die_id");
    const struct aggr_unit unit = {
        .socket = cpu_read_id(cpu, "physical_package_id"),
        .die = topology->mode == AGGR_SOCKET || die < 0 ? 0 : die,
        .core = topology->mode == AGGR_CORE ? cpu_read_id(cpu, "core_id") : 0,
    };

    for (size_t i = 0; i < topology->count; i++)
        if (topology->items[i].socket == unit.socket && topology->items[i].die == unit.die &&
            topology->items[i].core == unit.core)
            return i;
    ARRAY_APPEND(topology->items, topology->count, unit);
    return topology->count - 1;
}

static size_t topology_find(struct topology *topology, size_t cpu)
{
    while (cpu >= topology->n_cpus)
        ARRAY_APPEND(topology->of_cpu, topology->n_cpus, 0);
    if (!topology->of_cpu[cpu])
        topology->of_cpu[cpu] = topology_locate(topology, cpu) + 1;
    return topology->of_cpu[cpu] - 1;
}

static void aggr_unit_add_cpu(struct aggr_unit *unit, size_t event)
{
    while (event >= unit->n_events)
        ARRAY_APPEND(unit->cpus, unit->n_events, 0);
    unit->cpus[event]++;
}

static bool aggr_unit_precedes(const struct aggr_unit *a, const struct aggr_unit *b)
{
    if (a->socket != b->socket)
        return a->socket < b->socket;
    return a->die != b->die ? a->die < b->die : a->core < b->core;
}

int topology_sum(struct topology *topology, const struct pmuc_count *rows, size_t n_rows)
{
    for (size_t i = 0; i < topology->count && n_rows > 0; i++)
        topology->items[i].n_events = 0;
    /* Count the CPUs in the first cgroup only, since every cgroup has the same events and CPUs. */
    for (size_t i = 0; i < n_rows && rows[i].cgroup_id == rows[0].cgroup_id; i++) {
        size_t index = topology_find(topology, (size_t)rows[i].cpu);

        aggr_unit_add_cpu(&topology->items[index], rows[i].event);
    }
    for (size_t i = 0; i < n_rows; i++) {
        struct pmuc_count row = rows[i];
        size_t index = topology_find(topology, (size_t)row.cpu);
        size_t rank = 0;

        for (size_t other = 0; other < topology->count; other++)
            rank += aggr_unit_precedes(&topology->items[other], &topology->items[index]);
        row.cpu = (int32_t)index;
        row_table_add(&topology->table, &row, rank);
    }
    return row_table_sum(&topology->table);
}

void topology_clear(struct topology *topology)
{
    for (size_t i = 0; i < topology->count; i++)
        free(topology->items[i].cpus);
    free(topology->items);
    free(topology->of_cpu);
    row_table_clear(&topology->table);
    *topology = (struct topology){0};
}
