/* SPDX-License-Identifier: MIT */
/* A lease's results: its tallies, summed into rows. */
#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/refresh.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"
#include "proto/count.h"

size_t lease_rows_per_event(const struct lease *lease)
{
    return lease->request.flags & PMUC_PER_CPU ? cpuset_count(&lease->cpus) : 1;
}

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

/* `cpu` is -1 for anywhere. */
static bool lease_counts_on(const struct lease *lease, const struct event *event, int cpu)
{
    for (size_t p = 0; p < lease->broker->n_pools; p++) {
        const struct pool *pool = lease->broker->pools[p];

        if (pool->is_hybrid && cpuset_has(&pool->market.cpus, cpu) &&
            event_is_missing_on(event, pool->source))
            return false;
    }
    return event_is_counted(event) || lease_traces(lease);
}

/* An uncore PMU's reader need not be one of the lease's CPUs. Its row is then one that it serves.
 */
static int stake_row_cpu(const struct stake *stake, int reader)
{
    const struct lease *lease = stake->lease;

    if (!stake->pool || stake->pool->kind != POOL_UNCORE || cpuset_has(&lease->cpus, reader))
        return reader;
    cpuset_each(cpu, &lease->cpus)
        if (catalog_find_reader(lease->broker->catalog, stake->pool->source, cpu) == reader)
            return cpu;
    return reader;
}

/* Whether the event is an uncore PMU's, and the CPU's row is not where any of its boxes count. */
static bool lease_counts_elsewhere(const struct lease *lease, size_t e, int cpu)
{
    const struct event *event = &lease->events.events[e];
    const bool is_uncore = event_is_counted(event) && event->parts->source->kind == SOURCE_UNCORE;

    for (size_t s = 0; is_uncore && s < lease->n_stakes; s++)
        for (size_t p = 0; lease->stakes[s]->pool && p < event->n_parts; p++)
            if (lease->stakes[s]->pool->source == event->parts[p].source)
                cpuset_each(reader, &lease->stakes[s]->bid.cpus)
                    if (stake_row_cpu(lease->stakes[s], reader) == cpu)
                        return false;
    return is_uncore;
}

int lease_make_rows(struct lease *lease)
{
    const size_t per_event = lease->request.mode == PMUC_HOLD ? 0 : lease_rows_per_event(lease);

    if (!ARRAY_NEW(lease->rows, lease->events.n_events * per_event) ||
        !ARRAY_NEW(lease->drafts, lease->events.n_events * per_event))
        return -ENOMEM;
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];
        int cpu = -1;

        for (size_t r = 0; r < per_event; r++) {
            if (lease->request.flags & PMUC_PER_CPU)
                cpu = cpuset_next(&lease->cpus, cpu);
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
    lease_audit(lease);
    lease_drain_trace(lease);
    lease->gaps = (struct gaps){0};
    lease->bytes_traced = 0;
    for (size_t r = 0; r < lease->n_rows; r++)
        row_zero(&lease->rows[r]);
    list_each(ward, &lease->wards, struct ward, link) {
        ward->gaps = (struct gaps){0};
        ward->gaps_before = 0;
        for (size_t r = 0; ward->rows && r < lease->n_rows; r++)
            row_zero(&ward->rows[r]);
    }
}

size_t lease_column(const struct lease *lease, size_t column, int cpu)
{
    while ((lease->request.flags & PMUC_PER_CPU) && column + 1 < lease->n_rows &&
           lease->rows[column + 1].event == 0 && lease->rows[column].cpu < cpu)
        column++;
    return column;
}

void draft_add(struct draft *draft, const struct pmuc_count *part, bool is_lost)
{
    const struct pmuc_count gap = {
        .enabled_ns = part->enabled_ns, .lost_ns = part->enabled_ns, .reasons = PMUC_GAP_CORE_TYPE};

    if (is_lost)
        part = &gap;
    if (!part->running_ns)
        draft->unseen += part->enabled_ns - part->lost_ns;
    count_add(&draft->count, part);
}

static void stake_draft_rows(const struct stake *stake, size_t per_event)
{
    const struct lease *lease = stake->lease;

    for (size_t p = 0, column = 0; p < stake->n_places; p++) {
        const struct place *place = &stake->places[p];
        const int cpu = per_event > 1 ? stake_row_cpu(stake, place->cpu) : place->cpu;

        column = lease_column(lease, lease->rows[column].cpu > cpu ? 0 : column, cpu);
        for (size_t s = 0; s < stake->n_strands; s++) {
            struct tap *tap = &place->taps[s];

            for (size_t e = 0; e < stake->strands[s].n_events; e++) {
                if (stake->strands[s].events[e] == EVENT_UNLISTED)
                    continue;
                struct draft *draft =
                    &lease->drafts[stake->strands[s].events[e] * per_event + column];
                struct pmuc_count part = {0};

                tally_report(&tap->events[e].tally, &part);
                if (lease->counting) {
                    part.reasons |= tap->pending ? PMUC_GAP_OUTSIDER : 0;
                    part.lost_ns += tap->pending;
                    part.enabled_ns += tap->pending;
                }
                draft_add(draft, &part, stake->strands[s].is_placeholder);
            }
        }
    }
}

static void row_publish(struct pmuc_count *row, const struct draft *draft, struct gaps gaps)
{
    const struct pmuc_count *count = &draft->count;
    uint64_t value = count->value;
    double doubt = count_unsettled_variance(count);

    /* A CPU where the counter never ran is taken to be like the rest, give or take all of it. */
    if (draft->unseen && count->running_ns) {
        const double fill = (double)value * (double)draft->unseen /
                            (double)(count->enabled_ns - count->lost_ns - draft->unseen);

        value = fill < (double)(UINT64_MAX - value) / 2 ? value + (uint64_t)fill : UINT64_MAX;
        doubt += fill * fill;
    }
    /* An estimate that has been published stands until the count overtakes it. */
    if (value < row->value) {
        doubt += (double)(row->value - value) * (double)(row->value - value);
        value = row->value;
    }
    row->value = value;
    row->variance = count->variance;
    count_set_error(row, doubt);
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

static void lease_publish(const struct lease *lease, struct pmuc_count *rows, struct gaps gaps)
{
    for (size_t r = 0; r < lease->n_rows; r++)
        if (rows[r].status != PMUC_NOT_SUPPORTED)
            row_publish(&rows[r], &lease->drafts[r], gaps);
    memset(lease->drafts, 0, lease->n_rows * sizeof *lease->drafts);
}

static void ward_publish(struct ward *ward)
{
    const struct lease *lease = ward->lease;
    const size_t per_event = lease_rows_per_event(lease);

    if (!ward->cgroup || !ward->rows)
        return;
    gaps_add(&ward->gaps, lease, ward->is_unserved ? PMUC_GAP_CGROUP_MISSED : 0);
    list_each(stake, &ward->stakes, const struct stake, ward_link)
        stake_draft_rows(stake, per_event);
    ward_draft_portions(ward);
    lease_publish(lease, ward->rows,
                  (struct gaps){lease->gaps.count - ward->gaps_before + ward->gaps.count,
                                (lease->gaps.count > ward->gaps_before ? lease->gaps.reasons : 0) |
                                    ward->gaps.reasons});
}

void ward_read(struct ward *ward)
{
    const uint64_t epoch = ++ward->lease->broker->epoch;

    list_each(stake, &ward->stakes, struct stake, ward_link)
        stake_account(stake, epoch);
    lease_drain(ward->lease);
    ward_account_portions(ward);
    lease_audit(ward->lease);
    ward_publish(ward);
}

/* After a revoke the target goes on uncounted, so no later interval is an exact 0. */
static void lease_widen_gaps(const struct lease *lease, struct pmuc_count *rows)
{
    for (size_t r = 0; r < lease->n_rows && !(rows->flags & PMUC_ROW_FINAL); r++) {
        rows[r].gaps++;
        rows[r].reasons |= PMUC_GAP_REVOKED;
        count_update_status(&rows[r]);
    }
}

void lease_read(struct lease *lease)
{
    const uint64_t epoch = ++lease->broker->epoch;
    bool troubled = false;

    if (lease->state == LEASE_ENDED && lease->was_revoked) {
        lease_widen_gaps(lease, lease->rows);
        list_each(ward, &lease->wards, const struct ward, link)
            if (ward->rows && ward->rows != lease->rows)
                lease_widen_gaps(lease, ward->rows);
    }
    if (lease->state != LEASE_ACTIVE)
        return;
    for (size_t s = 0; s < lease->n_stakes; s++) {
        stake_account(lease->stakes[s], epoch);
        troubled |= lease->stakes[s]->troubled;
    }
    lease_drain(lease);
    if (lease->cgroup_set) {
        portions_account(lease, epoch);
        lease_audit(lease);
        lease_note_misses(lease);
        list_each(ward, &lease->wards, struct ward, link)
            ward_publish(ward);
    } else {
        const size_t per_event = lease_rows_per_event(lease);

        lease_audit(lease);
        for (size_t s = 0; s < lease->n_stakes; s++)
            stake_draft_rows(lease->stakes[s], per_event);
        if (lease_traces(lease))
            lease->drafts->count.value = lease->drafts->count.raw = lease->bytes_traced;
        lease_publish(lease, lease->rows, lease->gaps);
    }
    lease_write_page(lease);
    if (troubled)
        lease_review(lease);
}
