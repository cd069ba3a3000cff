/* SPDX-License-Identifier: MIT */
/* Each scrape has a connection of its own, so a restart or a reload leaves nothing stale. */
#include "client/cli/export/scrape.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/export/exposition.h"
#include "pmuclient.h"
#include "proto/cpuset.h"
#include "proto/deadline.h"
#include "proto/request.h"

struct unit {
    const char *name;
    double factor;
};

/* Prometheus prefers base units such as seconds. An unknown unit stays as the kernel gives it. */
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

/* The `event` label of each event, by its index in the lease's list. */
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
    while (events->count <= row->event)
        ARRAY_APPEND(events->names, events->count, NULL);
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

/* Adds the sample and frees `labels`. */
static void exposition_put(struct exposition *exposition, enum family family, char *labels,
                           uint64_t value)
{
    exposition_add_count(exposition, family, labels, value);
    free(labels);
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
    char *labels =
        labels_add_place(LABELS({"lease", lease}, {"event", event}, {"unit", unit.name}), row);

    /* An event that cannot be counted gets no figures, since 0 would say that it never happens. */
    if (row->status != PMUC_NOT_SUPPORTED && !(row->flags & PMUC_ROW_ELSEWHERE))
        row_expose_figures(row, row->scale * unit.factor, labels, exposition);
    for (uint64_t left = row->reasons; left; left &= left - 1) {
        const char *reason = pmuc_gap_name((enum pmuc_gap)(left & -left));

        exposition_put(exposition, FAMILY_REASON, xasprintf("%s,reason=\"%s\"", labels, reason), 1);
    }
    comma_append(&labels, "status=\"%s\"", pmuc_status_name(row->status));
    exposition_put(exposition, FAMILY_STATUS, labels, 1);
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

/*
 * No two rows may share their labels. An event's label is made unique within its lease. A cgroup is
 * labelled with its id too, because its name may be reused or may print like another name.
 */
static void rows_expose(const struct pmuc_snapshot *rows, const char *lease, bool with_sums,
                        struct exposition *exposition)
{
    struct event_names events = {0};
    struct pmuc_count row;

    for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) > 0; r++) {
        const char *event = event_names_get(&events, &row);

        /* The row that sums the removed cgroups is skipped, or they would be counted twice. */
        if (row.cgroup_id != PMUC_CGROUPS_REMOVED)
            row_expose(&row, lease, event, exposition);
    }
    for (uint32_t e = 0; e < events.count; e++) {
        if (with_sums)
            event_expose_sum(rows, e, lease, events.names[e], exposition);
        free(events.names[e]);
    }
    free(events.names);
}

static void total_expose(const struct pmuc_total *total, struct exposition *exposition)
{
    static const struct {
        const char *name, *kind;
        enum family family;
    } known[] = {
        {"grants", "mode", FAMILY_GRANTS},      {"refusals", "reason", FAMILY_REFUSALS},
        {"reclaims", "cause", FAMILY_RECLAIMS}, {"preemptions", "kind", FAMILY_PREEMPTIONS},
        {"losses", "kind", FAMILY_LOSSES},      {"starvations", "kind", FAMILY_STARVATIONS},
        {"leases", "mode", FAMILY_LEASES},      {"start_time", "kind", FAMILY_START_TIME},
        {"restarts", "kind", FAMILY_RESTARTS},  {"crashes", "kind", FAMILY_CRASHES},
    };

    if (strcmp(total->name, "longest_turn") == 0)
        exposition_add_real(exposition, FAMILY_LONGEST_TURN, "",
                            (double)total->value / (double)NS_PER_SECOND);
    for (size_t k = 0; k < COUNT_OF(known); k++)
        if (strcmp(total->name, known[k].name) == 0)
            exposition_put(exposition, known[k].family,
                           LABELS({known[k].kind, total->kind}, {"state", total->state}),
                           total->value);
}

/* Each CPU gets its own series, because the status' grouping of CPUs changes over time. */
static void pool_expose(const struct pmuc_pool_info *pool, struct exposition *exposition)
{
    struct cpuset cpus;

    cpuset_parse(&cpus, pool->cpus);
    cpuset_each(cpu, &cpus) {
        char number[24];

        snprintf(number, sizeof number, "%d", cpu);

        char *labels = LABELS({"pool", pool->name}, {"kind", pool->kind}, {"cpu", number});
        exposition_add_count(exposition, FAMILY_POOL_SIZE, labels, pool->counters);
        exposition_add_count(exposition, FAMILY_POOL_OUTSIDE, labels, pool->outside);
        exposition_add_count(exposition, FAMILY_POOL_CAPACITY, labels, pool->capacity);
        exposition_add_count(exposition, FAMILY_POOL_PINNED, labels, pool->pinned);
        exposition_add_count(exposition, FAMILY_POOL_FLEXIBLE, labels, pool->flexible);
        exposition_add_count(exposition, FAMILY_POOL_FREE, labels, pool->free);
        free(labels);
    }
}

static int standing_expose(const struct pmuc_lease_info *info, struct pmuc_conn *conn,
                           struct metric_series *metrics, struct exposition *exposition)
{
    char *labels = LABELS({"lease", info->label});
    struct pmuc_snapshot *rows = NULL;
    struct pmuc_lease *lease;

    exposition_put(
        exposition, FAMILY_STANDING_STATE,
        LABELS({"lease", info->label}, {"mode", mode_name(info->mode)}, {"state", info->state}), 1);
    exposition_add_real(exposition, FAMILY_STANDING_SHARE, labels, info->share);
    free(labels);
    if (info->mode == PMUC_HOLD)
        return 0;

    /* pmuc_disconnect() frees the handle at the end of the scrape. */
    int result = pmuc_attach(conn, info->label, &lease);
    if (result == 0)
        result = pmuc_read_all(lease, &rows);
    if (result == 0)
        rows_expose(rows, info->label, true, exposition);
    if (result == 0)
        result = metric_series_expose(metrics, conn, info, rows, exposition);
    pmuc_snapshot_free(rows);
    /* These errors mean that the lease is queued, or that a reload changed it after the status. */
    return result == -EBUSY || result == -ENOENT || result == -EACCES ? 0 : result;
}

/* Many leases share one name, and their sum would fall as each goes, so they get no sums. */
static int exported_expose(uint64_t id, struct pmuc_conn *conn, struct metric_series *metrics,
                           struct exposition *exposition)
{
    struct pmuc_snapshot *totals;
    struct pmuc_lease_info info;
    int result = pmuc_read_exported(conn, id, &totals);

    if (result == 0 && pmuc_snapshot_lease(totals, 0, &info) > 0) {
        info.label = info.export_name;
        rows_expose(totals, info.label, false, exposition);
        result = metric_series_add(metrics, totals, &info, totals, exposition);
    }
    pmuc_snapshot_free(totals);
    return result == -ENOENT ? 0 : result;
}

static int scraper_expose_exported(struct scraper *scraper, struct pmuc_conn *conn,
                                   struct exposition *exposition)
{
    struct pmuc_snapshot *list;
    struct pmuc_lease_info lease;
    int result = pmuc_read_exported(conn, 0, &list);

    for (size_t i = 0; result == 0 && pmuc_snapshot_lease(list, i, &lease) > 0; i++) {
        scraper->has_seen_exported = true;
        result = exported_expose(lease.id, conn, &scraper->metrics, exposition);
    }
    pmuc_snapshot_free(list);
    return result;
}

/* Returns how many standing leases the exporter may read, or a negative errno. */
static int broker_expose(struct pmuc_conn *conn, struct metric_series *metrics,
                         struct exposition *exposition)
{
    struct pmuc_snapshot *status;
    struct pmuc_broker_info broker;
    struct pmuc_total total;
    struct pmuc_pool_info pool;
    struct pmuc_lease_info lease;
    int n_standing = 0, result = pmuc_get_broker(conn, &broker);

    if (result == 0)
        result = pmuc_get_status(conn, &status);
    if (result != 0)
        return result;
    exposition_put(exposition, FAMILY_BUILD,
                   LABELS({"version", broker.version}, {"simulated", broker.machine}), 1);
    for (size_t i = 0; pmuc_snapshot_total(status, i, &total) > 0; i++)
        total_expose(&total, exposition);
    for (size_t i = 0; pmuc_snapshot_pool(status, i, &pool) > 0; i++)
        pool_expose(&pool, exposition);
    for (size_t i = 0; result == 0 && pmuc_snapshot_lease(status, i, &lease) > 0; i++) {
        if (lease.lifetime != PMUC_STANDING)
            continue;
        n_standing++;
        result = standing_expose(&lease, conn, metrics, exposition);
    }
    exposition_add_count(exposition, FAMILY_STANDING_LEASES, "", (uint64_t)n_standing);
    pmuc_snapshot_free(status);
    return result < 0 ? result : n_standing;
}

/* Prints `errmsg` only when it changes. "" means that all is well. */
static void scraper_report(struct scraper *scraper, const char *errmsg)
{
    if (strcmp(errmsg, scraper->last_message) == 0)
        return;
    print_error("%s", *errmsg ? errmsg : "now exporting the broker's standing leases");
    snprintf(scraper->last_message, sizeof scraper->last_message, "%s", errmsg);
}

char *scraper_scrape(struct scraper *scraper)
{
    struct exposition exposition = {0};
    struct pmuc_conn *conn;
    char errmsg[sizeof scraper->last_message] = "";
    int result = pmuc_connect_timeout(scraper->socket, scraper->timeout_ns, &conn);

    if (result == 0)
        result = scraper_expose_exported(scraper, conn, &exposition);
    if (result == 0)
        result = broker_expose(conn, &scraper->metrics, &exposition);
    metric_series_advance(&scraper->metrics);
    pmuc_disconnect(conn);
    if (result < 0)
        snprintf(errmsg, sizeof errmsg, "%s%s", pmuc_last_error(),
                 result == -ETIMEDOUT ? ", or raise --timeout" : "");
    if (result == 0 && !scraper->has_seen_exported)
        snprintf(errmsg, sizeof errmsg,
                 "there is no standing lease that uid %u may read, so no event is exported. In the "
                 "broker's configuration add a [lease NAME] with 'events = ...', and a [rule "
                 "exporter] with 'users = %u' and 'read_standing = NAME'; then run 'pmuctl reload'",
                 geteuid(), geteuid());
    scraper_report(scraper, errmsg);
    scraper->is_up = result >= 0;
    if (!scraper->is_up)
        free(exposition_finish(&exposition)); /* discards what was read before the failure */
    exposition_add_count(&exposition, FAMILY_UP, "", scraper->is_up);
    return exposition_finish(&exposition);
}
