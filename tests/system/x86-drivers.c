/* SPDX-License-Identifier: MIT */
/* What particular x86 drivers do: uncore PMUs, modules, errata, and checks at each fork. */
#include "tests/support/x86.h"

#define L3 "amd_l3/event=4,umask=0xff/"
#define CGROUP2 "/sys/fs/cgroup"
#define TRACING "/sys/kernel/tracing"

SYSTEM_TEST(x86_drivers, uncore_event_counts_for_a_cpu_that_is_not_its_reader)
{
    need_x86(X86_AMD | X86_TWO_CPUS);
    broker_start();
    cr_assert_gt(x86_exact(x86_stat("-C 1 -e " L3 " known 10", 1), 0),
                 10000000 * x86_raw(4, 0xff).rate);
}

SYSTEM_TEST(x86_drivers, broker_in_a_cpuset_has_the_uncore_of_other_cpus)
{
    need_x86(X86_AMD | X86_TWO_CPUS);
    process_run(
        0,
        "sh -c 'cd " CGROUP2
        " && echo +cpuset >cgroup.subtree_control && mkdir -p away && echo 1 >away/cpuset.cpus'");
    broker_start_under("sh -c 'echo $$ >" CGROUP2 "/away/cgroup.procs && exec \"$@\"' -", "", "");
    cr_assert_geq(client_pool(client_connect(), "uncore").capacity, 4);
    cr_assert_gt(x86_exact(x86_stat("--pinned -a -e " L3 " known 10", 1), 0), 0);
    broker_stop();
    process_run(0, "rmdir " CGROUP2 "/away");
}

/* Counts the calls of a kernel function while a command runs. A flexible probe could miss some. */
static double calls_of(const char *function, const char *command)
{
    text_to_file(TRACING "/kprobe_events", text("p:test/call %s\n", function));

    const struct outcome perf = process_finish(
        process_start(text("perf stat -x, -a -e test:call:D -o calls -- %s", command)));

    text_to_file(TRACING "/kprobe_events", "");
    cr_assert_eq(perf.status, 0, "%s", perf.err);
    return strtod(strstr(text_of_file("calls"), "\n\n"), NULL);
}

SYSTEM_TEST(x86_drivers, questions_do_not_allocate_the_pebs_buffers_each_time)
{
    need_x86(X86_PEBS);
    machine_set_watchdog(false);
    broker_start();

    const double calls = calls_of("reserve_ds_buffers", "pmuctl stat -d true");

    cr_assert(calls >= 1 && calls <= 3, "%.0f allocations", calls);
}

SYSTEM_TEST(x86_drivers, task_pin_does_not_restart_flexible_uncore_events)
{
    need_x86(X86_AMD);
    broker_start();

    struct pmuc_lease *monitor =
        client_reserve(client_connect(), .events = L3, .scope = PMUC_SYSTEM);

    cr_assert_eq(calls_of("amd_uncore_del",
                          "pmuctl stat --pinned -e instructions sh -c 'sleep 0.01; sleep 0.01'"),
                 0);
    assert_status(client_read(monitor, 0), PMUC_EXACT);
    assert_ok(pmuc_release(monitor));
    cr_assert_gt(calls_of("amd_uncore_del", "pmuctl stat -a -e " L3 " true"), 0);
}

SYSTEM_TEST(x86_drivers, standing_lease_waits_for_a_driver_that_loads_late)
{
    need_x86(X86_INTEL);
    if (process_finish(
            process_start("sh -c 'insmod /lib/modules/intel-cstate.ko && rmmod intel_cstate'"))
            .status)
        harness_skip("this kernel has no C-state driver for this CPU");
    broker_start_with("[lease late]\nevents = cstate_core/c6-residency/\n", "");

    struct pmuc_conn *conn = client_connect();

    for (int round = 0; round < 2; round++) {
        assert_returns(
            client_ask(conn, .events = "cstate_core/c6-residency/", .scope = PMUC_SYSTEM), -ENOENT);
        process_run(0, "insmod /lib/modules/intel-cstate.ko");
        client_await_state(conn, "late", "active");
        x86_exact(x86_stat("-a -e cstate_core/c6-residency/ true", 1), 0);
        /* The module cannot leave while one of its events is open. */
        text_to_file("broker.conf", "");
        process_run(0, "pmuctl reload");
        WAIT_UNTIL(process_finish(process_start("rmmod intel_cstate")).status == 0, "it is in use");
        text_to_file("broker.conf", "[lease late]\nevents = cstate_core/c6-residency/\n");
        process_run(0, "pmuctl reload");
    }
}

static void assert_target_can_fork(const char *event)
{
    const struct outcome stat = process_finish(process_start(
        text("%s pmuctl stat -e %s sh -c 'known 1; known 1; echo forked'", as_user(ALICE), event)));

    cr_assert_eq(stat.status, 125, "%s", stat.err);
    assert_contains(stat.err, "would fail the fork");
    assert_contains(
        process_run(0,
                    text("%s pmuctl stat --no-inherit -e %s sh -c 'known 1; known 1; echo forked'",
                         as_user(ALICE), event))
            .out,
        "forked");
}

SYSTEM_TEST(x86_drivers, any_thread_event_is_not_inherited)
{
    need_x86(X86_ANY_THREAD);
    broker_start_with("[defaults]\nallow = own-tasks, raw, system, kernel\n", "");
    assert_target_can_fork("cpu/event=0x3c,any=1/");
}

#define IN_KERNEL "mem:0xffffffff81000000:w"

SYSTEM_TEST(x86_drivers, kernel_breakpoint_is_not_inherited)
{
    need_x86(0);
    broker_start_with(
        "[broker]\nkernel_breakpoints = yes\n[defaults]\nallow = own-tasks, raw, kernel\n", "");
    assert_target_can_fork(IN_KERNEL);
}

SYSTEM_TEST(x86_drivers, kernel_breakpoint_needs_its_setting)
{
    need_x86(0);
    broker_start();
    assert_refused(client_ask(client_connect(), .events = IN_KERNEL, .scope = PMUC_SYSTEM), -EACCES,
                   "kernel_breakpoints");
}

SYSTEM_TEST(x86_drivers, pin_survives_a_corrupting_event_on_the_sibling_thread)
{
    need_x86(X86_SMT_ERRATUM | X86_TWO_CPUS);
    if (*text_of_file("/sys/devices/system/cpu/smt/active") != '1')
        harness_skip("needs GUEST_THREADS=2");
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const unsigned free = client_pool(conn, "core").free;

    client_reserve(conn, .events = x86_lows(0, 1), .scope = PMUC_SYSTEM, .cpus = "1");

    struct pmuc_lease *pin =
        client_reserve(conn, .events = distinct_events(0, free), .mode = PMUC_PINNED);

    loop_run(10000000);
    assert_status(client_read(pin, free - 1), PMUC_EXACT);
    assert_refused(client_ask(conn, .events = distinct_events(10, 1), .mode = PMUC_PINNED), -EBUSY,
                   "erratum");
}

SYSTEM_TEST(x86_drivers, group_keeps_what_it_counted_before_its_cpu_went_offline)
{
    need_x86(X86_TWO_CPUS);
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = "{instructions,cycles}:u",
                                              .scope = PMUC_SYSTEM, .cpus = "1");

    puppet_do(job, "cpu 1");
    puppet_do(job, "loop 10000000");
    machine_set_online(1, false);
    client_await(lease, conn, PMUC_LOST);
    machine_set_online(1, true);
    assert_status(client_read(lease, 1), PMUC_PARTIAL);
    /* Linux 5.10 has no sibling's count to give, and the leader's must not pass for it. */
    if (strncmp(text_of_file("/proc/sys/kernel/osrelease"), "5.10.", 5) == 0) {
        cr_assert_eq(client_read(lease, 1).value, 0);
        return;
    }
    assert_near(client_read(lease, 0).value, 10000000, 0.01);
    assert_near(client_read(lease, 1).value, 80000000, 0.01);
}

/* Before Linux 5.13, a read between two steps of a child's exit has that child's count twice. */
SYSTEM_TEST(x86_drivers, children_that_exit_during_reads_are_counted_once)
{
    need_x86(X86_TWO_CPUS);
    broker_start();
    fifo_make("start");

    const struct process job =
        process_start("taskset 2 sh -c 'cat start; for i in $(seq 300); do known 1; done'");
    const int fifo = fifo_await("start");
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "instructions:u", .pid = job.pid);
    struct pmuc_count count;

    close(fifo);
    while (!strstr(text_of_file(text("/proc/%d/stat", job.pid)), ") Z "))
        for (int reads = 0; reads < 100; reads++)
            pmuc_read(lease, &count, 1);
    process_finish(job);
    assert_status(client_read(lease, 0), PMUC_EXACT);
    assert_near(client_read(lease, 0).value, 300000000, 0.05);
}
