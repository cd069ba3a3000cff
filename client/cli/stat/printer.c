/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/printer.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/stat/metric_report.h"
#include "client/cli/stat/tool_rows.h"

static FILE *output_open(const struct stat_options *options)
{
    if (options->quiet)
        return fopen("/dev/null", "we");
    if (options->output)
        return fopen(options->output, options->append ? "ae" : "we");
    if (options->log_fd < 0 || options->log_fd == STDERR_FILENO)
        return stderr;
    return fdopen((int)options->log_fd, options->append ? "a" : "w");
}

static int printer_cannot_write(const struct printer *printer)
{
    const struct stat_options *options = printer->options;
    const char *stream = options->log_fd < 0 ? "stderr" : "the descriptor of --log-fd";

    return fail_with(-EIO, "cannot write to %s: %s", options->output ? options->output : stream,
                     strerror(errno));
}

int printer_open(struct printer *printer, const struct stat_options *options,
                 const struct pmuc_broker_info *broker)
{
    printer->options = options;
    printer->report = (struct report){
        .out = output_open(options),
        .format = options->json        ? REPORT_JSON
                  : options->separator ? REPORT_CSV
                                       : REPORT_HUMAN,
        .separator = options->separator,
        .intervals = options->interval_ns > 0,
        .per_cpu = options->per_cpu,
        .topology = options->aggr == AGGR_CPU ? NULL : &printer->topology,
        .repeats = options->repeat != 1,
        .threads = options->per_thread,
        .skips_zeros = options->per_thread && options->target.scope == PMUC_SYSTEM,
        .summary = options->summary && !options->no_csv_summary,
        .lists_runs = options->lists_runs,
        .metrics_only = options->metrics.only,
        .broker = broker,
    };
    if (!printer->report.out)
        return printer_cannot_write(printer);
    if (options->big_num && !options->no_big_num && printer->report.format == REPORT_HUMAN)
        printer->report.digits = newlocale(LC_NUMERIC_MASK, "", NULL);
    printer->topology.mode = options->aggr;
    return 0;
}

int printer_flush(const struct printer *printer)
{
    return fflush(printer->report.out) != 0 || ferror(printer->report.out)
               ? printer_cannot_write(printer)
               : 0;
}

int printer_close(struct printer *printer)
{
    FILE *out = printer->report.out;

    if (printer_flush(printer) < 0)
        return -EIO;
    if (out == stderr)
        return 0;
    printer->report.out = NULL;
    return fclose(out) == 0 ? 0 : printer_cannot_write(printer);
}

void printer_clear(struct printer *printer)
{
    if (printer->report.digits)
        freelocale(printer->report.digits);
    topology_clear(&printer->topology);
    if (printer->report.out && printer->report.out != stderr)
        fclose(printer->report.out);
    free(printer->why_inexact);
}

int printer_take_table(struct printer *printer, const struct row_table *table, uint64_t end_ns,
                       uint64_t length_ns)
{
    const struct stat_options *options = printer->options;
    int result;

    for (struct pmuc_count *row = table->rows; row < table->rows + table->n_rows; row++) {
        if (row->status == PMUC_EXACT && length_ns == 0 && row->value == 0)
            row->status = PMUC_NOT_COUNTED;
        if (options->no_scale)
            row->value = row->raw;
        if (options->no_scale && row->status == PMUC_SCALED)
            row->status = PMUC_PARTIAL;
    }
    if (printer->report.topology) {
        result = topology_sum(&printer->topology, table->rows, table->n_rows);
        table = &printer->topology.table;
    } else {
        result = topology_share_cores(table->rows, table->n_rows, options->shows_core_on_threads);
    }
    printer->rows = table->rows;
    printer->table = (struct report_table){.rows = table->rows,
                                           .n_rows = options->null ? 0 : table->n_rows,
                                           .end_ns = end_ns,
                                           .length_ns = length_ns};
    tool_rows_fill(printer->rows, printer->table.n_rows, length_ns, NULL);
    return result;
}

void printer_check_exact(struct printer *printer)
{
    for (size_t i = 0; i < printer->table.n_rows && !printer->why_inexact; i++) {
        const struct pmuc_count *row = &printer->table.rows[i];

        if (row->status != PMUC_EXACT && !(row->flags & PMUC_ROW_ELSEWHERE))
            printer->why_inexact = xasprintf("%s%s%s is %s", row->name, *row->cgroup ? " in " : "",
                                             row->cgroup, pmuc_status_name(row->status));
    }
    const char *metric = metric_set_find_unsupported(&printer->options->metrics);
    if (metric && !printer->why_inexact)
        printer->why_inexact = xasprintf("%s is not-supported", metric);
}

int printer_finish(struct printer *printer, uint64_t runs, const struct rusage *usage)
{
    const struct stat_options *options = printer->options;

    if (!printer->report.intervals) {
        report_head(&printer->report, options->title, runs);
        printer->report.has_metric_heads = false;
        if (metric_report_rows(&options->metrics, &printer->report, &printer->table) < 0)
            return -EIO;
    }
    report_foot(&printer->report, &printer->table, usage);
    metric_report_notes(&options->metrics, &printer->report);
    return printer_flush(printer);
}

int printer_exit_status(const struct printer *printer, int status)
{
    if (!printer->options->strict || !printer->why_inexact)
        return status;
    /* With -x or -j on stderr, a message would corrupt the rows that a script parses. */
    if (printer->report.format == REPORT_HUMAN || printer->report.out != stderr)
        print_error("--strict: %s, not exact", printer->why_inexact);
    return EXIT_ERROR;
}
