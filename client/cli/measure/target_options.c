/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/target_options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

void target_options_init(struct target_options *target, const char *socket)
{
    *target = (struct target_options){
        .socket = socket, .cgroups.list = &target->events, .filters.list = &target->events};
    lease_flags_init(&target->lease);
}

static int target_options_read_pids(struct target_options *target, const char *list,
                                    const char *flag)
{
    target->pids = exit_if_null(calloc(strlen(list) / 2 + 1, sizeof *target->pids));
    for (const char *next = list;;) {
        char *end;
        long pid = strtol(next, &end, 10);
        size_t i = 0;

        if (!isdigit((unsigned char)*next) || pid < 1 || pid > INT_MAX || (*end && *end != ','))
            return fail_with(-EINVAL, "%s takes ids above 0, separated by commas, not '%s'", flag,
                             list);
        while (i < target->n_pids && target->pids[i] != pid)
            i++;
        if (i == target->n_pids)
            target->pids[target->n_pids++] = (pid_t)pid;
        if (!*end)
            return 0;
        next = end + 1;
    }
}

static const char *target_options_find_conflict(const struct target_options *target)
{
    if (target->cgroups.count && target->each_cgroup)
        return "-G and --for-each-cgroup cannot be combined; give one of them";
    if (target_has_cgroups(target) && target->scope != PMUC_SYSTEM)
        return "a cgroup's tasks are counted together, so cgroups cannot be combined with -p or -t";
    if (target->cgroups.count && target->events && target->cgroups.items[0].offset == 0)
        return "-G applies to the events before it; put it after -e";
    if (target->filters.count && target->filters.items[0].offset == 0)
        return "--filter applies to the tracepoints of the -e before it; put it after -e";
    if (target_has_cgroups(target) && target->no_inherit)
        return "a cgroup's count takes in every task that enters it; leave out -i";
    if (target->rewrite.all_user && target->rewrite.all_kernel)
        return "--all-user and --all-kernel cannot be combined; leave out both to count both";
    if (target->lease.family && target->scope == PMUC_SYSTEM && !target_has_cgroups(target))
        return "--family follows a task, not CPUs; give a command without -a, or -p or -t";
    return NULL;
}

static bool target_has_cpus_and_command(const struct target_options *target)
{
    return target->scope == PMUC_SYSTEM && target->cpus && target->command && !target->all_cpus &&
           !target_has_cgroups(target);
}

bool target_options_narrow(struct target_options *target, const struct pmuc_broker_info *broker)
{
    if (!target_has_cpus_and_command(target) || !(broker->flags & PMUC_BROKER_TASKS_ONLY))
        return false;
    target->scope = PMUC_PROCESS;
    return true;
}

int target_options_resolve(struct target_options *target, char **words)
{
    target->command = *words ? words : NULL;
    /* As in perf, -p overrides -t, and either overrides -a. */
    if (target->processes) {
        free(target->threads);
        target->threads = NULL;
    }
    target->all_cpus &= !target->processes && !target->threads;
    if (target->threads)
        target->scope = PMUC_THREAD;
    else if (!target->processes &&
             (target->all_cpus || target->cpus || target_has_cgroups(target) || !target->command))
        target->scope = PMUC_SYSTEM;
    if (target->lease.family && target_has_cpus_and_command(target))
        target->scope = PMUC_PROCESS;

    const char *conflict = target_options_find_conflict(target);
    if (conflict)
        return fail_with(-EINVAL, "%s", conflict);
    if (target->processes && target_options_read_pids(target, target->processes, "-p") < 0)
        return -EINVAL;
    if (target->threads && target_options_read_pids(target, target->threads, "-t") < 0)
        return -EINVAL;
    return 0;
}

void target_options_clear(struct target_options *target)
{
    free(target->events);
    free(target->cpus);
    free(target->processes);
    free(target->threads);
    free(target->each_cgroup);
    free(target->cgroups.items);
    free(target->filters.items);
    free(target->pids);
}

bool target_is_command(const struct target_options *target)
{
    return target->command && target->scope == PMUC_PROCESS && !target->processes;
}

bool target_has_cgroups(const struct target_options *target)
{
    return target->cgroups.count > 0 || target->each_cgroup;
}

struct pmuc_request target_options_request(const struct target_options *target)
{
    struct pmuc_request request = lease_flags_request(&target->lease);

    request.scope = target->scope;
    request.cpus = target->cpus;
    request.events = target->events;
    if (target_is_command(target))
        request.flags |= PMUC_ON_EXEC;
    if (target->scope == PMUC_PROCESS && target->no_inherit)
        request.flags |= PMUC_NO_INHERIT;
    if (target->scope == PMUC_THREAD && !target->no_inherit)
        request.flags |= PMUC_INHERIT;
    return request;
}
