/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/tool_rows.h"

#include "proto/deadline.h"
#include "proto/tool_event.h"

uint64_t timeval_ns(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

bool row_is_tool(const struct pmuc_count *row)
{
    return tool_event_of_row(row) != TOOL_NONE;
}

static void row_set_time(struct pmuc_count *row, uint64_t ns, bool is_known)
{
    row->status = is_known ? PMUC_EXACT : PMUC_NOT_COUNTED;
    row->value = row->raw = row->enabled_ns = row->running_ns = is_known ? ns : 0;
    row->lost_ns = row->gaps = row->reasons = 0;
    row->flags &= ~(uint32_t)PMUC_ROW_WITHHELD;
}

void tool_rows_fill(struct pmuc_count *rows, size_t n_rows, uint64_t duration_ns,
                    const struct rusage *usage)
{
    for (struct pmuc_count *row = rows; row < rows + n_rows; row++) {
        const enum tool_event tool = tool_event_of_row(row);

        if (tool == TOOL_NONE)
            continue;
        if (tool == TOOL_DURATION_TIME)
            row_set_time(row, duration_ns, duration_ns > 0);
        else if (usage)
            row_set_time(
                row, timeval_ns(tool == TOOL_USER_TIME ? usage->ru_utime : usage->ru_stime), true);
        else
            row_set_time(row, 0, false);
        for (const struct pmuc_count *earlier = row;
             earlier-- > rows && earlier->cgroup_id == row->cgroup_id;) {
            if (earlier->event == row->event) {
                row->flags |= ROW_HIDDEN;
                break;
            }
        }
    }
}
