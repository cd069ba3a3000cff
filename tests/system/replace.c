/* SPDX-License-Identifier: MIT */
/* pmuc_set_events() and pmuc_tie() on the real kernel. */
#include <sys/syscall.h>

#include "tests/support/harness.h"

static int pidfd_for(pid_t pid)
{
    const int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);

    cr_assert_geq(pidfd, 0);
    return pidfd;
}

SYSTEM_TEST(replace, a_pin_grows_and_a_refusal_keeps_its_counts)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "task-clock", .mode = PMUC_PINNED,
                       .scope = PMUC_THREAD, .pid = job.pid, .flags = PMUC_INHERIT);

    for (unsigned n = 1; n <= 4; n++) {
        assert_ok(pmuc_set_events(lease, watchpoints(0, n)));
        cr_assert_eq(pmuc_lease_rows(lease), n);
        puppet_do(job, "hit 0 7");
        puppet_do(job, "child-hit 0 30");
        assert_exact(lease, 0, 37);
    }
    assert_refused(pmuc_set_events(lease, watchpoints(0, 5)), -EBUSY, "5 wanted");
    assert_refused(pmuc_set_events(lease, "no-such-event"), -ENOENT, "no-such-event");
    puppet_do(job, "hit 0 100");
    assert_exact(lease, 0, 137);

    assert_ok(pmuc_set_events(lease, watchpoints(4, 4)));
    assert_contains(client_read(lease, 0).name, watchpoints(4, 1));
    puppet_do(job, "idlers 1");
    assert_refused(pmuc_set_events(lease, "task-clock"), -ESTALE, "started a task");
    puppet_do(job, "hit 7 9");
    assert_exact(lease, 3, 9);
    puppet_finish(job);
    assert_refused(pmuc_set_events(lease, "task-clock"), -ESRCH, "has ended");
}

SYSTEM_TEST(replace, new_events_wait_for_the_exec)
{
    int go[2], started[2];
    char byte;

    need_counting();
    broker_start();
    cr_assert(pipe(go) == 0 && pipe(started) == 0);

    const pid_t child = process_fork();

    if (child == 0) {
        if (read(go[0], &byte, 1) == 1 && dup2(go[0], 0) == 0 && dup2(started[1], 1) == 1)
            execlp("cat", "cat", NULL);
        _exit(1);
    }
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "task-clock", .scope = PMUC_THREAD, .pid = child,
                       .flags = PMUC_INHERIT | PMUC_ON_EXEC);

    assert_ok(pmuc_set_events(lease, "{faults,faults},task-clock"));
    assert_exact(lease, 2, 0);
    cr_assert(write(go[1], "xy", 2) == 2 && read(started[0], &byte, 1) == 1);
    assert_refused(pmuc_set_events(lease, "faults"), -ESTALE, "exec");
    process_kill(child);
    cr_assert_gt(client_read(lease, 0).value, 0);
    assert_exact(lease, 1, client_read(lease, 0).value);
}

SYSTEM_TEST(replace, a_running_thread_gets_new_events_without_a_gap)
{
    need_counting();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "faults", .scope = PMUC_THREAD, .pid = job.pid,
                       .flags = PMUC_INHERIT);

    puppet_tell(job, "loop 1000000000000");
    WAIT_UNTIL(client_read(lease, 0).enabled_ns > 1000000, "the target does not run");
    assert_ok(pmuc_set_events(lease, "faults,task-clock"));
    process_kill(job.pid);
    assert_status(client_read(lease, 1), PMUC_EXACT);
}

SYSTEM_TEST(replace, tracepoints_join_by_name_and_by_id)
{
    need_tracepoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = client_reserve(conn, .events = "faults", .scope = PMUC_THREAD,
                                              .pid = job.pid, .flags = PMUC_EVERY_EVENT);
    struct pmuc_snapshot *snapshot;
    struct pmuc_encoding named;

    assert_ok(pmuc_encode(conn, "syscalls:sys_enter_getppid", &snapshot));
    assert_returns(pmuc_snapshot_encoding(snapshot, 0, &named), 1);
    assert_ok(pmuc_set_events(lease, named.text));
    assert_ok(pmuc_set_events(
        lease, text("%s,tracepoint/config=%" PRIu64 "/ukhGH", named.text, named.config)));
    pmuc_snapshot_free(snapshot);
    assert_refused(pmuc_set_events(lease, "tracepoint/config=65000/"), -EINVAL,
                   "cannot be counted");
    puppet_do(job, "getppid 25");
    assert_exact(lease, 0, 25);
    assert_exact(lease, 1, 25);
    assert_lacks(broker_log(), "refused");
    puppet_finish(job);
}

SYSTEM_TEST(replace, a_target_that_has_become_private_gets_no_new_events)
{
    need_users();
    broker_start();

    struct puppet job = puppet_start_under(as_user(ALICE));
    struct pmuc_lease *lease = client_reserve(client_connect_as(ALICE), .events = "faults",
                                              .scope = PMUC_THREAD, .pid = job.pid);

    assert_ok(pmuc_set_events(lease, "task-clock"));
    puppet_do(job, "dumpable 0");
    assert_refused(pmuc_set_events(lease, "faults"), -EACCES, "not dumpable");
    assert_contains(client_read(lease, 0).name, "task-clock");
    puppet_finish(job);
}

SYSTEM_TEST(tie, counters_are_free_once_the_process_has_exited)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start(), tool = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        client_reserve(conn, .events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = job.pid);
    const int pidfd = pidfd_for(tool.pid);

    assert_refused(pmuc_tie(lease, tool.fd), -EINVAL, "not a pidfd");
    assert_ok(pmuc_tie(lease, pidfd));
    puppet_do(job, "hit 0 5");
    puppet_finish(tool);

    struct pmuc_lease *next =
        client_reserve(conn, .events = watchpoints(4, 4), .mode = PMUC_PINNED, .pid = job.pid);

    client_await(lease, conn, PMUC_ENDED);
    puppet_do(job, "hit 0 100");
    assert_exact(lease, 0, 5);
    assert_ok(pmuc_tie(next, pidfd));
    cr_assert_eq(client_leases(conn), 0);
    close(pidfd);
    puppet_finish(job);
}
