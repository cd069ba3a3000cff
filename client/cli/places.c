/* SPDX-License-Identifier: MIT */
#include "client/cli/places.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/complain.h"

/* -1 if the kernel does not say, as for a CPU that is offline. */
static long topology_read(size_t cpu, const char *name)
{
    char text[128];
    long id = -1;

    snprintf(text, sizeof text, "/sys/devices/system/cpu/cpu%zu/topology/%s", cpu, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return id;
    if (fgets(text, sizeof text, file))
        id = strtol(text, NULL, 10);
    fclose(file);
    return id;
}

static size_t places_locate(struct places *places, size_t cpu)
{
    long die = topology_read(cpu, "die_id");
    const struct place place = {
        .socket = topology_read(cpu, "physical_package_id"),
        .die = places->kind == PLACE_SOCKET || die < 0 ? 0 : die,
        .core = places->kind == PLACE_CORE ? topology_read(cpu, "core_id") : 0,
    };

    for (size_t i = 0; i < places->count; i++)
        if (places->items[i].socket == place.socket && places->items[i].die == place.die &&
            places->items[i].core == place.core)
            return i;
    places->items = complain_if_null(reallocarray(places->items, places->count + 1, sizeof place));
    places->items[places->count] = place;
    return places->count++;
}

static size_t places_find(struct places *places, size_t cpu)
{
    if (cpu >= places->n_cpus)
        places->of_cpu =
            complain_if_null(reallocarray(places->of_cpu, cpu + 1, sizeof *places->of_cpu));
    while (cpu >= places->n_cpus)
        places->of_cpu[places->n_cpus++] = 0;
    if (!places->of_cpu[cpu])
        places->of_cpu[cpu] = places_locate(places, cpu) + 1;
    return places->of_cpu[cpu] - 1;
}

static void place_note_cpu(struct place *place, size_t event)
{
    if (event >= place->n_events)
        place->cpus = complain_if_null(reallocarray(place->cpus, event + 1, sizeof *place->cpus));
    while (event >= place->n_events)
        place->cpus[place->n_events++] = 0;
    place->cpus[event]++;
}

static bool place_precedes(const struct place *a, const struct place *b)
{
    if (a->socket != b->socket)
        return a->socket < b->socket;
    return a->die != b->die ? a->die < b->die : a->core < b->core;
}

int places_sum(struct places *places, const struct pmuc_count *rows, size_t n_rows)
{
    for (size_t i = 0; i < places->count && n_rows > 0; i++)
        places->items[i].n_events = 0;
    /* Every cgroup has the same events and CPUs as the first. */
    for (size_t i = 0; i < n_rows && rows[i].cgroup_id == rows[0].cgroup_id; i++) {
        size_t index = places_find(places, (size_t)rows[i].cpu);

        place_note_cpu(&places->items[index], rows[i].event);
    }
    for (size_t i = 0; i < n_rows; i++) {
        struct pmuc_count row = rows[i];
        size_t index = places_find(places, (size_t)row.cpu);
        size_t rank = 0;

        for (size_t other = 0; other < places->count; other++)
            rank += place_precedes(&places->items[other], &places->items[index]);
        row.cpu = (int32_t)index;
        sheet_add(&places->sheet, &row, rank);
    }
    return sheet_sum(&places->sheet);
}

void places_clear(struct places *places)
{
    for (size_t i = 0; i < places->count; i++)
        free(places->items[i].cpus);
    free(places->items);
    free(places->of_cpu);
    sheet_clear(&places->sheet);
    *places = (struct places){0};
}
