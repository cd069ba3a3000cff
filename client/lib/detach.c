/* SPDX-License-Identifier: MIT */
/* The public calls for detached leases, which have ids and no handles. */
#include <errno.h>
#include <stdlib.h>

#include "client/lib/lease.h"
#include "client/lib/sized.h"
#include "client/lib/snapshot.h"

enum {
    METRICS_SIZE_MAX = 47 << 10, /* leaves room in the request for the longest note */
};

/* Writes the snapshot's metrics as one packet. The caller frees `writer->buffer`. */
static int snapshot_pack_metrics(const struct pmuc_snapshot *snapshot, struct wire_writer *writer)
{
    uint8_t *buffer = malloc(METRICS_SIZE_MAX);

    if (!buffer)
        return error_set(-ENOMEM, "out of memory for the metrics");
    wire_begin(writer, buffer, METRICS_SIZE_MAX, WIRE_REPLY, 0);
    for (size_t m = 0; m < store_count(&snapshot->store, RECORD_METRIC); m++)
        if (wire_put(writer, store_get(&snapshot->store, RECORD_METRIC, m)) < 0)
            return error_set(-E2BIG,
                             "a detached lease has room for the formulas of only %zu of these %zu "
                             "metrics; divide them between several leases",
                             m, store_count(&snapshot->store, RECORD_METRIC));
    return 0;
}

int pmuc_detach(struct pmuc_lease *lease, const struct pmuc_detachment *how)
{
    struct pmuc_detachment own = {0};
    struct wire_writer metrics = {0};

    if (!lease)
        return error_null("the lease");
    if (lease->direct || lease->why_indirect)
        return error_set(-EINVAL, "a direct lease cannot be detached; leave out PMUC_DIRECT");
    if (how && how->size < sizeof own)
        return error_set(-EINVAL, "the detachment's size is %zu; set it with sizeof", how->size);
    if (how && sized_import(&own, sizeof own, how, how->size, "detachment") < 0)
        return -E2BIG;

    int result = own.metrics ? snapshot_pack_metrics(own.metrics, &metrics) : 0;
    const struct record request = {
        .kind = RECORD_DETACH,
        .detach =
            {lease->id, own.export_name, own.note, own.keep_ns, {metrics.buffer, metrics.length}},
    };
    struct pmuc_conn *conn = lease->conn;

    if (result == 0)
        result = call_run(conn, &(struct call){.type = WIRE_DETACH, .request = &request});
    free(metrics.buffer);
    if (result < 0)
        return result;
    conn_lock(conn);
    lease_free(lease);
    conn_unlock(conn);
    return 0;
}

int pmuc_read_detached(struct pmuc_conn *conn, uint64_t id, struct pmuc_snapshot **snapshot)
{
    return snapshot_fetch(conn, WIRE_READ_DETACHED, HANDLE_RECORD(id), snapshot);
}

int pmuc_release_detached(struct pmuc_conn *conn, uint64_t id)
{
    return call_with_handle(conn, WIRE_RELEASE_DETACHED, id);
}

int pmuc_read_exported(struct pmuc_conn *conn, uint64_t id, struct pmuc_snapshot **snapshot)
{
    return snapshot_fetch(conn, WIRE_READ_EXPORTED, HANDLE_RECORD(id), snapshot);
}
