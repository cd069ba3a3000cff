/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/lease_set.h"

#include <errno.h>
#include <stdlib.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/procfs.h"
#include "client/cli/common/signals.h"

static struct pmuc_request lease_set_request(const struct lease_set *set,
                                             struct pmuc_request request,
                                             const struct split_part *part)
{
    const struct split *split = &set->split;
    bool mixed = split->parts[0].pinned && !split->parts[split->n_parts - 1].pinned;

    request.events = part->events;
    if (part->filters)
        request.filters = part->filters;
    request.cgroup = part->cgroup ? part->cgroup : set->pattern.mount;
    request.cgroup_pattern = set->pattern.text;
    if (request.cgroup)
        request.scope = PMUC_CGROUP;
    if (part->pinned)
        request.mode = PMUC_PINNED;
    /* The broker refuses shares on a pinned lease, and PMUC_PREEMPTIBLE on a flexible one. */
    if (mixed && part->pinned)
        request.weight = request.min_share = 0;
    else if (mixed)
        request.flags &= ~(uint32_t)PMUC_PREEMPTIBLE;
    return request;
}

static int lease_set_add_lease(struct lease_set *set, const struct pmuc_request *request,
                               const struct split_part *part, struct lease_thread *thread)
{
    struct lease_set_entry lease = {.part = part, .thread = thread};
    int result;

    /* SIGCHLD from a child that pmuctl inherited also interrupts a queued request, so retry. */
    do
        result = pmuc_reserve(set->conn, request, &lease.reader.handle);
    while (result == -EINTR && !signals_caught());
    if (result == 0)
        ARRAY_APPEND(set->entries, set->n_entries, lease);
    return result;
}

int lease_set_prepare(struct lease_set *set, struct pmuc_conn *conn,
                      const struct pmuc_request *request, const struct target_options *target)
{
    int result = 0;

    set->conn = conn;
    set->request = *request;
    set->per_cpu = request->flags & PMUC_PER_CPU;
    set->follows_pattern = target->each_cgroup != NULL;
    if (target->each_cgroup)
        result = cgroup_pattern_make(&set->pattern, target->each_cgroup, cgroup2_find_mount());
    return result < 0 ? result : split_events(&set->split, conn, request, target);
}

int lease_set_add_thread(struct lease_set *set, struct lease_thread *thread, uint32_t flags)
{
    struct pmuc_request request = set->request;
    int result = 0;

    request.pid = thread->tid;
    request.flags = flags;
    for (size_t i = 0; i < set->split.n_parts && result == 0; i++) {
        const struct pmuc_request one = lease_set_request(set, request, &set->split.parts[i]);

        result = lease_set_add_lease(set, &one, &set->split.parts[i], thread);
        thread->n_leases += result == 0;
    }
    if (thread->n_leases > 0)
        set->ended_ns = 0;
    return result;
}

int lease_set_add_targets(struct lease_set *set, const struct target_options *target)
{
    const struct pmuc_request *request = &set->request;
    size_t n_targets = target->n_pids ? target->n_pids : 1;
    int result = 0;

    for (size_t i = 0; result == 0 && i < set->split.n_parts * n_targets; i++) {
        const struct split_part *part = &set->split.parts[i / n_targets];
        struct pmuc_request one = lease_set_request(set, *request, part);

        one.pid = target->n_pids ? target->pids[i % n_targets] : request->pid;
        result = print_if_failed(lease_set_add_lease(set, &one, part, NULL));
    }

    /* Earlier leases counted while later ones were queued, so reset them to start together. */
    if ((request->flags & PMUC_WAIT) && !(request->flags & PMUC_ON_EXEC))
        for (size_t i = 0; i + 1 < set->n_entries && result == 0; i++)
            result = print_if_failed(pmuc_reset(set->entries[i].reader.handle));
    return result;
}

int lease_set_reserve(struct lease_set *set, struct pmuc_conn *conn,
                      const struct pmuc_request *request, const struct target_options *target)
{
    const int result = lease_set_prepare(set, conn, request, target);

    return result < 0 ? result : lease_set_add_targets(set, target);
}

int lease_set_attach(struct lease_set *set, struct pmuc_conn *conn, const char *name, bool per_cpu)
{
    set->entries = exit_if_null(calloc(1, sizeof *set->entries));
    set->standing = name;
    set->per_cpu = per_cpu;

    struct lease_reader *reader = &set->entries[0].reader;
    int result = print_if_failed(pmuc_attach(conn, name, &reader->handle));
    if (result < 0)
        return result;
    set->n_entries = 1;
    set->follows_pattern = pmuc_read(reader->handle, NULL, 0) == -EINVAL;
    result = lease_set_read(set);
    reader->origin = reader->previous = reader->latest;
    reader->latest = NULL;
    return result;
}

/* Adds the time since a revoke as lost time, assuming that the target stayed as busy as before. */
static void row_add_time_after(struct pmuc_count *row, uint64_t since_ns, uint64_t revoked_ns)
{
    if (revoked_ns <= since_ns || (row->flags & PMUC_ROW_FINAL))
        return;

    const uint64_t after =
        (uint64_t)((double)row->enabled_ns * (double)(monotonic_ns() - revoked_ns) /
                   (double)(revoked_ns - since_ns));
    row->enabled_ns += after;
    row->lost_ns += after;
}

/* Gives the row at `index` of a lease its place in the run. `*rank` carries on from the last. */
static void lease_set_place_row(const struct lease_set *set, const struct lease_set_entry *lease,
                                size_t index, struct pmuc_count *row, size_t *rank)
{
    if (!set->per_cpu)
        row->cpu = -1;
    if (lease->part)
        split_translate_row(lease->part, row);
    if (!set->follows_pattern)
        row->cgroup_id = 0;
    else if (index % pmuc_lease_rows(lease->reader.handle) == 0)
        *rank = cgroup_pattern_rank(&set->pattern, row->cgroup);
    if (!lease->thread)
        return;
    row->cgroup = lease->thread->label;
    row->cgroup_id = *rank = lease->thread->serial;
    if (lease->thread->is_late && !lease->reader.previous && row->status != PMUC_NOT_SUPPORTED) {
        row->gaps++;
        row->reasons |= PMUC_GAP_THREAD_LATE;
        row->status = PMUC_PARTIAL;
    }
}

/* A pattern gives a removed cgroup's rows only once, so those are added apart from the others. */
static int lease_set_add_totals(struct lease_set *set, const struct lease_set_entry *lease,
                                bool of_removed)
{
    struct lease_set_entry whole = {lease_reader_totals(&lease->reader), lease->part,
                                    lease->thread};
    struct pmuc_count row;
    size_t rank = 0;
    int result = 0;

    for (size_t i = 0; set->keeps_totals && (result = lease_reader_row(&whole.reader, i, &row)) > 0;
         i++) {
        lease_set_place_row(set, &whole, i, &row, &rank);
        if ((set->follows_pattern && (row.flags & PMUC_ROW_FINAL)) == of_removed)
            row_table_add_copy(&set->totals, &row, rank);
    }
    return result;
}

enum read_kind {
    READ_INTERVAL,
    READ_CHECKPOINT,
    READ_LAST, /* the lease is about to be released */
};

/* Intervals are computed before summing, so that one target cannot hide another's gap. */
static int lease_set_read_lease(struct lease_set *set, struct lease_set_entry *lease,
                                enum read_kind kind)
{
    struct pmuc_count row;
    size_t rank = 0;
    int result = lease_set_check(set, lease_reader_read(&lease->reader, kind == READ_CHECKPOINT));

    if (result < 0)
        return result;
    for (size_t i = 0; (result = lease_reader_row(&lease->reader, i, &row)) > 0; i++) {
        if (set->standing && set->per_cpu && row.cpu < 0)
            return fail_with(-EINVAL,
                             "the standing lease '%s' has no row for each CPU; leave out -A, or "
                             "ask an admin to set its per_cpu",
                             set->standing);
        row_add_time_after(&row, set->since_ns, lease->reader.revoked_ns);
        lease_set_place_row(set, lease, i, &row, &rank);
        if (kind == READ_INTERVAL)
            row_table_add(&set->table, &row, rank);
        else if (kind == READ_LAST || (row.flags & PMUC_ROW_FINAL))
            row_table_add_copy(&set->table, &row, rank);
    }
    return result == 0 && set->follows_pattern ? lease_set_add_totals(set, lease, true) : result;
}

int lease_set_retire_threads(struct lease_set *set)
{
    size_t kept = 0;
    int result = 0;

    for (size_t i = 0; i < set->n_entries; i++) {
        struct lease_set_entry *lease = &set->entries[i];

        if (result < 0 || !lease->reader.ended || lease->reader.revoked_ns)
            continue;
        result = lease_set_read_lease(set, lease, READ_LAST);
        if (result == 0)
            result = lease_set_add_totals(set, lease, false);
        lease->thread->n_leases--;
        lease->thread = NULL;
    }
    for (size_t i = 0; i < set->n_entries; i++) {
        if (set->entries[i].thread)
            set->entries[kept++] = set->entries[i];
        else
            lease_reader_release(&set->entries[i].reader);
    }
    set->n_entries = kept;
    return result;
}

int lease_set_sum_totals(struct lease_set *set)
{
    int result = 0;

    for (size_t i = 0; i < set->n_entries && result == 0; i++)
        result = lease_set_add_totals(set, &set->entries[i], false);
    return result < 0 ? result : row_table_sum(&set->totals);
}

int lease_set_read(struct lease_set *set)
{
    for (size_t i = 0; i < set->n_entries; i++) {
        int result = lease_set_read_lease(set, &set->entries[i], READ_INTERVAL);

        if (result < 0)
            return result;
    }
    set->since_ns = monotonic_ns();
    return row_table_sum(&set->table);
}

int lease_set_checkpoint(struct lease_set *set)
{
    int result = 0;

    for (size_t i = 0; i < set->n_entries && result == 0; i++)
        if (!set->entries[i].reader.ended)
            result = lease_set_read_lease(set, &set->entries[i], READ_CHECKPOINT);
    return result;
}

static int lease_set_control(struct lease_set *set, int (*control)(struct pmuc_lease *lease))
{
    int result = 0;

    for (size_t i = 0; i < set->n_entries && result == 0; i++)
        if (!set->entries[i].reader.ended)
            result = lease_set_check(set, control(set->entries[i].reader.handle));
    return result;
}

int lease_set_start(struct lease_set *set)
{
    set->request.flags &= ~(uint32_t)PMUC_STOPPED;
    return lease_set_control(set, pmuc_start);
}

int lease_set_stop(struct lease_set *set)
{
    set->request.flags |= PMUC_STOPPED;
    if (!set->standing)
        return lease_set_control(set, pmuc_stop);

    /* A standing lease cannot be stopped, so pmuctl reads it now and keeps those counts. */
    const int result = lease_reader_read(&set->entries[0].reader, false);
    set->entries[0].reader.frozen = true;
    return lease_set_check(set, result);
}

int lease_set_check(struct lease_set *set, int result)
{
    if (result != -ECONNRESET)
        return print_if_failed(result);
    if (!set->broker_is_gone)
        print_error("the broker has gone (it stopped, died or dropped this connection), so nothing "
                    "more is counted; check pmubrokerd and run this again");
    set->broker_is_gone = true;
    for (size_t i = 0; i < set->n_entries; i++)
        lease_set_note_end(set, pmuc_lease_id(set->entries[i].reader.handle),
                           !set->entries[i].reader.ended);
    return 0;
}

void lease_set_note_end(struct lease_set *set, uint64_t lease, bool was_revoked)
{
    for (size_t i = 0; i < set->n_entries; i++) {
        struct lease_reader *reader = &set->entries[i].reader;

        if (pmuc_lease_id(reader->handle) != lease || reader->ended)
            continue;
        reader->ended = true;
        reader->revoked_ns = was_revoked ? monotonic_ns() : 0;
        set->was_revoked |= was_revoked;
    }
    if (!set->ended_ns && lease_set_has_ended(set))
        set->ended_ns = monotonic_ns();
}

bool lease_set_has_ended(const struct lease_set *set)
{
    bool any_cgroup = false;
    bool any_live = false;

    for (size_t i = 0; i < set->n_entries; i++) {
        const struct lease_set_entry *lease = &set->entries[i];
        bool on_cgroup = lease->part && lease->part->cgroup;

        if (on_cgroup && !lease->reader.ended)
            return false;
        any_cgroup |= on_cgroup;
        any_live |= !lease->reader.ended;
    }
    return any_cgroup || !any_live;
}

void lease_set_release(struct lease_set *set)
{
    for (size_t i = 0; i < set->n_entries; i++)
        lease_reader_release(&set->entries[i].reader);
    free(set->entries);
    row_table_clear(&set->table);
    row_table_clear(&set->totals);
    split_clear(&set->split);
    cgroup_pattern_clear(&set->pattern);
    *set = (struct lease_set){0};
}
