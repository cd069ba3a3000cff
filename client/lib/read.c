/* SPDX-License-Identifier: MIT */
/* Reading a lease. A reply has only the figures, so names and units are taken from the grant. */
#include <errno.h>
#include <stdlib.h>

#include "client/lib/direct.h"
#include "client/lib/sized.h"
#include "client/lib/snapshot.h"
#include "proto/count.h"

/* The grant of a cgroup pattern has one cgroup's rows, with the pattern as the cgroup's name. */
static bool grant_has_pattern(const struct store *grant)
{
    const struct record *first = store_get(grant, RECORD_COUNT, 0);

    return first && *first->count.cgroup;
}

/* Adds the row's name and other fixed fields from the grant, which must not be empty. */
static struct pmuc_count grant_describe(const struct store *grant, size_t index,
                                        struct pmuc_count row)
{
    const struct pmuc_count *granted =
        &store_get(grant, RECORD_COUNT, index % store_count(grant, RECORD_COUNT))->count;

    row.name = granted->name;
    row.unit = granted->unit;
    row.note = granted->note;
    row.scale = granted->scale;
    row.cpu = granted->cpu;
    row.event = granted->event;
    row.group = granted->group;
    return row;
}

static int grant_check_rows(const struct store *grant, size_t sent)
{
    size_t granted = store_count(grant, RECORD_COUNT);

    if (grant_has_pattern(grant) ? sent % granted == 0 : sent == granted)
        return 0;
    return error_set(-EPROTO, "the broker sent %zu rows for a lease of %zu", sent, granted);
}

struct reading {
    struct call call; /* must be first: the visitor casts the call to this struct */
    struct pmuc_lease *lease;
    char *rows;
    size_t row_size;
    size_t wanted;
    size_t seen;
};

static void reading_visit(struct call *call, const struct record *record)
{
    struct reading *reading = (struct reading *)call;
    const struct store *grant = &reading->lease->grant;

    if (record->kind != RECORD_COUNT)
        return;

    size_t index = reading->seen++;
    if (index >= store_count(grant, RECORD_COUNT))
        return;

    struct pmuc_count row = grant_describe(grant, index, record->count);
    row.cgroup = row.cgroup_labels = ""; /* the reply's strings point into the packet buffer */
    reading->lease->last[index] = row;
    if (index < reading->wanted)
        sized_copy(reading->rows + index * reading->row_size, reading->row_size, &row, sizeof row);
}

/* The target runs on uncounted, so each read adds a gap, and no interval reads as an exact 0. */
static void row_widen_gap(struct pmuc_count *row, enum pmuc_gap reason)
{
    row->reasons |= reason;
    row->gaps++;
    count_update_status(row);
}

static int reading_use_cached(struct reading *reading)
{
    struct pmuc_lease *lease = reading->lease;
    const size_t n = store_count(&lease->grant, RECORD_COUNT);

    conn_lock(lease->conn);
    const bool is_final = lease->has_final && store_count(&lease->final, RECORD_COUNT) == n;
    for (size_t r = 0; r < n; r++) {
        struct record *kept = is_final
                                  ? &lease->final.lists[RECORD_COUNT].items[r]->record
                                  : &(struct record){.kind = RECORD_COUNT, .count = lease->last[r]};

        if (!is_final || kept->count.gaps)
            row_widen_gap(&kept->count, is_final ? PMUC_GAP_REVOKED : PMUC_GAP_BROKER_GONE);
        reading->seen = r;
        reading_visit(&reading->call, kept);
    }
    conn_unlock(lease->conn);
    return is_final ? 0 : -ECONNRESET;
}

/* Moves a stopping broker's final counts to a snapshot. They come once, so a read loop ends. */
static int lease_take_final(struct pmuc_lease *lease, struct pmuc_snapshot **snapshot)
{
    conn_lock(lease->conn);
    *snapshot = lease->has_final ? calloc(1, sizeof **snapshot) : NULL;
    if (*snapshot) {
        (*snapshot)->store = lease->final;
        lease->final = (struct store){0};
        lease->has_final = false;
    }
    conn_unlock(lease->conn);
    return *snapshot ? 0 : -ECONNRESET;
}

/* Not inlined, so that a direct read does not pay for this stack frame. */
__attribute__((noinline)) static int
lease_read_by_broker(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size)
{
    if (grant_has_pattern(&lease->grant))
        return error_set(-EINVAL, "the lease follows a pattern of cgroups, so its rows come and "
                                  "go; read it with pmuc_read_all()");

    struct reading reading = {
        .call = {.type = WIRE_READ, .request = HANDLE_RECORD(lease->id), .visit = reading_visit},
        .lease = lease,
        .rows = (char *)counts,
        .row_size = size,
        .wanted = n,
    };
    int result = call_run(lease->conn, &reading.call);

    if (result == -ECONNRESET)
        return reading_use_cached(&reading);
    return result < 0 ? result : grant_check_rows(&lease->grant, reading.seen);
}

int pmuc_read_sized(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size)
{
    if (!lease || (!counts && n > 0))
        return error_null(lease ? "the place for the counts" : "the lease");
    return lease->direct ? direct_read(lease, counts, n, size)
                         : lease_read_by_broker(lease, counts, n, size);
}

int pmuc_read_all(struct pmuc_lease *lease, struct pmuc_snapshot **snapshot)
{
    if (!snapshot)
        return error_null("the place for the snapshot");
    *snapshot = NULL;
    if (!lease)
        return error_null("the lease");
    if (lease->direct)
        return error_set(-EINVAL, "the lease is direct; read it with pmuc_read()");

    struct pmuc_snapshot *rows;
    int result = snapshot_fetch(lease->conn, WIRE_READ, HANDLE_RECORD(lease->id), &rows);
    if (result == -ECONNRESET)
        result = lease_take_final(lease, &rows);
    if (result < 0)
        return result;

    result = grant_check_rows(&lease->grant, store_count(&rows->store, RECORD_COUNT));
    for (size_t i = 0; i < pmuc_lease_rows(lease) && result == 0; i++)
        if (store_add(&rows->grant, store_get(&lease->grant, RECORD_COUNT, i)) < 0)
            result = error_set(-ENOMEM, "out of memory for a snapshot");
    if (result < 0)
        pmuc_snapshot_free(rows);
    else
        *snapshot = rows;
    return result;
}

int pmuc_snapshot_count_sized(const struct pmuc_snapshot *snapshot, size_t index,
                              struct pmuc_count *info, size_t size)
{
    if (!snapshot || !info)
        return error_null("the snapshot and the place for its entry");

    const struct record *record = store_get(&snapshot->store, RECORD_COUNT, index);
    if (!record)
        return 0;
    /* A detached lease has no grant, so its rows come with all their strings. */
    if (store_count(&snapshot->grant, RECORD_COUNT) == 0) {
        sized_copy(info, size, &record->count, sizeof record->count);
        return 1;
    }

    struct pmuc_count row = grant_describe(&snapshot->grant, index, record->count);
    /* Only the first of a cgroup's rows carries the labels. */
    const size_t first = index - index % store_count(&snapshot->grant, RECORD_COUNT);
    row.cgroup_labels = store_get(&snapshot->store, RECORD_COUNT, first)->count.cgroup_labels;
    sized_copy(info, size, &row, sizeof row);
    return 1;
}
