/* SPDX-License-Identifier: MIT */
#include "client/cli/status.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/cgroup_name.h"
#include "client/cli/common/command.h"
#include "client/cli/common/grid.h"
#include "client/cli/common/status_view.h"
#include "client/cli/common/text.h"
#include "proto/deadline.h"

enum {
    CGROUPS_SHOWN_MAX = 50,
};

/* The cgroups of standing leases that have labels. The strings are on the heap. */
struct labelled_cgroups {
    struct labelled_cgroup {
        uint64_t lease, id;
        char *path, *labels;
    } * items;
    size_t count;
};

static void labelled_cgroups_add(struct labelled_cgroups *cgroups, struct pmuc_conn *conn,
                                 const struct pmuc_lease_info *info)
{
    struct pmuc_snapshot *rows;
    struct pmuc_lease *lease;
    struct pmuc_count row;

    /* This fails if the lease is queued, or if a reload has changed it since the status. */
    if (pmuc_attach(conn, info->label, &lease) < 0)
        return;
    if (pmuc_read_all(lease, &rows) == 0) {
        for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) > 0; r += pmuc_lease_rows(lease))
            if (*row.cgroup_labels && !(row.flags & PMUC_ROW_FINAL))
                ARRAY_APPEND(
                    cgroups->items, cgroups->count,
                    (struct labelled_cgroup){info->id, row.cgroup_id,
                                             xasprintf("/%s", row.cgroup + (*row.cgroup == '/')),
                                             xasprintf("%s", row.cgroup_labels)});
        pmuc_snapshot_free(rows);
    }
    pmuc_release(lease);
}

static struct labelled_cgroups labelled_cgroups_fetch(const struct command *command)
{
    struct labelled_cgroups cgroups = {0};
    struct pmuc_lease_info lease;

    for (size_t i = 0; pmuc_snapshot_lease(command->snapshot, i, &lease) > 0; i++)
        if (lease.lifetime == PMUC_STANDING && *lease.cgroup_pattern && lease.mode != PMUC_HOLD)
            labelled_cgroups_add(&cgroups, command->broker.conn, &lease);
    return cgroups;
}

static void labelled_cgroups_clear(struct labelled_cgroups *cgroups)
{
    for (size_t c = 0; c < cgroups->count; c++) {
        free(cgroups->items[c].path);
        free(cgroups->items[c].labels);
    }
    free(cgroups->items);
}

static json_t *cgroups_to_json(const struct command *command)
{
    struct labelled_cgroups cgroups = labelled_cgroups_fetch(command);
    json_t *array = cgroups.count ? json_array() : NULL;

    for (size_t c = 0; c < cgroups.count; c++) {
        const struct labelled_cgroup *cgroup = &cgroups.items[c];

        json_array_append_new(array,
                              JSON_OBJECT_OF({"lease", json_count(cgroup->lease)},
                                             {"cgroup", json_text(cgroup->path)},
                                             {"cgroup_id", json_count(cgroup->id)},
                                             {"labels", cgroup_labels_to_json(cgroup->labels)}));
    }
    labelled_cgroups_clear(&cgroups);
    return array;
}

static void cgroups_print(const struct command *command)
{
    struct labelled_cgroups cgroups = labelled_cgroups_fetch(command);

    if (cgroups.count) {
        struct grid grid = GRID_WITH_HEADINGS("LEASE", "CGROUP");

        for (size_t c = 0; c < cgroups.count && c < CGROUPS_SHOWN_MAX; c++) {
            char *description = cgroup_describe(cgroups.items[c].labels, cgroups.items[c].path);

            grid_add(&grid, "%" PRIu64, cgroups.items[c].lease);
            grid_add(&grid, "%s", description);
            free(description);
        }
        putchar('\n');
        grid_flush(&grid, stdout);
    }
    if (cgroups.count > CGROUPS_SHOWN_MAX)
        printf("... and %zu more, which --json lists.\n", cgroups.count - CGROUPS_SHOWN_MAX);
    labelled_cgroups_clear(&cgroups);
}

static json_t *pool_to_json(const struct pmuc_pool_info *pool)
{
    return JSON_OBJECT_OF(
        {"name", json_text(pool->name)}, {"kind", json_text(pool->kind)},
        {"cpus", json_text(pool->cpus)}, {"counters", json_integer(pool->counters)},
        {"outside", json_integer(pool->outside)}, {"capacity", json_integer(pool->capacity)},
        {"pinned", json_integer(pool->pinned)}, {"flexible", json_integer(pool->flexible)},
        {"free", json_integer(pool->free)}, {"note", json_text(pool->note)});
}

static json_t *lease_to_json(const struct pmuc_lease_info *lease)
{
    const bool on_cgroup = lease->scope == PMUC_CGROUP;
    const double share = isfinite(lease->share) ? floor(lease->share * 1e4 + 0.5) / 1e4 : 0;

    return JSON_OBJECT_OF(
        {"id", json_count(lease->id)}, {"uid", json_integer(lease->uid)},
        {"pid", json_integer(lease->pid)}, {"command", json_text(lease->command)},
        {"label", json_text(lease->label)}, {"mode", json_text(mode_name(lease->mode))},
        {"state", json_text(lease->state)}, {"events", json_text(lease->events)},
        {"scope", json_text(status_view_scope(lease))}, {"target", json_integer(lease->target)},
        {"cgroup", on_cgroup ? json_text(lease->cgroup) : NULL},
        {"cgroup_pattern", on_cgroup ? json_text(lease->cgroup_pattern) : NULL},
        {"cgroup_method", on_cgroup ? json_text(lease->cgroup_method) : NULL},
        {"cgroups", on_cgroup ? json_integer(lease->cgroups) : NULL},
        {"cpus", json_text(lease->cpus)}, {"pools", json_text(lease->pools)},
        {"counters", json_integer(lease->counters)},
        {"lifetime", json_text(status_view_lifetime(lease))},
        {"preemptible", json_boolean(lease->flags & PMUC_PREEMPTIBLE)},
        {"priority", json_integer(lease->priority)}, {"weight", json_integer(lease->weight)},
        {"min_share", json_integer(lease->min_share)},
        {"branch_filter", json_integer(lease->branch_filter)},
        {"samples", json_count(lease->samples)}, {"samples_lost", json_count(lease->samples_lost)},
        {"samples_withheld", json_count(lease->samples_withheld)}, {"share", json_real(share)},
        {"export_name", *lease->export_name ? json_text(lease->export_name) : NULL},
        {"age_ns", json_count(lease->age_ns)},
        {"cgroup_labels", cgroup_labels_to_json(lease->cgroup_labels)},
        {"owner_labels", cgroup_labels_to_json(lease->owner_labels)});
}

static json_t *total_to_json(const struct pmuc_total *total)
{
    return JSON_OBJECT_OF({"name", json_text(total->name)},
                          {"kind", *total->kind ? json_text(total->kind) : NULL},
                          {"state", *total->state ? json_text(total->state) : NULL},
                          {"value", json_count(total->value)});
}

static void status_print_json(const struct command *command)
{
    const struct pmuc_broker_info *broker = &command->broker.info;
    const bool is_simulated = broker->flags & PMUC_BROKER_SIMULATED;
    const uint64_t pid = status_view_total(command->snapshot, "pid");
    json_t *pools = json_array(), *leases = json_array(), *totals = json_array();
    struct pmuc_pool_info pool;
    struct pmuc_lease_info lease;
    struct pmuc_total total;

    for (size_t i = 0; pmuc_snapshot_pool(command->snapshot, i, &pool) > 0; i++)
        json_array_append_new(pools, pool_to_json(&pool));
    for (size_t i = 0; pmuc_snapshot_lease(command->snapshot, i, &lease) > 0; i++)
        json_array_append_new(leases, lease_to_json(&lease));
    for (size_t i = 0; pmuc_snapshot_total(command->snapshot, i, &total) > 0; i++)
        json_array_append_new(totals, total_to_json(&total));
    json_print(JSON_OBJECT_OF(
                   {"version", json_text(broker->version)}, {"pid", pid ? json_count(pid) : NULL},
                   {"simulated", json_boolean(is_simulated)},
                   {"machine", is_simulated ? json_text(broker->machine) : NULL}, {"pools", pools},
                   {"leases", leases}, {"cgroups", cgroups_to_json(command)}, {"totals", totals}),
               DBL_DIG);
}

static void pools_print(const struct status_view *view)
{
    if (!view->n_rows) {
        puts("No pools: the broker found no hardware counters.");
        return;
    }

    struct grid grid = GRID_WITH_HEADINGS("POOL", "KIND", "CPUS", "COUNTERS", "OUTSIDE", "CAPACITY",
                                          "PINNED", "FLEXIBLE", "FREE", "HOLDERS", "NOTE");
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
    if (!view->n_leases) {
        puts("No leases to show.");
        return;
    }

    struct grid grid =
        GRID_WITH_HEADINGS("LEASE", "UID", "PID", "COMMAND", "MODE", "STATE", "TARGET", "CPUS",
                           "NEEDS", "PRIORITY", "WEIGHT", "SHARE", "AGE", "LABEL", "EVENTS");
    for (size_t i = 0; i < view->n_leases; i++) {
        const struct pmuc_lease_info *lease = &view->leases[i];
        uint64_t seconds = lease->age_ns / NS_PER_SECOND;
        char *target = status_view_target(lease), *owner = status_view_command(lease);

        grid_add(&grid, "%" PRIu64, lease->id);
        grid_add(&grid, "%u", lease->uid);
        if (lease->lifetime == PMUC_STANDING) {
            grid_add(&grid, "-");
            grid_add(&grid, "(standing)");
        } else {
            grid_add(&grid, "%d", lease->pid);
            grid_add(&grid, "%s", owner);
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
        free(owner);
        free(target);
    }
    grid_flush(&grid, stdout);
}

static void status_print(const struct command *command)
{
    const struct pmuc_broker_info *broker = &command->broker.info;
    struct status_view view;

    if (broker->flags & PMUC_BROKER_SIMULATED) {
        printf("This broker's machine is simulated: ");
        text_print(stdout, broker->machine, 0);
        printf("\n\n");
    }
    status_view_make(&view, command->snapshot);
    pools_print(&view);
    putchar('\n');
    leases_print(&view);
    cgroups_print(command);
    status_view_clear(&view);
}

static int status_fetch(struct pmuc_conn *conn, const char *unused, struct pmuc_snapshot **status)
{
    (void)unused;
    return pmuc_get_status(conn, status);
}

int status_main(const char *socket, int argc, char **argv)
{
    struct command command = {
        "pmuctl status",
        "[FLAGS]\n\nShows the pools of counters, and the leases: your own, or everyone's for an "
        "admin.",
        .json_help = "print one JSON object",
        .fetch = status_fetch,
        .print = status_print,
        .print_json = status_print_json,
        .socket = socket,
    };

    return command_run(&command, argc, argv);
}
