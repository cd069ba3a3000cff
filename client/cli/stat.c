/* SPDX-License-Identifier: MIT */
/* pmuctl stat: one run, from the lease to the last row. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/broker.h"
#include "client/cli/child.h"
#include "client/cli/commands.h"
#include "client/cli/complain.h"
#include "client/cli/report.h"
#include "client/cli/signals.h"
#include "client/cli/stat_options.h"
#include "client/cli/tally.h"

struct run {
    const struct stat_options *options;
    struct report report;
    struct broker broker;
    struct child child;
    struct tally tally;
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
        .broker = &run->broker.info,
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
        return broker_open(&run->broker, run->options->socket);
    return broker_open_or_start(&run->broker, run->options->socket);
}

static int run_reserve(struct run *run)
{
    const struct stat_options *options = run->options;
    struct pmuc_request request = stat_options_request(options);
    struct tally_targets targets = {options->pids, options->n_pids, options->cgroups,
                                    options->each_cgroup};

    if (options->attach)
        return tally_attach(&run->tally, run->broker.conn, options->attach, options->per_cpu);
    if (stat_options_count_command(options))
        targets = (struct tally_targets){.pids = &run->child.pid, .n_pids = 1};
    return tally_reserve(&run->tally, run->broker.conn, &request, &targets);
}

static int run_take_notices(struct run *run)
{
    struct pmuc_notice notice;
    int result;

    while ((result = pmuc_next_notice(run->broker.conn, &notice)) > 0) {
        if (notice.type == PMUC_ENDED || notice.type == PMUC_REVOKED)
            tally_note_end(&run->tally, notice.lease);
        report_notice(&run->report, &notice);
    }
    return complain_if_failed(result);
}

static int run_read(struct run *run)
{
    uint64_t end_ns = (run->stop_ns ? run->stop_ns : signals_now_ns()) - run->start_ns;
    int result = tally_read(&run->tally);

    if (result < 0)
        return result;
    run->table = (struct report_table){run->tally.sheet.rows, run->tally.sheet.n_rows, end_ns,
                                       end_ns - run->table.end_ns};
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

static bool run_is_over(const struct run *run)
{
    if (run->options->command) {
        if (!child_has_exited(&run->child))
            return false;
        if (!run->options->lease.family)
            return true;
    }
    return run->stop_ns || signals_caught() || tally_has_ended(&run->tally);
}

static int run_time_out(struct run *run)
{
    int result = tally_stop(&run->tally);

    run->stop_ns = signals_now_ns();
    if (run->options->command)
        kill(run->child.pid, SIGTERM);
    return result;
}

static int run_watch(struct run *run, int notice_fd)
{
    uint64_t interval = run->options->interval_ns;
    uint64_t tick = interval ? run->start_ns + interval : NO_DEADLINE;
    uint64_t timeout =
        run->options->timeout_ns ? run->start_ns + run->options->timeout_ns : NO_DEADLINE;
    int result;

    while ((result = run_take_notices(run)) == 0 && !run_is_over(run)) {
        uint64_t now = signals_now_ns();

        if (now >= timeout) {
            tick = timeout = NO_DEADLINE;
            result = run_time_out(run);
        } else if (now >= tick) {
            /* Ticks that were missed are skipped, and the rest keep their places. */
            tick += ((now - tick) / interval + 1) * interval;
            result = run_print_interval(run);
        } else {
            signals_sleep(notice_fd, tick < timeout ? tick : timeout);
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
    while (pmuc_next_notice(run->broker.conn, &notice) > 0)
        report_notice(&run->report, &notice);

    int status = child_await(&run->child);
    if (!run->report.intervals)
        report_head(&run->report, options->subject);
    report_rows(&run->report, &run->table);
    report_foot(&run->report, &run->table,
                stat_options_count_command(options) ? &run->child.usage : NULL);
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

    int notice_fd = complain_if_failed(pmuc_fd(run->broker.conn));
    if (notice_fd < 0 || (options->command && child_fork(&run->child, options->command) < 0))
        return EXIT_TROUBLE;
    signals_catch(run->child.pid);
    if (run_reserve(run) < 0)
        return EXIT_TROUBLE;
    run->report.cgroups = options->cgroups.count > 0 || run->tally.follows_pattern;

    if (options->output)
        report_stamp(&run->report);
    if (run->report.intervals)
        report_head(&run->report, options->subject);
    if (run_flush(run) < 0)
        return EXIT_TROUBLE;

    run->start_ns = signals_now_ns();
    if (options->command && child_release(&run->child) < 0)
        return child_await(&run->child);
    return run_watch(run, notice_fd) < 0 ? EXIT_TROUBLE : run_finish(run);
}

/* After a failure the command may still be running; it is left to finish, uncounted. */
static void run_clear(struct run *run)
{
    tally_release(&run->tally);
    broker_close(&run->broker);
    child_await(&run->child);
    if (run->report.out && run->report.out != stderr)
        fclose(run->report.out);
    free(run->why_inexact);
}

int stat_main(const char *socket, int argc, char **argv)
{
    struct stat_options options;
    struct run run = {.options = &options};
    int result = stat_options_parse(&options, socket, argc, argv);
    int status = result < 0               ? EXIT_TROUBLE
                 : result == FLAGS_HELPED ? EXIT_SUCCESS
                                          : run_count(&run);

    run_clear(&run);
    stat_options_clear(&options);
    return status;
}
