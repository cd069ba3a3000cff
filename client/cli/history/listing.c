/* SPDX-License-Identifier: MIT */
#include "client/cli/history/listing.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

#include "client/cli/common/cgroup_name.h"
#include "client/cli/common/grid.h"
#include "client/cli/common/json.h"
#include "client/cli/common/status_view.h"
#include "client/cli/common/text.h"
#include "proto/deadline.h"

struct item {
    struct pmuc_history_entry entry;
    struct pmuc_lease_info lease; /* zeroed for a note */
    size_t index;
};

struct listing {
    const struct pmuc_snapshot *history;
    struct item *items;
    size_t n_items;

    /* A lookup may ask a directory server, so each uid is looked up once. */
    struct known_user {
        uid_t uid;
        char *name;
    } * users;
    size_t n_users;
};

static int item_compare(const void *left, const void *right)
{
    const struct item *a = left, *b = right;

    if (a->entry.start_ns != b->entry.start_ns)
        return a->entry.start_ns < b->entry.start_ns ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* A lease that ended while the history was being fetched has come twice. */
static bool item_is_outdated_by(const struct item *item, const struct item *next)
{
    return !item->entry.end_ns && item->lease.id && item->lease.id == next->lease.id &&
           item->entry.start_ns == next->entry.start_ns;
}

static struct listing listing_make(const struct pmuc_snapshot *history)
{
    struct listing listing = {.history = history};
    struct pmuc_history_entry entry;
    size_t n = 0;

    while (pmuc_snapshot_history(history, n, &entry) > 0)
        n++;
    listing.items = exit_if_null(calloc(n + 1, sizeof *listing.items));
    for (size_t i = 0; i < n; i++) {
        struct item *item = &listing.items[i];

        item->index = i;
        pmuc_snapshot_history(history, i, &item->entry);
        if (item->entry.n_leases)
            pmuc_snapshot_lease(history, item->entry.first_lease, &item->lease);
    }
    qsort(listing.items, n, sizeof *listing.items, item_compare);
    for (size_t i = 0; i < n; i++)
        if (!item_is_outdated_by(&listing.items[i], &listing.items[i + 1]))
            listing.items[listing.n_items++] = listing.items[i];
    return listing;
}

static void listing_clear(struct listing *listing)
{
    for (size_t u = 0; u < listing->n_users; u++)
        free(listing->users[u].name);
    free(listing->users);
    free(listing->items);
}

static bool item_is_note(const struct item *item)
{
    return !item->lease.command;
}

/* Returns the user's name, or else the uid as text. */
static const char *listing_user(struct listing *listing, uid_t uid)
{
    for (size_t u = 0; u < listing->n_users; u++)
        if (listing->users[u].uid == uid)
            return listing->users[u].name;

    const struct passwd *user = getpwuid(uid);
    char *name = user ? xasprintf("%s", user->pw_name) : xasprintf("%u", uid);

    ARRAY_APPEND(listing->users, listing->n_users, (struct known_user){uid, name});
    return name;
}

/* A revoker is a process, and has no lease. */
static bool item_has_revoker(const struct item *item)
{
    return strcmp(item->entry.outcome, "revoked") == 0 ||
           strcmp(item->entry.outcome, "cancelled") == 0;
}

struct time_text {
    char text[64];
};

static struct time_text time_format(uint64_t ns, bool has_zone)
{
    const time_t seconds = (time_t)(ns / NS_PER_SECOND);
    struct time_text out = {""};
    struct tm moment;

    if (localtime_r(&seconds, &moment))
        strftime(out.text, sizeof out.text, has_zone ? "%Y-%m-%dT%H:%M:%S%z" : "%Y-%m-%d %H:%M:%S",
                 &moment);
    return out;
}

static void cgroup_print(FILE *out, const char *before, const char *labels, const char *path)
{
    char *text = cgroup_describe(labels, path);

    if (*text)
        fprintf(out, "%s%s", before, text);
    free(text);
}

static void target_print(FILE *out, const struct pmuc_lease_info *lease)
{
    if (*lease->cgroup_pattern)
        fprintf(out, "cgroups %s%s", lease->cgroup_pattern, *lease->cgroup ? " in" : "");
    else
        fputs(status_view_scope(lease), out);
    cgroup_print(out, " ", lease->cgroup_labels, lease->cgroup);
    if (lease->target)
        fprintf(out, " %d", lease->target);
    if (strcmp(lease->owner_labels, lease->cgroup_labels) != 0)
        cgroup_print(out, " from ", lease->owner_labels, "");
}

static void other_print(FILE *out, struct listing *listing, const struct item *item,
                        const struct pmuc_lease_info *other)
{
    if (other->id)
        fprintf(out, "lease %" PRIu64 " of ", other->id);
    fprintf(out, "%s (uid %u", listing_user(listing, other->uid), other->uid);
    if (other->lifetime == PMUC_STANDING)
        fputs(", standing", out);
    else if (other->pid)
        fprintf(out, ", pid %d, %s", other->pid, other->command);
    if (*other->label)
        fprintf(out, ", label '%s'", other->label);
    if (!item_has_revoker(item)) {
        fprintf(out, ", %s on ", mode_name(other->mode));
        target_print(out, other);
    }
    if (*other->cpus)
        fprintf(out, ", CPUs %s", other->cpus);
    fputc(')', out);
}

static void count_print(FILE *out, const struct pmuc_count *count)
{
    if (count->status == PMUC_NOT_COUNTED || count->status == PMUC_NOT_SUPPORTED ||
        (count->flags & PMUC_ROW_WITHHELD))
        fputs("no ", out);
    else if (*count->unit)
        fprintf(out, "%.2f %s ", (double)count->value * count->scale, count->unit);
    else
        fprintf(out, "%" PRIu64 " ", count->value);
    fputs(count->name, out);
    if (count->cpu >= 0)
        fprintf(out, " on CPU %" PRId32, count->cpu);
    cgroup_print(out, " in ", count->cgroup_labels, count->cgroup);
    fprintf(out, " (%s", pmuc_status_name(count->status));
    for (unsigned bit = 0; bit < 31; bit++)
        if (count->reasons >> bit & 1)
            fprintf(out, ", %s", pmuc_gap_name((enum pmuc_gap)(1U << bit)));
    fputc(')', out);
}

static void details_print(FILE *out, struct listing *listing, const struct item *item)
{
    const struct pmuc_history_entry *entry = &item->entry;
    struct pmuc_lease_info other;
    struct pmuc_count count;

    fputs(entry->outcome, out);
    if (entry->count > 1)
        fprintf(out, ", %" PRIu64 " times", entry->count);
    for (size_t l = 1; l < entry->n_leases &&
                       pmuc_snapshot_lease(listing->history, entry->first_lease + l, &other) > 0;
         l++) {
        fputs(l == 1 ? " by " : " and ", out);
        other_print(out, listing, item, &other);
    }
    if (*entry->reason)
        fprintf(out, ": %s", entry->reason);
    for (size_t c = 0; c < entry->n_counts &&
                       pmuc_snapshot_count(listing->history, entry->first_count + c, &count) > 0;
         c++) {
        fputs(c ? ", " : "; totals: ", out);
        count_print(out, &count);
    }
    if (entry->counts_left_out)
        fprintf(out, "; %" PRIu32 " totals are left out", entry->counts_left_out);
}

static void grid_add_duration(struct grid *grid, const struct pmuc_history_entry *entry)
{
    const uint64_t ns = entry->end_ns > entry->start_ns ? entry->end_ns - entry->start_ns : 0;
    const uint64_t seconds = ns / NS_PER_SECOND;

    if (!ns)
        grid_add(grid, "-");
    else if (seconds < 60)
        grid_add(grid, "%.3fs", (double)ns / 1e9);
    else
        grid_add(grid, "%" PRIu64 ":%02" PRIu64 ":%02" PRIu64, seconds / 3600, seconds / 60 % 60,
                 seconds % 60);
}

static void grid_add_number(struct grid *grid, uint64_t number)
{
    if (number)
        grid_add(grid, "%" PRIu64, number);
    else
        grid_add(grid, "-");
}

static void grid_add_events(struct grid *grid, const struct pmuc_lease_info *lease)
{
    const int most = 48; /* one long list would widen every row; --json has more of it */
    const char *space = *lease->pools ? " " : "";

    if (lease->counters == PMUC_HOLD_ALL)
        grid_add(grid, "(all%s%s counters)", space, lease->pools);
    else if (lease->counters)
        grid_add(grid, "(%" PRIu32 "%s%s counters)", lease->counters, space, lease->pools);
    else
        grid_add(grid, "%.*s%s", most, lease->events,
                 strlen(lease->events) > (size_t)most ? "..." : "");
}

static void grid_add_item(struct grid *grid, struct listing *listing, const struct item *item)
{
    const struct pmuc_lease_info *lease = &item->lease;
    const bool is_standing = lease->lifetime == PMUC_STANDING;
    struct memstream target, details;

    memstream_open(&target);
    target_print(target.file, lease);
    memstream_open(&details);
    details_print(details.file, listing, item);

    grid_add(grid, "%s", time_format(item->entry.start_ns, false).text);
    grid_add_duration(grid, &item->entry);
    grid_add_number(grid, lease->id);
    grid_add(grid, "%s", listing_user(listing, lease->uid));
    grid_add_number(grid, is_standing ? 0 : (uint32_t)lease->pid);
    grid_add(grid, "%s", is_standing ? "(standing)" : lease->command);
    grid_add(grid, "%s", mode_name(lease->mode));
    grid_add(grid, "%s", memstream_close(&target));
    grid_add(grid, "%s", lease->cpus);
    grid_add(grid, "%s", lease->label);
    grid_add_events(grid, lease);
    grid_add(grid, "%s", memstream_close(&details));
    free(target.text);
    free(details.text);
}

void listing_print(const struct pmuc_snapshot *history)
{
    struct listing listing = listing_make(history);
    struct grid grid = GRID_WITH_HEADINGS("START", "LASTED", "ID", "USER", "PID", "COMMAND", "MODE",
                                          "TARGET", "CPUS", "LABEL", "EVENTS", "OUTCOME");

    for (size_t i = 0; i < listing.n_items; i++)
        if (!item_is_note(&listing.items[i]))
            grid_add_item(&grid, &listing, &listing.items[i]);
    grid_flush(&grid, stdout);
    for (const struct item *item = listing.items; item < listing.items + listing.n_items; item++) {
        if (!item_is_note(item))
            continue;
        printf("Note, %s: ", time_format(item->entry.start_ns, false).text);
        text_print(stdout, item->entry.reason, 0);
        putchar('\n');
    }
    listing_clear(&listing);
}

static json_t *json_text_if_any(const char *text)
{
    return *text ? json_text(text) : NULL;
}

static json_t *json_if_finite(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *party_to_json(struct listing *listing, const struct pmuc_lease_info *lease,
                             bool is_revoker)
{
    json_t *object = JSON_OBJECT_OF(
        {"id", is_revoker ? NULL : json_count(lease->id)}, {"uid", json_integer(lease->uid)},
        {"user", json_text(listing_user(listing, lease->uid))}, {"pid", json_integer(lease->pid)},
        {"command", json_text(lease->command)});

    if (is_revoker)
        return object;
    json_object_update_new(
        object,
        JSON_OBJECT_OF(
            {"label", json_text(lease->label)}, {"mode", json_text(mode_name(lease->mode))},
            {"events", json_text(lease->events)},
            {"hold_counters", lease->counters == PMUC_HOLD_ALL ? json_text("all")
                              : lease->counters                ? json_integer(lease->counters)
                                                               : NULL},
            {"hold_pmu", json_text_if_any(lease->pools)},
            {"scope", json_text(status_view_scope(lease))}, {"target", json_integer(lease->target)},
            {"cgroup", json_text(lease->cgroup)},
            {"cgroup_pattern", json_text_if_any(lease->cgroup_pattern)},
            {"cgroup_labels", cgroup_labels_to_json(lease->cgroup_labels)},
            {"owner_labels", cgroup_labels_to_json(lease->owner_labels)},
            {"cpus", json_text(lease->cpus)}, {"lifetime", json_text(status_view_lifetime(lease))},
            {"preemptible", json_boolean(lease->flags & PMUC_PREEMPTIBLE)},
            {"priority", json_integer(lease->priority)},
            {"min_share", json_integer(lease->min_share)}));
    return object;
}

static json_t *count_to_json(const struct pmuc_count *count)
{
    const bool has_value = count->status != PMUC_NOT_COUNTED &&
                           count->status != PMUC_NOT_SUPPORTED &&
                           !(count->flags & PMUC_ROW_WITHHELD);
    json_t *reasons = json_array();

    for (unsigned bit = 0; bit < 31; bit++)
        if (count->reasons >> bit & 1)
            json_array_append_new(reasons, json_text(pmuc_gap_name((enum pmuc_gap)(1U << bit))));
    return JSON_OBJECT_OF({"event", json_text(count->name)},
                          {"value", has_value ? json_count(count->value) : json_null()},
                          {"unit", json_text(count->unit)}, {"scale", json_if_finite(count->scale)},
                          {"status", json_text(pmuc_status_name(count->status))},
                          {"error", json_if_finite(count->error)}, {"reasons", reasons},
                          {"enabled_ns", json_count(count->enabled_ns)},
                          {"running_ns", json_count(count->running_ns)},
                          {"cpu", count->cpu >= 0 ? json_integer(count->cpu) : NULL},
                          {"cgroup", json_text_if_any(count->cgroup)},
                          {"cgroup_labels", cgroup_labels_to_json(count->cgroup_labels)});
}

static json_t *item_to_json(struct listing *listing, const struct item *item)
{
    const struct pmuc_history_entry *entry = &item->entry;
    json_t *object = JSON_OBJECT_OF(
        {"start", json_text(time_format(entry->start_ns, true).text)},
        {"end", entry->end_ns ? json_text(time_format(entry->end_ns, true).text) : json_null()},
        {"start_ns", json_count(entry->start_ns)},
        {"end_ns", entry->end_ns ? json_count(entry->end_ns) : json_null()},
        {"reason", json_text(entry->reason)});

    if (item_is_note(item))
        return object;

    json_t *others = json_array(), *totals = entry->n_counts ? json_array() : NULL;
    struct pmuc_lease_info other;
    struct pmuc_count count;

    for (size_t l = 1; l < entry->n_leases &&
                       pmuc_snapshot_lease(listing->history, entry->first_lease + l, &other) > 0;
         l++)
        json_array_append_new(others, party_to_json(listing, &other, item_has_revoker(item)));
    for (size_t c = 0; c < entry->n_counts &&
                       pmuc_snapshot_count(listing->history, entry->first_count + c, &count) > 0;
         c++)
        json_array_append_new(totals, count_to_json(&count));

    json_t *whole = party_to_json(listing, &item->lease, false);
    json_object_update_new(whole, JSON_OBJECT_OF({"owner_cgroup", json_text(entry->owner_cgroup)},
                                                 {"outcome", json_text(entry->outcome)},
                                                 {"count", json_count(entry->count)}));
    json_object_update_new(whole, object);
    json_object_update_new(
        whole,
        JSON_OBJECT_OF({"by", others}, {"totals", totals},
                       {"totals_left_out",
                        entry->counts_left_out ? json_integer(entry->counts_left_out) : NULL}));
    return whole;
}

void listing_print_json(const struct pmuc_snapshot *history)
{
    struct listing listing = listing_make(history);
    json_t *entries = json_array(), *notes = json_array();

    for (const struct item *item = listing.items; item < listing.items + listing.n_items; item++)
        json_array_append_new(item_is_note(item) ? notes : entries, item_to_json(&listing, item));
    json_print(JSON_OBJECT_OF({"entries", entries}, {"notes", notes}), DBL_DIG);
    listing_clear(&listing);
}
