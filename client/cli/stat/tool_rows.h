/* SPDX-License-Identifier: MIT */
/*
 * The rows of duration_time, user_time and system_time. The broker knows the names, and returns
 * them as not supported. stat measures them itself.
 */
#pragma once

#include <sys/resource.h>

#include "client/cli/measure/row_table.h"

/*
 * Gives every CPU's row the value, for the sake of metrics, and hides all but the first, as perf
 * does. Without `usage`, user_time and system_time are not counted. A later call may give it.
 */
void tool_rows_fill(struct pmuc_count *rows, size_t n_rows, uint64_t duration_ns,
                    const struct rusage *usage);

bool row_is_tool(const struct pmuc_count *row);
uint64_t timeval_ns(struct timeval time);
