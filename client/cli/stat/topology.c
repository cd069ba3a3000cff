/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/topology.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/procfs.h"

const char *const aggr_names[AGGR_NODE + 1] = {
    [AGGR_CORE] = "core", [AGGR_DIE] = "die", [AGGR_SOCKET] = "socket", [AGGR_NODE] = "node"};

/* Returns -1 if sysfs lacks the id, as it does for an offline CPU. */
static long cpu_read_id(size_t cpu, const char *name)
{
    char text[32];

    file_read(text, sizeof text, "/sys/devices/system/cpu/cpu%zu/topology/%s", cpu, name);
    return *text ? strtol(text, NULL, 10) : -1;
}

/* A kernel without NUMA has no link to a node. */
static long cpu_read_node(size_t cpu)
{
    char *pattern = xasprintf("/sys/devices/system/cpu/cpu%zu/node[0-9]*", cpu);
    long node = 0;
    glob_t links;

    if (glob(pattern, 0, NULL, &links) == 0) {
        node = strtol(strrchr(links.gl_pathv[0], '/') + strlen("/node"), NULL, 10);
        globfree(&links);
    }
    free(pattern);
    return node;
}

struct aggr_unit topology_unit_of(enum aggr_mode mode, size_t cpu)
{
    if (mode == AGGR_NODE)
        return (struct aggr_unit){.socket = cpu_read_node(cpu)};

    const long die = cpu_read_id(cpu, "die_id");
    return (struct aggr_unit){
        .socket = cpu_read_id(cpu, "physical_package_id"),
        .die = mode == AGGR_SOCKET || die < 0 ? 0 : die,
        .core = mode == AGGR_CORE ? cpu_read_id(cpu, "core_id") : 0,
    };
}

static size_t topology_locate(struct topology *topology, size_t cpu)
{
    const struct aggr_unit unit = topology_unit_of(topology->mode, cpu);

    for (size_t i = 0; i < topology->count; i++)
        if (topology->items[i].socket == unit.socket && topology->items[i].die == unit.die &&
            topology->items[i].core == unit.core)
            return i;
    ARRAY_APPEND(topology->items, topology->count, unit);
    return topology->count - 1;
}

static size_t topology_find(struct topology *topology, size_t cpu)
{
    while (!topology->of_cpu || cpu >= topology->n_cpus)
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
    for (size_t i = 0, first = 0; i < n_rows && rows[i].cgroup_id == rows[0].cgroup_id; i++) {
        size_t index = topology_find(topology, (size_t)rows[i].cpu);

        if (rows[i].event != rows[first].event)
            first = i;
        if (!(rows[i].flags & PMUC_ROW_ELSEWHERE) && strcmp(rows[i].name, rows[first].name) == 0)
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

int topology_share_cores(struct pmuc_count *rows, size_t n_rows, bool shows_threads)
{
    struct topology cores = {.mode = AGGR_CORE};
    int result = 0;

    for (struct pmuc_count *row = rows; row < rows + n_rows && result == 0; row++) {
        if ((row->flags & (ROW_PER_CORE | ROW_HIDDEN)) != ROW_PER_CORE)
            continue;

        const size_t core = topology_find(&cores, (size_t)row->cpu);
        struct pmuc_count *end = row + 1;
        for (; result == 0 && end < rows + n_rows && end->event == row->event &&
               end->cpu > end[-1].cpu;
             end++)
            if (topology_find(&cores, (size_t)end->cpu) == core)
                result = print_if_failed(pmuc_add(row, end));
        if (shows_threads)
            row->flags &= ~(uint32_t)ROW_PER_CORE;
        for (struct pmuc_count *sibling = row + 1; sibling < end; sibling++) {
            const int32_t cpu = sibling->cpu;

            if (topology_find(&cores, (size_t)cpu) != core)
                continue;
            *sibling = *row;
            sibling->cpu = cpu;
            sibling->flags |= shows_threads ? 0 : ROW_HIDDEN;
        }
    }
    topology_clear(&cores);
    return result;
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
