/* SPDX-License-Identifier: MIT */
/* pmuctl record, judged by what stock perf makes of its files. */
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

static const char *sampled_event(void)
{
    return machine_is_guest() ? "cycles" : "cpu-clock";
}

/* Returns a command that works for about `ms` milliseconds. */
static const char *workload(unsigned ms)
{
    return text("uneven %u %u", ms / 4, machine_is_guest() ? 120000 : 6000000);
}

static void record_needs(void)
{
    need_counting();
    need_perf();
    setenv("HOME", text("%s", getcwd((char[4096]){0}, 4096)), 1);
    broker_start_for_sampling("");
}

static const char *perf_says(const char *arguments)
{
    return process_run(0, text("perf %s", arguments)).out;
}

static const char *perf_profile(void)
{
    return perf_says("report --stdio --no-children -g none --sort comm,dso,symbol");
}

static double profile_percent(const char *profile, const char *symbol)
{
    const char *at = strstr(profile, symbol);

    cr_assert(at, "no %s in: %s", symbol, profile);
    while (at > profile && at[-1] != '\n')
        at--;
    return strtod(at, NULL);
}

static unsigned long count_of(const char *haystack, const char *needle)
{
    unsigned long count = 0;

    for (const char *at = haystack; (at = strchr(at, *needle)); at++)
        count += strncmp(at, needle, strlen(needle)) == 0;
    return count;
}

static unsigned long summary_samples(struct outcome record)
{
    assert_contains(record.err, " samples, 0 lost)");
    return strtoul(strstr(record.err, "perf.data (") + strlen("perf.data ("), NULL, 10);
}

/* The process has mapped its code when this returns, so only /proc can reveal the mappings. */
static pid_t spinner_start(void)
{
    const struct process spinner = process_start(workload(0));

    WAIT_UNTIL(access(spinner.out_path, F_OK) == 0 && *text_of_file(spinner.out_path),
               "the workload did not start");
    return spinner.pid;
}

static void spinner_await_work(pid_t pid)
{
    clockid_t clock;

    cr_assert_eq(clock_getcpuclockid(pid, &clock), 0);

    const unsigned long enough = clock_ms(clock) + 40;
    WAIT_UNTIL(clock_ms(clock) >= enough, "the workload does not run");
}

static void record_spinner(pid_t pid, const char *target)
{
    const struct blocked_command record =
        blocked_command_start(text("pmuctl record -e %s %s", sampled_event(), target));

    spinner_await_work(pid);
    process_kill(pid);
    cr_assert_gt(summary_samples(blocked_command_finish(record, 0)), 0);
}

SYSTEM_TEST(record, perf_shows_the_proportions_and_the_call_chains)
{
    record_needs();

    const struct outcome record = process_run(
        0, text("pmuctl record -g -c 200000 -e %s:u -- %s", sampled_event(), workload(400)));
    const char *profile = perf_profile();
    const double most = profile_percent(profile, "three_quarters");
    const double rest = profile_percent(profile, "one_quarter");

    cr_log_info("%.2f%% and %.2f%% of %lu samples", most, rest, summary_samples(record));
    cr_assert(fabs(most - 75) <= 3 && fabs(rest - 25) <= 3, "%s", profile);

    const char *script = perf_says("script -F comm,event,ip,sym");
    const unsigned long samples = summary_samples(record);
    cr_assert_eq(count_of(script, text("%s:u", sampled_event())), samples);
    cr_assert_gt(count_of(script, " one_round\n"), samples * 9 / 10);
    cr_assert_gt(count_of(script, " main\n"), samples * 9 / 10);
}

SYSTEM_TEST(record, a_file_is_private_names_its_events_and_spares_the_last)
{
    struct stat file;

    record_needs();
    text_to_file("perf.data", "earlier");
    process_run(3,
                text("pmuctl record -d -c 1 -e page-faults:u,minor-faults:uD -- sh -c '%s; exit 3'",
                     workload(4)));
    cr_assert_str_eq(text_of_file("perf.data.old"), "earlier");
    cr_assert_eq(stat("perf.data", &file), 0);
    cr_assert_eq(file.st_mode & 0777, 0600);

    const char *header = perf_says("report --header-only");
    assert_contains(header, "cmdline : pmuctl record -d");
    assert_contains(perf_says("report --header-only -I"), "# CPU 0: Core ID ");
    assert_contains(header, "name = minor-faults:uD");

    const char *script = perf_says("script --show-task-events -F comm,tid,event,addr");
    assert_contains(script, "page-faults:u:");
    assert_contains(script, "minor-faults:uD:");
    assert_contains(script, "PERF_RECORD_FORK");
    assert_contains(script, "PERF_RECORD_COMM exec: uneven");
    assert_contains(script, "PERF_RECORD_EXIT");
}

SYSTEM_TEST(record, a_running_process_has_symbols_and_ctrl_c_leaves_a_whole_file)
{
    record_needs();

    const pid_t pid = spinner_start();
    const struct process record =
        process_start(text("pmuctl record -e %s -p %d", sampled_event(), pid));

    WAIT_UNTIL(access("perf.data", F_OK) == 0, "record did not start");
    spinner_await_work(pid);
    kill(record.pid, SIGINT);

    const struct outcome outcome = process_finish(record);
    process_kill(pid);
    cr_assert_eq(outcome.status, 0, "%s", outcome.err);

    const char *script = perf_says("script -F comm,ip,sym");
    cr_assert_eq(count_of(script, "uneven"), summary_samples(outcome));
    assert_contains(script, "three_quarters");
}

SYSTEM_TEST(record, everything_includes_what_was_running_and_the_kernel)
{
    need_cpu_scope();
    record_needs();
    record_spinner(spinner_start(), "-a -g -N");

    const char *script = perf_says("script -F comm,ip,sym,dso");
    assert_contains(script, "three_quarters");
    /* A name comes just before its object, and an address without one is "[unknown]". */
    if (!strstr(process_run(0, "grep -m1 ' _stext$' /proc/kallsyms").out, "0000000000000000"))
        cr_assert_gt(count_of(script, " ([kernel.kallsyms])"),
                     count_of(script, "] ([kernel.kallsyms])"));
}

SYSTEM_TEST(record, a_cgroup_has_only_its_own_tasks)
{
    need_cgroups();
    record_needs();

    const pid_t inside = spinner_start();
    const pid_t outside = spinner_start();
    const char *cgroup = cgroup_make("job");

    cgroup_move_running("job", inside);
    record_spinner(inside, text("-G %s", cgroup));
    process_kill(outside);

    const char *script = perf_says("script -F pid,ip,sym");
    assert_contains(script, "three_quarters");
    /* A task's last samples may come after it is reaped, when it has no pid. */
    for (const char *line = script; *line; line = strchr(line, '\n') + 1) {
        const long pid = strtol(line, NULL, 10);

        cr_assert(pid == inside || pid == -1, "%.80s", line);
    }
}

SYSTEM_TEST(record, a_tracepoint_has_its_fields)
{
    need_tracepoints();
    record_needs();

    const struct outcome record =
        process_run(1, "pmuctl record -e syscalls:sys_enter_exit_group -- false");
    cr_assert_eq(summary_samples(record), 1);
    assert_contains(perf_says("script"), "syscalls:sys_enter_exit_group: error_code: 0x00000001");
}

/* Runs a script under `pmuctl record`. In it, `spin PATH` runs PATH until the cache has a copy. */
static struct outcome record_script(const char *flags, const char *wrapper, const char *script)
{
    text_to_file("job.sh", text("spin() {\n"
                                "    $1 0 1000 & pid=$!\n"
                                "    until ls .debug$PWD/$1/*/elf; do sleep 0.01; done\n"
                                "    nested 20 $pid; kill $pid; wait\n"
                                "}\n%s\n",
                                script));
    return process_run(
        0, text("pmuctl record -e %s:u %s -- %s sh job.sh", sampled_event(), flags, wrapper));
}

SYSTEM_TEST(record, a_binary_that_is_overwritten_during_and_after_keeps_its_names)
{
    record_needs();
    record_script(
        "", "", "cp $(command -v uneven) work; spin ./work; cp $(command -v nested) work; ./work");
    process_run(0, "sh -c 'cp \"$(command -v loop)\" work'");

    const char *script = perf_says("script -F comm,ip,sym");
    assert_contains(script, "three_quarters");
    assert_contains(script, "compare");
}

SYSTEM_TEST(record, a_container_that_has_gone_keeps_its_names)
{
    need_mount_namespace();
    record_needs();
    cr_assert_eq(mkdir("box", 0755), 0);
    record_script("", "unshare -mpf",
                  "mount -t tmpfs none box; cp $(command -v uneven) box/work; spin box/work");
    /* Outside the container, the same path is another program. */
    process_run(0, "sh -c 'cp \"$(command -v nested)\" box/work'");
    assert_contains(perf_says("script -F ip,sym"), "three_quarters");
}

SYSTEM_TEST(record, a_running_process_whose_binary_was_replaced_keeps_its_names)
{
    record_needs();
    process_run(0, "sh -c 'cp \"$(command -v nested)\" work'");

    const struct process spinner = process_start("./work 0");
    WAIT_UNTIL(access(spinner.out_path, F_OK) == 0 && *text_of_file(spinner.out_path),
               "the workload did not start");
    process_run(0, "sh -c 'rm work; cp \"$(command -v uneven)\" work'");
    record_spinner(spinner.pid, text("-p %d", spinner.pid));
    assert_contains(perf_says("script -F ip,sym"), "compare");
}

SYSTEM_TEST(record, flags_choose_the_build_ids_and_the_copies)
{
    const char *record = text("pmuctl record -e %s:u", sampled_event());

    record_needs();
    process_run(0, text("%s -B nested 10", record));
    assert_lacks(perf_says("script --show-mmap-events"), " <");
    process_run(0, text("%s -N nested 10", record));
    assert_contains(perf_says("buildid-list"), "/nested");
    cr_assert_neq(access(".debug/.build-id", F_OK), 0);

    /* A context switch is never in user mode, so nothing here has a sample. */
    process_run(0, "pmuctl record -e cs:u nested 1");
    assert_lacks(perf_says("buildid-list"), "/nested");
    process_run(0, "pmuctl record -e cs:u --buildid-all nested 1");
    assert_contains(perf_says("buildid-list"), "/nested");
    assert_contains(process_run(0, "find .debug -name vdso").out, ".debug/[vdso]/");

    setenv("HOME", "/dev/null", 1);
    assert_contains(process_run(0, text("%s nested 10", record)).err,
                    "cannot copy the sampled binaries to /dev/null/.debug");
}

SYSTEM_TEST(record, dwarf_stacks_of_code_without_frame_pointers_are_whole)
{
    record_needs();

    const unsigned long samples = summary_samples(
        process_run(0, text("pmuctl record --call-graph dwarf -c 1000000 -e %s:u nested 200",
                            sampled_event())));
    const unsigned long whole = count_of(perf_says("script --no-inline -F ip,sym"), " _start\n");

    cr_log_info("%lu of %lu stacks are whole", whole, samples);
    cr_assert(samples > 0 && whole * 100 >= samples * 95, "%lu of %lu", whole, samples);
}

SYSTEM_TEST(record, a_full_disk_is_an_error_and_leaves_a_readable_file)
{
    record_needs();

    const struct outcome record = process_run(
        125, text("sh -c 'ulimit -f 128; exec pmuctl record -g -c 100000 -e %s:u -- %s'",
                  sampled_event(), workload(300)));
    assert_contains(record.err, "cannot write to perf.data: File too large; it is readable");
    assert_contains(perf_profile(), "three_quarters");
    assert_contains(perf_says("report --header-only"), text("name = %s:u", sampled_event()));
    assert_contains(
        process_run(125, "pmuctl record -e cpu-clock -o /dev/full -- touch started").err,
        "No space left on device");
    cr_assert_neq(access("started", F_OK), 0);
}

SYSTEM_TEST(record, a_refusal_starts_nothing_and_spares_the_last_file)
{
    static const char *const cases[][2] = {
        {"-e no-such-event", "no-such-event"},
        {"-e cpu-clock -b", "core PMU"},
        {"-j any,sideways", "not 'sideways'"},
        {"-F 10 -c 10", "-F and -c"},
        {"-F 0", "-F/--freq takes max or"},
        {"--call-graph dwarf,65529", "at most 65528 bytes"},
        {"--call-graph sideways", "not 'sideways'"},
        {"-m 2G", "up to 1G"},
        {"--synth=some", "not 'some'"},
        {"-u no-such-user", "no user 'no-such-user'"},
        {"-u 0 -p 1", "-u cannot be combined"},
        {"-k boottime", "pmuctl run -- perf record -k boottime -- touch started"},
        {"--pinned -S", "pmuctl run [LEASE FLAGS] -- perf record ..."},
        {"-e cs_etm/@tmc_etr0/u", "pmuctl run -- perf record -e cs_etm/@tmc_etr0/u -- touch"},
        {"-e cpu-clock -o .", "not a regular file"},
        {"-e cpu-clock -o absent/file", "cannot create absent/file"},
    };

    need_counting();
    broker_start_for_sampling("");
    text_to_file("perf.data", "earlier");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_contains(
            process_run(125, text("pmuctl record %s -- touch started", cases[i][0])).err,
            cases[i][1]);
    cr_assert_neq(access("started", F_OK), 0);
    cr_assert_str_eq(text_of_file("perf.data"), "earlier");
}

SYSTEM_TEST(record, policy_lowers_the_default_rate_and_refuses_a_given_one)
{
    need_users();
    broker_start_with("[defaults]\nallow = sampling\nmax_sample_rate = 700\n", "");

    const char *record = text("%s pmuctl record -e cpu-clock -o /dev/null", as_user(ALICE));
    assert_contains(process_run(0, text("%s -- true", record)).err, "700 Hz instead of 4000");
    assert_contains(process_run(125, text("%s -F 701 -- true", record)).err, "max_sample_rate");
}

SYSTEM_TEST(record, a_user_without_the_rights_gets_a_tracepoint_without_its_fields)
{
    need_users();
    need_tracepoints();
    need_perf();
    cr_assert_eq(chmod(".", 0777), 0);
    broker_start_with("[defaults]\nallow = sampling, tracepoints, kernel\n", "");

    const char *record = text("%s pmuctl record -N -e sched:sched_process_exec", as_user(ALICE));
    assert_contains(process_run(125, text("%s -R true", record)).err, "may not see the fields");
    assert_contains(process_run(0, text("%s true", record)).err, "without their fields");

    const char *script = perf_says("script -f");
    assert_contains(script, "sched:sched_process_exec");
    assert_lacks(script, "filename=");
}

SYSTEM_TEST(record, at_paranoid_3_a_refusal_says_that_perf_needs_root)
{
    need_guest();
    assert_contains(process_run(125, text("%s pmuctl record -z true", as_user(ALICE))).err,
                    "is 3, so it needs root, who can run: pmuctl run -- perf record -z true");
}

SYSTEM_TEST(record, an_ordinary_user_gets_a_private_broker_and_a_default_event)
{
    need_counting();
    need_perf();
    if (access("/run/pmubroker", F_OK) == 0)
        harness_skip("a broker is installed here, so record starts no private one");
    if (strtol(text_of_file("/proc/sys/kernel/perf_event_paranoid"), NULL, 10) > 2 && !getuid())
        harness_skip("this kernel lets no ordinary user sample");
    unsetenv("PMUBROKER_SOCKET");
    setenv("HOME", ".", 1);
    cr_assert_eq(chmod(".", 0777), 0);
    broker_put_on_public_path();
    process_run(0, "sh -c 'cp \"$(command -v uneven)\" public/'");
    if (!getuid())
        need_users();

    const struct outcome record = process_run(
        0, text("%s pmuctl record -- %s", getuid() ? "" : as_user(ALICE), workload(60)));
    assert_contains(record.err, "private broker");

    const char *script = perf_says("script -f -F event,ip,sym");
    assert_contains(script, strstr(record.err, "cpu-clock instead") ? "cpu-clock" : "cycles");
    assert_contains(script, "three_quarters");

    process_run(0, text("%s pmuctl record -g -- %s", getuid() ? "" : as_user(ALICE), workload(60)));
    assert_contains(perf_says("script -f -F ip,sym"), "main");
}
