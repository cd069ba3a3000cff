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

static int lease_set_add_lease(struct lease_set *set, struct pmuc_conn *conn,
                               const struct pmuc_request *request, const struct split_part *part)
{
    struct lease_set_entry *lease = &set->entries[set->n_entries];
    int result;

    /* SIGCHLD from a child that pmuctl inherited also interrupts a queued request, so retry. */
    do
        result = pmuc_reserve(conn, request, &lease->reader.handle);
    while (result == -EINTR && !signals_caught());
    if (print_if_failed(result) < 0)
        return result;
    lease->part = part;
    set->n_entries++;
    return 0;
}

int lease_set_reserve(struct lease_set *set, struct pmuc_conn *conn,
                      const struct pmuc_request *request, const struct target_options *target)
{
    size_t n_targets = target->n_pids ? target->n_pids : 1;
    int result = 0;

    set->per_cpu = request->flags & PMUC_PER_CPU;
    set->follows_pattern = target->each_cgroup != NULL;
    if (target->each_cgroup)
        result = cgroup_pattern_make(&set->pattern, target->each_cgroup, cgroup2_find_mount());
    if (result == 0)
        result = split_events(&set->split, conn, request, target);
    if (result < 0)
        return result;

    size_t wanted = set->split.n_parts * n_targets;
    set->entries = exit_if_null(calloc(wanted, sizeof *set->entries));
    for (size_t i = 0; i < wanted && result == 0; i++) {
        const struct split_part *part = &set->split.parts[i / n_targets];
        struct pmuc_request one = lease_set_request(set, *request, part);

        one.pid = target->n_pids ? target->pids[i % n_targets] : request->pid;
        result = lease_set_add_lease(set, conn, &one, part);
    }

    /* Earlier leases counted while later ones were queued, so reset them to start together. */
    if ((request->flags & PMUC_WAIT) && !(request->flags & PMUC_ON_EXEC))
        for (size_t i = 0; i + 1 < set->n_entries && result == 0; i++)
            result = print_if_failed(pmuc_reset(set->entries[i].reader.handle));
    return result;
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
    return lease_set_read(set);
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

/* Intervals are computed before summing, so that one target cannot hide another's gap. */
static int lease_set_read_lease(struct lease_set *set, struct lease_set_entry *lease,
                                bool is_checkpoint)
{
    struct pmuc_count row;
    size_t rank = 0;
    int result = lease_set_check(set, lease_reader_read(&lease->reader, is_checkpoint));

    if (result < 0)
        return result;
    for (size_t i = 0; (result = lease_reader_row(&lease->reader, i, &row)) > 0; i++) {
        if (set->standing && set->per_cpu && row.cpu < 0)
            return fail_with(-EINVAL,
                             "the standing lease '%s' has no row for each CPU; leave out -A, or "
                             "ask an admin to set its per_cpu",
                             set->standing);
        row_add_time_after(&row, set->since_ns, lease->reader.revoked_ns);
        if (!set->per_cpu)
            row.cpu = -1;
        if (lease->part)
            row.event = split_position(lease->part, row.event);
        if (lease->part && lease->part->cgroup)
            row.cgroup = lease->part->cgroup;
        if (!set->follows_pattern)
            row.cgroup_id = 0;
        else if (i % pmuc_lease_rows(lease->reader.handle) == 0)
            rank = cgroup_pattern_rank(&set->pattern, row.cgroup);
        if (!is_checkpoint)
            row_table_add(&set->table, &row, rank);
        else if (row.flags & PMUC_ROW_FINAL)
            row_table_add_copy(&set->table, &row, rank);
    }
    return result;
}

int lease_set_read(struct lease_set *set)
{
    for (size_t i = 0; i < set->n_entries; i++) {
        int result = lease_set_read_lease(set, &set->entries[i], false);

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
            result = lease_set_read_lease(set, &set->entries[i], true);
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
    return lease_set_control(set, pmuc_start);
}

int lease_set_stop(struct lease_set *set)
{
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
    split_clear(&set->split);
    cgroup_pattern_clear(&set->pattern);
    *set = (struct lease_set){0};
}
