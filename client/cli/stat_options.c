/* SPDX-License-Identifier: MIT */
#include "client/cli/stat_options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/array.h"
#include "client/cli/commands.h"
#include "client/cli/complain.h"

/* perf stat's default events; it has cpu-clock first when it counts CPUs. */
#define DEFAULT_EVENTS                                                                             \
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"

/* What -d, -dd and -ddd add. */
static const char *const detailed_events[] = {
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
};

#define USE_PERF "run perf itself, under 'pmuctl hold -n all -- perf stat ...'"

static const struct flag lacking_flags[] = {
    {"group", .letter = 'g', .lacking = "put the events in braces"},
    {"all-user", .lacking = "add :u to the events"},
    {"all-kernel", .lacking = "add :k to the events"},
    {"no-scale", .lacking = "use --pinned, or read the key \"raw\" of -j"},
    {"cputype", .lacking = "name the PMU, as in cpu_core/cycles/"},
    {"metrics", .letter = 'M', .lacking = USE_PERF},
    {"transaction", .letter = 'T', .lacking = USE_PERF},
    {"control", .lacking = USE_PERF},
    {"filter", .lacking = USE_PERF},
    {"interval-clear", .lacking = USE_PERF},
    {"iostat", .lacking = USE_PERF},
    {"metric-no-group", .lacking = USE_PERF},
    {"metric-no-merge", .lacking = USE_PERF},
    {"metric-only", .lacking = USE_PERF},
    {"no-csv-summary", .lacking = USE_PERF},
    {"no-merge", .lacking = USE_PERF},
    {"per-node", .lacking = USE_PERF},
    {"per-thread", .lacking = USE_PERF},
    {"percore-show-thread", .lacking = USE_PERF},
    {"post", .lacking = USE_PERF},
    {"pre", .lacking = USE_PERF},
    {"smi-cost", .lacking = USE_PERF},
    {"summary", .lacking = USE_PERF},
    {"table", .lacking = USE_PERF},
    {"td-level", .lacking = USE_PERF},
    {"topdown", .lacking = USE_PERF},
    {0},
};

static int options_read_flags(struct stat_options *o, int argc, char **argv)
{
    const struct flag flags[] = {
        {"event", "EVENTS", "what to count, in perf's syntax; may be repeated", .letter = 'e',
         .list = &o->aim.events},
        {"all-cpus", NULL, "count everything, on every CPU", .letter = 'a', .on = &o->aim.all_cpus},
        {"cpu", "CPUS", "count on these CPUs, such as 0,4-7", .letter = 'C', .list = &o->aim.cpus},
        {"pid", "PIDS", "count these processes", .letter = 'p', .list = &o->aim.processes},
        {"tid", "TIDS", "count these threads", .letter = 't', .list = &o->aim.threads},
        {"cgroup", "NAMES", "count the events before this in these cgroups", .letter = 'G',
         .marks = &o->aim.cgroups},
        {"for-each-cgroup", "LIST", "count every event in each of these cgroups",
         .list = &o->aim.each_cgroup},
        {"attach", "NAME", "read this standing lease instead of taking one", .text = &o->attach,
         .once = true},
        {"no-aggr", NULL, "print a row for each CPU", .letter = 'A',
         .on = &o->per_place[PLACE_CPU]},
        {"per-core", NULL, "print a row for each core", .on = &o->per_place[PLACE_CORE]},
        {"per-die", NULL, "print a row for each die", .on = &o->per_place[PLACE_DIE]},
        {"per-socket", NULL, "print a row for each socket", .on = &o->per_place[PLACE_SOCKET]},
        {"detailed", NULL, "add cache events; up to three times", .letter = 'd',
         .uses = &o->detail},
        {"repeat", "N", "print the mean of N runs; 0 is until Ctrl-C", .letter = 'r',
         .number = &o->repeat, .max = INT32_MAX},
        {"delay", "MS", "start counting after this", .letter = 'D', .time_ns = &o->delay_ns,
         .unit_ns = NS_PER_MS},
        {"null", NULL, "print only the times", .letter = 'n', .on = &o->null},
        {"sync", NULL, "call sync() before each run", .letter = 'S', .on = &o->sync},
        {"interval-count", "N", "stop after N intervals", .number = &o->interval_count,
         .max = INT32_MAX},
        {"no-inherit", NULL, "leave out new threads and children", .letter = 'i',
         .on = &o->aim.no_inherit},
        {"interval-print", "MS", "print the counts of each interval", .letter = 'I',
         .time_ns = &o->interval_ns, .unit_ns = NS_PER_MS},
        {"timeout", "MS", "stop counting, and end the command, after this",
         .time_ns = &o->timeout_ns, .unit_ns = NS_PER_MS},
        {"field-separator", "SEP", "print perf's CSV fields", .letter = 'x', .text = &o->separator},
        {"json-output", NULL, "print a JSON object for each row", .letter = 'j', .on = &o->json},
        {"output", "FILE", "print to FILE instead of stderr", .letter = 'o', .text = &o->output},
        {"append", NULL, "add to the end of that file", .on = &o->append},
        {"log-fd", "FD", "print to this descriptor instead of stderr", .number = &o->log_fd,
         .max = INT32_MAX},
        {"quiet", NULL, "print no counts", .letter = 'q', .on = &o->quiet},
        {"verbose", NULL, "no effect", .letter = 'v', .on = &o->ignored},
        {"big-num", NULL, "no effect: digits are never grouped", .letter = 'B', .on = &o->ignored},
        {"no-big-num", NULL, "no effect", .on = &o->ignored},
        {"scale", NULL, "no effect: estimates are always scaled", .on = &o->ignored},
        {"hybrid-merge", NULL, "no effect: core types are always summed", .on = &o->ignored},
        {"strict", NULL, "exit 125 unless every row is exact", .on = &o->strict},
        SOCKET_FLAG(&o->aim.socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl stat",
        "[FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Counts events for COMMAND, or for the target that -a, -C, -p, -t or -G names. Without\n"
        "COMMAND it runs until Ctrl-C, or until the target is gone. Exits with COMMAND's status,\n"
        "or with 125 if the lease is refused or the broker fails.",
        (const struct flag *const[]){flags, o->aim.lease.table, lacking_flags, NULL},
    };

    return flags_parse(&syntax, argc, argv);
}

static const char *options_find_clash(const struct stat_options *options)
{
    if (options->attach &&
        (options->aim.events || options->aim.all_cpus || options->aim.cpus ||
         options->aim.processes || options->aim.threads || options->aim.no_inherit ||
         options->detail || options->delay_ns || aim_has_cgroups(&options->aim) ||
         lease_flags_given(&options->aim.lease)))
        return "--attach reads a lease that the broker's configuration describes, so it cannot be "
               "combined with -e, -a, -C, -p, -t, -i, -d, -D, cgroups or a lease flag";
    if (options->separator && options->json)
        return "-x and -j cannot be combined; give one of them";
    if (options->output && options->log_fd >= 0)
        return "-o and --log-fd cannot be combined; give one of them";
    if (options->interval_count && !options->interval_ns)
        return "--interval-count needs intervals; add -I MS";
    if (options->null && (options->aim.events || options->detail))
        return "-n prints no counts, so it cannot be combined with -e or -d";
    if (options->append && !options->output && options->log_fd < 0)
        return "--append needs a file; add -o FILE";
    return NULL;
}

static char *options_describe_subject(const struct stat_options *options)
{
    char *subject = NULL;
    size_t size;
    FILE *text = complain_if_null(open_memstream(&subject, &size));

    if (options->attach) {
        fprintf(text, "standing lease '%s", options->attach);
    } else if (options->aim.processes) {
        fprintf(text, "process id '%s", options->aim.processes);
    } else if (options->aim.threads) {
        fprintf(text, "thread id '%s", options->aim.threads);
    } else if (aim_is_command(&options->aim)) {
        for (char **word = options->aim.command; *word; word++)
            fprintf(text, "%c%s", word == options->aim.command ? '\'' : ' ', *word);
    } else if (options->aim.cpus) {
        fprintf(text, "'CPU(s) %s", options->aim.cpus);
    } else {
        fputs("'system wide", text);
    }
    fputc('\'', text);
    fclose(text);
    return complain_if_null(subject);
}

static char *options_list_events(const struct stat_options *options)
{
    char *events = NULL;
    size_t size;
    FILE *text = complain_if_null(open_memstream(&events, &size));

    if (options->aim.events)
        fputs(options->aim.events, text);
    else if (options->null) /* a lease needs an event */
        fputs("task-clock", text);
    else
        fprintf(text, "%s-clock," DEFAULT_EVENTS,
                options->aim.scope == PMUC_SYSTEM ? "cpu" : "task");
    for (size_t i = 0; i < options->detail && i < COUNT_OF(detailed_events); i++)
        fprintf(text, ",%s", detailed_events[i]);
    fclose(text);
    return complain_if_null(events);
}

static int options_settle_place(struct stat_options *options)
{
    for (enum place_kind kind = PLACE_CPU; kind <= PLACE_SOCKET; kind++) {
        if (!options->per_place[kind])
            continue;
        if (options->per_cpu)
            return complain_and(-EINVAL,
                                "give only one of -A, --per-core, --per-die and --per-socket");
        options->per_cpu = true;
        options->place = kind;
    }
    return 0;
}

int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv)
{
    *options = (struct stat_options){.repeat = 1, .log_fd = -1};
    aim_init(&options->aim, socket);

    int first = options_read_flags(options, argc, argv);
    if (first <= 0)
        return first;
    /* As in perf. */
    if (options->output && strcmp(options->output, "-") == 0)
        options->output = NULL;
    if (options->separator && strcmp(options->separator, "\\t") == 0)
        options->separator = "\t";

    const char *clash = options_find_clash(options);
    if (clash)
        return complain_and(-EINVAL, "%s", clash);
    options->aim.all_cpus |= options->attach != NULL;
    if (aim_settle(&options->aim, argv + first) < 0 || options_settle_place(options) < 0)
        return -EINVAL;
    if (options->repeat != 1 && !options->aim.command)
        return complain_and(-EINVAL, "-r repeats a command; give one");
    options->events = options_list_events(options);
    options->subject = options_describe_subject(options);
    return 1;
}

void stat_options_clear(struct stat_options *options)
{
    aim_clear(&options->aim);
    free(options->subject);
    free(options->events);
}

bool stat_options_count_cpus(const struct stat_options *options)
{
    const struct aim *aim = &options->aim;

    return aim->command && !options->attach && !aim_is_command(aim) && aim->n_pids == 0 &&
           !aim_has_cgroups(aim);
}

struct pmuc_request stat_options_request(const struct stat_options *options)
{
    struct pmuc_request request = aim_request(&options->aim);

    request.events = options->events;
    if (options->delay_ns || stat_options_count_cpus(options))
        request.flags = (request.flags & ~(uint32_t)PMUC_ON_EXEC) | PMUC_STOPPED;
    if (options->per_cpu)
        request.flags |= PMUC_PER_CPU;
    return request;
}
