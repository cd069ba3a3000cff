/* SPDX-License-Identifier: MIT */
/* stat never calls setlocale(), so without -B its numbers print the same in every locale. */
#include "client/cli/stat/report.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/cgroup_name.h"
#include "client/cli/common/text.h"
#include "client/cli/stat/metric.h"
#include "client/cli/stat/tool_rows.h"
#include "proto/deadline.h"

enum {
    NUMBER_MAX = 2 * DBL_MAX_10_EXP + 16,
    JSON_DECIMALS = 6,
    METRIC_WIDTH = 38,
    THREAD_WIDTH = 22,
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
    return MIN(100 * (double)row->running_ns / (double)row->enabled_ns, 99.99);
}

static void line_group_digits(struct line *line, locale_t digits, double scale)
{
    const locale_t before = uselocale(digits);

    snprintf(line->value, sizeof line->value, "%'.*Lf", line->decimals,
             (long double)line->row->value * scale);
    uselocale(before);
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
    else if (report->digits)
        line_group_digits(line, report->digits, scale);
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

void report_reasons(FILE *out, uint64_t reasons)
{
    for (uint64_t left = reasons; left; left &= left - 1)
        fprintf(out, "%s%s", left == reasons ? "" : "+",
                pmuc_gap_name((enum pmuc_gap)(left & -left)));
}

static void aggr_unit_name(const struct aggr_unit *unit, enum aggr_mode mode, char *id, size_t size)
{
    if (mode == AGGR_CORE)
        snprintf(id, size, "S%ld-D%ld-C%ld", unit->socket, unit->die, unit->core);
    else if (mode == AGGR_DIE)
        snprintf(id, size, "S%ld-D%ld", unit->socket, unit->die);
    else
        snprintf(id, size, "%c%ld", mode == AGGR_NODE ? 'N' : 'S', unit->socket);
}

/* Prints the first columns of --per-core, --per-die, --per-socket and --per-node. */
static void report_aggr_unit(const struct report *report, const struct pmuc_count *row)
{
    const struct topology *topology = report->topology;
    const struct aggr_unit *unit = &topology->items[row->cpu];
    unsigned cpus = row_is_tool(row) ? 1 : row->event < unit->n_events ? unit->cpus[row->event] : 0;
    char id[80];

    aggr_unit_name(unit, topology->mode, id, sizeof id);
    if (report->format == REPORT_CSV)
        fprintf(report->out, "%s%s%u%s", id, report->separator, cpus, report->separator);
    else if (report->format == REPORT_JSON)
        fprintf(report->out, "\"%s\" : \"%s\", \"aggregate-number\" : %u, ",
                aggr_names[topology->mode], id, cpus);
    else
        fprintf(report->out, "%-15s %4u ", id, cpus);
}

void report_label(const struct report *report, const char *key, const char *label, int width)
{
    FILE *out = report->out;

    if (report->format == REPORT_CSV) {
        text_print_csv(out, label, report->separator);
        fputs(report->separator, out);
    } else if (report->format == REPORT_JSON) {
        fprintf(out, "\"%s\" : ", key);
        text_print_json(out, label);
        fputs(", ", out);
    } else {
        const int padding = width - (int)text_width(label);

        fprintf(out, "%*s", padding > 0 ? padding : 0, "");
        text_print(out, label, width < 0 ? (size_t)-width : 0);
        fputc(' ', out);
    }
}

/* A cgroup that the user has named with -G has no id here, and keeps that name. */
static char *row_cgroup_name(const struct pmuc_count *row)
{
    return cgroup_name(row->cgroup_id ? row->cgroup_labels : NULL, row->cgroup);
}

void report_cgroup(const struct report *report, const struct pmuc_count *row)
{
    char *name = row_cgroup_name(row);
    const bool is_for_scripts = report->format == REPORT_CSV || report->format == REPORT_JSON;

    report_label(report, "cgroup", is_for_scripts ? row->cgroup : name, -CGROUP_WIDTH);
    if (report->format == REPORT_JSON)
        cgroup_labels_print_json(report->out, "", row->cgroup_labels, ", ");
    free(name);
}

void report_row_start(const struct report *report, const struct pmuc_count *row, uint64_t time_ns)
{
    const bool is_json = report->format == REPORT_JSON, is_csv = report->format == REPORT_CSV;
    char id[80];

    if (report->intervals) {
        fputs(is_json ? "\"interval\" : " : "", report->out);
        seconds_print(report->out, is_json ? 0 : 6, time_ns);
        fputs(is_json ? ", " : is_csv ? report->separator : " ", report->out);
    } else if (report->summary && is_csv) {
        fprintf(report->out, "%16s%s", "summary", report->separator);
    }
    if (report->threads) {
        report_label(report, "thread", row->cgroup, THREAD_WIDTH);
    } else if (report->topology) {
        report_aggr_unit(report, row);
    } else if (row->flags & ROW_PER_CORE) {
        const struct aggr_unit core = topology_unit_of(AGGR_CORE, (size_t)row->cpu);

        aggr_unit_name(&core, AGGR_CORE, id, sizeof id);
        report_label(report, "core", id, -10);
    } else if (report->per_cpu) {
        snprintf(id, sizeof id, "%s%d", is_json ? "" : "CPU", row->cpu);
        report_label(report, "cpu", id, -10);
    }
}

static void line_print_csv(const struct line *line, const struct report *report, uint64_t time_ns)
{
    const char *separator = report->separator;
    const struct pmuc_count *row = line->row;
    FILE *out = report->out;

    report_row_start(report, row, time_ns);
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
    report_reasons(out, row->reasons);
    fputc('\n', out);
}

void report_json_end(const struct report *report)
{
    if (report->broker->flags & PMUC_BROKER_PRIVATE)
        fputs(", \"broker\" : \"private\"", report->out);
    if (report->broker->flags & PMUC_BROKER_SIMULATED)
        fputs(", \"simulated\" : true", report->out);
    fputs("}\n", report->out);
}

static void line_print_json(const struct line *line, const struct report *report, uint64_t time_ns)
{
    const struct pmuc_count *row = line->row;
    FILE *out = report->out;

    fputc('{', out);
    report_row_start(report, row, time_ns);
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
        report_reasons(out, row->reasons);
        fputc('"', out);
    }
    /* JSON has no infinity. */
    if (row->status == PMUC_SCALED)
        fprintf(out, ", \"error\" : %f", MIN(line->error, DBL_MAX));
    if (row->flags & PMUC_ROW_FINAL)
        fputs(", \"removed\" : true", out);
    cgroup_labels_print_json(out, ", ", row->cgroup_labels, "");
    report_json_end(report);
}

static bool row_shows_note(const struct pmuc_count *row)
{
    return *row->note && (row->status == PMUC_NOT_SUPPORTED || row->status == PMUC_PARTIAL);
}

/* The distinct notes of a table. If there are several, each row gives the number of its own. */
struct notes {
    const char **texts;
    size_t count;
};

/* Returns the number of the row's note, from 1, or 0. */
static size_t notes_find(const struct notes *notes, const struct pmuc_count *row)
{
    for (size_t i = 0; row_shows_note(row) && i < notes->count; i++)
        if (strcmp(notes->texts[i], row->note) == 0)
            return i + 1;
    return 0;
}

/* The caller frees `texts`. */
static struct notes notes_gather(const struct report_table *table)
{
    struct notes notes = {0};

    for (size_t i = 0; i < table->n_rows; i++)
        if (row_shows_note(&table->rows[i]) && !notes_find(&notes, &table->rows[i]))
            ARRAY_APPEND(notes.texts, notes.count, table->rows[i].note);
    return notes;
}

/* perf's columns come first, so that scripts find each word where perf puts it. */
static void line_print_human(const struct line *line, const struct report *report, uint64_t time_ns,
                             size_t note)
{
    const struct pmuc_count *row = line->row;
    const bool shows_percent = row->status == PMUC_SCALED || row->status == PMUC_PARTIAL;
    const char *metric_unit = line->metric.unit;
    const bool removed = row->flags & PMUC_ROW_FINAL;
    const bool has_cgroup = report->cgroups && *row->cgroup;
    const bool goes_on = *metric_unit || shows_percent || removed || line->noise > 0 || note;
    FILE *out = report->out;
    int width = 0;

    report_row_start(report, row, time_ns);
    fprintf(out, "%18s ", line->value);
    text_print(out, row->unit, 4);
    fputc(' ', out);
    text_print(out, row->name, goes_on || has_cgroup ? NAME_WIDTH : 0);
    if (report->cgroups && (goes_on || has_cgroup)) {
        char *name = row_cgroup_name(row);

        fputc(' ', out);
        text_print(out, name, goes_on ? CGROUP_WIDTH : 0);
        free(name);
    }
    if (*metric_unit)
        width = fprintf(out, " # %8.*f%s %s", line->metric.decimals, line->metric.value,
                        strncmp(metric_unit, "of ", 3) == 0 || strstr(metric_unit, " idle") ||
                                (strstr(row->name, "topdown-") && !strstr(metric_unit, "/sec"))
                            ? "%"
                            : "",
                        metric_unit);
    if ((line->noise > 0 || shows_percent) && width < METRIC_WIDTH)
        fprintf(out, "%*s", METRIC_WIDTH - width, "");
    if (line->noise > 0)
        fprintf(out, "  ( +-%6.2f%% )", line->noise);
    if (shows_percent)
        fprintf(out, "  (%.2f%%)", line->percent);
    if (row->status == PMUC_SCALED)
        fprintf(out, "  ± %.*f", line->decimals, line->decimals ? line->error : ceil(line->error));
    if (row->status == PMUC_PARTIAL)
        fputs("  partial", out);
    if (row->reasons) {
        fputs("  [", out);
        report_reasons(out, row->reasons);
        fputc(']', out);
    }
    if (note)
        fprintf(out, "  [%zu]", note);
    if (removed)
        fputs("  (removed)", out);
    fputc('\n', out);
}

/* Returns the rows of the cgroup or thread that `row` is in. A metric uses only those rows. */
static struct report_table table_section(struct report_table table, const struct pmuc_count *row)
{
    const struct pmuc_count *first = row, *end = row;

    while (first > table.rows && first[-1].cgroup_id == row->cgroup_id)
        first--;
    while (end < table.rows + table.n_rows && end->cgroup_id == row->cgroup_id)
        end++;
    table.rows = first;
    table.n_rows = (size_t)(end - first);
    return table;
}

static bool report_shows(const struct report *report, const struct pmuc_count *row)
{
    return !(row->flags & (ROW_HIDDEN | PMUC_ROW_ELSEWHERE)) &&
           !(report->skips_zeros && row->status == PMUC_EXACT && row->value == 0);
}

struct shown_row {
    const struct pmuc_count *row;
};

/* As in perf, threads come event by event, with the highest count first. */
static int thread_compare(const void *left, const void *right)
{
    const struct pmuc_count *a = ((const struct shown_row *)left)->row;
    const struct pmuc_count *b = ((const struct shown_row *)right)->row;

    if (a->event != b->event)
        return a->event < b->event ? -1 : 1;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return (a > b) - (a < b);
}

void report_rows(const struct report *report, const struct report_table *table)
{
    struct shown_row *shown = exit_if_null(calloc(table->n_rows + 1, sizeof *shown));
    const struct notes notes = notes_gather(table);
    struct report_table section = {0};
    size_t n_shown = 0;
    struct line line;

    for (size_t i = 0; i < table->n_rows; i++)
        if (report_shows(report, &table->rows[i]))
            shown[n_shown++].row = &table->rows[i];
    if (report->threads)
        qsort(shown, n_shown, sizeof *shown, thread_compare);
    for (size_t i = 0; i < n_shown; i++) {
        const struct pmuc_count *row = shown[i].row;

        if (i == 0 || row->cgroup_id != shown[i - 1].row->cgroup_id)
            section = table_section(*table, row);
        line_init(&line, report, &section, row);
        if (report->format == REPORT_CSV)
            line_print_csv(&line, report, table->end_ns);
        else if (report->format == REPORT_JSON)
            line_print_json(&line, report, table->end_ns);
        else
            line_print_human(&line, report, table->end_ns,
                             notes.count > 1 ? notes_find(&notes, row) : 0);
    }
    free(notes.texts);
    free(shown);
}

void report_stamp(const struct report *report, time_t started)
{
    struct tm local;
    char date[64];

    if (report->format != REPORT_JSON && localtime_r(&started, &local) &&
        strftime(date, sizeof date, "%a %b %e %H:%M:%S %Y", &local) > 0)
        fprintf(report->out, "# started on %s\n\n", date);
}

static void report_broker(const struct report *report)
{
    if (report->broker->flags & PMUC_BROKER_SIMULATED) {
        fputs("# These counts are simulated, on the machine '", report->out);
        text_print(report->out, report->broker->machine, 0);
        fputs("'.\n", report->out);
    }
    if (report->broker->flags & PMUC_BROKER_PRIVATE)
        fputs("# Counted by a private broker, which arbitrates only its own leases.\n",
              report->out);
}

void report_head(const struct report *report, const char *title, uint64_t runs)
{
    FILE *out = report->out;

    if (report->format != REPORT_HUMAN)
        return;
    if (!report->intervals) {
        fputs("\n Performance counter stats for ", out);
        text_print(out, title, 0);
        if (report->repeats)
            fprintf(out, " (%" PRIu64 " runs)", runs);
        fputs(":\n\n", out);
        return;
    }
    report_broker(report);
    if (report->metrics_only)
        return;
    fprintf(out, "#%15s ", "time");
    if (report->threads)
        fprintf(out, "%*s ", THREAD_WIDTH, "comm-pid");
    else if (report->topology)
        fprintf(out, "%-15s cpus ", aggr_names[report->topology->mode]);
    else if (report->per_cpu)
        fputs("CPU        ", out);
    fprintf(out, "%18s unit events\n", "counts");
}

/* A note is a comment that names no event, so that grep finds an event only in its row. */
static void report_notes(const struct report *report, const struct report_table *table)
{
    const struct notes notes = notes_gather(table);
    uint64_t reasons = 0;
    FILE *out = report->out;

    for (size_t i = 0; i < notes.count; i++) {
        if (notes.count > 1)
            fprintf(out, "# [%zu]: ", i + 1);
        else
            fputs("# Why a count is missing: ", out);
        text_print(out, notes.texts[i], 0);
        fputc('\n', out);
    }
    free(notes.texts);
    for (size_t i = 0; i < table->n_rows; i++)
        reasons |= table->rows[i].reasons;
    for (; reasons; reasons &= reasons - 1) {
        const enum pmuc_gap gap = (enum pmuc_gap)(reasons & -reasons);

        fprintf(out, "# [%s]: %s\n", pmuc_gap_name(gap), pmuc_gap_text(gap));
    }
    if (report->may_miss_threads)
        fputs("# New threads were found in /proc, not by ptrace, so a brief one may have no row.\n",
              out);
}

/* Prints the table of --table. As in perf, a bar grows by one mark for each 5% from the mean. */
static void report_runs(const struct report *report, const struct repeat_stats *repeat_stats)
{
    const double mean = repeat_stats->elapsed_ns.mean / 1e9;

    fputs("          # Table of individual measurements:\n", report->out);
    for (size_t i = 0; i < repeat_stats->n_runs; i++) {
        const double seconds = (double)repeat_stats->runs_ns[i] / 1e9;
        const int marks = 1 + (int)MIN(20 * fabs(seconds - mean) / seconds, 100);

        fprintf(report->out, "%18.6f (%+.6f) ", seconds, seconds - mean);
        for (int mark = 0; mark < marks; mark++)
            fputc('#', report->out);
        fputc('\n', report->out);
    }
    fputs("\n          # Final result:\n", report->out);
}

static void duration_print(FILE *out, uint64_t ns, const char *what)
{
    seconds_print(out, 8, ns);
    fprintf(out, " seconds %s\n", what);
}

void report_foot(const struct report *report, const struct report_table *table,
                 const struct rusage *usage)
{
    FILE *out = report->out;

    if (report->format != REPORT_HUMAN)
        return;
    if (!report->intervals) {
        if (report->cgroups && table->n_rows == 0)
            fputs("# No cgroup matched.\n", out);
        fputc('\n', out);
        if (table->repeat_stats && report->lists_runs)
            report_runs(report, table->repeat_stats);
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
        report_broker(report);
    }
    report_notes(report, table);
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
