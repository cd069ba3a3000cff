/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/detach_flags.h"

#include <errno.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

/* Each list of names has a space before and after every name. */
#define OUTPUT_FLAGS                                                                               \
    " field-separator json-output output append log-fd quiet big-num no-big-num no-scale scale "   \
    "strict percore-show-thread "
#define COLLECT_FLAGS                                                                              \
    OUTPUT_FLAGS "collect socket verbose no-aggr per-core per-die per-socket per-node "            \
                 "metric-only no-metric-only metric-no-threshold "

static const struct {
    const char *names, *why;
} not_detached[] = {
    {OUTPUT_FLAGS, "--detach prints only an id; give the flag to --collect"},
    {" interval-print interval-count interval-clear summary no-csv-summary ",
     "no process stays to print intervals; leave the flag out"},
    {" timeout ", "no process stays to keep the time; use --time-limit"},
    {" delay control ", "no process stays to start the count; detach when it is to start"},
    {" repeat table pre post sync null ", "there is no command to run; leave the flag out"},
    {" per-thread ", "no process stays to take a lease for each new thread; leave the flag out"},
    {" attach ", "a standing lease needs no detaching; leave out one of the two"},
};

static bool names_have(const char *names, const char *name)
{
    for (const char *at = names; (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[strlen(name)] == ' ')
            return true;
    return false;
}

static bool flags_have(const struct flags_given *given, const char *name)
{
    for (size_t f = 0; f < given->count; f++)
        if (strcmp(given->names[f], name) == 0)
            return true;
    return false;
}

static int collect_flags_check(const struct flags_given *given, char *const *words)
{
    for (size_t f = 0; f < given->count; f++)
        if (!names_have(COLLECT_FLAGS, given->names[f]))
            return fail_with(-EINVAL,
                             "--collect cannot be combined with --%s: it prints what the lease has "
                             "counted, and takes only the flags that shape the output",
                             given->names[f]);
    return *words ? fail_with(-EINVAL, "--collect takes one id and no command, but was given '%s'",
                              *words)
                  : 0;
}

int detach_flags_check(const struct flags_given *given, const struct target_options *target,
                       char *const *words)
{
    const char *tasks = target->processes ? target->processes : target->threads;

    if (flags_have(given, "collect"))
        return collect_flags_check(given, words);
    if (!flags_have(given, "detach"))
        return flags_have(given, "export")
                   ? fail_with(-EINVAL, "--export is for a detached lease; add --detach")
                   : 0;
    for (size_t f = 0; f < given->count; f++)
        for (size_t i = 0; i < COUNT_OF(not_detached); i++)
            if (names_have(not_detached[i].names, given->names[f]))
                return fail_with(-EINVAL, "--detach cannot be combined with --%s: %s",
                                 given->names[f], not_detached[i].why);
    if (*words)
        return fail_with(-EINVAL,
                         "--detach runs no command, whose output and status it could not pass on; "
                         "start '%s' yourself and give -p, or give '-p $$' before it in a script",
                         *words);
    if (tasks && strchr(tasks, ','))
        return fail_with(-EINVAL, "--detach takes one lease, which counts one process or thread "
                                  "with its children; detach one for each, or count their cgroup");
    return 0;
}
