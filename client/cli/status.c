/* SPDX-License-Identifier: MIT */
/* pmuctl status: the pools, and the leases that the caller may see. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/common/alloc.h"
#include "client/cli/common/broker.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/grid.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/status_view.h"
#include "client/cli/common/text.h"

static void json_add_text(const char *key, const char *value)
{
    printf(", \"%s\": ", key);
    text_print_json(stdout, value);
}

static void json_add_number(const char *key, int64_t value)
{
    printf(", \"%s\": %" PRId64, key, value);
}

static void json_add_flag(const char *key, uint32_t value)
{
    printf(", \"%s\": %s", key, value ? "true" : "false");
}

static void pool_print_json(const struct pmuc_pool_info *pool)
{
    printf("{\"name\": ");
    text_print_json(stdout, pool->name);
    json_add_text("kind", pool->kind);
    json_add_text("cpus", pool->cpus);
    json_add_number("counters", pool->counters);
    json_add_number("outside", pool->outside);
    json_add_number("capacity", pool->capacity);
    json_add_number("pinned", pool->pinned);
    json_add_number("flexible", pool->flexible);
    json_add_number("free", pool->free);
    json_add_text("note", pool->note);
    putchar('}');
}

static void lease_print_json(const struct pmuc_lease_info *lease)
{
    printf("{\"id\": %" PRIu64, lease->id);
    json_add_number("uid", lease->uid);
    json_add_number("pid", lease->pid);
    json_add_text("command", lease->command);
    json_add_text("label", lease->label);
    json_add_text("mode", mode_name(lease->mode));
    json_add_text("state", lease->state);
    json_add_text("events", lease->events);
    json_add_text("scope", status_view_scope(lease));
    json_add_number("target", lease->target);
    if (lease->scope == PMUC_CGROUP) {
        json_add_text("cgroup", lease->cgroup);
        json_add_text("cgroup_pattern", lease->cgroup_pattern);
        json_add_text("cgroup_method", lease->cgroup_method);
        json_add_number("cgroups", lease->cgroups);
    }
    json_add_text("cpus", lease->cpus);
    json_add_text("pools", lease->pools);
    json_add_number("counters", lease->counters);
    json_add_text("lifetime", status_view_lifetime(lease));
    json_add_flag("preemptible", lease->flags & PMUC_PREEMPTIBLE);
    json_add_number("priority", lease->priority);
    json_add_number("weight", lease->weight);
    json_add_number("min_share", lease->min_share);
    json_add_number("branch_filter", lease->branch_filter);
    printf(", \"samples\": %" PRIu64 ", \"samples_lost\": %" PRIu64
           ", \"samples_withheld\": %" PRIu64,
           lease->samples, lease->samples_lost, lease->samples_withheld);
    printf(", \"share\": %.4f, \"age_ns\": %" PRIu64 "}", isfinite(lease->share) ? lease->share : 0,
           lease->age_ns);
}

static void total_print_json(const struct pmuc_total *total)
{
    printf("{\"name\": ");
    text_print_json(stdout, total->name);
    if (*total->kind)
        json_add_text("kind", total->kind);
    if (*total->state)
        json_add_text("state", total->state);
    printf(", \"value\": %" PRIu64 "}", total->value);
}

static void status_print_json(const struct pmuc_broker_info *broker,
                              const struct pmuc_snapshot *status)
{
    struct pmuc_pool_info pool;
    struct pmuc_lease_info lease;
    struct pmuc_total total;

    printf("{\"version\": ");
    text_print_json(stdout, broker->version);
    json_add_flag("simulated", broker->flags & PMUC_BROKER_SIMULATED);
    if (broker->flags & PMUC_BROKER_SIMULATED)
        json_add_text("machine", broker->machine);
    printf(",\n \"pools\": [");
    for (size_t i = 0; pmuc_snapshot_pool(status, i, &pool) > 0; i++) {
        printf("%s\n  ", i ? "," : "");
        pool_print_json(&pool);
    }
    printf("],\n \"leases\": [");
    for (size_t i = 0; pmuc_snapshot_lease(status, i, &lease) > 0; i++) {
        printf("%s\n  ", i ? "," : "");
        lease_print_json(&lease);
    }
    printf("],\n \"totals\": [");
    for (size_t i = 0; pmuc_snapshot_total(status, i, &total) > 0; i++) {
        printf("%s\n  ", i ? "," : "");
        total_print_json(&total);
    }
    printf("]}\n");
}

static struct grid grid_with_headings(const char *const *headings, size_t count)
{
    struct grid grid = {.columns = count};

    for (size_t i = 0; i < count; i++)
        grid_add(&grid, "%s", headings[i]);
    return grid;
}

static void pools_print(const struct status_view *view)
{
    static const char *const headings[] = {"POOL",    "KIND",     "CPUS",   "COUNTERS",
                                           "OUTSIDE", "CAPACITY", "PINNED", "FLEXIBLE",
                                           "FREE",    "HOLDERS",  "NOTE"};

    if (!view->n_rows) {
        puts("No pools: the broker found no hardware counters.");
        return;
    }

    struct grid grid = grid_with_headings(headings, COUNT_OF(headings));
    for (size_t i = 0; i < view->n_rows; i++) {
        const struct status_view_row *row = &view->rows[i];
        const struct pmuc_pool_info *pool = &row->pool;
        const uint32_t figures[] = {pool->counters, pool->outside,  pool->capacity,
                                    pool->pinned,   pool->flexible, pool->free};

        grid_add(&grid, "%s", pool->name);
        grid_add(&grid, "%s", pool->kind);
        grid_add(&grid, "%s", row->cpus);
        for (size_t j = 0; j < COUNT_OF(figures); j++)
            grid_add(&grid, "%" PRIu32, figures[j]);
        grid_add(&grid, "%s", row->holders);
        grid_add(&grid, "%s", pool->note);
    }
    grid_flush(&grid, stdout);
}

static void leases_print(const struct status_view *view)
{
    static const char *const headings[] = {"LEASE",  "UID",    "PID",  "COMMAND", "MODE",
                                           "STATE",  "TARGET", "CPUS", "NEEDS",   "PRIORITY",
                                           "WEIGHT", "SHARE",  "AGE",  "LABEL",   "EVENTS"};

    if (!view->n_leases) {
        puts("No leases to show.");
        return;
    }

    struct grid grid = grid_with_headings(headings, COUNT_OF(headings));
    for (size_t i = 0; i < view->n_leases; i++) {
        const struct pmuc_lease_info *lease = &view->leases[i];
        uint64_t seconds = lease->age_ns / NS_PER_SECOND;
        char *target = status_view_target(lease);

        grid_add(&grid, "%" PRIu64, lease->id);
        grid_add(&grid, "%u", lease->uid);
        if (lease->lifetime == PMUC_STANDING) {
            grid_add(&grid, "-");
            grid_add(&grid, "(standing)");
        } else {
            grid_add(&grid, "%d", lease->pid);
            grid_add(&grid, "%s", lease->command);
        }
        grid_add(&grid, "%s", mode_name(lease->mode));
        grid_add(&grid, "%s", lease->state);
        grid_add(&grid, "%s", target);
        grid_add(&grid, "%s", lease->cpus);
        grid_add(&grid, "%" PRIu32, lease->counters);
        grid_add(&grid, "%" PRId32, lease->priority);
        grid_add(&grid, "%" PRIu32, lease->weight);
        grid_add(&grid, "%.0f%%", 100 * lease->share);
        grid_add(&grid, "%" PRIu64 ":%02" PRIu64 ":%02" PRIu64, seconds / 3600, seconds / 60 % 60,
                 seconds % 60);
        grid_add(&grid, "%s", lease->label);
        grid_add(&grid, "%s", lease->events);
        free(target);
    }
    grid_flush(&grid, stdout);
}

static void status_print(const struct pmuc_broker_info *broker, const struct pmuc_snapshot *status)
{
    struct status_view view;

    if (broker->flags & PMUC_BROKER_SIMULATED) {
        printf("This broker's machine is simulated: ");
        text_print(stdout, broker->machine, 0);
        printf("\n\n");
    }
    status_view_make(&view, status);
    pools_print(&view);
    putchar('\n');
    leases_print(&view);
    status_view_clear(&view);
}

int status_main(const char *socket, int argc, char **argv)
{
    bool json = false;
    const struct flag flags[] = {
        {"json", NULL, "print one JSON object", .on = &json},
        SOCKET_FLAG(&socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl status",
        "[FLAGS]\n\nShows the pools of counters, and the leases: your own, or everyone's for an "
        "admin.",
        (const struct flag *const[]){flags, NULL},
    };
    const int parsed = flags_parse_alone(&syntax, argc, argv);

    if (parsed <= 0)
        return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_ERROR;

    struct pmuc_snapshot *status = NULL;
    struct broker broker;
    int result = broker_open_with_timeout(&broker, socket);
    if (result == 0)
        result = print_if_failed(pmuc_get_status(broker.conn, &status));
    if (result == 0 && json)
        status_print_json(&broker.info, status);
    else if (result == 0)
        status_print(&broker.info, status);
    pmuc_snapshot_free(status);
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
