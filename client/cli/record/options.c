/* SPDX-License-Identifier: MIT */
#include "client/cli/record/options.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/record/synthesize.h"
#include "proto/deadline.h"
#include "proto/request.h"

static int record_read_flags(struct record_options *o, int argc, char **argv)
{
    struct target_options *target = &o->target;
    bool ignored;
    int64_t ignored_number;
    const struct flag flags[] = {
        {"event", "EVENTS", "what to sample, in perf's syntax; may be repeated", .letter = 'e',
         .list = &target->events},
        {"filter", "FILTER", "sample the tracepoints before this only where FILTER holds",
         .uses = &target->filters},
        {"freq", "HZ|max", "take about so many samples a second", .letter = 'F',
         .text = &o->frequency_text},
        {"strict-freq", NULL, "fail instead of lowering the frequency", .on = &o->strict_frequency},
        {"count", "N", "take a sample every N events", .letter = 'c', .number = &o->period,
         .min = 1, .max = INT64_MAX},
        {"call-chains", NULL, "record call chains, by frame pointers", .letter = 'g',
         .on = &o->call_chains},
        {"call-graph", "fp|dwarf|lbr", "or by copying the stack, or by the branch recorder",
         .text = &o->call_graph},
        {"kernel-callchains", NULL, "keep only the kernel's frames", .on = &o->kernel_chains},
        {"user-callchains", NULL, "keep only user frames", .on = &o->user_chains},
        {"all-cpus", NULL, "sample everything, on every CPU", .letter = 'a',
         .on = &target->all_cpus},
        {"cpu", "CPUS", "sample on these CPUs, such as 0,4-7", .letter = 'C',
         .list = &target->cpus},
        {"pid", "PIDS", "sample these processes", .letter = 'p', .list = &target->processes},
        {"tid", "TIDS", "sample these threads", .letter = 't', .list = &target->threads},
        {"uid", "USER", "sample this user's processes", .letter = 'u', .text = &o->user_name},
        {"cgroup", "NAMES", "sample the events before this in these cgroups", .letter = 'G',
         .uses = &target->cgroups},
        {"no-inherit", NULL, "leave out new threads and children", .letter = 'i',
         .on = &target->no_inherit},
        {"per-thread", NULL, "the same as -i, for a task", .on = &o->per_thread},
        {"delay", "MS", "start sampling after this; -1 waits for --control", .letter = 'D',
         .time_ns = &o->delay_ns, .unit_ns = NS_PER_MS, .or_zero = true, .or_never = true},
        {"control", "SOURCE", "take enable and disable from fd:CTL[,ACK] or fifo:CTL[,ACK]",
         .text = &o->control},
        {"all-user", NULL, "sample only in user mode", .on = &target->rewrite.all_user},
        {"all-kernel", NULL, "sample only in kernel mode", .on = &target->rewrite.all_kernel},
        {"group", NULL, "put all the events in one group", .on = &target->rewrite.one_group},
        {"branch-any", NULL, "record the last branches, of any kind", .letter = 'b',
         .on = &o->any_branch},
        {"branch-filter", "KINDS", "record the last branches, such as any_call,u", .letter = 'j',
         .list = &o->branch_names},
        {"data", NULL, "record data addresses", .letter = 'd', .on = &o->addresses},
        {"weight", NULL, "record each sample's cost, such as a load's latency", .letter = 'W',
         .on = &o->weights},
        {"raw-samples", NULL, "fail unless tracepoints have their fields", .letter = 'R',
         .on = &o->raw},
        {"all-cgroups", NULL, "record each sample's cgroup", .on = &o->cgroups},
        {"switch-events", NULL, "record context switches", .on = &o->switches},
        {"output", "FILE", "write to FILE, or to stdout for -, instead of perf.data", .letter = 'o',
         .text = &o->output},
        {"no-buildid", NULL, "record no build ids", .letter = 'B', .on = &o->build_ids.no_ids},
        {"no-buildid-cache", NULL, "copy no binaries to ~/.debug", .letter = 'N',
         .on = &o->build_ids.no_cache},
        {"buildid-all", NULL, "list and copy the binaries without samples too",
         .on = &o->build_ids.all},
        {"synth", "KINDS", "what to read from /proc: no, task, mmap, cgroup or all",
         .list = &o->synth_names},
        {"mmap-pages", "PAGES", "the size of the kernel's ring buffer on each CPU", .letter = 'm',
         .text = &o->pages},
        {"buffer-size", "KIB", "have the broker keep this much for each lease",
         .number = &o->buffer_kib, .min = REQUEST_BUFFER_MIN >> 10,
         .max = REQUEST_BUFFER_MAX >> 10},
        {"quiet", NULL, "print no summary unless records were lost", .letter = 'q',
         .on = &o->quiet},
        {"clockid", "CLOCK", "must be monotonic, which is the default", .letter = 'k',
         .text = &o->clock},
        {"stat", NULL, "accepted, but the file has no counts for each thread", .letter = 's',
         .on = &o->thread_counts},
        {"timestamp", NULL, "always on", .letter = 'T', .on = &ignored},
        {"period", NULL, "always on", .letter = 'P', .on = &ignored},
        {"sample-cpu", NULL, "always on", .on = &ignored},
        {"sample-identifier", NULL, "always on", .on = &ignored},
        {"timestamp-boundary", NULL, "always on", .on = &ignored},
        {"buildid-mmap", NULL, "always on", .on = &ignored},
        {"no-bpf-event", NULL, "always on", .on = &ignored},
        {"verbose", NULL, "has no effect", .letter = 'v', .on = &ignored},
        {"proc-map-timeout", "MS", "has no effect", .number = &ignored_number, .max = INT32_MAX},
        {"num-thread-synthesize", "N", "has no effect", .number = &ignored_number,
         .max = INT32_MAX},
        SOCKET_FLAG(&target->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl record",
        "[FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Samples COMMAND, or the target that -a, -C, -p, -t, -u or -G names, into a file for\n"
        "'perf report' and 'perf script'. Without COMMAND it runs until Ctrl-C, or until the\n"
        "target is gone. Exits with COMMAND's status, or with 125 if the lease is refused, the\n"
        "broker fails or the file cannot be written.",
        {flags, target->lease.table, o->refusals.table},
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
    /* As in perf, a filter with only u or k means every kind of branch. */
    if (options->any_branch || (options->branch_filter && !(options->branch_filter & ~levels)))
        options->branch_filter |= PMUC_BRANCH_ANY;
    return 0;
}

/* Returns 0 unless all of `text` is a number from 1 to `most`. */
static uint32_t number_parse(const char *text, uint32_t most)
{
    char *end;
    const unsigned long long number = strtoull(text, &end, 10);

    return isdigit((unsigned char)*text) && !*end && number <= most ? (uint32_t)number : 0;
}

static int record_read_frequency(struct record_options *options)
{
    const char *text = options->frequency_text;

    if (text)
        options->frequency =
            strcasecmp(text, "max") == 0 ? FREQUENCY_MAX : number_parse(text, INT32_MAX);
    if (text && !options->frequency)
        return fail_with(-EINVAL, "-F/--freq takes max or a whole number from 1 to %d, not '%s'",
                         INT32_MAX, text);
    return 0;
}

static int record_read_call_graph(struct record_options *options)
{
    const char *text = options->call_graph ? options->call_graph : "fp";
    bool is_valid = true;

    if (options->call_chains || options->call_graph)
        options->sample_fields |= PMUC_SAMPLE_CALLCHAIN;
    if (strcmp(text, "lbr") == 0) {
        options->branch_filter |= PMUC_BRANCH_CALL_STACK | PMUC_BRANCH_USER;
    } else if (strncmp(text, "fp,", strlen("fp,")) == 0) {
        options->max_stack = number_parse(text + strlen("fp,"), UINT16_MAX);
        is_valid = options->max_stack;
    } else if (strncmp(text, "dwarf,", strlen("dwarf,")) == 0) {
        options->stack_size =
            (uint32_t)blob_padded_size(number_parse(text + strlen("dwarf,"), PMUC_STACK_SIZE_MAX));
        is_valid = options->stack_size;
    } else {
        is_valid = strcmp(text, "fp") == 0 || strcmp(text, "dwarf") == 0;
    }
    if (*text == 'd')
        options->sample_fields |= PMUC_SAMPLE_USER_STACK;
    if (!is_valid)
        return fail_with(-EINVAL,
                         "--call-graph takes fp[,FRAMES], dwarf[,BYTES] with at most %d bytes, or "
                         "lbr, not '%s'",
                         PMUC_STACK_SIZE_MAX, text);
    return 0;
}

/* As in perf, the size is rounded up to a power of two. What follows a comma is for traces. */
static int record_read_pages(struct record_options *options)
{
    enum {
        RING_MIN = 16 << 10,
        RING_MAX = 1 << 30
    };
    static const char units[] = "BKMG";
    char *end;

    if (!options->pages)
        return 0;

    const unsigned long long number = strtoull(options->pages, &end, 10);
    const char *suffix = *end ? strchr(units, *end) : NULL;
    const uint64_t unit =
        suffix ? UINT64_C(1) << 10 * (suffix - units) : (uint64_t)sysconf(_SC_PAGESIZE);
    end += suffix != NULL;
    if (number == 0 || number > RING_MAX / unit || (*end && *end != ','))
        return fail_with(-EINVAL,
                         "-m/--mmap-pages takes a number of pages, or a size such as 512K or 4M, "
                         "up to 1G, not '%s'",
                         options->pages);
    for (options->ring_size = RING_MIN; options->ring_size < number * unit;)
        options->ring_size *= 2;
    return 0;
}

static int record_read_synth(struct record_options *options)
{
    static const struct {
        const char *name;
        unsigned bits;
    } kinds[] = {
        {"no", 0},
        {"none", 0},
        {"task", SYNTH_NAMES},
        {"mmap", SYNTH_NAMES | SYNTH_MAPPINGS},
        {"cgroup", SYNTH_CGROUPS},
        {"all", SYNTH_ALL},
    };

    options->synth = options->synth_names ? 0 : SYNTH_ALL;
    for (char *rest = options->synth_names; rest;) {
        const char *name = strsep(&rest, ",");
        size_t i = 0;

        while (i < COUNT_OF(kinds) && strcasecmp(name, kinds[i].name) != 0)
            i++;
        if (i == COUNT_OF(kinds))
            return fail_with(-EINVAL, "--synth takes no, task, mmap, cgroup and all, not '%s'",
                             name);
        options->synth |= kinds[i].bits;
    }
    return 0;
}

/* A lease for each of a user's processes would cost too much, so -u selects from whole CPUs. */
static int record_read_user(struct record_options *options)
{
    const char *name = options->user_name;
    const struct passwd *entry = name ? getpwnam(name) : NULL;

    options->user = ANY_USER;
    if (!name)
        return 0;
    options->user = entry ? entry->pw_uid : number_parse(name, ANY_USER - 1);
    if (!entry && !options->user && strcmp(name, "0") != 0)
        return fail_with(-EINVAL, "-u takes a user's name or number, and there is no user '%s'",
                         name);
    options->target.all_cpus = true;
    return 0;
}

static int record_check_clock(const struct record_options *options)
{
    static const char *const names[] = {"monotonic", "mono", "CLOCK_MONOTONIC", "1"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!options->clock || strcasecmp(options->clock, names[i]) == 0)
            return 0;
    return fail_with(-EINVAL, "-k %s: the broker's only clock is monotonic; %s", options->clock,
                     options->refusals.advice);
}

static const char *record_find_conflict(const struct record_options *options)
{
    if (options->frequency_text && options->period)
        return "-F and -c cannot be combined; give one of them";
    if (options->any_branch && options->branch_names)
        return "-b and -j cannot be combined; give one of them";
    if (options->user_name && (options->target.processes || options->target.threads))
        return "-u cannot be combined with -p or -t; give one of them";
    if (options->delay_ns == FLAG_FOREVER && !options->control)
        return "-D -1 waits for the command 'enable', so it needs --control";
    if (strcmp(options->output, "-") == 0 && isatty(STDOUT_FILENO))
        return "-o - writes binary data; pipe it into 'perf report -i -' or 'perf script -i -'";
    return NULL;
}

int record_options_parse(struct record_options *options, const char *socket, int argc, char **argv)
{
    struct target_options *target = &options->target;

    *options = (struct record_options){.output = "perf.data"};
    target_options_init(target, socket);
    refusals_init(&options->refusals, argv + 1, socket, &target->lease);

    const int first = record_read_flags(options, argc, argv);
    if (first <= 0)
        return first;

    const char *conflict = record_find_conflict(options);
    if (conflict)
        return fail_with(-EINVAL, "%s", conflict);
    if (record_read_frequency(options) < 0 || record_read_branches(options) < 0 ||
        record_read_call_graph(options) < 0 || record_read_pages(options) < 0 ||
        record_read_synth(options) < 0 || record_read_user(options) < 0 ||
        record_check_clock(options) < 0 ||
        refusals_check_events(&options->refusals, target->events) < 0 ||
        target_options_resolve(target, argv + first) < 0)
        return -EINVAL;
    target->no_inherit |= options->per_thread && target->scope != PMUC_SYSTEM;
    return 1;
}

void record_options_clear(struct record_options *options)
{
    target_options_clear(&options->target);
    free(options->branch_names);
    free(options->synth_names);
    free(options->refusals.advice);
}

struct pmuc_request record_options_request(const struct record_options *options)
{
    struct pmuc_request request = target_options_request(&options->target);

    request.sample_frequency = options->frequency;
    request.sample_period = (uint64_t)options->period;
    request.branch_filter = options->branch_filter;
    request.buffer_size = (uint64_t)options->buffer_kib << 10;
    request.ring_size = options->ring_size;
    request.stack_size = options->stack_size;
    request.max_stack = options->max_stack;
    request.sample_fields =
        options->sample_fields | PMUC_SAMPLE_RAW |
        (options->addresses ? PMUC_SAMPLE_ADDRESS | PMUC_SAMPLE_DATA_SOURCE : 0U) |
        (options->weights ? PMUC_SAMPLE_WEIGHT : 0U) |
        (options->cgroups ? PMUC_SAMPLE_CGROUP : 0U) |
        (options->switches ? PMUC_SAMPLE_SWITCHES : 0U) |
        (options->build_ids.no_ids ? 0U : PMUC_SAMPLE_BUILD_IDS) |
        (options->frequency || options->period ? 0U : PMUC_SAMPLE_EVERY_HIT);
    /* Without a command to wait for, the lease starts once pmuctl has finished reading /proc. */
    if (options->delay_ns || !target_is_command(&options->target))
        request.flags = (request.flags & ~(uint32_t)PMUC_ON_EXEC) | PMUC_STOPPED;
    return request;
}
