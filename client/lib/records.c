/* SPDX-License-Identifier: MIT */
/* pmuc_next_record() fetches samples and trace in batches, and returns them without copying. */
#include <errno.h>
#include <stdlib.h>

#include "client/lib/call.h"
#include "client/lib/sized.h"
#include "proto/stream.h"

struct fetch {
    struct call call; /* must be first: the visitor casts the call to this struct */
    struct batch *batch;
    bool ran_out;
};

/* Makes the records that a stopping broker sent the next batch. Returns false if it sent none. */
static bool lease_take_final_records(struct pmuc_lease *lease)
{
    conn_lock(lease->conn);
    const struct batch records = lease->final_records;
    lease->final_records = (struct batch){0};
    conn_unlock(lease->conn);
    if (!records.bytes)
        return false;
    free(lease->batch.bytes);
    lease->batch = records;
    return true;
}

/* Copying aligns the records, and frees the packet buffer for another thread's call. */
static void fetch_visit(struct call *call, const struct record *record)
{
    struct fetch *fetch = (struct fetch *)call;

    if (record->kind == RECORD_STREAM && record->stream.size && !fetch->ran_out)
        fetch->ran_out = !batch_append(fetch->batch, record->stream);
}

static int lease_fetch(struct pmuc_lease *lease)
{
    struct fetch fetch = {
        .call = {.type = WIRE_FETCH, .request = HANDLE_RECORD(lease->id), .visit = fetch_visit},
        .batch = &lease->batch,
    };

    lease->batch.length = lease->batch.taken = 0;
    /* Allocate before the fetch, while a failure still loses no record. */
    if (!batch_make_room(&lease->batch, BATCH_STEP))
        return error_set(-ENOMEM, "out of memory for the lease's records");

    const int result = call_run(lease->conn, &fetch.call);
    if (result == -ECONNRESET && lease_take_final_records(lease))
        return 0;
    if (result == 0 && fetch.ran_out)
        return error_set(-ENOMEM, "some of the lease's records were lost for lack of memory");
    return result;
}

int pmuc_next_record_sized(struct pmuc_lease *lease, struct pmuc_record *record, size_t size)
{
    if (!lease || !record)
        return error_null(lease ? "the place for the record" : "the lease");

    struct batch *batch = &lease->batch;
    /* conn_check() calls getpid(), which is too slow to do for every record. */
    int result = *lease->conn->unforked ? 0 : conn_check(lease->conn);
    if (result == 0 && batch->taken == batch->length)
        result = lease_fetch(lease);
    if (result < 0 || batch->taken == batch->length)
        return result;

    struct pmuc_record next;
    result = stream_unpack(batch->bytes + batch->taken, batch->length - batch->taken, &next);
    if (result < 0) {
        batch->taken = batch->length;
        return error_set(-EPROTO, "the broker sent records that this library cannot read; check "
                                  "that pmubrokerd and libpmuclient come from the same release");
    }
    batch->taken += (size_t)result;
    sized_copy(record, size, &next, sizeof next);
    return 1;
}
