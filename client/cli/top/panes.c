/* SPDX-License-Identifier: MIT */
#include "client/cli/top/panes.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/cgroup_name.h"
#include "proto/deadline.h"

enum {
    INDENT = 4,
    BAR_MAX = 32,
    STANDARD_WIDTH = 80,
};

struct column {
    const char *heading;
    int width;
};

static void page_add_headings(struct page *page, const struct column *columns, size_t count)
{
    page_begin_line(page, LINE_HEADING);
    for (size_t i = 0; i < count; i++)
        page_add_cell(page, columns[i].width, "%s", columns[i].heading);
}

/* A column of free text may grow by a quarter of the terminal's columns beyond the 80th. */
static int column_width_limit(const struct page *page, int width)
{
    return width + MAX(page->width - STANDARD_WIDTH, 0) / 4;
}

static void column_widen(struct column *column, size_t wanted, int limit)
{
    column->width = MAX(column->width, (int)MIN(wanted, (size_t)limit));
}

static char pool_mark(const struct pmuc_pool_info *pool, uint32_t counter)
{
    if (counter >= pool->capacity)
        return counter + pool->outside >= pool->counters ? MARK_OUTSIDE : MARK_HEADROOM;
    if (counter < pool->pinned)
        return MARK_PINNED;
    return counter - pool->pinned < pool->flexible ? MARK_FLEXIBLE : MARK_IDLE;
}

static void page_add_bar(struct page *page, int width, const struct pmuc_pool_info *pool)
{
    struct line *line = &page->lines[page->n_lines - 1];
    char bar[BAR_MAX + 2] = "";
    uint32_t length = 0;

    for (; length < MIN(pool->counters, BAR_MAX); length++)
        bar[length] = pool_mark(pool, length);
    if (pool->flexible && pool->pinned + pool->flexible > pool->capacity)
        bar[length] = MARK_SLICED;
    line->bar_column = line->columns;
    line->bar_offset = line->size;
    page_add_cell(page, width, "%s", bar);
    line->bar_length = line->columns - line->bar_column;
}

/* Lists the holders as "id:name", until the line is full. */
static void page_add_holders(struct page *page, const struct status_view *view, const char *ids)
{
    char names[1024] = "";
    size_t used = 0, i = 0;

    for (char *end; *ids && used < sizeof names; ids = end + (*end == ',')) {
        const uint64_t id = strtoull(ids, &end, 10);

        while (view->leases[i].id != id)
            i++;
        const struct pmuc_lease_info *lease = &view->leases[i];
        used +=
            (size_t)snprintf(names + used, sizeof names - used, "%s%" PRIu64 ":%.16s",
                             used ? " " : "", id, *lease->label ? lease->label : lease->command);
    }
    page_add_cell(page, CELL_REST, "%s", names);
}

static void counters_write(struct page *page, const struct status_view *view, bool details)
{
    struct column columns[] = {{"POOL", 4}, {"CPUS", 4}, {"COUNTERS", 8},       {"PIN", 3},
                               {"FLEX", 4}, {"FREE", 4}, {"HOLDERS", CELL_REST}};

    for (size_t i = 0; i < view->n_rows; i++) {
        const struct status_view_row *row = &view->rows[i];

        column_widen(&columns[0], strlen(row->pool.name), column_width_limit(page, 14));
        column_widen(&columns[1], strlen(row->cpus), column_width_limit(page, 16));
        column_widen(&columns[2], row->pool.counters + 1,
                     MIN(column_width_limit(page, 12), BAR_MAX));
    }
    page_add_headings(page, columns, COUNT_OF(columns));
    if (!view->n_rows)
        page_add_paragraph(page, LINE_PLAIN, 0, "No hardware counters; see 'pmuctl doctor'.");
    for (size_t i = 0; i < view->n_rows; i++) {
        const struct status_view_row *row = &view->rows[i];
        const struct pmuc_pool_info *pool = &row->pool;

        page_begin_line(page, LINE_PLAIN);
        page_add_cell(page, columns[0].width, "%s", pool->name);
        page_add_cell(page, columns[1].width, "%s", row->cpus);
        page_add_bar(page, columns[2].width, pool);
        page_add_cell(page, columns[3].width, "%3" PRIu32, pool->pinned);
        page_add_cell(page, columns[4].width, "%4" PRIu32, pool->flexible);
        page_add_cell(page, columns[5].width, "%4" PRIu32, pool->free);
        if (*row->holders)
            page_add_holders(page, view, row->holders);
        else if (pool->pinned || pool->flexible)
            page_add_cell(page, CELL_REST, "(other users)");
        else if (*pool->note)
            page_add_cell(page, CELL_REST, "(%s)", pool->note);
        if (details)
            page_add_paragraph(page, LINE_DETAIL, INDENT,
                               "%s (%s) on CPUs %s; capacity %" PRIu32 " of %" PRIu32 "%s%s%s%s",
                               pool->name, pool->kind, row->cpus, pool->capacity, pool->counters,
                               *pool->note ? ": " : "", pool->note,
                               *row->holders ? "; leases " : "", row->holders);
    }
}

/* Names are cached, because getpwuid() may go over the network. */
static const char *user_name(uid_t uid)
{
    static struct {
        uid_t uid;
        char name[33];
    } known[251];
    const size_t slot = uid % COUNT_OF(known);

    if (known[slot].uid != uid || !*known[slot].name) {
        const struct passwd *user = getpwuid(uid);

        known[slot].uid = uid;
        if (user)
            snprintf(known[slot].name, sizeof known[slot].name, "%s", user->pw_name);
        else
            snprintf(known[slot].name, sizeof known[slot].name, "%u", uid);
    }
    return known[slot].name;
}

static void page_add_age(struct page *page, int width, uint64_t age_ns)
{
    static const struct {
        uint64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    const uint64_t seconds = age_ns / NS_PER_SECOND;
    size_t u = 0;

    while (units[u].seconds > 1 && seconds < 2 * units[u].seconds)
        u++;
    page_add_cell(page, width, "%*" PRIu64 "%c", width - 1, seconds / units[u].seconds,
                  units[u].letter);
}

static void page_add_lease_details(struct page *page, const struct pmuc_lease_info *lease)
{
    char *target = status_view_target(lease);
    char *command = status_view_command(lease);
    char *owner = lease->lifetime == PMUC_STANDING
                      ? xasprintf("standing")
                      : xasprintf("uid %u, pid %d (%s)", lease->uid, lease->pid, command);

    page_add_paragraph(page, LINE_DETAIL, INDENT,
                       "%s; %s on CPUs %s; needs %" PRIu32 ", priority %" PRId32 ", weight %" PRIu32
                       "%s%s%s%s",
                       owner, target, lease->cpus, lease->counters, lease->priority, lease->weight,
                       *lease->label ? "; label " : "", lease->label,
                       *lease->events ? "; events " : "", lease->events);
    free(owner);
    free(command);
    free(target);
}

/* Returns the container that the lease counts, or else its owner's, or else its label; for free().
 */
static char *lease_name(const struct pmuc_lease_info *lease)
{
    return cgroup_name(*lease->cgroup_labels ? lease->cgroup_labels : lease->owner_labels,
                       *lease->label ? lease->label : lease->command);
}

static void leases_write(struct page *page, const struct pmuc_lease_info *leases, size_t count,
                         bool is_queue, bool details)
{
    struct column columns[] = {{is_queue ? "QUEUE" : "LEASE", 5},
                               {"USER", 4},
                               {"NAME", 4},
                               {"MODE", 8},
                               {is_queue ? "PRIORITY" : "STATE", is_queue ? 8 : 6},
                               {is_queue ? "NEEDS" : "SHARE", 5},
                               {" AGE", 4},
                               {"CPUS", 4},
                               {"EVENTS", CELL_REST}};

    for (const struct pmuc_lease_info *lease = leases; lease < leases + count; lease++) {
        column_widen(&columns[0], (size_t)snprintf(NULL, 0, "%" PRIu64, lease->id), 20);
        column_widen(&columns[1], strlen(user_name(lease->uid)), 8);
        char *name = lease_name(lease);

        column_widen(
            &columns[2], strlen(name),
            column_width_limit(page, *lease->cgroup_labels || *lease->owner_labels ? 24 : 14));
        free(name);
        column_widen(&columns[4], strlen(lease->state), 9);
        column_widen(&columns[7], strlen(lease->cpus), column_width_limit(page, 8));
    }
    page_add_headings(page, columns, COUNT_OF(columns));
    for (const struct pmuc_lease_info *lease = leases; lease < leases + count; lease++) {
        const bool is_healthy =
            is_queue || strcmp(lease->state, "active") == 0 || strcmp(lease->state, "stopped") == 0;
        char *name = lease_name(lease);

        page_begin_line(page, is_healthy ? LINE_PLAIN : LINE_WARNING);
        page_add_cell(page, columns[0].width, "%" PRIu64, lease->id);
        page_add_cell(page, columns[1].width, "%s", user_name(lease->uid));
        page_add_cell(page, columns[2].width, "%s", name);
        free(name);
        page_add_cell(page, columns[3].width, "%s", mode_name(lease->mode));
        if (is_queue) {
            page_add_cell(page, columns[4].width, "%8" PRId32, lease->priority);
            page_add_cell(page, columns[5].width, "%5" PRIu32, lease->counters);
        } else {
            page_add_cell(page, columns[4].width, "%s", lease->state);
            page_add_cell(page, columns[5].width, "%4.0f%%", 100 * lease->share);
        }
        page_add_age(page, columns[6].width, lease->age_ns);
        page_add_cell(page, columns[7].width, "%s", lease->cpus);
        page_add_cell(page, CELL_REST, "%s", lease->events);
        if (details)
            page_add_lease_details(page, lease);
    }
}

void panes_write(struct page pages[PANE_COUNT], const struct status_view *view, bool details)
{
    counters_write(&pages[PANE_COUNTERS], view, details);
    if (view->n_granted) {
        leases_write(&pages[PANE_LEASES], view->leases, view->n_granted, false, details);
    } else {
        page_add_headings(&pages[PANE_LEASES], &(struct column){"LEASE", CELL_REST}, 1);
        page_add_paragraph(&pages[PANE_LEASES], LINE_PLAIN, 0, "No leases to show.");
    }
    if (view->n_leases > view->n_granted)
        leases_write(&pages[PANE_QUEUE], view->leases + view->n_granted,
                     view->n_leases - view->n_granted, true, details);
}
