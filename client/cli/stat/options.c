/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/stat/detach_flags.h"
#include "client/cli/stat/event_sets.h"
#include "proto/deadline.h"

static const struct flag unsupported_flags[] = {
    {"iostat", .unsupported = "run 'perf stat --iostat' itself, as root"},
    {"smi-cost",
     .unsupported =
         "it changes a setting of the whole PMU; run 'perf stat --smi-cost' itself, as root"},
    {0},
};

static int options_read_flags(struct stat_options *o, int argc, char **argv,
                              struct flags_given *given)
{
    const struct flag flags[] = {
        {"event", "EVENTS", "what to count, in perf's syntax; may be repeated", .letter = 'e',
         .list = &o->target.events},
        {"filter", "FILTER", "count the tracepoints of the last -e only where this holds",
         .uses = &o->target.filters},
        {"all-cpus", NULL, "count everything, on every CPU", .letter = 'a',
         .on = &o->target.all_cpus},
        {"cpu", "CPUS", "count on these CPUs, such as 0,4-7", .letter = 'C',
         .list = &o->target.cpus},
        {"pid", "PIDS", "count these processes", .letter = 'p', .list = &o->target.processes},
        {"tid", "TIDS", "count these threads", .letter = 't', .list = &o->target.threads},
        {"cgroup", "NAMES", "count the events before this in these cgroups", .letter = 'G',
         .uses = &o->target.cgroups},
        {"for-each-cgroup", "LIST", "count every event in each of these cgroups",
         .list = &o->target.each_cgroup},
        {"own-tasks", NULL, "in cgroups, count only your own tasks", .on = &o->own_tasks},
        {"attach", "NAME", "read this standing lease instead of taking one", .text = &o->attach,
         .once = true},
        {"detach", NULL, "leave the lease counting, print its id and return", .on = &o->detach},
        {"collect", "ID", "print a detached lease's totals, and end it", .number = &o->collect,
         .min = 1, .max = INT64_MAX, .once = true},
        {"export", "NAME", "with --detach and -G: let the exporter serve the lease",
         .text = &o->export_name, .once = true},
        {"no-aggr", NULL, "print a row for each CPU", .letter = 'A',
         .on = &o->aggr_flags[AGGR_CPU]},
        {"per-core", NULL, "print a row for each core", .on = &o->aggr_flags[AGGR_CORE]},
        {"per-die", NULL, "print a row for each die", .on = &o->aggr_flags[AGGR_DIE]},
        {"per-socket", NULL, "print a row for each socket", .on = &o->aggr_flags[AGGR_SOCKET]},
        {"per-node", NULL, "print a row for each NUMA node", .on = &o->aggr_flags[AGGR_NODE]},
        {"per-thread", NULL, "print a row for each thread; uses ptrace for new ones",
         .on = &o->per_thread},
        {"percore-show-thread", NULL, "with -A, print a percore event's sum on each CPU",
         .on = &o->shows_core_on_threads},
        {"no-merge", NULL, "print a row for each uncore box or core type",
         .on = &o->target.rewrite.no_merge},
        {"cputype", "core|atom", "count core events only on this core type",
         .text = &o->target.rewrite.cputype},
        {"all-user", NULL, "count only in user mode", .on = &o->target.rewrite.all_user},
        {"all-kernel", NULL, "count only in kernel mode", .on = &o->target.rewrite.all_kernel},
        {"group", NULL, "put all the events in one group", .letter = 'g',
         .on = &o->target.rewrite.one_group},
        {"transaction", NULL, "add the events of Intel's TSX", .letter = 'T',
         .on = &o->transaction},
        {"detailed", NULL, "add cache events; up to three times", .letter = 'd',
         .times = &o->detail},
        {"repeat", "N", "print the mean of N runs; 0 is until Ctrl-C", .letter = 'r',
         .number = &o->repeat, .max = INT32_MAX},
        {"delay", "MS", "start counting after this; -1 waits for --control", .letter = 'D',
         .time_ns = &o->delay_ns, .unit_ns = NS_PER_MS, .or_zero = true, .or_never = true},
        {"control", "SOURCE", "take commands from fifo:CTL[,ACK] or fd:CTL[,ACK]",
         .text = &o->control},
        {"pre", "COMMAND", "run this shell command before each run", .text = &o->pre},
        {"post", "COMMAND", "run this shell command after each run", .text = &o->post},
        {"table", NULL, "with -r, print the time of each run", .on = &o->lists_runs},
        {"null", NULL, "count no default events", .letter = 'n', .on = &o->null},
        {"sync", NULL, "call sync() before each run", .letter = 'S', .on = &o->sync},
        {"interval-count", "N", "stop after N intervals", .number = &o->interval_count,
         .max = INT32_MAX},
        {"no-inherit", NULL, "leave out new threads and children", .letter = 'i',
         .on = &o->target.no_inherit},
        {"interval-print", "MS", "print the counts of each interval", .letter = 'I',
         .time_ns = &o->interval_ns, .unit_ns = NS_PER_MS, .or_zero = true},
        {"interval-clear", NULL, "clear the screen before each interval", .on = &o->interval_clear},
        {"summary", NULL, "print the totals after the intervals", .on = &o->summary},
        {"no-csv-summary", NULL, "leave the word 'summary' out of those rows",
         .on = &o->no_csv_summary},
        {"timeout", "MS", "stop counting, and end the command, after this",
         .time_ns = &o->timeout_ns, .unit_ns = NS_PER_MS, .or_zero = true},
        {"field-separator", "SEP", "print perf's CSV fields", .letter = 'x', .text = &o->separator},
        {"json-output", NULL, "print a JSON object for each row", .letter = 'j', .on = &o->json},
        {"output", "FILE", "print to FILE instead of stderr", .letter = 'o', .text = &o->output},
        {"append", NULL, "add to the end of that file", .on = &o->append},
        {"log-fd", "FD", "print to this descriptor instead of stderr", .number = &o->log_fd,
         .max = INT32_MAX},
        {"quiet", NULL, "print no counts", .letter = 'q', .on = &o->quiet},
        {"verbose", NULL, "no effect", .letter = 'v', .on = &o->ignored},
        {"big-num", NULL, "group digits as the locale does", .letter = 'B', .on = &o->big_num},
        {"no-big-num", NULL, "do not; the default", .on = &o->no_big_num},
        {"no-scale", NULL, "print raw counts instead of estimates", .on = &o->no_scale},
        {"scale", NULL, "print estimates; the default", .on = &o->ignored},
        {"hybrid-merge", NULL, "sum the core types in the default events too",
         .on = &o->hybrid_merge},
        {"strict", NULL, "exit 125 unless every row is exact", .on = &o->strict},
        SOCKET_FLAG(&o->target.socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl stat",
        "[FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Counts events for COMMAND, or for the target that -a, -C, -p, -t or -G names. Without\n"
        "COMMAND it runs until Ctrl-C, or until the target is gone. Exits with COMMAND's status,\n"
        "or with 125 if the lease is refused or the broker fails. With --detach it returns at "
        "once,\n"
        "and --collect prints the totals later.",
        {flags, o->metrics.table, o->target.lease.table, unsupported_flags},
    };

    return flags_parse_listing(&syntax, argc, argv, given);
}

static const char *options_find_conflict(const struct stat_options *options)
{
    if (options->attach &&
        (options->target.events || options->target.all_cpus || options->target.cpus ||
         options->target.processes || options->target.threads || options->target.no_inherit ||
         options->detail || options->delay_ns || target_has_cgroups(&options->target) ||
         options->per_thread || options->control || options->transaction ||
         rewrite_is_asked(&options->target.rewrite) || lease_flags_given(&options->target.lease)))
        return "--attach reads a lease that the broker's configuration describes, so it cannot be "
               "combined with -e, -a, -C, -p, -t, -i, -d, -D, --per-thread, --control, "
               "cgroups, a lease flag or a flag that changes events";
    if (options->separator && options->json)
        return "-x and -j cannot be combined; give one of them";
    if (options->output && options->log_fd >= 0)
        return "-o and --log-fd cannot be combined; give one of them";
    if (options->interval_count && !options->interval_ns)
        return "--interval-count needs intervals; add -I MS";
    if (options->lists_runs && options->repeat == 1)
        return "--table lists the runs of -r; add -r N";
    if (options->per_thread && target_has_cgroups(&options->target))
        return "a cgroup's tasks are counted together, so --per-thread cannot be combined with "
               "cgroups";
    if (options->own_tasks && !target_has_cgroups(&options->target))
        return "--own-tasks chooses among a cgroup's tasks; add -G or --for-each-cgroup";
    if (options->transaction && !event_sets_have_transaction())
        return "-T counts Intel's TSX, which this machine lacks or has turned off; leave it out";
    return NULL;
}

static char *options_make_title(const struct stat_options *options)
{
    const struct target_options *target = &options->target;
    struct memstream title;

    if (options->attach)
        return xasprintf("standing lease '%s'", options->attach);
    if (target->processes)
        return xasprintf("process id '%s'", target->processes);
    if (target->threads)
        return xasprintf("thread id '%s'", target->threads);
    if (!target_is_command(target))
        return target->cpus ? xasprintf("'CPU(s) %s'", target->cpus) : xasprintf("'system wide'");
    memstream_open(&title);
    for (char **word = target->command; *word; word++)
        fprintf(title.file, "%c%s", word == target->command ? '\'' : ' ', *word);
    fputc('\'', title.file);
    return memstream_close(&title);
}

static char *options_list_events(const struct stat_options *options)
{
    char *events = NULL;

    if (options->target.events)
        comma_append(&events, "%s", options->target.events);
    if (options->transaction)
        event_sets_add_transaction(&events);
    if (!events && options->null) /* even --null needs one event for its lease */
        return xasprintf("task-clock");
    if (!events && !options->metrics.names)
        event_sets_add_default(&events, options->target.scope == PMUC_SYSTEM,
                               !options->is_simulated);
    event_sets_add_detailed(&events, options->detail);
    return events;
}

static int options_resolve_aggr(struct stat_options *options)
{
    for (enum aggr_mode mode = AGGR_CPU; mode <= AGGR_NODE; mode++) {
        if (!options->aggr_flags[mode])
            continue;
        if (options->per_cpu || options->per_thread)
            return fail_with(-EINVAL, "give only one of -A, --per-core, --per-die, --per-socket, "
                                      "--per-node and --per-thread");
        options->per_cpu = true;
        options->aggr = mode;
    }
    return 0;
}

int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv)
{
    *options = (struct stat_options){.repeat = 1, .log_fd = -1};
    target_options_init(&options->target, socket);
    metric_set_init(&options->metrics);

    struct flags_given given = {0};
    int first = options_read_flags(options, argc, argv, &given);
    if (first <= 0)
        return first;
    if (detach_flags_check(&given, &options->target, argv + first) < 0)
        return -EINVAL;
    if (first < argc && strcmp(argv[first - 1], "--") != 0 &&
        (strcmp(argv[first], "record") == 0 || strcmp(argv[first], "report") == 0))
        return fail_with(
            -EINVAL,
            "'stat %s' is for perf's own file of counts, which pmuctl lacks; write one "
            "with 'pmuctl run -- perf stat record ...', and read it with 'perf stat "
            "report'",
            argv[first]);
    if (metric_set_resolve(&options->metrics, &options->target, options->attach) < 0)
        return -EINVAL;
    options->null &= !options->target.events && !options->metrics.names && !options->transaction;
    if (options->log_fd == 0)
        options->log_fd = -1;
    /* As in perf, "-o -" means stderr, and the separator "\t" means a tab. */
    if (options->output && strcmp(options->output, "-") == 0)
        options->output = NULL;
    if (options->separator && strcmp(options->separator, "\\t") == 0)
        options->separator = "\t";

    const char *conflict = options_find_conflict(options);
    if (conflict)
        return fail_with(-EINVAL, "%s", conflict);
    options->target.all_cpus |= options->attach != NULL;
    if (target_options_resolve(&options->target, argv + first) < 0 ||
        options_resolve_aggr(options) < 0)
        return -EINVAL;
    if (options->repeat != 1 && !options->target.command && !options->timeout_ns &&
        !options->interval_count)
        return fail_with(-EINVAL, "-r repeats a command; give one, or --timeout");
    options->events = options_list_events(options);
    options->title = options_make_title(options);
    return 1;
}

void stat_options_narrow(struct stat_options *options, const struct pmuc_broker_info *broker)
{
    options->is_simulated = broker->flags & PMUC_BROKER_SIMULATED;
    /* perf's default rows are those of each core type. */
    options->target.rewrite.no_merge |= !options->target.events && !options->metrics.names &&
                                        !options->metrics.only && !options->hybrid_merge &&
                                        !options->is_simulated && event_sets_have_core_types();
    if (!target_options_narrow(&options->target, broker) && !options->is_simulated)
        return;
    free(options->events);
    free(options->title);
    options->events = options_list_events(options);
    options->title = options_make_title(options);
}

void stat_options_clear(struct stat_options *options)
{
    target_options_clear(&options->target);
    metric_set_clear(&options->metrics);
    free(options->title);
    free(options->events);
}

bool stat_options_count_cpus(const struct stat_options *options)
{
    const struct target_options *target = &options->target;

    return target->command && !options->attach && !target_is_command(target) &&
           target->n_pids == 0 && !target_has_cgroups(target);
}

struct pmuc_request stat_options_request(const struct stat_options *options)
{
    struct pmuc_request request = target_options_request(&options->target);

    request.events = options->events;
    if (options->delay_ns || stat_options_count_cpus(options))
        request.flags = (request.flags & ~(uint32_t)PMUC_ON_EXEC) | PMUC_STOPPED;
    if (options->per_cpu)
        request.flags |= PMUC_PER_CPU;
    if (options->own_tasks)
        request.flags |= PMUC_OWN_TASKS;
    return request;
}
