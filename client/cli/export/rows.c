/* SPDX-License-Identifier: MIT */
/*
 * No two rows share their labels: an event's label is made unique in its lease, and a cgroup has
 * its id beside its name, which may be used again, or print like another's.
 */
#include "client/cli/export/rows.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/array.h"
#include "client/cli/complain.h"
#include "client/cli/flags.h"

struct unit {
    const char *name;
    double factor;
};

/* Prometheus keeps to base units. Any other stays as the kernel gives it. */
static struct unit unit_find_base(const char *name)
{
    static const struct {
        const char *name;
        struct unit base;
    } units[] = {
        {"ns", {"seconds", 1e-9}},  {"us", {"seconds", 1e-6}},  {"msec", {"seconds", 1e-3}},
        {"ms", {"seconds", 1e-3}},  {"Joules", {"joules", 1}},  {"Bytes", {"bytes", 1}},
        {"KiB", {"bytes", 0x1p10}}, {"MiB", {"bytes", 0x1p20}}, {"MB", {"bytes", 1e6}},
    };

    for (size_t u = 0; u < COUNT_OF(units); u++)
        if (strcasecmp(name, units[u].name) == 0)
            return units[u].base;
    return (struct unit){name, 1};
}

/* The events' labels, by their place in the list. */
struct event_names {
    char **names;
    size_t count;
};

static bool event_names_have(const struct event_names *events, const char *name)
{
    for (size_t e = 0; e < events->count; e++)
        if (events->names[e] && strcmp(events->names[e], name) == 0)
            return true;
    return false;
}

/* The second "cycles" is "cycles#2", so that a sum over "cycles" does not count it twice. */
static const char *event_names_get(struct event_names *events, const struct pmuc_count *row)
{
    while (events->count <= row->event) {
        events->names =
            complain_if_null(reallocarray(events->names, events->count + 1, sizeof(char *)));
        events->names[events->count++] = NULL;
    }
    if (events->names[row->event])
        return events->names[row->event];

    char *name = label_clean(row->name);
    const size_t length = strlen(name), room = sizeof "#4294967295";

    name = complain_if_null(realloc(name, length + room));
    for (unsigned repeat = 2; event_names_have(events, name); repeat++)
        snprintf(name + length, room, "#%u", repeat);
    events->names[row->event] = name;
    return name;
}

static void row_expose_figures(const struct pmuc_count *row, double scale, const char *labels,
                               struct exposition *exposition)
{
    const double second = (double)NS_PER_SECOND;

    exposition_add_real(exposition, FAMILY_EVENTS, labels, (double)row->value * scale);
    exposition_add_real(exposition, FAMILY_OBSERVED, labels, (double)row->raw * scale);
    exposition_add_real(exposition, FAMILY_ENABLED, labels, (double)row->enabled_ns / second);
    exposition_add_real(exposition, FAMILY_RUNNING, labels, (double)row->running_ns / second);
    exposition_add_real(exposition, FAMILY_LOST, labels, (double)row->lost_ns / second);
    exposition_add_count(exposition, FAMILY_GAPS, labels, row->gaps);
    exposition_add_real(exposition, FAMILY_VARIANCE, labels, row->variance * scale * scale);
    exposition_add_real(exposition, FAMILY_ERROR, labels, row->error * scale);
}

static void row_expose(const struct pmuc_count *row, const char *lease, const char *event,
                       struct exposition *exposition)
{
    const struct unit unit = unit_find_base(row->unit);
    char cpu[16] = "", id[24] = "";
    struct passage cgroup, with_status;

    if (row->cpu >= 0)
        snprintf(cpu, sizeof cpu, "%" PRId32, row->cpu);
    passage_open(&cgroup);
    if (row->cgroup_id) {
        snprintf(id, sizeof id, "%" PRIu64, row->cgroup_id);
        fprintf(cgroup.file, "/%s", row->cgroup + (*row->cgroup == '/'));
    }

    char *path = passage_close(&cgroup);
    char *labels = LABELS({"lease", lease}, {"event", event}, {"unit", unit.name}, {"cpu", cpu},
                          {"cgroup", path}, {"cgroup_id", id});

    /* A zero would say that the event never happens. */
    if (row->status != PMUC_NOT_SUPPORTED)
        row_expose_figures(row, row->scale * unit.factor, labels, exposition);
    passage_open(&with_status);
    fprintf(with_status.file, "%s,status=\"%s\"", labels, pmuc_status_name(row->status));
    free(labels);
    labels = passage_close(&with_status);
    exposition_add_count(exposition, FAMILY_STATUS, labels, 1);
    free(labels);
    free(path);
}

void rows_expose(const struct pmuc_snapshot *rows, const char *lease, struct exposition *exposition)
{
    struct event_names events = {0};
    struct pmuc_count row;

    for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) > 0; r++)
        row_expose(&row, lease, event_names_get(&events, &row), exposition);
    for (size_t e = 0; e < events.count; e++)
        free(events.names[e]);
    free(events.names);
}
