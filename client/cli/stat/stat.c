/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/stat.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "client/cli/measure/control.h"
#include "client/cli/measure/job.h"
#include "client/cli/stat/detach.h"
#include "client/cli/stat/metric_report.h"
#include "client/cli/stat/printer.h"
#include "client/cli/stat/threads.h"
#include "client/cli/stat/tool_rows.h"

/* The leases are read at least this often, which bounds what a crash of the broker can lose. */
#define CHECKPOINT_NS (900 * NS_PER_MS)

struct run {
    struct stat_options *options;
    struct printer printer;
    struct job job;
    struct control control;
    struct threads threads;
    struct repeat_stats repeat_stats; /* with -r: the runs so far */
    uint64_t start_ns;
    uint64_t stop_ns;    /* when --timeout expired, else 0 */
    uint64_t enabled_at; /* 0 while the events are disabled, by -D or --control */
    uint64_t enabled_ns; /* how long they were enabled before that */
    uint64_t counted_ns; /* how long they had been enabled at the last read */
    int64_t intervals;   /* how many intervals this run has printed */
    bool post_is_due;    /* as in perf, --post follows only a command that has succeeded */
    int status;          /* the exit status of the last command that failed */
};

static int run_connect(struct run *run)
{
    /* --attach never starts a private broker, which would have no standing lease. */
    if (run->options->attach)
        return broker_open(&run->job.broker, run->options->target.socket, 0);
    return broker_open_or_start(&run->job.broker, run->options->target.socket);
}

/* Runs the command of --pre or --post, if there is one. */
static int run_hook(struct run *run, const char *flag, const char *command)
{
    /* NOLINTNEXTLINE(cert-env33-c): as in perf, the flag's value is a shell command. */
    const int status = command ? system(command) : 0;

    if (status == 0)
        return 0;
    run->status = status < 0            ? EXIT_ERROR
                  : WIFSIGNALED(status) ? 128 + WTERMSIG(status)
                                        : WEXITSTATUS(status);
    return fail_with(-ECANCELED, "the command of %s failed, with status %d", flag, run->status);
}

/* Takes the leases for one run, whose commands must inherit the original SIGPIPE action. */
static int run_reserve(struct run *run, const struct sigaction *on_pipe)
{
    const struct stat_options *options = run->options;
    struct job *job = &run->job;

    run->printer.table = (struct report_table){0};
    lease_set_release(&job->leases);
    threads_clear(&run->threads);
    sigaction(SIGPIPE, on_pipe, NULL);
    if (run_hook(run, "--pre", options->pre) < 0)
        return -ECANCELED;
    if (options->sync)
        sync();
    job->is_traced =
        options->per_thread && !options->target.no_inherit && target_is_command(&options->target);

    int result = job_prepare(job);
    if (result == 0 && options->attach)
        result =
            lease_set_attach(&job->leases, job->broker.conn, options->attach, options->per_cpu);
    else if (result == 0 && options->per_thread)
        result = threads_start(&run->threads, job, stat_options_request(options));
    else if (result == 0)
        result = job_reserve(job, stat_options_request(options));
    job->leases.keeps_totals = options->summary && options->interval_ns;
    if (result < 0)
        run->status = EXIT_ERROR;
    return result;
}

static int run_take_notices(struct run *run)
{
    struct pmuc_notice notice;
    int result;

    while ((result = job_next_notice(&run->job, &notice)) > 0)
        report_notice(&run->printer.report, &notice);
    return result;
}

static int run_attend(struct run *run)
{
    const int result = run_take_notices(run);

    return result < 0 ? result : threads_update(&run->threads);
}

static void run_sleep(const struct run *run, int control, uint64_t deadline_ns)
{
    struct pollfd fds[] = {{.fd = run->job.notice_fd, .events = POLLIN},
                           {.fd = threads_fd(&run->threads), .events = POLLIN},
                           {.fd = control, .events = POLLIN}};

    signals_poll(fds, COUNT_OF(fds), MIN(deadline_ns, threads_deadline(&run->threads)));
}

static void run_check_exact(struct run *run)
{
    printer_check_exact(&run->printer);
    run->printer.report.may_miss_threads |= run->threads.may_miss;
    if (run->threads.may_miss && !run->printer.why_inexact)
        run->printer.why_inexact = xasprintf("the list of threads may be incomplete");
}

static int run_read(struct run *run)
{
    threads_read_names(&run->threads);

    const uint64_t asked_ns = monotonic_ns();
    const int result = lease_set_read(&run->job.leases);
    /* CPU-wide events count until the broker reads them, so their interval ends after the read. */
    const uint64_t read_ns = run->stop_ns                            ? run->stop_ns
                             : stat_options_count_cpus(run->options) ? monotonic_ns()
                                                                     : asked_ns;

    /* Rates are computed over the time for which the leases counted, not the time elapsed. */
    const uint64_t ended_ns = run->job.leases.ended_ns;
    const uint64_t until_ns = ended_ns > run->start_ns ? MIN(ended_ns, read_ns) : read_ns;
    const uint64_t before_ns = run->counted_ns;

    run->counted_ns =
        MAX(before_ns,
            run->enabled_ns +
                (run->enabled_at && until_ns > run->enabled_at ? until_ns - run->enabled_at : 0));
    if (result < 0)
        return result;
    /* Enabled leases that have ended still give exact zeros, so their interval is not empty. */
    return printer_take_table(&run->printer, &run->job.leases.table, read_ns - run->start_ns,
                              MAX(run->counted_ns - before_ns, (uint64_t)(run->enabled_at != 0)));
}

static int run_print_rows(struct run *run)
{
    if (run->options->interval_clear && run->printer.report.format == REPORT_HUMAN) {
        fputs("\033[H\033[2J", run->printer.report.out);
        report_head(&run->printer.report, run->options->title, 0);
        run->printer.report.has_metric_heads = false;
    }
    run_check_exact(run);
    return metric_report_rows(&run->options->metrics, &run->printer.report, &run->printer.table) < 0
               ? -EIO
               : printer_flush(&run->printer);
}

static int run_print_interval(struct run *run)
{
    const int result = run_read(run);

    return result < 0 ? result : run_print_rows(run);
}

static int run_time_out(struct run *run)
{
    int result = lease_set_stop(&run->job.leases);

    run->stop_ns = monotonic_ns();
    if (run->options->target.command)
        kill(run->job.child.pid, SIGTERM);
    return result;
}

/* As in perf, each switch ends an interval. */
static int run_switch(struct run *run, bool enables)
{
    int result = 0;

    if (enables == (run->enabled_at != 0) || run->stop_ns)
        return 0;
    if (!enables) {
        result = lease_set_stop(&run->job.leases);
        run->enabled_ns += monotonic_ns() - run->enabled_at;
        run->enabled_at = 0;
    }
    if (result == 0 && run->printer.report.intervals)
        result = run_print_interval(run);
    if (result < 0 || !enables)
        return result;
    run->enabled_at = monotonic_ns();
    return lease_set_start(&run->job.leases);
}

static int run_obey(struct run *run, enum control_command command)
{
    const bool switches = command == CONTROL_ENABLE || command == CONTROL_DISABLE;
    int result = 0;

    if (switches && run->control.has_argument) {
        print_error("--control: '%s' is ignored, since the events are switched together; leave out "
                    "the event's name",
                    run->control.line);
        run->status = EXIT_ERROR;
    } else if (switches) {
        result = run_switch(run, command == CONTROL_ENABLE);
    } else if (command == CONTROL_STOP && !run->stop_ns) {
        result = run_time_out(run);
    } else if (command == CONTROL_EVLIST) {
        fprintf(stderr, "%s\n", run->options->events);
    }
    control_ack(&run->control);
    return result;
}

static int run_watch(struct run *run)
{
    const struct stat_options *options = run->options;
    const uint64_t period = options->interval_ns;
    uint64_t checkpoint = run->start_ns + CHECKPOINT_NS;
    uint64_t tick = period ? run->start_ns + period : NO_DEADLINE;
    uint64_t timeout = options->timeout_ns ? run->start_ns + options->timeout_ns : NO_DEADLINE;
    enum control_command command;
    int result;

    while ((result = run_attend(run)) == 0 && !job_is_over(&run->job, run->stop_ns > 0)) {
        uint64_t now = monotonic_ns();

        if (run->stop_ns)
            tick = timeout = NO_DEADLINE;
        /* The last interval of --interval-count is printed by the final read, so stop here. */
        if (now >= timeout || (now >= tick && run->intervals + 1 == options->interval_count)) {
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
        } else if ((command = control_next(&run->control)) != CONTROL_NONE) {
            result = run_obey(run, command);
        } else {
            run_sleep(run, control_fd(&run->control), MIN(MIN(tick, timeout), checkpoint));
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

    if (run->options->delay_ns == 0 || run->options->delay_ns == FLAG_FOREVER)
        return 0;
    while ((result = run_attend(run)) == 0 && !job_is_over(&run->job, false)) {
        if (monotonic_ns() >= deadline) {
            run->start_ns = run->enabled_at = run->job.leases.since_ns = monotonic_ns();
            return lease_set_start(&run->job.leases);
        }
        run_sleep(run, -1, deadline);
    }
    return result;
}

static int run_print_head(struct run *run)
{
    const struct stat_options *options = run->options;

    run->printer.report.cgroups =
        options->target.cgroups.count > 0 || run->job.leases.follows_pattern;
    if (options->output)
        report_stamp(&run->printer.report, time(NULL));
    if (run->printer.report.intervals)
        report_head(&run->printer.report, options->title, 0);
    return printer_flush(&run->printer);
}

static bool run_was_cut_short(const struct run *run)
{
    return signals_caught() || run->job.leases.broker_is_gone || run->job.leases.was_revoked;
}

/* Returns the command's times, unless the run counts other tasks or has no command. */
static const struct rusage *run_usage(const struct run *run)
{
    return target_is_command(&run->options->target) || stat_options_count_cpus(run->options)
               ? &run->job.child.usage
               : NULL;
}

/* Does one run, from the grant to the last read. Returns -ENOEXEC if the command cannot run. */
static int run_once(struct run *run)
{
    const struct stat_options *options = run->options;

    run->intervals = 0;
    run->stop_ns = run->enabled_ns = run->counted_ns = 0;
    run->start_ns = run->job.leases.since_ns = monotonic_ns();
    run->enabled_at = options->delay_ns ? 0 : run->start_ns;
    /* Start after reading the clock, so that no CPU is counted for longer than the time elapsed. */
    if (stat_options_count_cpus(options) && !options->delay_ns &&
        lease_set_start(&run->job.leases) < 0)
        return -EIO;
    if (options->target.command && child_release(&run->job.child) < 0) {
        run->status = child_await(&run->job.child);
        return -ENOEXEC;
    }
    /* Read before reaping the command, so that the broker can still find it by its pid. */
    if (run_delay(run) < 0 || run_watch(run) < 0 || threads_update(&run->threads) < 0 ||
        run_read(run) < 0)
        return -EIO;
    tracer_stop(&run->threads.tracer);
    /* The final read may have made the broker send a notice of lost counters. */
    run_take_notices(run);

    int status = child_await(&run->job.child);
    /* As in perf, it is no failure that the signal of --timeout has ended the command. */
    if (run->stop_ns && status == 128 + SIGTERM && !signals_caught())
        status = 0;
    if (status != 0)
        run->status = status;
    if (run->job.leases.broker_is_gone || run->job.leases.was_revoked || run->threads.has_failed)
        run->status = EXIT_ERROR;
    run->post_is_due = status == 0;
    if (run->printer.report.intervals && run_print_rows(run) < 0)
        return -EIO;
    if (run->printer.report.intervals && !options->summary)
        return 0;
    if (run->printer.report.intervals &&
        (lease_set_sum_totals(&run->job.leases) < 0 ||
         printer_take_table(&run->printer, &run->job.leases.totals, run->printer.table.end_ns,
                            run->counted_ns) < 0))
        return -EIO;
    tool_rows_fill(run->printer.rows, run->printer.table.n_rows, run->printer.table.length_ns,
                   run_usage(run));
    run_check_exact(run);
    /* An interrupted run would lower the mean, so it is used only if it is the first. */
    if (run_was_cut_short(run) && run->repeat_stats.elapsed_ns.count > 0)
        return 0;
    metric_set_add_usage(&run->options->metrics, run_usage(run));
    if (!run->printer.report.repeats)
        return 0;
    return repeat_stats_add(&run->repeat_stats, run->printer.table.rows, run->printer.table.n_rows,
                            run->printer.table.end_ns);
}

static int run_finish(struct run *run)
{
    const struct stat_options *options = run->options;
    const struct repeat_stats *repeat_stats = &run->repeat_stats;

    if (repeat_stats->elapsed_ns.count > 0) {
        uint64_t mean_ns = (uint64_t)repeat_stats->elapsed_ns.mean;

        repeat_stats_average(&run->repeat_stats);
        run->printer.table = (struct report_table){repeat_stats->rows, repeat_stats->n_rows,
                                                   mean_ns, mean_ns, repeat_stats};
    }
    run->printer.report.intervals &= !options->summary;

    const bool has_usage = target_is_command(&options->target) && !run->printer.report.repeats;
    if (printer_finish(&run->printer, repeat_stats->elapsed_ns.count,
                       has_usage ? &run->job.child.usage : NULL) < 0)
        return EXIT_ERROR;
    return printer_exit_status(&run->printer, run->status);
}

static int run_count(struct run *run)
{
    struct sigaction on_pipe;

    sigaction(SIGPIPE, NULL, &on_pipe);
    /* The numbers of --control fd: are checked before this process opens anything. */
    if ((run->options->control && control_open(&run->control, run->options->control) < 0) ||
        printer_open(&run->printer, run->options, &run->job.broker.info) < 0 ||
        run_connect(run) < 0)
        return EXIT_ERROR;
    stat_options_narrow(run->options, &run->job.broker.info);
    if (metric_set_fetch(&run->options->metrics, run->job.broker.conn, &run->options->target,
                         run->options->attach, &run->options->events) < 0)
        return EXIT_ERROR;
    if (run_reserve(run, &on_pipe) < 0)
        return run->status;
    if (run_print_head(run) < 0)
        return EXIT_ERROR;
    for (int64_t runs = 1;; runs++) {
        int result = run_once(run);

        if (result < 0)
            return result == -ENOEXEC ? run->status : EXIT_ERROR;
        sigaction(SIGPIPE, &on_pipe, NULL);
        result = run->post_is_due ? run_hook(run, "--post", run->options->post) : 0;
        signal(SIGPIPE, SIG_IGN);
        if (result < 0 || runs == run->options->repeat || run_was_cut_short(run))
            break;

        /* After a failure, the runs so far are still worth printing. */
        const int status = run->status;
        result = run_reserve(run, &on_pipe);
        if (signals_caught())
            run->status = status;
        if (result < 0 || signals_caught())
            break;
    }
    return run_finish(run);
}

static int stat_count(struct stat_options *options)
{
    struct run run = {.options = options, .job.target = &options->target};
    const int status = run_count(&run);

    threads_clear(&run.threads);
    job_clear(&run.job);
    control_close(&run.control);
    repeat_stats_clear(&run.repeat_stats);
    printer_clear(&run.printer);
    return status;
}

int stat_main(const char *socket, int argc, char **argv)
{
    struct stat_options options;
    const int result = stat_options_parse(&options, socket, argc, argv);
    const int status = result <= 0       ? flags_exit_status(result)
                       : options.collect ? stat_collect(&options)
                       : options.detach  ? stat_detach(&options)
                                         : stat_count(&options);

    stat_options_clear(&options);
    return status;
}
