/* SPDX-License-Identifier: MIT */
/* Prints metrics: on lines of their own after the counts, or in the columns of --metric-only. */
#pragma once

#include "client/cli/stat/metric_set.h"
#include "client/cli/stat/report.h"

/* Prints the counts, unless only metrics are wanted, and then the metrics. */
int metric_report_rows(const struct metric_set *set, struct report *report,
                       const struct report_table *table);

/* Prints why this machine cannot compute some of the metrics. */
void metric_report_notes(const struct metric_set *set, const struct report *report);
