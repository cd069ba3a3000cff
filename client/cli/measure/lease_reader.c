/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/lease_reader.h"

#include <errno.h>
#include <stdlib.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

/* Loads the library's cached rows. A lease with a pattern has none: its cgroups are unknown. */
static void lease_reader_load_cached(struct lease_reader *reader)
{
    const size_t n = pmuc_lease_rows(reader->handle);

    reader->cached = exit_if_null(calloc(n + 1, sizeof *reader->cached));
    reader->n_cached = pmuc_read(reader->handle, reader->cached, n) == -EINVAL ? 0 : n;
}

int lease_reader_read(struct lease_reader *reader, bool is_checkpoint)
{
    struct pmuc_snapshot *fresh;

    reader->cursor = 0;
    if (reader->frozen)
        return 0;
    if (!reader->is_checkpoint && reader->latest) {
        if (reader->previous != reader->origin)
            pmuc_snapshot_free(reader->previous);
        reader->previous = reader->latest;
        reader->latest = NULL;
    }
    reader->is_checkpoint = is_checkpoint;
    if (reader->broker_is_gone)
        return 0;

    const int result = pmuc_read_all(reader->handle, &fresh);
    if (result == 0) {
        pmuc_snapshot_free(reader->latest);
        reader->latest = fresh;
    }
    reader->broker_is_gone = result == -ECONNRESET;
    if (reader->broker_is_gone && !reader->previous && !reader->latest)
        lease_reader_load_cached(reader);
    return result;
}

/* Cgroups keep their order from read to read, so the search goes on from the last one found. */
static bool lease_reader_find_earlier(struct lease_reader *reader, size_t index,
                                      const struct pmuc_count *row, struct pmuc_count *earlier)
{
    size_t stride = pmuc_lease_rows(reader->handle);

    if (!reader->previous)
        return false;
    for (size_t first = reader->cursor;
         pmuc_snapshot_count(reader->previous, first + index % stride, earlier) == 1;
         first += stride) {
        if (earlier->cgroup_id == row->cgroup_id) {
            reader->cursor = first;
            return true;
        }
    }
    return false;
}

int lease_reader_row(struct lease_reader *reader, size_t index, struct pmuc_count *row)
{
    const struct pmuc_snapshot *last = reader->latest ? reader->latest : reader->previous;
    struct pmuc_count earlier;

    if (index < reader->n_cached) {
        *row = reader->cached[index];
        return 1;
    }
    if (!last || pmuc_snapshot_count(last, index, row) != 1)
        return 0;

    struct pmuc_count later = *row;
    if (!reader->broker_is_gone) {
        /* A row with no earlier read keeps the status that the broker gave it. */
        if (!lease_reader_find_earlier(reader, index, &later, &earlier))
            return 1;
    } else if (later.flags & PMUC_ROW_FINAL) {
        /* A removed cgroup's rows are complete and already reported, so its interval is empty. */
        earlier = later;
    } else {
        /* Nothing is known of the time since the last checkpoint, so that time is one gap. */
        if (!lease_reader_find_earlier(reader, index, &later, &earlier))
            earlier = (struct pmuc_count){0};
        later.gaps++;
        later.reasons |= PMUC_GAP_BROKER_GONE;
    }

    const int result = print_if_failed(pmuc_interval(&earlier, &later, row));
    return result < 0 ? result : 1;
}

struct lease_reader lease_reader_totals(const struct lease_reader *reader)
{
    struct lease_reader totals = *reader;

    totals.latest = reader->latest ? reader->latest : reader->previous;
    totals.previous = reader->origin;
    totals.cursor = 0;
    return totals;
}

void lease_reader_release(struct lease_reader *reader)
{
    /* pmuc_release() fails only if the broker has gone, and then the lease has gone too. */
    pmuc_release(reader->handle);
    if (reader->previous != reader->origin)
        pmuc_snapshot_free(reader->previous);
    pmuc_snapshot_free(reader->origin);
    pmuc_snapshot_free(reader->latest);
    free(reader->cached);
}
