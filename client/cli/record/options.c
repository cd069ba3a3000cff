/* SPDX-License-Identifier: MIT */
#include "client/cli/record/options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "proto/request.h"

static int record_read_flags(struct record_options *o, int argc, char **argv)
{
    struct target_options *target = &o->target;
    const struct flag flags[] = {
        {"event", "EVENTS", "what to sample, in perf's syntax; may be repeated", .letter = 'e',
         .list = &target->events},
        {"freq", "HZ", "take about so many samples a second", .letter = 'F',
         .number = &o->frequency, .min = 1, .max = INT32_MAX},
        {"count", "N", "take a sample every N events", .letter = 'c', .number = &o->period,
         .min = 1, .max = INT64_MAX},
        {"call-chains", NULL, "record call chains, by frame pointers", .letter = 'g',
         .on = &o->call_chains},
        {"call-graph", "fp|lbr", "the same, or by the branch recorder", .text = &o->call_graph,
         .once = true},
        {"all-cpus", NULL, "sample everything, on every CPU", .letter = 'a',
         .on = &target->all_cpus},
        {"cpu", "CPUS", "sample on these CPUs, such as 0,4-7", .letter = 'C',
         .list = &target->cpus},
        {"pid", "PIDS", "sample these processes", .letter = 'p', .list = &target->processes},
        {"tid", "TIDS", "sample these threads", .letter = 't', .list = &target->threads},
        {"cgroup", "NAMES", "sample the events before this in these cgroups", .letter = 'G',
         .uses = &target->cgroups},
        {"no-inherit", NULL, "leave out new threads and children", .letter = 'i',
         .on = &target->no_inherit},
        {"branch-any", NULL, "record the last branches, of any kind", .letter = 'b',
         .on = &o->any_branch},
        {"branch-filter", "KINDS", "record the last branches, such as any_call,u", .letter = 'j',
         .list = &o->branch_names},
        {"data", NULL, "record data addresses", .letter = 'd', .on = &o->addresses},
        {"output", "FILE", "write to FILE instead of perf.data", .letter = 'o', .text = &o->output},
        {"buffer-size", "KIB", "have the broker keep this much for each lease",
         .number = &o->buffer_kib, .min = REQUEST_BUFFER_MIN >> 10,
         .max = REQUEST_BUFFER_MAX >> 10},
        {"quiet", NULL, "print no summary unless records were lost", .letter = 'q',
         .on = &o->quiet},
        SOCKET_FLAG(&target->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl record",
        "[FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Samples COMMAND, or the target that -a, -C, -p, -t or -G names, into a file for\n"
        "'perf report' and 'perf script'. Without COMMAND it runs until Ctrl-C, or until the\n"
        "target is gone. Exits with COMMAND's status, or with 125 if the lease is refused, the\n"
        "broker fails or the file cannot be written.",
        {flags, target->lease.table},
    };

    return flags_parse(&syntax, argc, argv);
}

/* Returns the filter's bit, or 0 for an unknown name. */
static uint32_t branch_kind_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(branch_filter_names); i++)
        if (strcasecmp(name, branch_filter_names[i].name) == 0)
            return branch_filter_names[i].bit;
    return 0;
}

static int record_read_branches(struct record_options *options)
{
    const uint32_t levels = PMUC_BRANCH_USER | PMUC_BRANCH_KERNEL;

    for (char *rest = options->branch_names; rest;) {
        const char *name = strsep(&rest, ",");

        if (!branch_kind_find(name))
            return fail_with(-EINVAL,
                             "-j takes any, any_call, any_ret, ind_call, ind_jmp, call, cond, "
                             "stack, u and k, not '%s'",
                             name);
        options->branch_filter |= branch_kind_find(name);
    }
    if (options->call_graph && strcmp(options->call_graph, "lbr") == 0)
        options->branch_filter |= PMUC_BRANCH_CALL_STACK | PMUC_BRANCH_USER;
    /* As in perf, a filter with only u or k means every kind of branch. */
    if (options->any_branch || (options->branch_filter && !(options->branch_filter & ~levels)))
        options->branch_filter |= PMUC_BRANCH_ANY;
    return 0;
}

/* Trace PMUs are matched by name, so that the advice is the same on a machine without one. */
static int record_refuse_trace(const char *events)
{
    static const char *const tracers[] = {"cs_etm", "intel_pt", "intel_bts", "arm_spe"};

    for (size_t i = 0; events && i < COUNT_OF(tracers); i++) {
        const char *name = strstr(events, tracers[i]);
        const size_t length = name ? strcspn(name, "/,:") : 0;

        if (name && name[length] == '/')
            return fail_with(-EINVAL,
                             "%.*s gives a trace, which needs perf's own decoders; use 'pmuctl "
                             "run -- perf record ...', which needs kernel.perf_event_paranoid at 2 "
                             "or less, or root",
                             (int)length, name);
    }
    return 0;
}

static const char *record_find_conflict(const struct record_options *options)
{
    const char *graph = options->call_graph;

    if (options->frequency && options->period)
        return "-F and -c cannot be combined; give one of them";
    if (options->any_branch && options->branch_names)
        return "-b and -j cannot be combined; give one of them";
    if (graph && strcmp(graph, "fp") != 0 && strcmp(graph, "lbr") != 0)
        return "--call-graph takes fp or lbr; the broker copies no stacks, so for dwarf use "
               "'pmuctl run -- perf record ...', which needs kernel.perf_event_paranoid at 2 or "
               "less, or root";
    if (strcmp(options->output, "-") == 0)
        return "a perf.data file cannot be written to a pipe; give -o a file's name";
    return NULL;
}

int record_options_parse(struct record_options *options, const char *socket, int argc, char **argv)
{
    *options = (struct record_options){.output = "perf.data"};
    target_options_init(&options->target, socket);

    const int first = record_read_flags(options, argc, argv);
    if (first <= 0)
        return first;

    const char *conflict = record_find_conflict(options);
    if (conflict)
        return fail_with(-EINVAL, "%s", conflict);
    if (record_read_branches(options) < 0 || record_refuse_trace(options->target.events) < 0 ||
        target_options_resolve(&options->target, argv + first) < 0)
        return -EINVAL;
    return 1;
}

void record_options_clear(struct record_options *options)
{
    target_options_clear(&options->target);
    free(options->branch_names);
}

struct pmuc_request record_options_request(const struct record_options *options)
{
    struct pmuc_request request = target_options_request(&options->target);

    request.sample_frequency = (uint32_t)options->frequency;
    request.sample_period = (uint64_t)options->period;
    request.branch_filter = options->branch_filter;
    request.buffer_size = (uint64_t)options->buffer_kib << 10;
    if (options->call_chains || options->call_graph)
        request.sample_fields |= PMUC_SAMPLE_CALLCHAIN;
    if (options->addresses)
        request.sample_fields |= PMUC_SAMPLE_ADDRESS;
    return request;
}
