/* SPDX-License-Identifier: MIT */
#include "client/cli/tally.h"

#include <errno.h>
#include <stdlib.h>

#include "client/cli/complain.h"
#include "client/cli/signals.h"

static struct pmuc_request tally_request(const struct tally *tally, struct pmuc_request request,
                                         const struct split_part *part)
{
    const struct split *split = &tally->split;
    bool mixed = split->parts[0].pinned && !split->parts[split->n_parts - 1].pinned;

    request.events = part->events;
    request.cgroup = part->cgroup ? part->cgroup : tally->selection.mount;
    request.cgroup_pattern = tally->selection.pattern;
    if (request.cgroup)
        request.scope = PMUC_CGROUP;
    if (part->pinned)
        request.mode = PMUC_PINNED;
    /* Each flag goes to the leases that it can mean something to. */
    if (mixed && part->pinned)
        request.weight = request.min_share = 0;
    else if (mixed)
        request.flags &= ~(uint32_t)PMUC_PREEMPTIBLE;
    return request;
}

static int tally_add_lease(struct tally *tally, struct pmuc_conn *conn,
                           const struct pmuc_request *request, const struct split_part *part)
{
    struct tally_lease *lease = &tally->leases[tally->n_leases];
    int result;

    /* The exit of some inherited child interrupts the queue too, and is no reason to leave. */
    do
        result = pmuc_reserve(conn, request, &lease->track.handle);
    while (result == -EINTR && !signals_caught());
    if (complain_if_failed(result) < 0)
        return result;
    lease->part = part;
    tally->n_leases++;
    return 0;
}

int tally_reserve(struct tally *tally, struct pmuc_conn *conn, const struct pmuc_request *request,
                  const struct tally_targets *targets)
{
    size_t n_targets = targets->n_pids ? targets->n_pids : 1;
    int result = pairing_make(&tally->pairing, conn, request->events, &targets->cgroups);

    tally->per_cpu = request->flags & PMUC_PER_CPU;
    tally->follows_pattern = targets->each_cgroup != NULL;
    if (result == 0 && targets->each_cgroup)
        result = selection_make(&tally->selection, targets->each_cgroup);
    if (result == 0)
        result = split_events(&tally->split, conn, request, &tally->pairing);
    if (result < 0)
        return result;

    size_t wanted = tally->split.n_parts * n_targets;
    tally->leases = complain_if_null(calloc(wanted, sizeof *tally->leases));
    for (size_t i = 0; i < wanted && result == 0; i++) {
        const struct split_part *part = &tally->split.parts[i / n_targets];
        struct pmuc_request one = tally_request(tally, *request, part);

        one.pid = targets->n_pids ? targets->pids[i % n_targets] : 0;
        result = tally_add_lease(tally, conn, &one, part);
    }

    /* The first lease has been counting for as long as a later one was queued. */
    if ((request->flags & PMUC_WAIT) && !(request->flags & PMUC_ON_EXEC))
        for (size_t i = 0; i + 1 < tally->n_leases && result == 0; i++)
            result = complain_if_failed(pmuc_reset(tally->leases[i].track.handle));
    return result;
}

int tally_attach(struct tally *tally, struct pmuc_conn *conn, const char *name, bool per_cpu)
{
    tally->leases = complain_if_null(calloc(1, sizeof *tally->leases));
    tally->standing = name;
    tally->per_cpu = per_cpu;

    struct track *track = &tally->leases[0].track;
    int result = complain_if_failed(pmuc_attach(conn, name, &track->handle));
    if (result < 0)
        return result;
    tally->n_leases = 1;
    tally->follows_pattern = pmuc_read(track->handle, NULL, 0) == -EINVAL;
    return tally_read(tally);
}

/* The target has gone on uncounted, and is taken to have been as busy as before. */
static void row_add_time_after(struct pmuc_count *row, uint64_t since_ns, uint64_t revoked_ns)
{
    if (revoked_ns <= since_ns || (row->flags & PMUC_ROW_FINAL))
        return;

    const uint64_t after =
        (uint64_t)((double)row->enabled_ns * (double)(signals_now_ns() - revoked_ns) /
                   (double)(revoked_ns - since_ns));
    row->enabled_ns += after;
    row->lost_ns += after;
}

/* The interval is taken before the sum, so that one target's hole is not hidden by another. */
static int tally_read_lease(struct tally *tally, struct tally_lease *lease, bool draining)
{
    struct pmuc_count row;
    size_t rank = 0;
    int result = tally_check(tally, (draining ? track_preview : track_read)(&lease->track));

    if (result < 0)
        return result;
    for (size_t i = 0; (result = track_row(&lease->track, i, &row)) > 0; i++) {
        if (tally->standing && tally->per_cpu && row.cpu < 0)
            return complain_and(-EINVAL,
                                "the standing lease '%s' has no row for each CPU; leave out -A, or "
                                "ask an admin to set its per_cpu",
                                tally->standing);
        row_add_time_after(&row, tally->since_ns, lease->track.revoked_ns);
        if (!tally->per_cpu)
            row.cpu = -1;
        if (lease->part)
            row.event = split_place(lease->part, row.event);
        if (lease->part && lease->part->cgroup)
            row.cgroup = lease->part->cgroup;
        if (!tally->follows_pattern)
            row.cgroup_id = 0;
        else if (i % pmuc_lease_rows(lease->track.handle) == 0)
            rank = selection_rank(&tally->selection, row.cgroup);
        if (!draining)
            sheet_add(&tally->sheet, &row, rank);
        else if (row.flags & PMUC_ROW_FINAL)
            sheet_keep(&tally->sheet, &row, rank);
    }
    return result;
}

int tally_read(struct tally *tally)
{
    for (size_t i = 0; i < tally->n_leases; i++) {
        int result = tally_read_lease(tally, &tally->leases[i], false);

        if (result < 0)
            return result;
    }
    tally->since_ns = signals_now_ns();
    return sheet_sum(&tally->sheet);
}

int tally_drain(struct tally *tally)
{
    int result = 0;

    for (size_t i = 0; i < tally->n_leases && result == 0; i++)
        if (!tally->leases[i].track.ended)
            result = tally_read_lease(tally, &tally->leases[i], true);
    return result;
}

int tally_start(struct tally *tally)
{
    int result = 0;

    for (size_t i = 0; i < tally->n_leases && result == 0; i++)
        if (!tally->leases[i].track.ended)
            result = tally_check(tally, pmuc_start(tally->leases[i].track.handle));
    return result;
}

int tally_stop(struct tally *tally)
{
    int result = 0;

    if (tally->standing)
        return tally_check(tally, track_freeze(&tally->leases[0].track));
    for (size_t i = 0; i < tally->n_leases && result == 0; i++)
        if (!tally->leases[i].track.ended)
            result = tally_check(tally, pmuc_stop(tally->leases[i].track.handle));
    return result;
}

int tally_check(struct tally *tally, int result)
{
    if (result != -ECONNRESET)
        return complain_if_failed(result);
    if (!tally->is_cut_off)
        complain("the broker has gone (it stopped, died or dropped this connection), so nothing "
                 "more is counted; check pmubrokerd and run this again");
    tally->is_cut_off = true;
    for (size_t i = 0; i < tally->n_leases; i++)
        tally_note_end(tally, pmuc_lease_id(tally->leases[i].track.handle),
                       !tally->leases[i].track.ended);
    return 0;
}

void tally_note_end(struct tally *tally, uint64_t lease, bool was_revoked)
{
    for (size_t i = 0; i < tally->n_leases; i++) {
        struct track *track = &tally->leases[i].track;

        if (pmuc_lease_id(track->handle) != lease || track->ended)
            continue;
        track->ended = true;
        track->revoked_ns = was_revoked ? signals_now_ns() : 0;
        tally->was_revoked |= was_revoked;
    }
    if (!tally->ended_ns && tally_has_ended(tally))
        tally->ended_ns = signals_now_ns();
}

bool tally_has_ended(const struct tally *tally)
{
    bool any_cgroup = false;
    bool any_live = false;

    for (size_t i = 0; i < tally->n_leases; i++) {
        const struct tally_lease *lease = &tally->leases[i];
        bool on_cgroup = lease->part && lease->part->cgroup;

        if (on_cgroup && !lease->track.ended)
            return false;
        any_cgroup |= on_cgroup;
        any_live |= !lease->track.ended;
    }
    return any_cgroup || !any_live;
}

void tally_release(struct tally *tally)
{
    for (size_t i = 0; i < tally->n_leases; i++)
        track_release(&tally->leases[i].track);
    free(tally->leases);
    sheet_clear(&tally->sheet);
    split_clear(&tally->split);
    selection_clear(&tally->selection);
    pairing_clear(&tally->pairing);
    *tally = (struct tally){0};
}
