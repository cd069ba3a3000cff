/* SPDX-License-Identifier: MIT */
#include "proto/count.h"

#include <stdbool.h>

static enum pmuc_status count_status(const struct pmuc_count *count)
{
    if (count->status == PMUC_NOT_SUPPORTED)
        return PMUC_NOT_SUPPORTED;
    if (count->flags & (PMUC_ROW_ELSEWHERE | PMUC_ROW_WITHHELD))
        return PMUC_NOT_COUNTED;
    /* A flexible event that never got a counter is not-counted rather than partial. */
    if (count->lost_ns && !count->running_ns && !count->gaps && count->reasons &&
        !(count->reasons & ~(uint64_t)(PMUC_GAP_NO_ROOM | PMUC_GAP_TASK_PIN)))
        return PMUC_NOT_COUNTED;
    if (count->lost_ns || count->gaps)
        return PMUC_PARTIAL;
    if (count->running_ns >= count->enabled_ns)
        return PMUC_EXACT;
    return count->running_ns ? PMUC_SCALED : PMUC_NOT_COUNTED;
}

double count_unsettled_variance(const struct pmuc_count *count)
{
    const double unsettled = count->error * count->error / (COUNT_Z * COUNT_Z) - count->variance;

    return count->error > 0 && unsettled > 0 ? unsettled : 0;
}

void count_set_error(struct pmuc_count *count, double unsettled)
{
    const double variance = count->variance + unsettled;

    /* With -fno-math-errno the builtin is one instruction, so the library needs no libm. */
    count->error = variance > 0 ? COUNT_Z * __builtin_sqrt(variance) : 0;
}

void count_update_status(struct pmuc_count *count)
{
    count->status = count_status(count);
    if (!count->lost_ns && !count->gaps)
        count->reasons = 0;
    if (count->status == PMUC_EXACT)
        count->error = 0;
    else
        count_set_error(count, count_unsettled_variance(count));
}

void count_add(struct pmuc_count *sum, const struct pmuc_count *part)
{
    const double unsettled = count_unsettled_variance(sum) + count_unsettled_variance(part);

    sum->value = saturating_add(sum->value, part->value);
    sum->raw = saturating_add(sum->raw, part->raw);
    sum->enabled_ns = saturating_add(sum->enabled_ns, part->enabled_ns);
    sum->running_ns = saturating_add(sum->running_ns, part->running_ns);
    sum->lost_ns = saturating_add(sum->lost_ns, part->lost_ns);
    sum->gaps = saturating_add(sum->gaps, part->gaps);
    sum->reasons |= part->reasons;
    sum->variance += part->variance;
    count_set_error(sum, unsettled);
    count_update_status(sum);
}

static bool row_has_hole(const struct pmuc_count *row)
{
    return row->status == PMUC_NOT_COUNTED || row->status == PMUC_PARTIAL;
}

void count_add_row(struct pmuc_count *sum, const struct pmuc_count *part)
{
    struct pmuc_count row = *part;

    if ((sum->flags | row.flags) & PMUC_ROW_ELSEWHERE) {
        if (!(row.flags & PMUC_ROW_ELSEWHERE))
            sum->flags &= ~(uint32_t)PMUC_ROW_ELSEWHERE;
        if (sum->status == PMUC_NOT_COUNTED && !sum->enabled_ns)
            sum->status = PMUC_EXACT;
        if (row.flags & PMUC_ROW_ELSEWHERE)
            row.status = PMUC_EXACT;
    }
    bool hole = row_has_hole(sum) || row_has_hole(&row);
    bool unsupported = sum->status == PMUC_NOT_SUPPORTED || row.status == PMUC_NOT_SUPPORTED;

    sum->status = PMUC_EXACT;
    count_add(sum, &row);
    /* Set the status here: by its times alone, a sum with an uncounted part would look scaled. */
    if (unsupported)
        sum->status = sum->running_ns || sum->raw ? PMUC_PARTIAL : PMUC_NOT_SUPPORTED;
    else if (hole && sum->status != PMUC_NOT_COUNTED)
        sum->status = PMUC_PARTIAL;
    if (sum->status == PMUC_PARTIAL && !sum->reasons)
        sum->reasons = PMUC_GAP_PART;
}
