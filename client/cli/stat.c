/* SPDX-License-Identifier: MIT */
/* pmuctl stat: one run, from the lease to the last row. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/commands.h"
#include "client/cli/complain.h"
#include "client/cli/job.h"
#include "client/cli/report.h"
#include "client/cli/signals.h"
#include "client/cli/stat_options.h"

struct run {
    const struct stat_options *options;
    struct report report;
    struct job job;
    struct report_table table; /* the last read */
    uint64_t start_ns;
    uint64_t stop_ns;  /* when --timeout struck, else 0 */
    char *why_inexact; /* for --strict: the first row that was not exact */
};

static int run_open_report(struct run *run)
{
    const struct stat_options *options = run->options;

    run->report = (struct report){
        .out = options->output ? fopen(options->output, options->append ? "ae" : "we") : stderr,
        .format = options->json        ? REPORT_JSON
                  : options->separator ? REPORT_CSV
                                       : REPORT_HUMAN,
        .separator = options->separator,
        .intervals = options->interval_ns > 0,
        .per_cpu = options->per_cpu,
        .broker = &run->job.broker.info,
    };
    if (!run->report.out)
        return complain_and(-EIO, "cannot write to %s: %s", options->output, strerror(errno));
    return 0;
}

static int run_flush(const struct run *run)
{
    const char *name = run->options->output ? run->options->output : "stderr";

    if (fflush(run->report.out) != 0 || ferror(run->report.out))
        return complain_and(-EIO, "cannot write to %s: %s", name, strerror(errno));
    return 0;
}

static int run_connect(struct run *run)
{
    /* A private broker has no standing lease. */
    if (run->options->attach)
        return broker_open(&run->job.broker, run->options->aim.socket);
    return broker_open_or_start(&run->job.broker, run->options->aim.socket);
}

static int run_reserve(struct run *run)
{
    const struct stat_options *options = run->options;
    struct pmuc_request request = stat_options_request(options);

    if (options->attach)
        return tally_attach(&run->job.tally, run->job.broker.conn, options->attach,
                            options->per_cpu);
    return job_reserve(&run->job, &request);
}

static int run_take_notices(struct run *run)
{
    struct pmuc_notice notice;
    int result;

    while ((result = job_next_notice(&run->job, &notice)) > 0)
        report_notice(&run->report, &notice);
    return complain_if_failed(result);
}

static int run_read(struct run *run)
{
    uint64_t end_ns = (run->stop_ns ? run->stop_ns : signals_now_ns()) - run->start_ns;
    int result = tally_read(&run->job.tally);

    if (result < 0)
        return result;
    run->table = (struct report_table){run->job.tally.sheet.rows, run->job.tally.sheet.n_rows,
                                       end_ns, end_ns - run->table.end_ns};
    for (size_t i = 0; i < run->table.n_rows && !run->why_inexact; i++) {
        const struct pmuc_count *row = &run->table.rows[i];

        if (row->status != PMUC_EXACT &&
            asprintf(&run->why_inexact, "%s%s%s is %s", row->name, *row->cgroup ? " in " : "",
                     row->cgroup, pmuc_status_name(row->status)) < 0)
            return complain_and(-ENOMEM, "out of memory");
    }
    return 0;
}

static int run_print_interval(struct run *run)
{
    int result = run_read(run);

    if (result < 0)
        return result;
    report_rows(&run->report, &run->table);
    return run_flush(run);
}

static int run_time_out(struct run *run)
{
    int result = tally_stop(&run->job.tally);

    run->stop_ns = signals_now_ns();
    if (run->options->aim.command)
        kill(run->job.child.pid, SIGTERM);
    return result;
}

static int run_watch(struct run *run)
{
    uint64_t interval = run->options->interval_ns;
    uint64_t tick = interval ? run->start_ns + interval : NO_DEADLINE;
    uint64_t timeout =
        run->options->timeout_ns ? run->start_ns + run->options->timeout_ns : NO_DEADLINE;
    int result;

    while ((result = run_take_notices(run)) == 0 && !job_is_over(&run->job, run->stop_ns > 0)) {
        uint64_t now = signals_now_ns();

        if (now >= timeout) {
            tick = timeout = NO_DEADLINE;
            result = run_time_out(run);
        } else if (now >= tick) {
            /* Ticks that were missed are skipped, and the rest keep their places. */
            tick += ((now - tick) / interval + 1) * interval;
            result = run_print_interval(run);
        } else {
            signals_sleep(run->job.notice_fd, tick < timeout ? tick : timeout);
        }
        if (result < 0)
            break;
    }
    return result;
}

static int run_finish(struct run *run)
{
    const struct stat_options *options = run->options;

    /* Before the command is reaped, so that its pid still names it for the broker. */
    if (run_read(run) < 0)
        return EXIT_TROUBLE;
    /* The read may have brought news of a loss; should the broker be gone now, the counts stand. */
    struct pmuc_notice notice;
    while (pmuc_next_notice(run->job.broker.conn, &notice) > 0)
        report_notice(&run->report, &notice);

    int status = child_await(&run->job.child);
    if (!run->report.intervals)
        report_head(&run->report, options->subject);
    report_rows(&run->report, &run->table);
    report_foot(&run->report, &run->table,
                aim_is_command(&options->aim) ? &run->job.child.usage : NULL);
    if (run_flush(run) < 0)
        return EXIT_TROUBLE;
    if (!options->strict || !run->why_inexact)
        return status;
    /* A line of prose would spoil the rows that a script reads from stderr. */
    if (run->report.format == REPORT_HUMAN || options->output)
        complain("--strict: %s, not exact", run->why_inexact);
    return EXIT_TROUBLE;
}

static int run_count(struct run *run)
{
    const struct stat_options *options = run->options;

    if (run_open_report(run) < 0 || run_connect(run) < 0)
        return EXIT_TROUBLE;
    if (job_prepare(&run->job) < 0 || run_reserve(run) < 0)
        return EXIT_TROUBLE;
    run->report.cgroups = options->aim.cgroups.count > 0 || run->job.tally.follows_pattern;

    if (options->output)
        report_stamp(&run->report);
    if (run->report.intervals)
        report_head(&run->report, options->subject);
    if (run_flush(run) < 0)
        return EXIT_TROUBLE;

    run->start_ns = signals_now_ns();
    if (options->aim.command && child_release(&run->job.child) < 0)
        return child_await(&run->job.child);
    return run_watch(run) < 0 ? EXIT_TROUBLE : run_finish(run);
}

static void run_clear(struct run *run)
{
    job_clear(&run->job);
    if (run->report.out && run->report.out != stderr)
        fclose(run->report.out);
    free(run->why_inexact);
}

int stat_main(const char *socket, int argc, char **argv)
{
    struct stat_options options;
    struct run run = {.options = &options, .job.aim = &options.aim};
    int result = stat_options_parse(&options, socket, argc, argv);
    int status = result < 0               ? EXIT_TROUBLE
                 : result == FLAGS_HELPED ? EXIT_SUCCESS
                                          : run_count(&run);

    run_clear(&run);
    stat_options_clear(&options);
    return status;
}
