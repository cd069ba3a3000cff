/* SPDX-License-Identifier: MIT */
/*
 * Command lines of `perf record` from guides, scripts and perf's own tests. Each must give a file
 * in which perf finds what the line asks for, or be refused with a command that works.
 */
#include <stdlib.h>

#include "tests/support/harness.h"

/* In `arguments`, $PID spins in the cgroup $CGROUP, and $WAIT ends when it has run for a while. */
struct record_case {
    const char *arguments;
    const char *check; /* a shell command that must succeed afterwards */
};

#define SAYS(command, pattern) "perf " command " | grep -q -e '" pattern "'"
#define COUNTS(n, pattern) "test $(perf script | grep -c -e '" pattern "') = " #n
#define HAS(event) SAYS("script -G -F event", event)
#define IN_WORK SAYS("script -G -F ip,sym", " compare")
#define CHAINS SAYS("evlist -v", "CALLCHAIN") " && " IN_WORK
#define UNWINDS SAYS("script -F ip,sym", " descend")
#define AND " && "

static const struct record_case on_tasks[] = {
    {"-F 99 ./work 100", IN_WORK},
    {"-F 99 -p $PID $WAIT", IN_WORK},
    {"-F 99 -p $PID -g -- $WAIT", CHAINS},
    {"-F 9999 --call-graph=fp ./work", CHAINS},
    {"-g ./work", CHAINS},
    {"-e cpu-clock -F 499 ./work", HAS("cpu-clock") AND SAYS("evlist -F", "sample_freq=499")},
    {"-e cpu-clock:u ./work", HAS("cpu-clock:u")},
    {"-e page-faults -d ./work", SAYS("script -F event,addr", "page-faults.* [0-9a-f]\\{6\\}")},
    {"-o /dev/null --quiet ./work", "test ! -e perf.data"},
    {"-e task-clock:u -o perf.data ./work", HAS("task-clock:u")},
    {"-e cpu-clock -F 499 -g ./work", SAYS("script -G -F ip,srcline", "nested.c:[1-9]")},
    {"-e cpu-clock -F 499 -g ./work", "perf inject -b -i perf.data -o with-ids" AND SAYS(
                                          "buildid-list -i with-ids", "^[0-9a-f].*/work")},
    {"-e cpu-clock -g ./work", SAYS("buildid-list", "^[0-9a-f]\\{40\\} .*/work")},
    {"-e cpu-clock -g ./work", "perf archive && tar tf perf.data.tar.bz2 | grep -q '/work/.*/elf'"},
    {"-e cpu-clock -g ./work", "perf data convert --to-json out.json && grep -q compare out.json"},
    {"-k mono ./work", SAYS("report --header-only", "clockid: monotonic") AND IN_WORK},
    {"-m 128 -g ./work", CHAINS},
    {"-s ./work", IN_WORK},
    {"--sample-cpu --switch-events ./work 2 $PID",
     SAYS("script --show-switch-events", "PERF_RECORD_SWITCH OUT")},
    {"--per-thread ./work", IN_WORK},
    {"-F 999 -g --call-graph dwarf ./work", UNWINDS},
    {"--call-graph dwarf ./work", UNWINDS},
    {"--call-graph dwarf,16384 -e cpu-clock -F 997 ./work",
     UNWINDS AND SAYS("evlist -v", "sample_stack_user: 16384")},
    {"-e task-clock:u -o - ./work >pipe.data",
     "cat pipe.data | " SAYS("report -i - --stdio", "work .* compare")},
    {"-e cpu-clock/period=100000/u,task-clock/call-graph=dwarf/u ./work",
     UNWINDS AND SAYS("evlist -F", "sample_period=100000")},
    {"-e '{cpu-clock,page-faults}' ./work", SAYS("evlist -g", "{cpu-clock.*,page-faults.*}")},
    {"--all-user -e cpu-clock ./work", SAYS("evlist -v", "exclude_kernel: 1") AND IN_WORK},
    {"-D -1 --control fifo:ctl,ack sh -c './work; echo enable >ctl; head -c 4 ack; uneven 5 "
     "6000000; "
     "echo stop >ctl; exec sleep 100'",
     SAYS("script -F ip,sym", "three_quarters") AND "! " IN_WORK},
    {"-D 1 -F max --user-callchains -g ./work 100", CHAINS},
};

static const struct record_case on_cpus[] = {
    {"-F 99 -ag -- ./work 100", CHAINS},
    {"-F 99 -e cpu-clock -ag -- $WAIT", CHAINS},
    {"-F 99 -a -g -- $WAIT", CHAINS},
    {"-e context-switches -a sleep 0.02", HAS("context-switches")},
    {"-e context-switches -c 1 -a sleep 0.02", HAS("context-switches")},
    {"-e context-switches -ag -T sleep 0.02", SAYS("script -G -F time,event", "[1-9].*: context")},
    {"-e minor-faults -c 1 -ag ./work", HAS("minor-faults")},
    {"-e page-faults -ag ./work", HAS("page-faults")},
    {"-u root ./work", IN_WORK},
    {"-u 64999 ./work", "! " IN_WORK},
    {"-aB --synth=no ./work",
     IN_WORK AND "! " SAYS("script --show-mmap-events", " 0.000000: PERF_RECORD_MMAP2 [1-9]")},
    {"-aB --synth=cgroup --all-cgroups $WAIT", "perf report --stdio -s cgroup | grep -q /foo"},
    {"-BN --no-bpf-event -C 0 true", "perf evlist"},
};

static const struct record_case on_tracepoints[] = {
    {"-e 'syscalls:sys_enter_getp*' -ag ./work", HAS("sys_enter_getppid")},
    {"-e syscalls:sys_enter_getppid -aR ./work", COUNTS(3, "^ *work .*sys_enter_getppid")},
    {"-e syscalls:sys_enter_write --filter 'fd == 2' echo hi", COUNTS(0, "sys_enter_write")},
    {"-e syscalls:sys_enter_write --filter 'fd == 1' echo hi",
     COUNTS(1, "sys_enter_write: .*fd[:= 0x]*1[, ]")},
    {"-e sched:sched_switch -a sleep 0.02", SAYS("script", "prev_comm=sleep .* next_comm=")},
    {"-e sched:sched_process_exec -a ./work", SAYS("script", "filename=./work")},
    {"-e sched:sched_process_exec -o - ./work >pipe.data",
     "cat pipe.data | " SAYS("script -i -", "filename=./work")},
    /* `perf sched record` passes these flags. */
    {"-a -R -m 1024 -c 1 -e sched:sched_switch -e sched:sched_stat_runtime -e "
     "sched:sched_process_fork -e sched:sched_wakeup_new -e sched:sched_migrate_task -e "
     "sched:sched_waking $WAIT",
     SAYS("sched latency", "^ *work:.*| *[0-9.]*[1-9][0-9.]* ms")},
};

static const struct record_case on_counters[] = {
    {"-e cycles -g -o perf.data ./work", CHAINS},
    {"-e cycles,instructions ./work", HAS("instructions")},
    {"-e cycles -e instructions -c 100000 ./work", HAS("instructions")},
    {"-e instructions -c 1000000 ./work", SAYS("script -F period,event", " 1000000 instructions")},
    {"-e cycles:k -a -- sleep 0.02", HAS("cycles:k")},
    {"-e cycles:u -a -- ./work", IN_WORK},
    {"-p $PID -g -e cycles -e cs $WAIT", CHAINS},
    {"-e cycles:pp ./work", HAS("cycles:pp")},
    {"-e cycles:P ./work", SAYS("evlist -v", "precise_ip: [1-3]")},
    {"-e cycles -G $CGROUP -a $WAIT", IN_WORK},
    {"-e '{cycles,instructions}' ./work", SAYS("evlist -g", "{cycles,instructions}")},
    {"-e '{cycles,instructions}:S' -c 2000000 ./work",
     "perf script -F event >events && n=$(grep -c cycles events) && test $n -gt 9 && test $n = "
     "$(grep -c instructions events)"},
    {"-e cycles/period=100000/u ./work", SAYS("script -F period,event", " 100000 cycles")},
    {"-e cycles/call-graph=fp/ ./work", CHAINS},
    {"./work", "perf script -F comm >names && grep -q work names && ! grep -q : names"},
};

static struct outcome shell_run(const char *script)
{
    text_to_file("case.sh", script);
    return process_finish(process_start("sh case.sh"));
}

static void cases_prepare(void)
{
    need_counting();
    need_perf();
    setenv("HOME", text("%s", getcwd((char[4096]){0}, 4096)), 1);
    broker_start_for_sampling("");
    process_run(0, "sh -c 'cp \"$(command -v nested)\" work'");
}

static pid_t spinner_start(const char *arguments)
{
    const struct process spinner = process_start("./work 0");

    WAIT_UNTIL(access(spinner.out_path, F_OK) == 0 && *text_of_file(spinner.out_path),
               "the workload did not start");
    if (strstr(arguments, "$CGROUP") || strstr(arguments, "cgroups"))
        cgroup_move_running("foo", spinner.pid);
    setenv("PID", text("%d", spinner.pid), 1);
    setenv("WAIT", text("./work 50 %d", spinner.pid), 1);
    return spinner.pid;
}

#define cases_run(cases) cases_run_counted(cases, sizeof(cases) / sizeof *(cases))
static void cases_run_counted(const struct record_case *cases, size_t count)
{
    for (const struct record_case *one = cases; one < cases + count; one++) {
        const pid_t spinner = strchr(one->arguments, '$') ? spinner_start(one->arguments) : 0;

        unlink("perf.data");

        const struct outcome record = shell_run(text("exec pmuctl record %s", one->arguments));
        if (spinner)
            process_kill(spinner);

        const struct outcome check = shell_run(one->check);
        cr_expect(record.status == 0 && check.status == 0, "record %s\n%s%s\n%s", one->arguments,
                  record.err, one->check, check.err);
    }
}

/* A guest is slow to run perf, so it runs only the lines that need it. */
static void need_host(void)
{
    if (machine_is_guest())
        harness_skip("the host runs these lines");
}

/* On a host, the lines for whole CPUs would copy the binaries of everything that runs there. */
static void guest_prepare(void)
{
    need_guest();
    if (machine_is_quick())
        harness_skip("only the whole suite has the time for these lines");
    need_cgroups();
    setenv("CGROUP", cgroup_make("foo"), 1);
    cases_prepare();
}

SYSTEM_TEST(record_cases, on_tasks)
{
    need_host();
    cases_prepare();
    process_run(0, "mkfifo ctl ack");
    cases_run(on_tasks);
}

SYSTEM_TEST(record_cases, on_cpus)
{
    guest_prepare();
    cases_run(on_cpus);
}

SYSTEM_TEST(record_cases, on_tracepoints)
{
    guest_prepare();
    cases_run(on_tracepoints);
}

SYSTEM_TEST(record_cases, on_counters)
{
    guest_prepare();
    cases_run(on_counters);
}

SYSTEM_TEST(record_cases, the_advice_of_a_refusal_works)
{
    static const char *const lines[][2] = {
        {"-z -g ./work", "-z/--compression-level"},
        {"-e 'cpu-clock,cs/name=\"a\"/' --threads=package ./work", "--threads"},
    };

    need_host();
    need_root();
    cases_prepare();
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        const struct outcome refusal = shell_run(text("pmuctl record %s", lines[i][0]));

        cr_assert_eq(refusal.status, 125);
        assert_contains(refusal.err, lines[i][1]);
        assert_contains(refusal.err, "pmuctl run -- perf record -");

        const struct outcome advice =
            shell_run(text("rm -rf perf.data; %s" IN_WORK, strstr(refusal.err, "pmuctl run -- ")));
        cr_assert_eq(advice.status, 0, "%s", advice.err);
    }
}
