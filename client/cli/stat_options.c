/* SPDX-License-Identifier: MIT */
#include "client/cli/stat_options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/commands.h"
#include "client/cli/complain.h"

/* perf stat's default events; it has cpu-clock first when it counts CPUs. */
#define DEFAULT_EVENTS                                                                             \
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"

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
        {"attach", "NAME", "read this standing lease instead of taking one", .text = &o->attach},
        {"no-aggr", NULL, "print a row for each CPU", .letter = 'A', .on = &o->per_cpu},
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
        (const struct flag *const[]){flags, o->aim.lease.table, NULL},
    };

    return flags_parse(&syntax, argc, argv);
}

static const char *options_find_clash(const struct stat_options *options)
{
    if (options->attach &&
        (options->aim.events || options->aim.all_cpus || options->aim.cpus ||
         options->aim.processes || options->aim.threads || options->aim.no_inherit ||
         aim_has_cgroups(&options->aim) || lease_flags_given(&options->aim.lease)))
        return "--attach reads a lease that the broker's configuration describes, so it cannot be "
               "combined with -e, -a, -C, -p, -t, -i, cgroups or a lease flag";
    if (options->separator && options->json)
        return "-x and -j cannot be combined; give one of them";
    if (options->append && !options->output)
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

int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv)
{
    *options = (struct stat_options){0};
    aim_init(&options->aim, socket);

    int first = options_read_flags(options, argc, argv);
    if (first <= 0)
        return first;
    if (options->separator && strcmp(options->separator, "\\t") == 0)
        options->separator = "\t";

    const char *clash = options_find_clash(options);
    if (clash)
        return complain_and(-EINVAL, "%s", clash);
    options->aim.all_cpus |= options->attach != NULL;
    if (aim_settle(&options->aim, argv + first) < 0)
        return -EINVAL;
    options->subject = options_describe_subject(options);
    return 1;
}

void stat_options_clear(struct stat_options *options)
{
    aim_clear(&options->aim);
    free(options->subject);
}

struct pmuc_request stat_options_request(const struct stat_options *options)
{
    struct pmuc_request request = aim_request(&options->aim);

    if (!request.events)
        request.events = options->aim.scope == PMUC_SYSTEM ? "cpu-clock," DEFAULT_EVENTS
                                                           : "task-clock," DEFAULT_EVENTS;
    if (options->per_cpu)
        request.flags |= PMUC_PER_CPU;
    return request;
}
