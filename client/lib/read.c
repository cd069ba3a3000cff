/* SPDX-License-Identifier: MIT */
/* Reading a lease: the reply has the figures, and the grant has what describes each row. */
#include <errno.h>

#include "client/lib/direct.h"
#include "client/lib/sized.h"
#include "client/lib/snapshot.h"

/* A pattern's grant has the rows of one cgroup, with the pattern for its name. */
static bool grant_has_pattern(const struct store *grant)
{
    const struct record *first = store_get(grant, RECORD_COUNT, 0);

    return first && *first->count.cgroup;
}

/* The grant must have a row. */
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
    struct call call; /* first, so that the visitor can find the rest */
    const struct pmuc_lease *lease;
    char *rows;
    size_t row_size;
    size_t wanted;
    size_t seen;
};

static void reading_visit(struct call *call, const struct record *record)
{
    struct reading *reading = (struct reading *)call;

    if (record->kind != RECORD_COUNT)
        return;

    size_t index = reading->seen++;
    if (index >= pmuc_lease_rows(reading->lease) || index >= reading->wanted)
        return;

    struct pmuc_count row = grant_describe(&reading->lease->grant, index, record->count);
    row.cgroup = ""; /* the reply's points into the packet */
    sized_copy(reading->rows + index * reading->row_size, reading->row_size, &row, sizeof row);
}

int pmuc_read_sized(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size)
{
    if (!lease || (!counts && n > 0))
        return error_null(lease ? "the place for the counts" : "the lease");
    if (lease->direct)
        return direct_read(lease, counts, n, size);
    if (grant_has_pattern(&lease->grant))
        return error_set(-EINVAL, "the lease follows a pattern of cgroups, so its rows come and "
                                  "go; read it with pmuc_read_all()");

    struct record handle = {.kind = RECORD_HANDLE, .handle.id = lease->id};
    struct reading reading = {
        .call = {.type = WIRE_READ, .request = &handle, .visit = reading_visit},
        .lease = lease,
        .rows = (char *)counts,
        .row_size = size,
        .wanted = n,
    };
    int result = call_run(lease->conn, &reading.call);

    return result < 0 ? result : grant_check_rows(&lease->grant, reading.seen);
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

    struct record handle = {.kind = RECORD_HANDLE, .handle.id = lease->id};
    struct pmuc_snapshot *rows;
    int result = snapshot_fetch(lease->conn, WIRE_READ, &handle, &rows);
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
    if (!record || store_count(&snapshot->grant, RECORD_COUNT) == 0)
        return 0;

    struct pmuc_count row = grant_describe(&snapshot->grant, index, record->count);
    sized_copy(info, size, &row, sizeof row);
    return 1;
}
