/* SPDX-License-Identifier: MIT */
/* Each scrape has a connection of its own, so a restart or a reload leaves nothing stale. */
#include "client/cli/export/scrape.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"
#include "client/cli/export/rows.h"
#include "proto/cpuset.h"
#include "proto/request.h"

/* Owns `labels`. */
static void exposition_put(struct exposition *exposition, enum family family, char *labels,
                           uint64_t value)
{
    exposition_add_count(exposition, family, labels, value);
    free(labels);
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

static void pool_expose_cpu(const struct pmuc_pool_info *pool, int cpu,
                            struct exposition *exposition)
{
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

/*
 * The status groups CPUs by their present state; as a label, that would not name a lasting series.
 */
static void pool_expose(const struct pmuc_pool_info *pool, struct exposition *exposition)
{
    struct cpuset cpus;

    cpuset_parse(&cpus, pool->cpus);
    cpuset_each(cpu, &cpus)
        pool_expose_cpu(pool, cpu, exposition);
}

static int standing_expose(const struct pmuc_lease_info *info, struct pmuc_conn *conn,
                           struct exposition *exposition)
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

    /* The handle goes with the connection. */
    int result = pmuc_attach(conn, info->label, &lease);
    if (result == 0)
        result = pmuc_read_all(lease, &rows);
    if (result == 0)
        rows_expose(rows, info->label, exposition);
    pmuc_snapshot_free(rows);
    /* It is queued, or a reload has come since the status. */
    return result == -EBUSY || result == -ENOENT || result == -EACCES ? 0 : result;
}

/* Gives how many standing leases there are to read. */
static int broker_expose(struct pmuc_conn *conn, struct exposition *exposition)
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
        result = standing_expose(&lease, conn, exposition);
    }
    exposition_add_count(exposition, FAMILY_STANDING_LEASES, "", (uint64_t)n_standing);
    pmuc_snapshot_free(status);
    return result < 0 ? result : n_standing;
}

/* `trouble` is "" when all is well. */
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
        result = broker_expose(conn, &exposition);
    pmuc_disconnect(conn);
    if (result < 0)
        snprintf(errmsg, sizeof errmsg, "%s%s", pmuc_last_error(),
                 result == -ETIMEDOUT ? ", or raise --timeout" : "");
    if (result == 0)
        snprintf(errmsg, sizeof errmsg,
                 "there is no standing lease that uid %u may read, so no event is exported. In the "
                 "broker's configuration add a [lease NAME] with 'events = ...', and a [rule "
                 "exporter] with 'users = %u' and 'read_standing = NAME'; then run 'pmuctl reload'",
                 geteuid(), geteuid());
    scraper_report(scraper, errmsg);
    scraper->is_up = result >= 0;
    if (!scraper->is_up)
        exposition_clear(&exposition);
    exposition_add_count(&exposition, FAMILY_UP, "", scraper->is_up);
    return exposition_finish(&exposition);
}
