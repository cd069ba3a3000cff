/* SPDX-License-Identifier: MIT */
/* Takes stat's rows to its output: opens the stream, sums the rows as asked, and judges --strict.
 */
#pragma once

#include "client/cli/measure/row_table.h"
#include "client/cli/stat/options.h"
#include "client/cli/stat/report.h"

struct printer {
    const struct stat_options *options;
    struct report report;
    struct topology topology;
    struct report_table table; /* the rows of the last read */
    struct pmuc_count *rows;   /* the same rows */
    char *why_inexact;         /* for --strict: the first row that was not exact */
};

/* Call printer_clear() whatever the result. */
int printer_open(struct printer *printer, const struct stat_options *options,
                 const struct pmuc_broker_info *broker);

/* Both fail if any write so far has failed. Some file systems report that only at the close. */
int printer_flush(const struct printer *printer);
int printer_close(struct printer *printer);
void printer_clear(struct printer *printer);

/* Makes `table` the rows to print. They were counted for `length_ns`, which is 0 if disabled. */
int printer_take_table(struct printer *printer, const struct row_table *table, uint64_t end_ns,
                       uint64_t length_ns);

/* Notes the first of those rows that is not exact. */
void printer_check_exact(struct printer *printer);

/* Prints the totals, unless intervals stand for them, and the foot. `usage` may be NULL. */
int printer_finish(struct printer *printer, uint64_t runs, const struct rusage *usage);

/* Returns `status`, unless --strict fails. */
int printer_exit_status(const struct printer *printer, int status);
