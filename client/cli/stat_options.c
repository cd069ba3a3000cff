/* SPDX-License-Identifier: MIT */
#include "client/cli/stat_options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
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
         .list = &o->events},
        {"all-cpus", NULL, "count everything, on every CPU", .letter = 'a', .on = &o->all_cpus},
        {"cpu", "CPUS", "count on these CPUs, such as 0,4-7", .letter = 'C', .list = &o->cpus},
        {"pid", "PIDS", "count these processes", .letter = 'p', .list = &o->processes},
        {"tid", "TIDS", "count these threads", .letter = 't', .list = &o->threads},
        {"cgroup", "NAMES", "count the events before this in these cgroups", .letter = 'G',
         .marks = &o->cgroups},
        {"for-each-cgroup", "LIST", "count every event in each of these cgroups",
         .list = &o->each_cgroup},
        {"attach", "NAME", "read this standing lease instead of taking one", .text = &o->attach},
        {"no-aggr", NULL, "print a row for each CPU", .letter = 'A', .on = &o->per_cpu},
        {"no-inherit", NULL, "leave out new threads and children", .letter = 'i',
         .on = &o->no_inherit},
        {"interval-print", "MS", "print the counts of each interval", .letter = 'I',
         .time_ns = &o->interval_ns, .unit_ns = NS_PER_MS},
        {"timeout", "MS", "stop counting, and end the command, after this",
         .time_ns = &o->timeout_ns, .unit_ns = NS_PER_MS},
        {"field-separator", "SEP", "print perf's CSV fields", .letter = 'x', .text = &o->separator},
        {"json-output", NULL, "print a JSON object for each row", .letter = 'j', .on = &o->json},
        {"output", "FILE", "print to FILE instead of stderr", .letter = 'o', .text = &o->output},
        {"append", NULL, "add to the end of that file", .on = &o->append},
        {"strict", NULL, "exit 125 unless every row is exact", .on = &o->strict},
        SOCKET_FLAG(&o->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl stat",
        "[FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Counts events for COMMAND, or for the target that -a, -C, -p, -t or -G names. Without\n"
        "COMMAND it runs until Ctrl-C, or until the target is gone. Exits with COMMAND's status,\n"
        "or with 125 if the lease is refused or the broker fails.",
        (const struct flag *const[]){flags, o->lease.table, NULL},
    };

    return flags_parse(&syntax, argc, argv);
}

static int options_read_pids(struct stat_options *options, const char *list, const char *flag)
{
    options->pids = complain_if_null(calloc(strlen(list) / 2 + 1, sizeof *options->pids));
    for (const char *next = list;;) {
        char *end;
        long pid = strtol(next, &end, 10);
        size_t i = 0;

        if (!isdigit((unsigned char)*next) || pid < 1 || pid > INT_MAX || (*end && *end != ','))
            return complain_and(-EINVAL, "%s takes ids above 0, separated by commas, not '%s'",
                                flag, list);
        while (i < options->n_pids && options->pids[i] != pid)
            i++;
        if (i == options->n_pids)
            options->pids[options->n_pids++] = (pid_t)pid;
        if (!*end)
            return 0;
        next = end + 1;
    }
}

static const char *options_find_clash(const struct stat_options *options)
{
    if (options->attach &&
        (options->events || options->all_cpus || options->cpus || options->processes ||
         options->threads || options->no_inherit || stat_options_count_cgroups(options) ||
         lease_flags_given(&options->lease)))
        return "--attach reads a lease that the broker's configuration describes, so it cannot be "
               "combined with -e, -a, -C, -p, -t, -i, cgroups or a lease flag";
    if (options->cgroups.count && options->each_cgroup)
        return "-G and --for-each-cgroup cannot be combined; give one of them";
    if (stat_options_count_cgroups(options) && options->scope != PMUC_SYSTEM)
        return "a cgroup's tasks are counted together, so cgroups cannot be combined with -p or -t";
    if (options->cgroups.count && options->events && options->cgroups.items[0].offset == 0)
        return "-G applies to the events before it; put it after -e";
    if (options->processes && options->threads)
        return "-p and -t cannot be combined; give one of them";
    if (options->all_cpus && options->scope != PMUC_SYSTEM)
        return "-a counts every process, so it cannot be combined with -p or -t";
    if (options->separator && options->json)
        return "-x and -j cannot be combined; give one of them";
    if (options->append && !options->output)
        return "--append needs a file; add -o FILE";
    if (options->lease.family && options->scope == PMUC_SYSTEM &&
        !stat_options_count_cgroups(options))
        return "--family follows a task, not CPUs; give a command without -a and -C, or -p or -t";
    return NULL;
}

static char *options_describe_subject(const struct stat_options *options)
{
    char *subject = NULL;
    size_t size;
    FILE *text = complain_if_null(open_memstream(&subject, &size));

    if (options->attach) {
        fprintf(text, "standing lease '%s", options->attach);
    } else if (options->processes) {
        fprintf(text, "process id '%s", options->processes);
    } else if (options->threads) {
        fprintf(text, "thread id '%s", options->threads);
    } else if (stat_options_count_command(options)) {
        for (char **word = options->command; *word; word++)
            fprintf(text, "%c%s", word == options->command ? '\'' : ' ', *word);
    } else if (options->cpus) {
        fprintf(text, "'CPU(s) %s", options->cpus);
    } else {
        fputs("'system wide", text);
    }
    fputc('\'', text);
    fclose(text);
    return complain_if_null(subject);
}

int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv)
{
    *options = (struct stat_options){.socket = socket, .cgroups.list = &options->events};
    lease_flags_init(&options->lease);

    int first = options_read_flags(options, argc, argv);
    if (first <= 0)
        return first;
    options->command = first < argc ? argv + first : NULL;
    if (options->threads)
        options->scope = PMUC_THREAD;
    else if (!options->processes && (options->all_cpus || options->cpus || options->attach ||
                                     stat_options_count_cgroups(options) || !options->command))
        options->scope = PMUC_SYSTEM;
    if (options->separator && strcmp(options->separator, "\\t") == 0)
        options->separator = "\t";

    const char *clash = options_find_clash(options);
    if (clash)
        return complain_and(-EINVAL, "%s", clash);
    if (options->processes && options_read_pids(options, options->processes, "-p") < 0)
        return -EINVAL;
    if (options->threads && options_read_pids(options, options->threads, "-t") < 0)
        return -EINVAL;
    options->subject = options_describe_subject(options);
    return 1;
}

void stat_options_clear(struct stat_options *options)
{
    free(options->events);
    free(options->cpus);
    free(options->processes);
    free(options->threads);
    free(options->each_cgroup);
    free(options->cgroups.items);
    free(options->pids);
    free(options->subject);
}

bool stat_options_count_command(const struct stat_options *options)
{
    return options->command && options->scope == PMUC_PROCESS && !options->processes;
}

bool stat_options_count_cgroups(const struct stat_options *options)
{
    return options->cgroups.count > 0 || options->each_cgroup;
}

struct pmuc_request stat_options_request(const struct stat_options *options)
{
    struct pmuc_request request = lease_flags_request(&options->lease);

    request.scope = options->scope;
    request.cpus = options->cpus;
    request.events = options->events;
    if (!request.events)
        request.events = options->scope == PMUC_SYSTEM ? "cpu-clock," DEFAULT_EVENTS
                                                       : "task-clock," DEFAULT_EVENTS;
    if (options->per_cpu)
        request.flags |= PMUC_PER_CPU;
    if (stat_options_count_command(options))
        request.flags |= PMUC_ON_EXEC;
    if (options->scope == PMUC_PROCESS && options->no_inherit)
        request.flags |= PMUC_NO_INHERIT;
    if (options->scope == PMUC_THREAD && !options->no_inherit)
        request.flags |= PMUC_INHERIT;
    return request;
}
