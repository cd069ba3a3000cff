/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/stat.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "client/cli/measure/job.h"
#include "client/cli/stat/options.h"
#include "client/cli/stat/report.h"

/* The leases are read at least this often, which bounds what a crash of the broker can lose. */
#define CHECKPOINT_NS (900 * NS_PER_MS)

struct run {
    struct stat_options *options;
    struct report report;
    struct job job;
    struct topology topology;
    struct repeat_stats repeat_stats; /* with -r: the runs so far */
    struct report_table table;        /* the rows of the last read */
    uint64_t start_ns;
    uint64_t stop_ns;  /* when --timeout expired, else 0 */
    bool is_delayed;   /* the delay of -D has not passed yet */
    int64_t intervals; /* how many intervals this run has printed */
    int status;        /* the exit status of the last command that failed */
    char *why_inexact; /* for --strict: the first row that was not exact */
};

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

static int run_cannot_write(const struct run *run)
{
    const struct stat_options *options = run->options;
    const char *stream = options->log_fd < 0 ? "stderr" : "the descriptor of --log-fd";

    return fail_with(-EIO, "cannot write to %s: %s", options->output ? options->output : stream,
                     strerror(errno));
}

static int run_open_report(struct run *run)
{
    const struct stat_options *options = run->options;

    run->report = (struct report){
        .out = output_open(options),
        .format = options->json        ? REPORT_JSON
                  : options->separator ? REPORT_CSV
                                       : REPORT_HUMAN,
        .separator = options->separator,
        .intervals = options->interval_ns > 0,
        .per_cpu = options->per_cpu,
        .topology = options->aggr == AGGR_CPU ? NULL : &run->topology,
        .repeats = options->repeat != 1,
        .broker = &run->job.broker.info,
    };
    run->topology.mode = options->aggr;
    return run->report.out ? 0 : run_cannot_write(run);
}

static int run_flush(const struct run *run)
{
    return fflush(run->report.out) != 0 || ferror(run->report.out) ? run_cannot_write(run) : 0;
}

static int run_connect(struct run *run)
{
    /* --attach never starts a private broker, which would have no standing lease. */
    if (run->options->attach)
        return broker_open(&run->job.broker, run->options->target.socket, 0);
    return broker_open_or_start(&run->job.broker, run->options->target.socket);
}

static int run_reserve(struct run *run)
{
    const struct stat_options *options = run->options;

    if (options->attach)
        return lease_set_attach(&run->job.leases, run->job.broker.conn, options->attach,
                                options->per_cpu);
    return job_reserve(&run->job, stat_options_request(options));
}

static int run_take_notices(struct run *run)
{
    struct pmuc_notice notice;
    int result;

    while ((result = job_next_notice(&run->job, &notice)) > 0)
        report_notice(&run->report, &notice);
    return result;
}

static int run_read(struct run *run)
{
    const struct row_table *table = &run->job.leases.table;
    uint64_t asked_ns = monotonic_ns();
    int result = lease_set_read(&run->job.leases);
    /* CPU-wide events count until the broker reads them, so their interval ends after the read. */
    uint64_t read_ns = stat_options_count_cpus(run->options) ? monotonic_ns() : asked_ns;
    uint64_t end_ns = (run->stop_ns ? run->stop_ns : read_ns) - run->start_ns;

    /* Rates are computed over the time for which the leases counted, not the time elapsed. */
    const uint64_t ended_ns = run->job.leases.ended_ns;
    const uint64_t counted_ns =
        ended_ns > run->start_ns ? MIN(ended_ns - run->start_ns, end_ns) : end_ns;

    for (size_t i = 0; result == 0 && run->is_delayed && i < table->n_rows; i++)
        if (table->rows[i].status == PMUC_EXACT)
            table->rows[i].status = PMUC_NOT_COUNTED;
    if (result == 0 && run->report.topology) {
        result = topology_sum(&run->topology, table->rows, table->n_rows);
        table = &run->topology.table;
    }
    if (result < 0)
        return result;
    run->table =
        (struct report_table){.rows = table->rows,
                              .n_rows = run->options->null ? 0 : table->n_rows,
                              .end_ns = end_ns,
                              .length_ns = counted_ns - MIN(counted_ns, run->table.end_ns)};
    for (size_t i = 0; i < run->table.n_rows && !run->why_inexact; i++) {
        const struct pmuc_count *row = &run->table.rows[i];

        if (row->status != PMUC_EXACT && !(row->flags & PMUC_ROW_ELSEWHERE))
            run->why_inexact = xasprintf("%s%s%s is %s", row->name, *row->cgroup ? " in " : "",
                                         row->cgroup, pmuc_status_name(row->status));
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
    int result = lease_set_stop(&run->job.leases);

    run->stop_ns = monotonic_ns();
    if (run->options->target.command)
        kill(run->job.child.pid, SIGTERM);
    return result;
}

static int run_watch(struct run *run)
{
    const struct stat_options *options = run->options;
    const uint64_t period = options->interval_ns;
    uint64_t checkpoint = run->start_ns + CHECKPOINT_NS;
    uint64_t tick = period ? run->start_ns + period : NO_DEADLINE;
    uint64_t timeout = options->timeout_ns ? run->start_ns + options->timeout_ns : NO_DEADLINE;
    int result;

    while ((result = run_take_notices(run)) == 0 && !job_is_over(&run->job, run->stop_ns > 0)) {
        uint64_t now = monotonic_ns();

        /* The last interval of --interval-count is printed by the final read, so stop here. */
        if (now >= timeout || (now >= tick && run->intervals + 1 == options->interval_count)) {
            tick = timeout = NO_DEADLINE;
            result = run_time_out(run);
        } else if (now >= tick) {
            /* Missed ticks are skipped, so that later ones stay on multiples of the period. */
            tick += ((now - tick) / period + 1) * period;
            run->intervals++;
            checkpoint = now + CHECKPOINT_NS;
            result = run_print_interval(run);
        } else if (now >= checkpoint) {
            checkpoint = now + CHECKPOINT_NS;
            result = lease_set_checkpoint(&run->job.leases);
        } else {
            signals_sleep(run->job.notice_fd, MIN(MIN(tick, timeout), checkpoint));
        }
        if (result < 0)
            break;
    }
    return result;
}

/* Waits out -D, and starts the leases and the clock. */
static int run_delay(struct run *run)
{
    uint64_t deadline = run->start_ns + run->options->delay_ns;
    int result;

    while ((result = run_take_notices(run)) == 0 && !job_is_over(&run->job, false)) {
        if (monotonic_ns() >= deadline) {
            run->start_ns = run->job.leases.since_ns = monotonic_ns();
            run->is_delayed = false;
            return lease_set_start(&run->job.leases);
        }
        signals_sleep(run->job.notice_fd, deadline);
    }
    return result;
}

static int run_print_head(struct run *run)
{
    const struct stat_options *options = run->options;

    run->report.cgroups = options->target.cgroups.count > 0 || run->job.leases.follows_pattern;
    if (options->output)
        report_stamp(&run->report);
    if (run->report.intervals)
        report_head(&run->report, options->title, 0);
    return run_flush(run);
}

static bool run_was_cut_short(const struct run *run)
{
    return signals_caught() || run->job.leases.broker_is_gone || run->job.leases.was_revoked;
}

/* Does one run, from the grant to the last read. Returns -ENOEXEC if the command cannot run. */
static int run_once(struct run *run)
{
    if (run->options->sync)
        sync();
    run->table = (struct report_table){0};
    run->intervals = 0;
    run->stop_ns = 0;
    run->is_delayed = run->options->delay_ns;
    run->start_ns = run->job.leases.since_ns = monotonic_ns();
    /* Start after reading the clock, so that no CPU is counted for longer than the time elapsed. */
    if (stat_options_count_cpus(run->options) && !run->options->delay_ns &&
        lease_set_start(&run->job.leases) < 0)
        return -EIO;
    if (run->options->target.command && child_release(&run->job.child) < 0) {
        run->status = child_await(&run->job.child);
        return -ENOEXEC;
    }
    /* Read before reaping the command, so that the broker can still find it by its pid. */
    if ((run->options->delay_ns && run_delay(run) < 0) || run_watch(run) < 0 || run_read(run) < 0)
        return -EIO;
    /* The final read may have made the broker send a notice of lost counters. */
    run_take_notices(run);

    int status = child_await(&run->job.child);
    if (status != 0)
        run->status = status;
    if (run->job.leases.broker_is_gone || run->job.leases.was_revoked)
        run->status = EXIT_ERROR;
    if (run->report.intervals) {
        report_rows(&run->report, &run->table);
        return run_flush(run);
    }
    /* An interrupted run would lower the mean, so it is used only if it is the first. */
    if (!run->report.repeats || (run_was_cut_short(run) && run->repeat_stats.elapsed_ns.count > 0))
        return 0;
    return repeat_stats_add(&run->repeat_stats, run->table.rows, run->table.n_rows,
                            run->table.end_ns);
}

static int run_finish(struct run *run)
{
    const struct stat_options *options = run->options;
    const struct repeat_stats *repeat_stats = &run->repeat_stats;

    if (repeat_stats->elapsed_ns.count > 0) {
        uint64_t mean_ns = (uint64_t)repeat_stats->elapsed_ns.mean;

        repeat_stats_average(&run->repeat_stats);
        run->table = (struct report_table){repeat_stats->rows, repeat_stats->n_rows, mean_ns,
                                           mean_ns, repeat_stats};
    }
    if (!run->report.intervals) {
        report_head(&run->report, options->title, repeat_stats->elapsed_ns.count);
        report_rows(&run->report, &run->table);
    }
    report_foot(&run->report, &run->table,
                target_is_command(&options->target) && !run->report.repeats ? &run->job.child.usage
                                                                            : NULL);
    if (run_flush(run) < 0)
        return EXIT_ERROR;
    if (!options->strict || !run->why_inexact)
        return run->status;
    /* With -x or -j on stderr, a message would corrupt the rows that a script parses. */
    if (run->report.format == REPORT_HUMAN || run->report.out != stderr)
        print_error("--strict: %s, not exact", run->why_inexact);
    return EXIT_ERROR;
}

/* Reserves leases for the next run, whose command must inherit the original SIGPIPE action. */
static int run_renew(struct run *run, const struct sigaction *on_pipe)
{
    run->table = (struct report_table){0};
    lease_set_release(&run->job.leases);
    sigaction(SIGPIPE, on_pipe, NULL);
    return job_prepare(&run->job) < 0 ? -EIO : run_reserve(run);
}

static int run_count(struct run *run)
{
    struct sigaction on_pipe;

    sigaction(SIGPIPE, NULL, &on_pipe);
    if (run_open_report(run) < 0 || run_connect(run) < 0)
        return EXIT_ERROR;
    stat_options_narrow(run->options, &run->job.broker.info);
    if (job_prepare(&run->job) < 0 || run_reserve(run) < 0 || run_print_head(run) < 0)
        return EXIT_ERROR;
    for (int64_t runs = 1;; runs++) {
        int result = run_once(run);

        if (result < 0)
            return result == -ENOEXEC ? run->status : EXIT_ERROR;
        if (runs == run->options->repeat || run_was_cut_short(run))
            break;
        result = run_renew(run, &on_pipe);
        if (signals_caught())
            break;
        /* The runs so far are still worth printing. */
        if (result < 0) {
            run->status = EXIT_ERROR;
            break;
        }
    }
    return run_finish(run);
}

int stat_main(const char *socket, int argc, char **argv)
{
    struct stat_options options;
    struct run run = {.options = &options, .job.target = &options.target};
    int result = stat_options_parse(&options, socket, argc, argv);
    int status = result > 0 ? run_count(&run) : flags_exit_status(result);

    job_clear(&run.job);
    topology_clear(&run.topology);
    repeat_stats_clear(&run.repeat_stats);
    if (run.report.out && run.report.out != stderr)
        fclose(run.report.out);
    free(run.why_inexact);
    stat_options_clear(&options);
    return status;
}
