/* SPDX-License-Identifier: MIT */
#include "client/cli/track.h"

#include <errno.h>
#include <stdlib.h>

#include "client/cli/complain.h"

/* A lease that follows a pattern has none: which cgroups it had is not known. */
static void track_recall(struct track *track)
{
    const size_t n = pmuc_lease_rows(track->handle);

    track->recalled = complain_if_null(calloc(n + 1, sizeof *track->recalled));
    track->n_recalled = pmuc_read(track->handle, track->recalled, n) == -EINVAL ? 0 : n;
}

int track_preview(struct track *track)
{
    struct pmuc_snapshot *fresh;

    track->cursor = 0;
    if (track->frozen)
        return 0;
    if (!track->is_preview && track->latest) {
        pmuc_snapshot_free(track->previous);
        track->previous = track->latest;
        track->latest = NULL;
    }
    track->is_preview = true;
    if (track->is_cut_off)
        return 0;

    const int result = pmuc_read_all(track->handle, &fresh);
    if (result == 0) {
        pmuc_snapshot_free(track->latest);
        track->latest = fresh;
    }
    track->is_cut_off = result == -ECONNRESET;
    if (track->is_cut_off && !track->previous && !track->latest)
        track_recall(track);
    return result;
}

int track_read(struct track *track)
{
    const int result = track_preview(track);

    track->is_preview = false;
    return result;
}

int track_freeze(struct track *track)
{
    int result = track_read(track);

    track->frozen = true;
    return result;
}

/* Cgroups keep their order from read to read, so the search goes on from the last one found. */
static bool track_find_earlier(struct track *track, size_t index, const struct pmuc_count *row,
                               struct pmuc_count *earlier)
{
    size_t stride = pmuc_lease_rows(track->handle);

    if (!track->previous)
        return false;
    for (size_t first = track->cursor;
         pmuc_snapshot_count(track->previous, first + index % stride, earlier) == 1;
         first += stride) {
        if (earlier->cgroup_id == row->cgroup_id) {
            track->cursor = first;
            return true;
        }
    }
    return false;
}

/* Nothing is known of the time since the last preview, so it is one gap. */
static int track_row_cut_off(struct track *track, size_t index, struct pmuc_count *row)
{
    struct pmuc_count earlier;

    if (index < track->n_recalled) {
        *row = track->recalled[index];
        return 1;
    }

    const struct pmuc_snapshot *last = track->latest ? track->latest : track->previous;
    struct pmuc_count later;

    if (!last || pmuc_snapshot_count(last, index, &later) != 1)
        return 0;
    /* A removed cgroup's rows were whole, and have been taken already. */
    if (later.flags & PMUC_ROW_FINAL) {
        earlier = later;
    } else {
        if (!track_find_earlier(track, index, &later, &earlier))
            earlier = (struct pmuc_count){0};
        later.gaps++;
        later.reasons |= PMUC_GAP_BROKER_GONE;
    }

    const int result = complain_if_failed(pmuc_interval(&earlier, &later, row));
    return result < 0 ? result : 1;
}

int track_row(struct track *track, size_t index, struct pmuc_count *row)
{
    struct pmuc_count earlier;

    if (track->is_cut_off)
        return track_row_cut_off(track, index, row);
    if (pmuc_snapshot_count(track->latest, index, row) != 1)
        return 0;
    /* A first read stands as the broker judged it. */
    if (!track_find_earlier(track, index, row, &earlier))
        return 1;

    const struct pmuc_count later = *row;
    int result = complain_if_failed(pmuc_interval(&earlier, &later, row));
    return result < 0 ? result : 1;
}

void track_release(struct track *track)
{
    /* It fails only if the broker has gone, and then so has the lease. */
    pmuc_release(track->handle);
    pmuc_snapshot_free(track->previous);
    pmuc_snapshot_free(track->latest);
    free(track->recalled);
    *track = (struct track){0};
}
