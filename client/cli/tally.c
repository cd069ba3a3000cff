/* SPDX-License-Identifier: MIT */
#include "client/cli/tally.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/complain.h"
#include "client/cli/signals.h"

static struct pmuc_count *rows_new(size_t count)
{
    return complain_if_null(calloc(count ? count : 1, sizeof(struct pmuc_count)));
}

/* In a divided list, each flag goes to the lease that it can mean something to. */
static struct pmuc_request request_for_part(struct pmuc_request request, const struct split *split,
                                            const struct split_part *part)
{
    request.events = part->events;
    if (part->pinned)
        request.mode = PMUC_PINNED;
    if (split->n_parts > 1 && part->pinned)
        request.weight = request.min_share = 0;
    else if (split->n_parts > 1)
        request.flags &= ~(uint32_t)PMUC_PREEMPTIBLE;
    return request;
}

static int tally_reserve_part(struct tally *tally, struct pmuc_conn *conn,
                              struct pmuc_request request, const pid_t *pids, size_t n_pids)
{
    size_t first_row = tally->n_rows;

    for (size_t i = 0; i < n_pids; i++) {
        struct tally_lease *lease = &tally->leases[tally->n_leases];
        int result;

        request.pid = pids[i];
        /* The exit of some inherited child interrupts the queue too, and is no reason to leave. */
        do
            result = pmuc_reserve(conn, &request, &lease->handle);
        while (result == -EINTR && !signals_caught());
        if (complain_if_failed(result) < 0)
            return result;
        tally->n_leases++;
        lease->first_row = first_row;
        lease->n_rows = pmuc_lease_rows(lease->handle);
        lease->latest = rows_new(lease->n_rows);
        lease->previous = rows_new(lease->n_rows);
        if (i == 0)
            tally->n_rows += lease->n_rows;
        else if (first_row + lease->n_rows != tally->n_rows)
            return complain_and(
                -EAGAIN, "the targets got different rows, as when a CPU comes or goes; try again");
    }
    return 0;
}

int tally_reserve(struct tally *tally, struct pmuc_conn *conn, const struct pmuc_request *request,
                  const pid_t *pids, size_t n_pids)
{
    struct split *split = &tally->split;
    int result = 0;

    if (request->mode == PMUC_PINNED)
        split_keep_whole(split, request->events);
    else
        result = split_events(split, conn, request->events);
    if (result < 0)
        return result;

    tally->leases = complain_if_null(calloc(split->n_parts * n_pids, sizeof *tally->leases));
    for (size_t i = 0; i < split->n_parts && result == 0; i++)
        result = tally_reserve_part(
            tally, conn, request_for_part(*request, split, &split->parts[i]), pids, n_pids);
    tally->rows = rows_new(tally->n_rows);

    /* The first lease has been counting for as long as a later one was queued. */
    if ((request->flags & PMUC_WAIT) && !(request->flags & PMUC_ON_EXEC))
        for (size_t i = 0; i + 1 < tally->n_leases && result == 0; i++)
            result = complain_if_failed(pmuc_reset(tally->leases[i].handle));
    return result;
}

int tally_attach(struct tally *tally, struct pmuc_conn *conn, const char *name, bool per_cpu)
{
    struct tally_lease *lease = complain_if_null(calloc(1, sizeof *lease));

    tally->leases = lease;
    tally->attached = true;
    split_keep_whole(&tally->split, "");

    int result = complain_if_failed(pmuc_attach(conn, name, &lease->handle));
    if (result < 0)
        return result;
    tally->n_leases = 1;
    tally->n_rows = lease->n_rows = pmuc_lease_rows(lease->handle);
    tally->rows = rows_new(lease->n_rows);
    lease->latest = rows_new(lease->n_rows);
    lease->previous = rows_new(lease->n_rows);
    result = complain_if_failed(pmuc_read(lease->handle, lease->previous, lease->n_rows));
    if (result < 0)
        return result;

    bool has_cpus = lease->n_rows > 0 && lease->previous[0].cpu >= 0;
    if (per_cpu && !has_cpus)
        return complain_and(-EINVAL,
                            "the standing lease '%s' has no row for each CPU; leave out -A, or ask "
                            "an admin to set its per_cpu",
                            name);
    tally->sums_cpus = has_cpus && !per_cpu;
    return 0;
}

/* Rows come ordered by event, then CPU. */
static int tally_sum_cpus(struct tally *tally)
{
    int result = 0;

    tally->n_rows = 0;
    for (size_t i = 0; i < tally->leases[0].n_rows && result == 0; i++) {
        struct pmuc_count row = tally->rows[i];

        row.cpu = -1;
        if (tally->n_rows > 0 && tally->rows[tally->n_rows - 1].event == row.event)
            result = pmuc_add(&tally->rows[tally->n_rows - 1], &row);
        else
            tally->rows[tally->n_rows++] = row;
    }
    return complain_if_failed(result);
}

static int row_compare(const void *left, const void *right)
{
    const struct pmuc_count *a = left;
    const struct pmuc_count *b = right;

    if (a->event != b->event)
        return a->event < b->event ? -1 : 1;
    return (a->cpu > b->cpu) - (a->cpu < b->cpu);
}

/* The interval is taken before the sum, so that one target's hole is not hidden by another. */
static int tally_read_lease(struct tally *tally, size_t index)
{
    size_t n_targets = tally->n_leases / tally->split.n_parts;
    const struct split_part *part = &tally->split.parts[index / n_targets];
    struct tally_lease *lease = &tally->leases[index];
    int result = tally->frozen ? 0 : pmuc_read(lease->handle, lease->latest, lease->n_rows);

    for (size_t i = 0; i < lease->n_rows && result == 0; i++) {
        struct pmuc_count *sum = &tally->rows[lease->first_row + i];
        struct pmuc_count row = lease->latest[i];

        /* A first read stands as the broker judged it. */
        if (lease->previous[i].name)
            result = pmuc_interval(&lease->previous[i], &lease->latest[i], &row);
        lease->previous[i] = lease->latest[i];
        row.event = split_place(part, row.event);
        if (index % n_targets == 0)
            *sum = row;
        else if (result == 0)
            result = pmuc_add(sum, &row);
    }
    return complain_if_failed(result);
}

int tally_read(struct tally *tally)
{
    for (size_t i = 0; i < tally->n_leases; i++) {
        int result = tally_read_lease(tally, i);

        if (result < 0)
            return result;
    }
    if (tally->split.n_parts > 1)
        qsort(tally->rows, tally->n_rows, sizeof *tally->rows, row_compare);
    return tally->sums_cpus ? tally_sum_cpus(tally) : 0;
}

int tally_stop(struct tally *tally)
{
    int result = 0;

    if (tally->attached) {
        const struct tally_lease *lease = &tally->leases[0];

        tally->frozen = true;
        return complain_if_failed(pmuc_read(lease->handle, lease->latest, lease->n_rows));
    }
    for (size_t i = 0; i < tally->n_leases && result == 0; i++)
        if (!tally->leases[i].ended)
            result = complain_if_failed(pmuc_stop(tally->leases[i].handle));
    return result;
}

void tally_note_end(struct tally *tally, uint64_t lease)
{
    for (size_t i = 0; i < tally->n_leases; i++)
        if (pmuc_lease_id(tally->leases[i].handle) == lease)
            tally->leases[i].ended = true;
}

bool tally_has_ended(const struct tally *tally)
{
    for (size_t i = 0; i < tally->n_leases; i++)
        if (!tally->leases[i].ended)
            return false;
    return true;
}

void tally_release(struct tally *tally)
{
    for (size_t i = 0; i < tally->n_leases; i++) {
        /* It fails only if the broker has gone, and then so has the lease. */
        pmuc_release(tally->leases[i].handle);
        free(tally->leases[i].latest);
        free(tally->leases[i].previous);
    }
    free(tally->leases);
    free(tally->rows);
    split_clear(&tally->split);
    *tally = (struct tally){0};
}
