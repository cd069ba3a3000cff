/* SPDX-License-Identifier: MIT */
#include "client/cli/hold/hold.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/broker.h"
#include "client/cli/common/child.h"
#include "client/cli/common/lease_flags.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"

struct hold_options {
    const char *socket;
    const char *count;
    const char *pmu;
    const char *cgroup;
    char *cpus, *events;
    int64_t pid;
    bool all_cpus;
    bool detach;
    struct lease_flags lease;

    /* The fields below are derived from the flags. */
    char **command; /* NULL if no command is given */
    enum pmuc_scope scope;
    uint32_t counters;
};

static int options_read_flags(struct hold_options *o, int argc, char **argv)
{
    const struct flag flags[] = {
        {"counters", "N|all", "how many counters to keep empty; not needed for a trace PMU",
         .letter = 'n', .text = &o->count, .once = true},
        {"event", "EVENTS", "instead of -n: keep just the counters that these events need",
         .letter = 'e', .list = &o->events},
        {"pmu", "NAME", "a pool from 'pmuctl status', if not the core PMU", .text = &o->pmu,
         .once = true},
        {"all-cpus", NULL, "for everything, on every CPU", .letter = 'a', .on = &o->all_cpus},
        {"cpu", "CPUS", "on these CPUs, such as 0,4-7", .letter = 'C', .list = &o->cpus},
        {"pid", "PID", "for this process", .letter = 'p', .number = &o->pid, .once = true, .min = 1,
         .max = INT_MAX},
        {"cgroup", "NAME", "for this cgroup", .letter = 'G', .text = &o->cgroup, .once = true},
        {"detach", NULL, "print the lease's id and return", .on = &o->detach},
        SOCKET_FLAG(&o->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl hold",
        "-n N|all | -e EVENTS [FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Keeps counters empty for a tool that opens its own: for COMMAND, which starts once\n"
        "they are, or for the target that -a, -C, -p or -G names. Exits with COMMAND's status,\n"
        "or with 125 if the hold is refused or the broker fails.",
        (const struct flag *const[]){flags, o->lease.table, NULL},
    };

    return flags_parse(&syntax, argc, argv);
}

static int options_read_count(struct hold_options *options)
{
    const char *count = options->count;
    char *end;

    if (options->events && (count || options->pmu))
        return fail_with(-EINVAL, "-e says which counters to hold; leave out -n and --pmu");
    /* A trace PMU needs no count, and only the broker knows whether --pmu names one. */
    if (!count && (options->pmu || options->events))
        return 0;
    if (!count)
        return fail_with(
            -EINVAL,
            "say how many counters to hold, with -n N or -n all, or for which events, with -e");
    if (strcmp(count, "all") == 0) {
        options->counters = PMUC_HOLD_ALL;
        return 0;
    }

    unsigned long long number = strtoull(count, &end, 10);
    if (!isdigit((unsigned char)*count) || *end || number == 0 || number >= PMUC_HOLD_ALL)
        return fail_with(-EINVAL, "-n takes a number of counters above 0, or 'all', not '%s'",
                         count);
    options->counters = (uint32_t)number;
    return 0;
}

static bool options_target_command(const struct hold_options *options)
{
    return options->scope == PMUC_PROCESS && !options->pid;
}

static const char *options_find_conflict(const struct hold_options *options)
{
    if (options->lease.pinned)
        return "a hold always has its counters; leave out --pinned";
    if (options->cgroup && options->pid)
        return "-G and -p cannot be combined; give one of them";
    if (options->all_cpus && options->pid)
        return "-a covers every process, so it cannot be combined with -p";
    if (options->lease.family && options->scope == PMUC_SYSTEM)
        return "--family follows a task, not CPUs; give a command without -a and -C, or -p";
    if (options->detach && options->command && !options_target_command(options))
        return "a detached hold on -a, -C, -p or -G would not end with the command; leave out "
               "--detach or the command";
    return NULL;
}

/* Returns 1 to go on, FLAGS_HELPED or -EINVAL. Call hold_options_clear() in every case. */
static int hold_options_parse(struct hold_options *options, const char *socket, int argc,
                              char **argv)
{
    *options = (struct hold_options){.socket = socket};
    lease_flags_init(&options->lease);

    int first = options_read_flags(options, argc, argv);
    if (first <= 0)
        return first;
    options->command = first < argc ? argv + first : NULL;
    if (options->cgroup)
        options->scope = PMUC_CGROUP;
    else if (!options->pid && (options->all_cpus || options->cpus || !options->command))
        options->scope = PMUC_SYSTEM;

    const char *conflict = options_find_conflict(options);
    if (conflict)
        return fail_with(-EINVAL, "%s", conflict);
    return options_read_count(options) < 0 ? -EINVAL : 1;
}

static void hold_options_clear(struct hold_options *options)
{
    free(options->cpus);
    free(options->events);
}

/* `command` is the pid of the forked command, or 0. */
static struct pmuc_request hold_options_request(const struct hold_options *options, pid_t command)
{
    struct pmuc_request request = lease_flags_request(&options->lease);

    request.mode = PMUC_HOLD;
    request.scope = options->scope;
    request.cpus = options->cpus;
    request.cgroup = options->cgroup;
    request.events = options->events;
    request.hold_pmu = options->pmu;
    request.hold_counters = options->counters;
    request.pid = options_target_command(options) ? command : (pid_t)options->pid;
    if (options->detach || options_target_command(options))
        request.lifetime = PMUC_FAMILY;
    return request;
}

struct hold {
    const struct hold_options *options;
    struct broker broker;
    struct child child;
    struct pmuc_lease *lease;
    bool ended;
    bool outlives_us; /* the lease must stay after this process exits */
};

static int hold_take_notices(struct hold *hold)
{
    struct pmuc_notice notice;
    int result;

    while ((result = pmuc_next_notice(hold->broker.conn, &notice)) > 0) {
        const bool tool_runs = hold->child.pid && !child_has_exited(&hold->child);

        hold->ended |= notice.type == PMUC_ENDED || notice.type == PMUC_REVOKED;
        /* Report a lease's end only if its time limit expired while the tool still runs. */
        if (notice.type != PMUC_ENDED || (tool_runs && hold->options->lease.time_limit_ns))
            print_error("hold %" PRIu64 ": %s", notice.lease, notice.message);
        /* A stopping broker revokes before it hangs up. A round trip detects that case. */
        if (notice.type == PMUC_REVOKED)
            pmuc_read(hold->lease, NULL, 0);
    }
    if (result == -ECONNRESET)
        return fail_with(
            result, "hold %" PRIu64 " has gone with the broker%s; check pmubrokerd and hold again",
            pmuc_lease_id(hold->lease),
            hold->child.pid ? ", and the command runs on without it" : "");
    return print_if_failed(result);
}

static bool hold_is_over(const struct hold *hold)
{
    return hold->child.pid ? child_has_exited(&hold->child) : hold->ended || signals_caught();
}

static int hold_watch(struct hold *hold, int notice_fd)
{
    int result;

    while ((result = hold_take_notices(hold)) == 0 && !hold_is_over(hold))
        signals_sleep(notice_fd, NO_DEADLINE);
    return result;
}

/* A hold is hard to end without its id, so the hold is kept only if the id was written. */
static int hold_detach(struct hold *hold)
{
    printf("%" PRIu64 "\n", pmuc_lease_id(hold->lease));
    if (fflush(stdout) != 0)
        return EXIT_ERROR;
    if (hold->child.pid && child_release(&hold->child) < 0)
        return child_await(&hold->child);
    hold->child.pid = 0;
    hold->outlives_us = true;
    return EXIT_SUCCESS;
}

static int hold_run(struct hold *hold)
{
    const struct hold_options *options = hold->options;

    if (broker_open(&hold->broker, options->socket) < 0)
        return EXIT_ERROR;

    int notice_fd = print_if_failed(pmuc_fd(hold->broker.conn));
    if (notice_fd < 0 || (options->command && child_fork(&hold->child, options->command) < 0))
        return EXIT_ERROR;
    signals_catch(hold->child.pid);

    const struct pmuc_request request = hold_options_request(options, hold->child.pid);
    if (print_if_failed(pmuc_reserve(hold->broker.conn, &request, &hold->lease)) < 0)
        return EXIT_ERROR;
    if (options->detach)
        return hold_detach(hold);
    if (options->command && child_release(&hold->child) < 0)
        return child_await(&hold->child);
    hold->outlives_us = options->command && request.lifetime == PMUC_FAMILY;
    return hold_watch(hold, notice_fd) < 0 ? EXIT_ERROR : child_await(&hold->child);
}

int hold_main(const char *socket, int argc, char **argv)
{
    struct hold_options options;
    struct hold hold = {.options = &options};
    int result = hold_options_parse(&options, socket, argc, argv);
    int status = result > 0 ? hold_run(&hold) : flags_exit_status(result);

    if (!hold.outlives_us)
        pmuc_release(hold.lease);
    broker_close(&hold.broker);
    /* After a failure the command may still be running, so wait for it to finish. */
    child_await(&hold.child);
    hold_options_clear(&options);
    return status;
}
