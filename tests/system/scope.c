/* SPDX-License-Identifier: MIT */
/* Whose work a lease counts. */
#include <sched.h>

#include "tests/support/harness.h"

SYSTEM_TEST(scope, process_covers_existing_and_later_threads_each_once)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();

    for (int i = 0; i < 4; i++)
        puppet_do(job, "thread");

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = watchpoints(0, 1),
                                              .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do(job, "thread");
    puppet_do(job, "threads-hit 0 100");
    puppet_do(job, "hit 0 1");
    assert_exact(lease, 0, 501);
}

SYSTEM_TEST(scope, threads_that_exit_during_the_attach_are_no_error)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();

    for (int round = 0; round < 10; round++) {
        puppet_do(job, "fade 40");

        struct pmuc_lease *lease =
            client_reserve(conn, .events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = job.pid);

        puppet_do(job, "hit 0 10");
        assert_exact(lease, 0, 10);
        assert_ok(pmuc_release(lease));
    }
}

SYSTEM_TEST(scope, thread_covers_that_thread_alone)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    pid_t worker = (pid_t)puppet_do(job, "thread");
    struct pmuc_lease *of_worker =
        client_reserve(conn, .events = watchpoints(0, 1), .scope = PMUC_THREAD, .pid = worker);
    struct pmuc_lease *of_main =
        client_reserve(conn, .events = watchpoints(0, 1), .scope = PMUC_THREAD, .pid = job.pid);

    puppet_do(job, "thread");
    puppet_do(job, "threads-hit 0 100");
    puppet_do(job, "child-hit 0 20");
    puppet_do(job, "hit 0 3");
    assert_exact(of_worker, 0, 100);
    assert_exact(of_main, 0, 3);
}

SYSTEM_TEST(scope, flags_decide_whether_children_count)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *without =
        client_reserve(conn, .events = watchpoints(0, 1), .pid = job.pid, .flags = PMUC_NO_INHERIT);
    struct pmuc_lease *with = client_reserve(conn, .events = watchpoints(0, 1), .pid = job.pid,
                                             .scope = PMUC_THREAD, .flags = PMUC_INHERIT);

    puppet_do(job, "child-hit 0 20");
    puppet_do(job, "hit 0 3");
    assert_exact(without, 0, 3);
    assert_exact(with, 0, 23);
}

SYSTEM_TEST(scope, zeroed_request_counts_the_caller)
{
    need_watchpoints();
    broker_start();

    static volatile uint32_t word;
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = text("mem:%#" PRIxPTR ":w", (uintptr_t)&word));

    for (uint32_t i = 0; i < 25; i++)
        word = i;
    assert_exact(lease, 0, 25);
}

SYSTEM_TEST(scope, cpu_covers_every_process_on_its_cpus)
{
    cpu_set_t allowed;
    int cpus[2], count = 0;

    need_watchpoints();
    need_cpu_scope();
    assert_ok(sched_getaffinity(0, sizeof allowed, &allowed));
    for (int cpu = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[count++] = cpu;
    cr_assert_gt(count, 0);
    broker_start();

    /* The last slot, which no other test on this machine writes. */
    struct puppet jobs[] = {puppet_start(), puppet_start()};
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = watchpoints(SLOTS - 1, 1), .mode = PMUC_PINNED,
                       .scope = PMUC_SYSTEM, .cpus = text("%d", cpus[0]), .flags = PMUC_PER_CPU);

    for (int i = 0; i < count; i++) {
        for (int job = 0; job < 2; job++) {
            puppet_do(jobs[job], text("cpu %d", cpus[i]));
            puppet_do(jobs[job], text("hit %d 50", SLOTS - 1));
        }
    }
    cr_assert_eq(pmuc_lease_rows(lease), 1);
    cr_assert_eq(client_read(lease, 0).cpu, cpus[0]);
    assert_exact(lease, 0, 100);
}

SYSTEM_TEST(scope, tracepoint_counts_the_targets_calls)
{
    need_tracepoints();
    broker_start();

    struct puppet job = puppet_start(), bystander = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "syscalls:sys_enter_getppid", .pid = job.pid);

    puppet_do(job, "getppid 123");
    puppet_do(bystander, "getppid 5");
    assert_exact(lease, 0, 123);
}
