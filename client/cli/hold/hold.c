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

struct hold {
    const char *socket;
    const char *count;
    const char *pmu;
    const char *cgroup;
    char *cpus, *events;
    int64_t pid;
    bool all_cpus;
    bool detach;
    struct lease_flags lease;

    /* These three fields are derived from the flags. */
    char **command; /* NULL if no command is given */
    enum pmuc_scope scope;
    uint32_t counters;

    struct broker broker;
    struct child child;
    struct pmuc_lease *handle;
    bool ended;
    bool outlives_us; /* the lease must stay after this process exits */
};

static int hold_read_flags(struct hold *hold, int argc, char **argv)
{
    const struct flag flags[] = {
        {"counters", "N|all", "how many counters to keep empty; not needed for a trace PMU",
         .letter = 'n', .text = &hold->count, .once = true},
        {"event", "EVENTS", "instead of -n: keep just the counters that these events need",
         .letter = 'e', .list = &hold->events},
        {"pmu", "NAME", "a pool from 'pmuctl status', if not the core PMU", .text = &hold->pmu,
         .once = true},
        {"all-cpus", NULL, "for everything, on every CPU", .letter = 'a', .on = &hold->all_cpus},
        {"cpu", "CPUS", "on these CPUs, such as 0,4-7", .letter = 'C', .list = &hold->cpus},
        {"pid", "PID", "for this process", .letter = 'p', .number = &hold->pid, .once = true,
         .min = 1, .max = INT_MAX},
        {"cgroup", "NAME", "for this cgroup", .letter = 'G', .text = &hold->cgroup, .once = true},
        {"detach", NULL, "print the lease's id and return", .on = &hold->detach},
        SOCKET_FLAG(&hold->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl hold",
        "-n N|all | -e EVENTS [FLAGS] [--] [COMMAND [ARGS]]\n\n"
        "Keeps counters empty for a tool that opens its own: for COMMAND, which starts once\n"
        "they are, or for the target that -a, -C, -p or -G names. Exits with COMMAND's status,\n"
        "or with 125 if the hold is refused or the broker fails.",
        {flags, hold->lease.table},
    };

    return flags_parse(&syntax, argc, argv);
}

static int hold_read_count(struct hold *hold)
{
    const char *count = hold->count;
    char *end;

    if (hold->events && (count || hold->pmu))
        return fail_with(-EINVAL, "-e says which counters to hold; leave out -n and --pmu");
    /* A trace PMU needs no -n, and only the broker knows whether --pmu names a trace PMU. */
    if (!count && (hold->pmu || hold->events))
        return 0;
    if (!count)
        return fail_with(
            -EINVAL,
            "say how many counters to hold, with -n N or -n all, or for which events, with -e");
    if (strcmp(count, "all") == 0) {
        hold->counters = PMUC_HOLD_ALL;
        return 0;
    }

    unsigned long long number = strtoull(count, &end, 10);
    if (!isdigit((unsigned char)*count) || *end || number == 0 || number >= PMUC_HOLD_ALL)
        return fail_with(-EINVAL, "-n takes a number of counters above 0, or 'all', not '%s'",
                         count);
    hold->counters = (uint32_t)number;
    return 0;
}

static bool hold_targets_command(const struct hold *hold)
{
    return hold->scope == PMUC_PROCESS && !hold->pid;
}

static bool hold_has_cpus_and_command(const struct hold *hold)
{
    return hold->scope == PMUC_SYSTEM && hold->cpus && hold->command && !hold->all_cpus;
}

static const char *hold_find_conflict(const struct hold *hold)
{
    if (hold->lease.pinned)
        return "a hold always has its counters; leave out --pinned";
    if (hold->cgroup && hold->pid)
        return "-G and -p cannot be combined; give one of them";
    if (hold->all_cpus && hold->pid)
        return "-a covers every process, so it cannot be combined with -p";
    if (hold->lease.family && hold->scope == PMUC_SYSTEM)
        return "--family follows a task, not CPUs; give a command without -a, or -p";
    if (hold->detach && hold->command && !hold_targets_command(hold))
        return "a detached hold on -a, -p or -G would not end with the command; leave out "
               "--detach or the command";
    return NULL;
}

/* Returns 1 to go on, FLAGS_HELPED or -EINVAL. */
static int hold_parse(struct hold *hold, int argc, char **argv)
{
    lease_flags_init(&hold->lease);

    int first = hold_read_flags(hold, argc, argv);
    if (first <= 0)
        return first;
    hold->command = first < argc ? argv + first : NULL;
    if (hold->cgroup)
        hold->scope = PMUC_CGROUP;
    else if (!hold->pid && (hold->all_cpus || hold->cpus || !hold->command))
        hold->scope = PMUC_SYSTEM;
    if ((hold->lease.family || hold->detach) && hold_has_cpus_and_command(hold))
        hold->scope = PMUC_PROCESS;

    const char *conflict = hold_find_conflict(hold);
    if (conflict)
        return fail_with(-EINVAL, "%s", conflict);
    return hold_read_count(hold) < 0 ? -EINVAL : 1;
}

static struct pmuc_request hold_request(const struct hold *hold)
{
    struct pmuc_request request = lease_flags_request(&hold->lease);

    request.mode = PMUC_HOLD;
    request.scope = hold->scope;
    request.cpus = hold->cpus;
    request.cgroup = hold->cgroup;
    request.events = hold->events;
    request.hold_pmu = hold->pmu;
    request.hold_counters = hold->counters;
    request.pid = hold_targets_command(hold) ? hold->child.pid : (pid_t)hold->pid;
    if (hold->detach || hold_targets_command(hold))
        request.lifetime = PMUC_FAMILY;
    return request;
}

static int hold_take_notices(struct hold *hold)
{
    struct pmuc_notice notice;
    int result;

    while ((result = pmuc_next_notice(hold->broker.conn, &notice)) > 0) {
        const bool tool_runs = hold->child.pid && !child_has_exited(&hold->child);

        hold->ended |= notice.type == PMUC_ENDED || notice.type == PMUC_REVOKED;
        /* Report a lease's end only if its time limit expired while the tool still runs. */
        if (notice.type != PMUC_ENDED || (tool_runs && hold->lease.time_limit_ns))
            print_error("hold %" PRIu64 ": %s", notice.lease, notice.message);
        /* A stopping broker revokes before it hangs up, so read once to learn if it has gone. */
        if (notice.type == PMUC_REVOKED)
            pmuc_read(hold->handle, NULL, 0);
    }
    if (result == -ECONNRESET)
        return fail_with(
            result, "hold %" PRIu64 " has gone with the broker%s; check pmubrokerd and hold again",
            pmuc_lease_id(hold->handle),
            hold->child.pid ? ", and the command runs on without it" : "");
    return print_if_failed(result);
}

/* A hold is hard to end without its id, so the hold is kept only if the id was written. */
static int hold_detach(struct hold *hold)
{
    printf("%" PRIu64 "\n", pmuc_lease_id(hold->handle));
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
    if (broker_open(&hold->broker, hold->socket, 0) < 0)
        return EXIT_ERROR;
    /* If the user may not hold whole CPUs, hold only for the command, on the CPUs of -C. */
    if ((hold->broker.info.flags & PMUC_BROKER_TASKS_ONLY) && hold_has_cpus_and_command(hold))
        hold->scope = PMUC_PROCESS;

    int notice_fd = print_if_failed(pmuc_fd(hold->broker.conn));
    if (notice_fd < 0 || (hold->command && child_fork(&hold->child, hold->command) < 0))
        return EXIT_ERROR;
    signals_catch(hold->child.pid);

    const struct pmuc_request request = hold_request(hold);
    if (print_if_failed(pmuc_reserve(hold->broker.conn, &request, &hold->handle)) < 0)
        return EXIT_ERROR;
    if (hold->detach)
        return hold_detach(hold);
    if (hold->command && child_release(&hold->child) < 0)
        return child_await(&hold->child);
    hold->outlives_us = hold->command && request.lifetime == PMUC_FAMILY;
    while (hold_take_notices(hold) == 0) {
        if (hold->child.pid ? child_has_exited(&hold->child) : hold->ended || signals_caught())
            return child_await(&hold->child);
        signals_sleep(notice_fd, NO_DEADLINE);
    }
    return EXIT_ERROR;
}

int hold_main(const char *socket, int argc, char **argv)
{
    struct hold hold = {.socket = socket};
    int result = hold_parse(&hold, argc, argv);
    int status = result > 0 ? hold_run(&hold) : flags_exit_status(result);

    if (!hold.outlives_us)
        pmuc_release(hold.handle);
    broker_close(&hold.broker);
    /* After a failure the command may still be running, so wait for it to finish. */
    child_await(&hold.child);
    free(hold.cpus);
    free(hold.events);
    return status;
}
