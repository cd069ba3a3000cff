/* SPDX-License-Identifier: MIT */
/* Every column of stat's output: for people, and in the layouts of perf stat's -x and -j. */
#pragma once

#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "client/cli/stat/repeat_stats.h"
#include "client/cli/stat/topology.h"

enum report_format {
    REPORT_HUMAN,
    REPORT_CSV,
    REPORT_JSON,
};

struct report {
    FILE *out;
    enum report_format format;
    const char *separator; /* only for REPORT_CSV */
    bool intervals;        /* each row starts with the time */
    bool per_cpu;
    const struct topology *topology; /* if rows are summed by core, die and so on; else NULL */
    bool repeats;                    /* each row shows its standard error over the runs */
    bool cgroups;                    /* each row names its cgroup */
    bool threads;                    /* each row starts with its thread, which is in `cgroup` */
    bool skips_zeros;                /* an exact 0 is not printed */
    bool may_miss_threads;           /* a thread may have come and gone without a row */
    bool summary;                    /* each row of CSV starts with "summary" */
    bool lists_runs;                 /* the time of each run is printed */
    bool metrics_only;               /* --metric-only, whose headings are printed with its values */
    bool has_metric_heads;           /* those headings have been printed */
    locale_t digits;                 /* groups the digits of counts for people; or 0 */
    const struct pmuc_broker_info *broker;
};

/* The rows of one interval, or of the whole run. */
struct report_table {
    const struct pmuc_count *rows;
    size_t n_rows;
    uint64_t end_ns; /* the time from the start of the run to these rows */
    uint64_t length_ns;
    const struct repeat_stats *repeat_stats; /* if the rows are the means of -r; else NULL */
};

/* Prints the "# started on" line that begins an output file. */
void report_stamp(const struct report *report, time_t started);

/* Prints the heading. `title` names what was counted. */
void report_head(const struct report *report, const char *title, uint64_t runs);
void report_rows(const struct report *report, const struct report_table *table);

/* Prints the columns before the count: the time, and the thread, CPU, core or other unit. */
void report_row_start(const struct report *report, const struct pmuc_count *row, uint64_t time_ns);

/* Prints one column and what separates it from the next. A negative `width` aligns it left. */
void report_label(const struct report *report, const char *key, const char *label, int width);

/* Prints the row's cgroup as report_label() does. A table for people has a container's name. */
void report_cgroup(const struct report *report, const struct pmuc_count *row);

/* Joins the names of the reasons with "+", which is not used as a field separator. */
void report_reasons(FILE *out, uint64_t reasons);

/* Prints the keys that describe the broker, and ends the object. */
void report_json_end(const struct report *report);

/* Prints the times and notes below the last rows. `usage` is the command's, or NULL. */
void report_foot(const struct report *report, const struct report_table *table,
                 const struct rusage *usage);

void report_notice(const struct report *report, const struct pmuc_notice *notice);
