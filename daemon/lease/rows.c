/* SPDX-License-Identifier: MIT */
#include "daemon/lease/rows.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/lease/events.h"
#include "daemon/lease/gaps.h"
#include "daemon/lease/removed_cgroups.h"
#include "daemon/lease/row_sum.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/trace.h"
#include "daemon/pool/entry.h"
#include "proto/count.h"
#include "proto/page.h"

enum {
    SUMS_ON_STACK = 16,
};

static void row_zero(struct pmuc_count *row)
{
    *row = (struct pmuc_count){
        .name = row->name,
        .unit = row->unit,
        .note = row->note,
        .scale = row->scale,
        .status = row->status == PMUC_NOT_SUPPORTED ? PMUC_NOT_SUPPORTED : PMUC_EXACT,
        .cpu = row->cpu,
        .event = row->event,
        .group = row->group,
        .flags = row->flags,
        .cgroup = row->cgroup,
        .cgroup_id = row->cgroup_id,
    };
    count_update_status(row);
}

/* `cpu` is -1 for a row that covers all CPUs. */
static bool lease_counts_on(const struct lease *lease, const struct event *event, int cpu)
{
    for (size_t p = 0; p < lease->pools->n; p++) {
        const struct pool *pool = lease->pools->list[p];

        if (pool->is_hybrid && cpuset_has(&pool->input.cpus, cpu) &&
            event_is_missing_on(event, pool->source))
            return false;
    }
    return event_is_counted(event) || lease_traces(lease);
}

/* An uncore PMU may be open on a CPU outside the lease. A CPU of that package gets its count. */
static int lease_row_cpu(const struct lease *lease, const struct pool_entry *entry, int reader)
{
    if (!entry->pool || entry->pool->kind != POOL_UNCORE || cpuset_has(lease->cpus, reader))
        return reader;
    cpuset_each(cpu, lease->cpus)
        if (catalog_find_reader(lease->context->catalog, entry->pool->source, cpu) == reader)
            return cpu;
    return reader;
}

/* Returns whether this is an uncore event whose counts are all in the rows of other CPUs. */
static bool lease_counts_elsewhere(const struct lease *lease, size_t e, int cpu)
{
    const struct event *event = &lease->events.events[e];
    const bool is_uncore = event_is_counted(event) && event->parts->source->kind == SOURCE_UNCORE;

    for (size_t i = 0; is_uncore && i < lease->n_entries; i++)
        for (size_t p = 0; lease->entries[i]->pool && p < event->n_parts; p++)
            if (lease->entries[i]->pool->source == event->parts[p].source)
                cpuset_each(reader, lease->entries[i]->set.demand.cpus)
                    if (lease_row_cpu(lease, lease->entries[i], reader) == cpu)
                        return false;
    return is_uncore;
}

bool lease_allocate_rows(struct lease *lease, size_t n)
{
    return ARRAY_NEW(lease->rows, n) && (n <= SUMS_ON_STACK || ARRAY_NEW(lease->sums, n));
}

/* Returns a zeroed sum for each row. */
static struct row_sum *lease_begin_sums(const struct lease *lease,
                                        struct row_sum on_stack[SUMS_ON_STACK])
{
    return memset(lease->sums ? lease->sums : on_stack, 0, lease->n_rows * sizeof *on_stack);
}

int lease_make_rows(struct lease *lease)
{
    const size_t per_event = lease->request.mode == PMUC_HOLD ? 0 : lease_rows_per_event(lease);

    if (!lease_allocate_rows(lease, lease->events.n_events * per_event))
        return -ENOMEM;
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];
        int cpu = -1;

        for (size_t r = 0; r < per_event; r++) {
            if (lease->request.flags & PMUC_PER_CPU)
                cpu = cpuset_next(lease->cpus, cpu);
            lease->rows[lease->n_rows++] = (struct pmuc_count){
                .name = event->name,
                .unit = event->unit,
                .note = lease->notes[e] ? lease->notes[e] : "",
                .scale = event->scale,
                .status = lease_counts_on(lease, event, cpu) ? PMUC_EXACT : PMUC_NOT_SUPPORTED,
                .cpu = cpu,
                .event = (uint32_t)e,
                .group = event->group,
                .flags =
                    (cpu >= 0 && lease_counts_elsewhere(lease, e, cpu) ? PMUC_ROW_ELSEWHERE : 0U) |
                    (lease_sees_own_tasks_only(lease) && !lease->uses_bpf ? PMUC_ROW_WITHHELD : 0U),
                .cgroup = lease->request.cgroup_pattern,
            };
            count_update_status(&lease->rows[lease->n_rows - 1]);
        }
    }
    return 0;
}

void lease_zero_rows(struct lease *lease)
{
    lease_update_gaps(lease);
    lease_drain_trace(lease);
    lease->gaps = (struct gaps){0};
    lease->bytes_traced = 0;
    for (size_t r = 0; r < lease->n_rows; r++)
        row_zero(&lease->rows[r]);
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link) {
        cgrp->gaps = cgrp->bpf.gaps = (struct gaps){0};
        cgrp->gaps_before = 0;
        for (size_t r = 0; cgrp->rows && r < lease->n_rows; r++)
            row_zero(&cgrp->rows[r]);
    }
}

/* Returns the index of a CPU's row among one event's rows, searching upwards from `cpu_row`. */
static size_t lease_row_of_cpu(const struct lease *lease, size_t cpu_row, int cpu)
{
    while ((lease->request.flags & PMUC_PER_CPU) && cpu_row + 1 < lease->n_rows &&
           lease->rows[cpu_row + 1].event == 0 && lease->rows[cpu_row].cpu < cpu)
        cpu_row++;
    return cpu_row;
}

/* A placeholder's part has `is_lost` set, and all its time counts as lost. */
static void row_sum_add(struct row_sum *sum, const struct pmuc_count *part, bool is_lost)
{
    const struct pmuc_count gap = {
        .enabled_ns = part->enabled_ns, .lost_ns = part->enabled_ns, .reasons = PMUC_GAP_CORE_TYPE};

    if (is_lost)
        part = &gap;
    if (!part->running_ns)
        sum->unseen += part->enabled_ns - part->lost_ns;
    count_add(&sum->count, part);
}

static void lease_sum_entry(const struct lease *lease, const struct pool_entry *entry,
                            size_t per_event, struct row_sum *sums)
{
    for (size_t c = 0, cpu_row = 0; c < entry->set.n_cpus; c++) {
        const struct eventset_cpu *on_cpu = &entry->set.cpus[c];
        const int cpu = per_event > 1 ? lease_row_cpu(lease, entry, on_cpu->cpu) : on_cpu->cpu;

        cpu_row = lease_row_of_cpu(lease, lease->rows[cpu_row].cpu > cpu ? 0 : cpu_row, cpu);
        for (size_t g = 0; g < entry->set.n_groups; g++) {
            struct group_reader *reader = &on_cpu->readers[g];

            for (size_t e = 0; e < entry->set.groups[g].n_events; e++) {
                if (entry->set.groups[g].events[e] == EVENT_UNLISTED)
                    continue;
                struct row_sum *sum = &sums[entry->set.groups[g].events[e] * per_event + cpu_row];
                struct pmuc_count part = {0};

                estimate_report(&reader->events[e].estimate, &part);
                if (lease->counting && reader->pending) {
                    part.reasons |= entry->set.exceeds_budget ? PMUC_GAP_CPUSET : PMUC_GAP_OUTSIDER;
                    part.lost_ns += reader->pending;
                    part.enabled_ns += reader->pending;
                }
                row_sum_add(sum, &part, entry->set.groups[g].is_placeholder);
            }
        }
    }
}

static void lease_sum_bpf_counts(const struct lease *lease, const struct cgroup_counts *counts,
                                 size_t per_event, struct row_sum *sums)
{
    size_t cpu_row = 0;

    for (struct count_cursor at = {0}; counts->counts && count_cursor_next(&at, &lease->bpf);) {
        const struct event_group *group = &at.set->groups[at.group];
        struct pmuc_count part = {0};

        if (group->events[at.event] == EVENT_UNLISTED)
            continue;
        cpu_row =
            lease_row_of_cpu(lease, at.first_cpu ? cpu_row : 0, at.set->cpus[at.first_cpu].cpu);
        estimate_report(&counts->counts[at.index].estimate, &part);
        row_sum_add(&sums[group->events[at.event] * per_event + cpu_row], &part,
                    group->is_placeholder);
    }
}

static void row_publish(struct pmuc_count *row, const struct row_sum *sum, struct gaps gaps)
{
    const struct pmuc_count *count = &sum->count;
    uint64_t value = count->value;
    double extra_variance = count_unsettled_variance(count);

    /* A CPU where the counter never ran is assumed to be like the rest, with a 100% error. */
    if (sum->unseen && count->running_ns) {
        const double fill = (double)value * (double)sum->unseen /
                            (double)(count->enabled_ns - count->lost_ns - sum->unseen);

        value = fill < (double)(UINT64_MAX - value) / 2 ? value + (uint64_t)fill : UINT64_MAX;
        extra_variance += fill * fill;
    }
    /* A value never falls, so an earlier estimate stands until the count overtakes it. */
    if (value < row->value) {
        extra_variance += (double)(row->value - value) * (double)(row->value - value);
        value = row->value;
    }
    row->value = value;
    row->variance = count->variance;
    count_set_error(row, extra_variance);
    row->raw = count->raw;
    row->running_ns = count->running_ns;
    if (row->flags & PMUC_ROW_WITHHELD) {
        row->value = row->raw = 0;
        row->variance = row->error = 0;
    }
    row->lost_ns = MAX(row->lost_ns, count->lost_ns);
    row->enabled_ns = MAX(row->enabled_ns, count->enabled_ns);
    row->gaps = gaps.count;
    row->reasons |= count->reasons | (gaps.count ? gaps.reasons : 0);
    count_update_status(row);
}

/* This costs a fraction of saving the lease. It is needless if the lease is to be saved anyway. */
static void lease_save_rows(struct lease *lease)
{
    struct saver *saver = lease->backend->saver;
    struct saved_rows rows = {.saved.key = saved_key(MARK_LAST_ROWS, lease->id), .lease = lease};

    if (saver && !lease->saved.link.next)
        saver->ops->save_now(saver, &rows.saved);
}

/*
 * An exact row can be read again from the kernel after a restart, so the lease's baselines are
 * saved only once a second. The row itself is always saved, because a value must never fall, even
 * if a crash costs the lease its events.
 */
static void lease_publish(struct lease *lease, struct pmuc_count *rows, const struct row_sum *sums,
                          struct gaps gaps)
{
    for (size_t r = 0; r < lease->n_rows; r++) {
        const uint64_t seconds = rows[r].enabled_ns / SECOND;

        if (rows[r].status == PMUC_NOT_SUPPORTED || rows[r].flags & PMUC_ROW_FINAL)
            continue;
        row_publish(&rows[r], &sums[r], gaps);
        if (rows != lease->rows || rows[r].status != PMUC_EXACT ||
            rows[r].enabled_ns / SECOND != seconds)
            lease_note_change(lease);
    }
    if (rows == lease->rows)
        lease_save_rows(lease);
}

static void lease_cgroup_publish(struct lease *lease, struct lease_cgroup *cgrp)
{
    const size_t per_event = lease_rows_per_event(lease);

    if (!cgrp->cgroup || !cgrp->rows)
        return;
    struct row_sum on_stack[SUMS_ON_STACK], *sums = lease_begin_sums(lease, on_stack);
    gaps_add(&cgrp->gaps, lease->counting, cgrp->is_pending ? PMUC_GAP_CGROUP_MISSED : 0);
    list_each(entry, &cgrp->entries, const struct pool_entry, cgroup_link)
        lease_sum_entry(lease, entry, per_event, sums);
    lease_sum_bpf_counts(lease, &cgrp->bpf, per_event, sums);

    struct gaps gaps = {lease->gaps.count - cgrp->gaps_before,
                        lease->gaps.count > cgrp->gaps_before ? lease->gaps.reasons : 0};
    gaps_merge(&gaps, cgrp->gaps);
    gaps_merge(&gaps, cgrp->bpf.gaps);
    lease_publish(lease, cgrp->rows, sums, gaps);
}

void lease_cgroup_read(struct lease *lease, struct lease_cgroup *cgrp)
{
    const uint64_t epoch = ++lease->context->counters.epoch;

    list_each(entry, &cgrp->entries, struct pool_entry, cgroup_link)
        pool_entry_read(entry, epoch);
    lease_drain(lease);
    cgroup_counts_read(&cgrp->bpf, &lease->bpf, true);
    lease_update_gaps(lease);
    lease_cgroup_publish(lease, cgrp);
}

/* The target runs on after a revoke, so later intervals get a gap and not an exact 0. */
static void lease_add_revoked_gap(const struct lease *lease, struct pmuc_count *rows)
{
    for (size_t r = 0; r < lease->n_rows && !(rows->flags & PMUC_ROW_FINAL); r++) {
        rows[r].gaps++;
        rows[r].reasons |= PMUC_GAP_REVOKED;
        count_update_status(&rows[r]);
    }
}

void lease_write_page(struct lease *lease)
{
    if (lease->page)
        page_write(lease->page, ++lease->page_generation, lease->rows, lease->n_rows,
                   lease->state == LEASE_ENDED ? 0 : pmu_now(lease->backend->pmu));
}

void lease_unmap_page(struct lease *lease)
{
    if (lease->page) {
        lease_note_change(lease);
        saver_mark(lease->backend->saver, MARK_CLOSED, (uint64_t)lease->page_fd);
        munmap(TAKE(lease->page), page_size(lease->n_rows));
        close(lease->page_fd);
        user_quota_refund(lease->quota, LIMIT_DESCRIPTORS, 1);
    }
    list_remove(&lease->refresh_link);
}

void lease_read(struct lease *lease)
{
    const uint64_t epoch = ++lease->context->counters.epoch;

    if (lease->state == LEASE_ENDED && lease->was_revoked) {
        lease_note_change(lease);
        lease_add_revoked_gap(lease, lease->rows);
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            if (cgrp->rows && cgrp->rows != lease->rows)
                lease_add_revoked_gap(lease, cgrp->rows);
    }
    if (lease->state != LEASE_ACTIVE)
        return;
    for (size_t e = 0; e < lease->n_entries; e++)
        pool_entry_read(lease->entries[e], epoch);
    lease_drain(lease);
    if (lease->cgroup_set) {
        if (lease->uses_bpf)
            bpf_reader_read(&lease->bpf, epoch);
        lease_update_gaps(lease);
        lease_note_misses(lease);
        list_each(cgrp, &lease->cgroups, struct lease_cgroup, link)
            lease_cgroup_publish(lease, cgrp);
    } else {
        const size_t per_event = lease_rows_per_event(lease);
        struct row_sum on_stack[SUMS_ON_STACK], *sums = lease_begin_sums(lease, on_stack);

        lease_update_gaps(lease);
        for (size_t e = 0; e < lease->n_entries; e++)
            lease_sum_entry(lease, lease->entries[e], per_event, sums);
        if (lease_traces(lease))
            sums->count.value = sums->count.raw = lease->bytes_traced;
        lease_publish(lease, lease->rows, sums, lease->gaps);
    }
    lease_write_page(lease);
}
