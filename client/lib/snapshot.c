/* SPDX-License-Identifier: MIT */
#include "client/lib/snapshot.h"

#include <errno.h>
#include <stdlib.h>

#include "client/lib/sized.h"

int snapshot_fetch(struct pmuc_conn *conn, enum wire_type type, const struct record *request,
                   struct pmuc_snapshot **out)
{
    if (!out)
        return error_null("the place for the snapshot");
    *out = NULL;

    struct pmuc_snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return error_set(-ENOMEM, "out of memory for a snapshot");

    struct call call = {.type = type, .request = request, .store = &snapshot->store};
    int result = call_run(conn, &call);
    if (result < 0)
        pmuc_snapshot_free(snapshot);
    else
        *out = snapshot;
    return result;
}

int pmuc_encode(struct pmuc_conn *conn, const char *events, struct pmuc_snapshot **snapshot)
{
    struct record request = {.kind = RECORD_REQUEST, .request.events = events};

    return snapshot_fetch(conn, WIRE_ENCODE, &request, snapshot);
}

int pmuc_get_sampling(struct pmuc_lease *lease, struct pmuc_snapshot **snapshot)
{
    return lease ? snapshot_fetch(lease->conn, WIRE_SAMPLING, HANDLE_RECORD(lease->id), snapshot)
                 : error_null("the lease");
}

int pmuc_list_events(struct pmuc_conn *conn, const char *filter, struct pmuc_snapshot **snapshot)
{
    struct record request = {.kind = RECORD_REQUEST, .request.events = filter};

    return snapshot_fetch(conn, WIRE_LIST, &request, snapshot);
}

int pmuc_get_status(struct pmuc_conn *conn, struct pmuc_snapshot **snapshot)
{
    return snapshot_fetch(conn, WIRE_STATUS, NULL, snapshot);
}

static int snapshot_get(const struct pmuc_snapshot *snapshot, enum record_kind kind, size_t index,
                        void *info, size_t size, size_t our_size)
{
    if (!snapshot || !info)
        return error_null("the snapshot and the place for its entry");

    const struct record *record = store_get(&snapshot->store, kind, index);
    /* Every member of the record's union starts at the same address. */
    if (record)
        sized_copy(info, size, &record->pool, our_size);
    return record != NULL;
}

int pmuc_snapshot_pool_sized(const struct pmuc_snapshot *snapshot, size_t index,
                             struct pmuc_pool_info *info, size_t size)
{
    return snapshot_get(snapshot, RECORD_POOL, index, info, size, sizeof *info);
}

int pmuc_snapshot_lease_sized(const struct pmuc_snapshot *snapshot, size_t index,
                              struct pmuc_lease_info *info, size_t size)
{
    return snapshot_get(snapshot, RECORD_LEASE, index, info, size, sizeof *info);
}

int pmuc_snapshot_total_sized(const struct pmuc_snapshot *snapshot, size_t index,
                              struct pmuc_total *info, size_t size)
{
    return snapshot_get(snapshot, RECORD_TOTAL, index, info, size, sizeof *info);
}

int pmuc_snapshot_encoding_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                 struct pmuc_encoding *info, size_t size)
{
    return snapshot_get(snapshot, RECORD_ENCODING, index, info, size, sizeof *info);
}

int pmuc_snapshot_event_sized(const struct pmuc_snapshot *snapshot, size_t index,
                              struct pmuc_event_info *info, size_t size)
{
    return snapshot_get(snapshot, RECORD_EVENT, index, info, size, sizeof *info);
}

int pmuc_snapshot_history_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                struct pmuc_history_entry *info, size_t size)
{
    return snapshot_get(snapshot, RECORD_HISTORY, index, info, size, sizeof *info);
}

void pmuc_snapshot_free(struct pmuc_snapshot *snapshot)
{
    if (!snapshot)
        return;
    store_clear(&snapshot->store);
    store_clear(&snapshot->grant);
    free(snapshot);
}
