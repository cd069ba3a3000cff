/* SPDX-License-Identifier: MIT */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <errno.h>

#include "client/cli/stat/options.h"

static struct stat_options parsed;
static struct pmuc_request asked;

/* Parses stat's arguments, which are separated by single spaces. */
static int parse(const char *arguments)
{
    static char line[256];
    static char *argv[32];
    char *rest = line;
    int argc = 0;

    snprintf(line, sizeof line, "stat %s", arguments);
    while ((argv[argc] = strsep(&rest, " ")))
        argc++;
    stat_options_clear(&parsed);

    int result = stat_options_parse(&parsed, NULL, argc, argv);
    asked = stat_options_request(&parsed);
    return result;
}

Test(cli_options, a_command_keeps_its_own_flags)
{
    cr_assert_eq(parse("-e cs -e {a,b} ls -a --pinned"), 1);
    cr_assert_str_eq(asked.events, "cs,{a,b}");
    cr_assert_str_eq(parsed.title, "'ls -a --pinned'");
    cr_assert_eq(asked.mode, PMUC_FLEXIBLE);
    cr_assert_eq(asked.scope, PMUC_PROCESS);
    cr_assert_eq(asked.flags, PMUC_ON_EXEC);
}

Test(cli_options, targets_are_chosen_as_in_perf)
{
    cr_assert_eq(parse("-C 1 -A -- true"), 1);
    cr_assert_eq(asked.scope, PMUC_SYSTEM);
    cr_assert_eq(asked.flags, PMUC_PER_CPU | PMUC_STOPPED);
    cr_assert_str_eq(asked.cpus, "1");
    cr_assert_eq(parse("-j"), 1);
    cr_assert_eq(asked.scope, PMUC_SYSTEM);
    cr_assert_eq(parse("-t 5"), 1);
    cr_assert_eq(asked.scope, PMUC_THREAD);
    cr_assert_eq(asked.flags, PMUC_INHERIT);
    cr_assert_eq(parse("-i -p 5,6 -p 5 true"), 1);
    cr_assert_eq(asked.flags, PMUC_NO_INHERIT);
    cr_assert_eq(parsed.target.n_pids, 2, "a pid given twice must not count twice");
}

Test(cli_options, lease_flags_reach_the_request)
{
    cr_assert_eq(parse("--pinned --preemptible --family --priority -3 --share-weight 10000 "
                       "--min-share 100 --label x --wait=1.5 -I 250 --timeout 2m -p 1"),
                 1);
    cr_assert_eq(asked.mode, PMUC_PINNED);
    cr_assert_eq(asked.lifetime, PMUC_FAMILY);
    cr_assert_eq(asked.flags, PMUC_PREEMPTIBLE | PMUC_WAIT);
    cr_assert_eq(asked.priority, -3);
    cr_assert_eq(asked.weight, 10000);
    cr_assert_eq(asked.min_share, 100);
    cr_assert_str_eq(asked.label, "x");
    cr_assert_eq(asked.wait_ns, 1500000000);
    cr_assert_eq(parsed.interval_ns, 250000000);
    cr_assert_eq(parsed.timeout_ns, 120000000000);

    cr_assert_eq(parse("-a --time-limit 2d"), 1);
    cr_assert_eq(asked.time_limit_ns, 172800000000000);
    cr_assert_eq(parse("-a --wait true"), 1);
    cr_assert_eq(asked.flags, PMUC_WAIT | PMUC_STOPPED);
    cr_assert_eq(asked.wait_ns, 0);
    cr_assert_eq(parse("-a --wait=0"), 1);
    cr_assert_eq(asked.flags, 0);
}

Test(cli_options, each_mistake_is_named, .init = cr_redirect_stderr)
{
    static const char *const cases[][2] = {
        {"--share-weight 0", "from 1 to 10000"},
        {"--share-weight 10001", "from 1 to 10000"},
        {"--min-share 101", "from 0 to 100"},
        {"--priority 1x", "not '1x'"},
        {"-I 0.5", "from 1ms"},
        {"-I -1", "such as"},
        {"-I 0x10", "such as"},
        {"--wait=nan", "such as"},
        {"--timeout 1000001h", "to 1000000h"},
        {"-p 1,,2", "ids above 0"},
        {"-t 0", "ids above 0"},
        {"-p 2147483648", "ids above 0"},
        {"-x, -j", "-x and -j"},
        {"-a --family", "--family"},
        {"-e", "needs a value"},
        {"-e ", "empty"},
        {"--strict=1", "takes no value"},
        {"-Z", "'-Z'"},
        {"-M ipc --attach x", "cannot be combined with -M"},
        {"-M ipc --no-merge", "cannot be combined with --no-merge"},
        {"-M ipc --pinned -G a,b", "use --for-each-cgroup"},
        {"--topdown -G a -G b", "use --for-each-cgroup"},
        {"--metric-only -e cycles,instructions -G a -e branches", "use --for-each-cgroup"},
        {"--filter=x", "put it after -e"},
        {"--smi-cost", "'perf stat --smi-cost'"},
        {"record true", "'pmuctl run -- perf stat record ...'"},
        {"--all-user --all-kernel", "cannot be combined"},
        {"--table true", "add -r"},
        {"--per-thread -A", "only one"},
        {"--per-thread -G a", "cgroups"},
        {"-r 2", "give one"},
        {"-A --per-core", "only one"},
        {"--interval-count 2", "add -I"},
        {"--own-tasks true", "add -G"},
        {"--bogus", "'--bogus'"},
    };
    char line[256];

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cr_assert_eq(parse(cases[i][0]), -EINVAL, "%s", cases[i][0]);
        fflush(stderr);
        cr_assert_not_null(fgets(line, sizeof line, cr_get_redirected_stderr()));
        cr_assert(strstr(line, cases[i][1]), "%s: %s", cases[i][0], line);
    }
}

Test(cli_options, cgroups_imply_all_cpus_and_remember_the_events_before_them)
{
    cr_redirect_stderr();
    cr_assert_eq(parse("-e cs -G a -e faults -G , --family true"), 1);
    cr_assert_eq(asked.scope, PMUC_SYSTEM);
    cr_assert_eq(asked.flags, 0);
    cr_assert_eq(parsed.target.cgroups.count, 2);
    cr_assert_eq(parsed.target.cgroups.items[0].offset, strlen("cs"));
    cr_assert_eq(parsed.target.cgroups.items[1].offset, strlen("cs,faults"));
    cr_assert_eq(parse("--for-each-cgroup a --for-each-cgroup b true"), 1);
    cr_assert_eq(asked.scope, PMUC_SYSTEM);
    cr_assert_str_eq(parsed.target.each_cgroup, "a,b");

    cr_assert_eq(parse("-G a -e cs"), -EINVAL);
    cr_assert_eq(parse("-e cs -G a -p 1"), -EINVAL);
    cr_assert_eq(parse("-e cs -G a --for-each-cgroup b"), -EINVAL);
    cr_assert_eq(parse("--attach node --for-each-cgroup b"), -EINVAL);
}
