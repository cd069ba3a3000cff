/* SPDX-License-Identifier: MIT */
#include "client/cli/aim.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/complain.h"

void aim_init(struct aim *aim, const char *socket)
{
    *aim = (struct aim){.socket = socket, .cgroups.list = &aim->events};
    lease_flags_init(&aim->lease);
}

static int aim_read_pids(struct aim *aim, const char *list, const char *flag)
{
    aim->pids = complain_if_null(calloc(strlen(list) / 2 + 1, sizeof *aim->pids));
    for (const char *next = list;;) {
        char *end;
        long pid = strtol(next, &end, 10);
        size_t i = 0;

        if (!isdigit((unsigned char)*next) || pid < 1 || pid > INT_MAX || (*end && *end != ','))
            return complain_and(-EINVAL, "%s takes ids above 0, separated by commas, not '%s'",
                                flag, list);
        while (i < aim->n_pids && aim->pids[i] != pid)
            i++;
        if (i == aim->n_pids)
            aim->pids[aim->n_pids++] = (pid_t)pid;
        if (!*end)
            return 0;
        next = end + 1;
    }
}

static const char *aim_find_clash(const struct aim *aim)
{
    if (aim->cgroups.count && aim->each_cgroup)
        return "-G and --for-each-cgroup cannot be combined; give one of them";
    if (aim_has_cgroups(aim) && aim->scope != PMUC_SYSTEM)
        return "a cgroup's tasks are counted together, so cgroups cannot be combined with -p or -t";
    if (aim->cgroups.count && aim->events && aim->cgroups.items[0].offset == 0)
        return "-G applies to the events before it; put it after -e";
    if (aim_has_cgroups(aim) && aim->no_inherit)
        return "a cgroup's count takes in every task that enters it; leave out -i";
    if (aim->processes && aim->threads)
        return "-p and -t cannot be combined; give one of them";
    if (aim->all_cpus && aim->scope != PMUC_SYSTEM)
        return "-a counts every process, so it cannot be combined with -p or -t";
    if (aim->lease.family && aim->scope == PMUC_SYSTEM && !aim_has_cgroups(aim))
        return "--family follows a task, not CPUs; give a command without -a and -C, or -p or -t";
    return NULL;
}

int aim_settle(struct aim *aim, char **words)
{
    aim->command = *words ? words : NULL;
    if (aim->threads)
        aim->scope = PMUC_THREAD;
    else if (!aim->processes &&
             (aim->all_cpus || aim->cpus || aim_has_cgroups(aim) || !aim->command))
        aim->scope = PMUC_SYSTEM;

    const char *clash = aim_find_clash(aim);
    if (clash)
        return complain_and(-EINVAL, "%s", clash);
    if (aim->processes && aim_read_pids(aim, aim->processes, "-p") < 0)
        return -EINVAL;
    if (aim->threads && aim_read_pids(aim, aim->threads, "-t") < 0)
        return -EINVAL;
    return 0;
}

void aim_clear(struct aim *aim)
{
    free(aim->events);
    free(aim->cpus);
    free(aim->processes);
    free(aim->threads);
    free(aim->each_cgroup);
    free(aim->cgroups.items);
    free(aim->pids);
}

bool aim_is_command(const struct aim *aim)
{
    return aim->command && aim->scope == PMUC_PROCESS && !aim->processes;
}

bool aim_has_cgroups(const struct aim *aim)
{
    return aim->cgroups.count > 0 || aim->each_cgroup;
}

struct pmuc_request aim_request(const struct aim *aim)
{
    struct pmuc_request request = lease_flags_request(&aim->lease);

    request.scope = aim->scope;
    request.cpus = aim->cpus;
    request.events = aim->events;
    if (aim_is_command(aim))
        request.flags |= PMUC_ON_EXEC;
    if (aim->scope == PMUC_PROCESS && aim->no_inherit)
        request.flags |= PMUC_NO_INHERIT;
    if (aim->scope == PMUC_THREAD && !aim->no_inherit)
        request.flags |= PMUC_INHERIT;
    return request;
}
