/* SPDX-License-Identifier: MIT */
/* stat never calls setlocale(), so its numbers print the same in every locale. */
#include "client/cli/stat/report.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/text.h"
#include "client/cli/stat/metric.h"
#include "proto/deadline.h"

enum {
    NUMBER_MAX = DBL_MAX_10_EXP + 16,
    JSON_DECIMALS = 6,
    ERROR_WIDTH = 12,
    NAME_WIDTH = 32,
    CGROUP_WIDTH = 24,
};

/*
 * One line of output. To add a column, compute it in line_init(), and print it in
 * line_print_human(), line_print_csv() and line_print_json(). report_head() has the headings.
 */
struct line {
    const struct pmuc_count *row;
    char value[NUMBER_MAX];
    int decimals;
    double error; /* in the value's unit */
    double percent;
    double noise; /* -r: the standard error over the runs, in percent */
    struct metric metric;
};

/* Only an exact count may read 100.00, however little is missing from the others. */
static double row_percent(const struct pmuc_count *row)
{
    if (row->status == PMUC_EXACT)
        return 100;
    if (row->status == PMUC_NOT_SUPPORTED || row->enabled_ns == 0)
        return 0;
    return fmin(100 * (double)row->running_ns / (double)row->enabled_ns, 99.99);
}

static void line_init(struct line *line, const struct report *report,
                      const struct report_table *table, const struct pmuc_count *row)
{
    double scale = isnormal(row->scale) ? row->scale : 1;

    line->row = row;
    line->decimals = report->format == REPORT_JSON ? JSON_DECIMALS : floor(scale) == scale ? 0 : 2;
    line->error = row->error * scale;
    line->percent = row_percent(row);
    line->noise =
        table->repeat_stats
            ? running_mean_percent(&table->repeat_stats->values[row - table->repeat_stats->rows])
            : 0;
    line->metric = metric_derive(row, table->rows, table->n_rows, table->length_ns);
    if (row->status == PMUC_NOT_SUPPORTED)
        snprintf(line->value, sizeof line->value, "<not supported>");
    else if (row->status == PMUC_NOT_COUNTED)
        snprintf(line->value, sizeof line->value, "<not counted>");
    else if (scale == 1) /* a double would round counts above 2^53 */
        snprintf(line->value, sizeof line->value, "%" PRIu64 "%s", row->value,
                 line->decimals ? ".000000" : "");
    else
        snprintf(line->value, sizeof line->value, "%.*f", line->decimals,
                 (double)row->value * scale);
}

static void seconds_print(FILE *out, int width, uint64_t ns)
{
    fprintf(out, "%*" PRIu64 ".%09" PRIu64, width, ns / NS_PER_SECOND, ns % NS_PER_SECOND);
}

/* Joins the names of a row's reasons with "+", which is not used as a field separator. */
static void reasons_print(FILE *out, const struct pmuc_count *row)
{
    for (uint64_t left = row->reasons; left; left &= left - 1)
        fprintf(out, "%s%s", left == row->reasons ? "" : "+",
                pmuc_gap_name((enum pmuc_gap)(left & -left)));
}

static const char *const aggr_names[] = {
    [AGGR_CORE] = "core", [AGGR_DIE] = "die", [AGGR_SOCKET] = "socket"};

/* Prints the first columns of --per-core, --per-die and --per-socket. */
static void report_aggr_unit(const struct report *report, const struct pmuc_count *row)
{
    const struct topology *topology = report->topology;
    const struct aggr_unit *unit = &topology->items[row->cpu];
    unsigned cpus = row->event < unit->n_events ? unit->cpus[row->event] : 0;
    char id[80];

    if (topology->mode == AGGR_CORE)
        snprintf(id, sizeof id, "S%ld-D%ld-C%ld", unit->socket, unit->die, unit->core);
    else if (topology->mode == AGGR_DIE)
        snprintf(id, sizeof id, "S%ld-D%ld", unit->socket, unit->die);
    else
        snprintf(id, sizeof id, "S%ld", unit->socket);

    if (report->format == REPORT_CSV)
        fprintf(report->out, "%s%s%u%s", id, report->separator, cpus, report->separator);
    else if (report->format == REPORT_JSON)
        fprintf(report->out, "\"%s\" : \"%s\", \"aggregate-number\" : %u, ",
                aggr_names[topology->mode], id, cpus);
    else
        fprintf(report->out, "%-15s %4u ", id, cpus);
}

static void line_print_csv(const struct line *line, const struct report *report, uint64_t time_ns)
{
    const char *separator = report->separator;
    const struct pmuc_count *row = line->row;
    FILE *out = report->out;

    if (report->intervals) {
        seconds_print(out, 6, time_ns);
        fputs(separator, out);
    }
    if (report->topology)
        report_aggr_unit(report, row);
    else if (report->per_cpu)
        fprintf(out, "CPU%d%s", row->cpu, separator);
    fprintf(out, "%s%s", line->value, separator);
    text_print_csv(out, row->unit, separator);
    fputs(separator, out);
    text_print_csv(out, row->name, separator);
    if (report->cgroups) {
        fputs(separator, out);
        text_print_csv(out, row->cgroup, separator);
    }
    if (report->repeats)
        fprintf(out, "%s%.2f%%", separator, line->noise);
    fprintf(out, "%s%" PRIu64 "%s%.2f%s", separator, row->running_ns, separator, line->percent,
            separator);
    if (*line->metric.unit)
        fprintf(out, "%.*f", line->metric.decimals, line->metric.value);
    /* A row with a gap has no metric, so its reasons go in the field of the metric's unit. */
    fprintf(out, "%s%s", separator, line->metric.unit);
    reasons_print(out, row);
    fputc('\n', out);
}

static void line_print_json(const struct line *line, const struct report *report, uint64_t time_ns)
{
    const struct pmuc_count *row = line->row;
    FILE *out = report->out;

    fputc('{', out);
    if (report->intervals) {
        fputs("\"interval\" : ", out);
        seconds_print(out, 0, time_ns);
        fputs(", ", out);
    }
    if (report->topology)
        report_aggr_unit(report, row);
    else if (report->per_cpu)
        fprintf(out, "\"cpu\" : \"%d\", ", row->cpu);
    fprintf(out, "\"counter-value\" : \"%s\", \"unit\" : ", line->value);
    text_print_json(out, row->unit);
    fputs(", \"event\" : ", out);
    text_print_json(out, row->name);
    if (report->cgroups) {
        fputs(", \"cgroup\" : ", out);
        text_print_json(out, row->cgroup);
    }
    if (report->repeats)
        fprintf(out, ", \"variance\" : %.2f", line->noise);
    fprintf(out, ", \"event-runtime\" : %" PRIu64 ", \"pcnt-running\" : %.2f", row->running_ns,
            line->percent);
    fprintf(out, ", \"metric-value\" : %f, \"metric-unit\" : \"%s\"", line->metric.value,
            line->metric.unit);
    fprintf(out, ", \"status\" : \"%s\", \"raw\" : %" PRIu64, pmuc_status_name(row->status),
            row->raw);
    if (row->reasons) {
        fputs(", \"reason\" : \"", out);
        reasons_print(out, row);
        fputc('"', out);
    }
    /* JSON has no infinity. */
    if (row->status == PMUC_SCALED)
        fprintf(out, ", \"error\" : %f", fmin(line->error, DBL_MAX));
    if (row->flags & PMUC_ROW_FINAL)
        fputs(", \"removed\" : true", out);
    if (report->broker->flags & PMUC_BROKER_PRIVATE)
        fputs(", \"broker\" : \"private\"", out);
    if (report->broker->flags & PMUC_BROKER_SIMULATED)
        fputs(", \"simulated\" : true", out);
    fputs("}\n", out);
}

static void line_print_human(const struct line *line, const struct report *report, uint64_t time_ns,
                             bool error_column)
{
    const struct pmuc_count *row = line->row;
    bool shows_status = row->status == PMUC_SCALED || row->status == PMUC_PARTIAL;
    const char *metric_unit = line->metric.unit;
    bool removed = row->flags & PMUC_ROW_FINAL;
    bool goes_on = *metric_unit || shows_status || removed || line->noise > 0;
    FILE *out = report->out;

    if (report->intervals) {
        seconds_print(out, 6, time_ns);
        fputc(' ', out);
    }
    if (report->topology)
        report_aggr_unit(report, row);
    else if (report->per_cpu)
        fprintf(out, "CPU%-7d ", row->cpu);
    fprintf(out, "%18s ", line->value);
    if (row->status == PMUC_SCALED)
        fprintf(out, "± %-*.*f ", ERROR_WIDTH, line->decimals,
                line->decimals ? line->error : ceil(line->error));
    else if (error_column)
        fprintf(out, "  %*s ", ERROR_WIDTH, "");
    text_print(out, row->unit, 4);
    fputc(' ', out);
    text_print(out, row->name, goes_on || *row->cgroup ? NAME_WIDTH : 0);
    if (report->cgroups && (goes_on || *row->cgroup)) {
        fputc(' ', out);
        text_print(out, row->cgroup, goes_on ? CGROUP_WIDTH : 0);
    }
    if (*metric_unit)
        fprintf(out, " # %8.*f%s %s", line->metric.decimals, line->metric.value,
                strncmp(metric_unit, "of ", 3) == 0 || strstr(metric_unit, " idle") ? "%" : "",
                metric_unit);
    if (line->noise > 0)
        fprintf(out, "  ( +-%6.2f%% )", line->noise);
    if (shows_status)
        fprintf(out, "  (%s, counted %.2f%% of the time)", pmuc_status_name(row->status),
                line->percent);
    if (row->reasons) {
        fputs("  [", out);
        reasons_print(out, row);
        fputc(']', out);
    }
    if (removed)
        fputs("  (removed)", out);
    fputc('\n', out);
}

/* Returns the rows of the cgroup that starts at `first`. A metric uses only those rows. */
static struct report_table table_section(struct report_table table, size_t first)
{
    size_t end = first;

    while (end < table.n_rows && table.rows[end].cgroup_id == table.rows[first].cgroup_id)
        end++;
    table.rows += first;
    table.n_rows = end - first;
    return table;
}

void report_rows(const struct report *report, const struct report_table *table)
{
    bool any_estimate = false;
    struct report_table section = {0};
    struct line line;

    for (size_t i = 0; i < table->n_rows; i++)
        any_estimate |= table->rows[i].status == PMUC_SCALED;
    for (size_t i = 0; i < table->n_rows; i++) {
        if (i == 0 || table->rows[i].cgroup_id != table->rows[i - 1].cgroup_id)
            section = table_section(*table, i);
        line_init(&line, report, &section, &table->rows[i]);
        if (report->format == REPORT_CSV)
            line_print_csv(&line, report, table->end_ns);
        else if (report->format == REPORT_JSON)
            line_print_json(&line, report, table->end_ns);
        else
            line_print_human(&line, report, table->end_ns, any_estimate);
    }
}

void report_stamp(const struct report *report)
{
    time_t now = time(NULL);
    struct tm local;
    char date[64];

    if (report->format != REPORT_JSON && localtime_r(&now, &local) &&
        strftime(date, sizeof date, "%a %b %e %H:%M:%S %Y", &local) > 0)
        fprintf(report->out, "# started on %s\n\n", date);
}

void report_head(const struct report *report, const char *title, uint64_t runs)
{
    const char *lead = report->intervals ? "# " : " ";
    FILE *out = report->out;

    if (report->format != REPORT_HUMAN)
        return;
    if (!report->intervals) {
        fputs("\n Performance counter stats for ", out);
        text_print(out, title, 0);
        if (report->repeats)
            fprintf(out, " (%" PRIu64 " runs)", runs);
        fputs(":\n", out);
    }
    if (report->broker->flags & PMUC_BROKER_SIMULATED) {
        fprintf(out, "%sThese counts are simulated, on the machine '", lead);
        text_print(out, report->broker->machine, 0);
        fputs("'.\n", out);
    }
    if (report->broker->flags & PMUC_BROKER_PRIVATE)
        fprintf(out, "%sCounted by a private broker, which arbitrates only its own leases.\n",
                lead);
    if (report->intervals && report->topology)
        fprintf(out, "#%15s %-15s cpus %18s unit events", "time",
                aggr_names[report->topology->mode], "counts");
    else if (report->intervals)
        fprintf(out, "#%15s %s%18s unit events", "time", report->per_cpu ? "CPU        " : "",
                "counts");
    fputc('\n', out);
}

static bool row_shows_note(const struct pmuc_count *row)
{
    return *row->note && (row->status == PMUC_NOT_SUPPORTED || row->status == PMUC_PARTIAL);
}

static bool rows_share_note(const struct pmuc_count *a, const struct pmuc_count *b)
{
    return row_shows_note(a) && row_shows_note(b) && strcmp(a->note, b->note) == 0;
}

/* Prints each distinct note once, after the names of the events that it explains. */
static void report_notes(const struct report *report, const struct report_table *table)
{
    const struct pmuc_count *end = table->rows + table->n_rows;

    for (const struct pmuc_count *row = table->rows; row < end; row++) {
        const struct pmuc_count *other = table->rows;

        if (!row_shows_note(row))
            continue;
        while (!rows_share_note(other, row))
            other++;
        if (other != row)
            continue;
        fputs(report->intervals ? "# " : " ", report->out);
        text_print(report->out, row->name, 0);
        for (uint32_t named = row->event; other < end; other++) {
            if (other->event > named && rows_share_note(other, row)) {
                named = other->event;
                fputs(", ", report->out);
                text_print(report->out, other->name, 0);
            }
        }
        fputs(": ", report->out);
        text_print(report->out, row->note, 0);
        fputs(report->intervals ? "\n" : "\n\n", report->out);
    }
}

static void duration_print(FILE *out, uint64_t ns, const char *what)
{
    seconds_print(out, 8, ns);
    fprintf(out, " seconds %s\n", what);
}

static uint64_t timeval_ns(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

void report_foot(const struct report *report, const struct report_table *table,
                 const struct rusage *usage)
{
    FILE *out = report->out;

    if (report->format != REPORT_HUMAN)
        return;
    if (!report->intervals) {
        if (report->cgroups && table->n_rows == 0)
            fputs(" No cgroup matched.\n", out);
        fputc('\n', out);
        if (table->repeat_stats)
            fprintf(out, "%18.6f +- %.6f seconds time elapsed  ( +-%6.2f%% )\n",
                    table->repeat_stats->elapsed_ns.mean / 1e9,
                    running_mean_error(&table->repeat_stats->elapsed_ns) / 1e9,
                    running_mean_percent(&table->repeat_stats->elapsed_ns));
        else
            duration_print(out, table->end_ns, "time elapsed");
        fputc('\n', out);
        if (usage) {
            duration_print(out, timeval_ns(usage->ru_utime), "user");
            duration_print(out, timeval_ns(usage->ru_stime), "sys");
            fputc('\n', out);
        }
    }
    report_notes(report, table);

    uint64_t reasons = 0;
    for (size_t i = 0; i < table->n_rows; i++)
        reasons |= table->rows[i].reasons;
    for (; reasons; reasons &= reasons - 1) {
        const enum pmuc_gap gap = (enum pmuc_gap)(reasons & -reasons);

        fprintf(out, "%s[%s]: %s\n", report->intervals ? "# " : " ", pmuc_gap_name(gap),
                pmuc_gap_text(gap));
    }
}

void report_notice(const struct report *report, const struct pmuc_notice *notice)
{
    static const char *const names[] = {
        [PMUC_REVOKED] = "revoked", [PMUC_PREEMPTED] = "preempted", [PMUC_LOST] = "lost",
        [PMUC_STARVED] = "starved", [PMUC_RESUMED] = "resumed",
    };
    FILE *out = report->out;

    if (report->format != REPORT_HUMAN || notice->type == PMUC_ENDED)
        return;
    fprintf(out, "# lease %" PRIu64, notice->lease);
    if ((size_t)notice->type < COUNT_OF(names))
        fprintf(out, " %s", names[notice->type]);
    if (*notice->cpus) {
        fputs(" on CPU ", out);
        text_print(out, notice->cpus, 0);
    }
    fputs(": ", out);
    text_print(out, notice->message, 0);
    fputc('\n', out);
    fflush(out);
}
