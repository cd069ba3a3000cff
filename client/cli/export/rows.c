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

#include "client/cli/common/alloc.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"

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
            exit_if_null(reallocarray(events->names, events->count + 1, sizeof(char *)));
        events->names[events->count++] = NULL;
    }
    if (events->names[row->event])
        return events->names[row->event];

    char *name = label_clean(row->name);
    const size_t length = strlen(name), room = sizeof "#4294967295";

    name = exit_if_null(realloc(name, length + room));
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
    struct memstream cgroup, with_status;

    if (row->cpu >= 0)
        snprintf(cpu, sizeof cpu, "%" PRId32, row->cpu);
    memstream_open(&cgroup);
    if (row->cgroup_id) {
        snprintf(id, sizeof id, "%" PRIu64, row->cgroup_id);
        fprintf(cgroup.file, "/%s", row->cgroup + (*row->cgroup == '/'));
    }

    char *path = memstream_close(&cgroup);
    char *labels = LABELS({"lease", lease}, {"event", event}, {"unit", unit.name}, {"cpu", cpu},
                          {"cgroup", path}, {"cgroup_id", id});

    /* A zero would say that the event never happens. */
    if (row->status != PMUC_NOT_SUPPORTED && !(row->flags & PMUC_ROW_ELSEWHERE))
        row_expose_figures(row, row->scale * unit.factor, labels, exposition);
    for (uint64_t left = row->reasons; left; left &= left - 1) {
        memstream_open(&with_status);
        fprintf(with_status.file, "%s,reason=\"%s\"", labels,
                pmuc_gap_name((enum pmuc_gap)(left & -left)));

        char *with_reason = memstream_close(&with_status);
        exposition_add_count(exposition, FAMILY_REASON, with_reason, 1);
        free(with_reason);
    }
    memstream_open(&with_status);
    fprintf(with_status.file, "%s,status=\"%s\"", labels, pmuc_status_name(row->status));
    free(labels);
    labels = memstream_close(&with_status);
    exposition_add_count(exposition, FAMILY_STATUS, labels, 1);
    free(labels);
    free(path);
}

static void event_expose_sum(const struct pmuc_snapshot *rows, uint32_t event, const char *lease,
                             const char *name, struct exposition *exposition)
{
    struct pmuc_count row, sum = {0};

    for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) > 0; r++) {
        if (row.event != event || row.status == PMUC_NOT_SUPPORTED)
            continue;
        row.value += sum.value;
        sum = row;
    }
    if (!sum.unit)
        return;

    const struct unit unit = unit_find_base(sum.unit);
    char *labels = LABELS({"lease", lease}, {"event", name}, {"unit", unit.name});
    exposition_add_real(exposition, FAMILY_LEASE_EVENTS, labels,
                        (double)sum.value * sum.scale * unit.factor);
    free(labels);
}

void rows_expose(const struct pmuc_snapshot *rows, const char *lease, struct exposition *exposition)
{
    struct event_names events = {0};
    struct pmuc_count row;

    for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) > 0; r++) {
        const char *event = event_names_get(&events, &row);

        /* As a series, that row would seem to count again what each removed cgroup had. */
        if (row.cgroup_id != PMUC_CGROUPS_REMOVED)
            row_expose(&row, lease, event, exposition);
    }
    for (uint32_t e = 0; e < events.count; e++)
        event_expose_sum(rows, e, lease, events.names[e], exposition);
    for (size_t e = 0; e < events.count; e++)
        free(events.names[e]);
    free(events.names);
}
