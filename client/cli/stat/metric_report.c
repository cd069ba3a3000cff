/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/metric_report.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/metric_table.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/text.h"
#include "client/cli/stat/metric.h"

enum {
    COUNT_COLUMNS = 56, /* the width of a count, its unit and its event's name */
    LABEL_WIDTH = 26,
    CELL_WIDTH = 20,
    CGROUP_WIDTH = 24,
    JSON_DECIMALS = 6,
};

/* One metric's value on one CPU, thread or cgroup. */
struct cell {
    char *label;                      /* perf's: the unit, two spaces and the name */
    const struct pmuc_metric *metric; /* NULL for a ratio that stat derives by itself */
    struct pmuc_metric_value value;
    int decimals;
};

struct cells {
    struct cell *items;
    size_t count;
    const struct pmuc_count *rows;
};

/* pow() would make every pmuctl command load libm. */
static double power_of_ten(int exponent)
{
    double power = 1;

    while (exponent-- > 0)
        power *= 10;
    return power;
}

/* perf prints one or two decimals, which would leave a small value no digits. Three are kept. */
static int value_decimals(double value, int least)
{
    int decimals = least;

    while (decimals < JSON_DECIMALS && value != 0 && fabs(value) < 100 / power_of_ten(decimals))
        decimals++;
    return decimals;
}

static int cells_evaluate(struct cells *cells, const struct metric_set *set, const double *seconds)
{
    for (size_t m = 0; m < set->count; m++) {
        const struct pmuc_metric *metric = &set->items[m];
        struct cell cell = {.metric = metric};
        const int result = print_if_failed(
            pmuc_evaluate(set->snapshot, m, cells->rows, metric->n_events, seconds, &cell.value));

        if (result < 0)
            return result;
        cell.decimals = value_decimals(cell.value.value, *metric->unit ? 1 : 2);
        cell.label =
            xasprintf("%s%s%s%s%s%s", metric->unit, *metric->unit ? "  " : "", metric->name,
                      *metric->pmu ? " [" : "", metric->pmu, *metric->pmu ? "]" : "");
        ARRAY_APPEND(cells->items, cells->count, cell);
    }
    return 0;
}

/* Without metrics, --metric-only prints the ratios that would stand beside the counts. */
static void cells_derive(struct cells *cells, size_t n_rows)
{
    for (const struct pmuc_count *row = cells->rows; row < cells->rows + n_rows; row++) {
        struct cell cell = {0};
        const struct metric ratio = metric_derive_ratio(row, cells->rows, n_rows, &cell.value);
        const bool needs_name = strncmp(ratio.unit, "of ", 3) == 0;

        if (!*ratio.unit)
            continue;
        cell.decimals = ratio.decimals;
        cell.label =
            xasprintf("%s%s%s", needs_name ? row->name : "", needs_name ? " " : "", ratio.unit);
        ARRAY_APPEND(cells->items, cells->count, cell);
    }
}

static void cells_clear(struct cells *cells)
{
    for (size_t c = 0; c < cells->count; c++)
        free(cells->items[c].label);
    free(cells->items);
}

static const char *cell_missing_text(const struct cell *cell)
{
    return cell->value.status == PMUC_NOT_SUPPORTED ? "<not supported>"
           : cell->value.status == PMUC_NOT_COUNTED ? "<not counted>"
           : isnan(cell->value.value)               ? "nan"
                                                    : NULL;
}

static void cell_print_value(const struct cell *cell, FILE *out, int width)
{
    if (cell_missing_text(cell))
        fprintf(out, "%*s", width, cell_missing_text(cell));
    else
        fprintf(out, "%*.*f", width, cell->decimals, cell->value.value);
}

/* A partial value has no interval, since nothing bounds what is missing. */
static bool cell_has_error(const struct cell *cell)
{
    return !cell_missing_text(cell) && cell->value.status != PMUC_PARTIAL;
}

/* The error is rounded up, so that an estimate never seems exact. JSON has no infinity. */
static void cell_print_error(const struct cell *cell, FILE *out, int decimals)
{
    const double factor = power_of_ten(decimals);

    fprintf(out, cell->value.error < 1e15 ? "%.*f" : "%.*e", decimals,
            MIN(ceil(cell->value.error * factor) / factor, 1e308));
}

static void cell_print_csv_status(const struct cell *cell, const struct report *report)
{
    fprintf(report->out, "%s%s", pmuc_status_name(cell->value.status), report->separator);
    if (cell_has_error(cell))
        cell_print_error(cell, report->out, cell->decimals);
}

static void cell_print_human_status(const struct cell *cell, FILE *out, const char *lead)
{
    if (cell->value.status == PMUC_SCALED && cell_has_error(cell)) {
        fprintf(out, "%s± ", lead);
        cell_print_error(cell, out, cell->decimals);
    } else if (cell->value.status == PMUC_PARTIAL) {
        fprintf(out, "%spartial", lead);
    }
}

/* Prints the columns that say which time, CPU, thread and cgroup a line is for. */
static void line_start(const struct report *report, const struct pmuc_count *row, uint64_t time_ns,
                       bool with_cgroup)
{
    FILE *out = report->out;

    fputs(report->format == REPORT_JSON ? "{" : "", out);
    report_row_start(report, row, time_ns);
    if (report->cgroups && with_cgroup)
        report_cgroup(report, row);
}

static void cell_print_json_line(const struct cell *cell, const struct report *report,
                                 const struct pmuc_count *worst)
{
    const char *note = *cell->metric->note ? cell->metric->note : worst->note;
    FILE *out = report->out;

    if (cell_missing_text(cell))
        fputs("\"metric-value\" : null", out);
    else
        fprintf(out, "\"metric-value\" : %.*f", value_decimals(cell->value.value * 1e3, 3) + 3,
                cell->value.value);
    fputs(", ", out);
    report_label(report, "metric-unit", cell->label, 0);
    report_label(report, "metric", cell->metric->name, 0);
    if (*cell->metric->pmu)
        report_label(report, "pmu", cell->metric->pmu, 0);
    if (*note && cell->value.status == PMUC_NOT_SUPPORTED)
        report_label(report, "note", note, 0);
    fprintf(out, "\"status\" : \"%s\"", pmuc_status_name(cell->value.status));
    if (cell_has_error(cell)) {
        fputs(", \"error\" : ", out);
        cell_print_error(cell, out, value_decimals(cell->value.value * 1e3, 3) + 3);
    }
    if (cell->value.reasons) {
        fputs(", \"reason\" : \"", out);
        report_reasons(out, cell->value.reasons);
        fputc('"', out);
    }
    report_json_end(report);
}

/* The value and the label are in perf's fields. The status and the error follow them. */
static void cell_print_csv_line(const struct cell *cell, const struct report *report,
                                const struct pmuc_count *worst)
{
    const char *separator = report->separator;
    FILE *out = report->out;

    fprintf(out, "%s%s%s", separator, separator, separator);
    if (report->cgroups)
        report_label(report, "", worst->cgroup, 0);
    fprintf(out, "%s%s%s", report->repeats ? separator : "", separator, separator);
    if (!cell_missing_text(cell))
        cell_print_value(cell, out, 0);
    fputs(separator, out);
    report_label(report, "", cell->label, 0);
    cell_print_csv_status(cell, report);
    fputc('\n', out);
}

static void cell_print_human_line(const struct cell *cell, const struct report *report,
                                  const struct pmuc_count *worst)
{
    const bool goes_on = cell->value.status == PMUC_SCALED || cell->value.status == PMUC_PARTIAL;
    FILE *out = report->out;

    fprintf(out, "%*s ", COUNT_COLUMNS, "");
    if (report->cgroups)
        report_cgroup(report, worst);
    fputs("# ", out);
    cell_print_value(cell, out, 8);
    fputc(' ', out);
    text_print(out, cell->label, goes_on ? LABEL_WIDTH : 0);
    cell_print_human_status(cell, out, "  ");
    if (cell->value.reasons) {
        fputs("  [", out);
        report_reasons(out, cell->value.reasons);
        fputc(']', out);
    }
    fputc('\n', out);
}

static void cells_print_lines(const struct cells *cells, const struct report *report,
                              uint64_t time_ns)
{
    for (const struct cell *cell = cells->items; cell < cells->items + cells->count; cell++) {
        const struct pmuc_count *worst =
            cells->rows + (cell->value.event < 0 ? 0 : cell->value.event);

        if (!metric_value_belongs(&cell->value, cells->rows))
            continue;
        line_start(report, worst, time_ns, report->format == REPORT_JSON);
        if (report->format == REPORT_JSON)
            cell_print_json_line(cell, report, worst);
        else if (report->format == REPORT_CSV)
            cell_print_csv_line(cell, report, worst);
        else
            cell_print_human_line(cell, report, worst);
    }
}

static size_t cell_width(const struct cell *cell)
{
    return text_width(cell->label) < CELL_WIDTH ? CELL_WIDTH : text_width(cell->label);
}

/* Prints the names of the columns that line_start() fills. */
static void columns_print_first_heads(const struct report *report)
{
    const bool is_csv = report->format == REPORT_CSV;

    if (report->intervals)
        report_label(report, "", is_csv ? "time" : "#           time", 0);
    else if (report->summary && is_csv)
        report_label(report, "", "", 0);
    if (report->threads) {
        report_label(report, "", "comm-pid", 22);
    } else if (report->topology) {
        report_label(report, "", aggr_names[report->topology->mode], -15);
        report_label(report, "", "cpus", 4);
    } else if (report->per_cpu) {
        report_label(report, "", "cpu", -10);
    }
    if (report->cgroups)
        report_label(report, "", "cgroup", -CGROUP_WIDTH);
}

static void cells_print_heads(const struct cells *cells, const struct report *report)
{
    columns_print_first_heads(report);
    for (size_t c = 0; c < cells->count; c++) {
        fputs(report->format == REPORT_HUMAN ? " " : "", report->out);
        report_label(report, "", cells->items[c].label, (int)cell_width(&cells->items[c]));
    }
    for (size_t c = 0; report->format == REPORT_CSV && c < 2 * cells->count; c++) {
        char *head = xasprintf("%s %s", cells->items[c / 2].label, c % 2 ? "error" : "status");

        report_label(report, "", head, 0);
        free(head);
    }
    fputc('\n', report->out);
}

static void cells_print_human_columns(const struct cells *cells, FILE *out)
{
    for (const struct cell *cell = cells->items; cell < cells->items + cells->count; cell++) {
        struct memstream text;

        memstream_open(&text);
        cell_print_value(cell, text.file, 0);
        cell_print_human_status(cell, text.file, " ");

        char *whole = memstream_close(&text);
        const size_t width = text_width(whole);
        fprintf(out, " %*s%s ", width < cell_width(cell) ? (int)(cell_width(cell) - width) : 0, "",
                whole);
        free(whole);
    }
    fputc('\n', out);
}

/* All the values come first, as in perf, and then each one's status and error. */
static void cells_print_csv_columns(const struct cells *cells, const struct report *report)
{
    for (size_t c = 0; c < 2 * cells->count; c++) {
        const struct cell *cell = &cells->items[c % cells->count];

        if (c >= cells->count)
            cell_print_csv_status(cell, report);
        else if (!cell_missing_text(cell))
            cell_print_value(cell, report->out, 0);
        fputs(report->separator, report->out);
    }
    fputc('\n', report->out);
}

/* The values are strings, as in perf. The objects "status" and "error" have the same keys. */
static void cells_print_json_columns(const struct cells *cells, const struct report *report)
{
    const struct cell *const end = cells->items + cells->count;
    const char *comma = "";
    FILE *out = report->out;

    for (const struct cell *cell = cells->items; cell < end; cell++) {
        text_print_json(out, cell->label);
        fputs(" : \"", out);
        cell_print_value(cell, out, 0);
        fputs("\", ", out);
    }
    fputs("\"status\" : {", out);
    for (const struct cell *cell = cells->items; cell < end; cell++) {
        fputs(cell == cells->items ? "" : ", ", out);
        text_print_json(out, cell->label);
        fprintf(out, " : \"%s\"", pmuc_status_name(cell->value.status));
    }
    fputs("}, \"error\" : {", out);
    for (const struct cell *cell = cells->items; cell < end; cell++) {
        if (!cell_has_error(cell))
            continue;
        fputs(comma, out);
        text_print_json(out, cell->label);
        fputs(" : ", out);
        cell_print_error(cell, out, cell->decimals);
        comma = ", ";
    }
    fputc('}', out);
    report_json_end(report);
}

static void cells_print_columns(const struct cells *cells, const struct report *report,
                                uint64_t time_ns, bool with_heads)
{
    if (with_heads && report->format != REPORT_JSON)
        cells_print_heads(cells, report);
    line_start(report, cells->rows, time_ns, true);
    if (report->format == REPORT_JSON)
        cells_print_json_columns(cells, report);
    else if (report->format == REPORT_CSV)
        cells_print_csv_columns(cells, report);
    else
        cells_print_human_columns(cells, report->out);
}

static bool rows_are_shown(const struct pmuc_count *rows, size_t n_rows,
                           const struct report *report)
{
    for (size_t r = 0; r < n_rows; r++)
        if (!report->skips_zeros || rows[r].status != PMUC_EXACT || rows[r].value != 0)
            return true;
    return false;
}

int metric_report_rows(const struct metric_set *set, struct report *report,
                       const struct report_table *table)
{
    const bool has_times = set->runs > 0 && !report->intervals;
    const double seconds[PMUC_TIMES] = {(double)table->length_ns / 1e9,
                                        has_times ? set->user_seconds / set->runs : NAN,
                                        has_times ? set->system_seconds / set->runs : NAN};
    size_t n_events = set->count ? set->items->n_events : 0;
    int result = 0;

    if (!set->only)
        report_rows(report, table);
    for (size_t r = 0; set->only && !set->count && r < table->n_rows; r++)
        n_events = table->rows[r].event >= n_events ? table->rows[r].event + 1 : n_events;

    struct metric_table sections = metric_table_make(table->rows, table->n_rows, n_events);
    for (size_t s = 0; result == 0 && s < sections.n_sections; s++) {
        struct cells cells = {.rows = metric_table_section(&sections, s)};

        if (!rows_are_shown(cells.rows, n_events, report))
            continue;
        if (set->count)
            result = cells_evaluate(&cells, set, seconds);
        else
            cells_derive(&cells, n_events);
        if (result == 0 && set->only)
            cells_print_columns(&cells, report, table->end_ns, !report->has_metric_heads);
        else if (result == 0)
            cells_print_lines(&cells, report, table->end_ns);
        report->has_metric_heads = true;
        cells_clear(&cells);
    }
    metric_table_clear(&sections);
    return result;
}

void metric_report_notes(const struct metric_set *set, const struct report *report)
{
    for (size_t m = 0; report->format == REPORT_HUMAN && m < set->count; m++) {
        size_t first = 0;

        while (strcmp(set->items[first].note, set->items[m].note) != 0)
            first++;
        if (first < m || !*set->items[m].note)
            continue;
        fputs("# Why a metric is missing: ", report->out);
        text_print(report->out, set->items[m].note, 0);
        fputc('\n', report->out);
    }
}
