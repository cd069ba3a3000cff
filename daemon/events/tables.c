/* SPDX-License-Identifier: MIT */
#include "daemon/events/tables.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/array.h"

enum {
    TEXT_BLOCK = 64 << 10,
    TEXT_MAX = 16 << 10, /* a longer string is cut, so that an entry always fits in a packet */
};

struct table_text {
    struct table_text *next;
    size_t used;
    char bytes[TEXT_BLOCK];
};

const struct tables tables_none = {.cpuid = "", .is_whole = true};

const struct tables tables_unreadable = {
    .cpuid = "",
    .is_whole = true,
    .is_damaged = true,
    .problem = {"the broker had no memory for perf's event tables; run 'pmuctl reload'"},
};

void tables_free(const struct tables *tables)
{
    if (!tables || tables == &tables_none || tables == &tables_unreadable)
        return;
    for (struct table_text *block = tables->texts, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(tables->events);
    free(tables->metrics);
    free(tables->groups);
    free((struct tables *)tables);
}

const char *tables_keep(struct tables *tables, const char *text)
{
    const size_t length = strnlen(text, TEXT_MAX);

    if (!length)
        return "";
    if (!tables->texts || length >= TEXT_BLOCK - tables->texts->used) {
        struct table_text *block = malloc(sizeof *block);

        if (!block)
            return NULL;
        block->next = tables->texts;
        block->used = 0;
        tables->texts = block;
    }

    char *kept = memcpy(tables->texts->bytes + tables->texts->used, text, length);
    kept[length] = '\0';
    tables->texts->used += length + 1;
    return kept;
}

static int compare_events(const void *a, const void *b)
{
    const struct table_event *first = a, *second = b;
    const int order = strcasecmp(first->name, second->name);

    return order ? order : strcmp(first->pmu, second->pmu);
}

static int compare_metrics(const void *a, const void *b)
{
    const struct table_metric *first = a, *second = b;
    const int order = strcasecmp(first->name, second->name);

    return order ? order : strcmp(first->pmu, second->pmu);
}

/* An event that is listed twice for one PMU would be counted twice. */
void tables_sort(struct tables *tables)
{
    size_t kept = 0;

    if (tables->n_metrics)
        qsort(tables->metrics, tables->n_metrics, sizeof *tables->metrics, compare_metrics);
    if (tables->n_events)
        qsort(tables->events, tables->n_events, sizeof *tables->events, compare_events);
    for (size_t i = 0; i < tables->n_events; i++)
        if (!kept || compare_events(&tables->events[kept - 1], &tables->events[i]) != 0)
            tables->events[kept++] = tables->events[i];
    tables->n_events = kept;
}

size_t tables_find_event(const struct tables *tables, const char *name,
                         const struct table_event **first)
{
    size_t low = 0, n = 0;

    for (size_t high = tables->n_events; low < high;) {
        const size_t middle = (low + high) / 2;

        if (strcasecmp(tables->events[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    while (low + n < tables->n_events && strcasecmp(tables->events[low + n].name, name) == 0)
        n++;
    *first = n ? &tables->events[low] : NULL;
    return n;
}

/* HiSilicon's "hisi_sccl,ddrc" stands for PMUs such as hisi_sccl1_ddrc0. */
bool table_pmu_matches(const char *pmu, const char *name)
{
    for (;; pmu++) {
        const size_t length = strcspn(pmu, ",");

        if (strncasecmp(pmu, name, length) != 0)
            return false;
        pmu += length;
        name += length;
        if (!*pmu)
            break;
        name += strspn(name, "0123456789_");
    }
    return !*name || (!name[strspn(name, "_0123456789abcdef")] && strpbrk(name, "0123456789"));
}
