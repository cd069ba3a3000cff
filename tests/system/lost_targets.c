/* SPDX-License-Identifier: MIT */
/* Targets that the kernel stops counting at a setuid exec, or that end before their lease. */
#include "tests/support/harness.h"

static const char *status_of(const char *command)
{
    const struct outcome stat = process_run(0, text("pmuctl stat -j -e task-clock -- %s", command));

    return report_string(json_array_get(report_rows(stat.err, 1), 0), "status");
}

SYSTEM_TEST(lost_targets, setuid_exec_anywhere_in_the_family_is_partial)
{
    setuid_loop_make();
    broker_start();
    cr_assert_str_eq(status_of("sh -c 'loop 2; loop 2'"), "exact");
    cr_assert_str_eq(status_of("./setuid-loop 2"), "partial");
    cr_assert_str_eq(status_of("sh -c 'exec ./setuid-loop 2'"), "partial");
    cr_assert_str_eq(status_of("sh -c './setuid-loop 2; loop 2'"), "partial");
}

/* There are more forks and exits than a ring holds, and only the ring can wake the broker. */
SYSTEM_TEST(lost_targets, setuid_exec_after_many_forks_is_partial)
{
    setuid_loop_make();
    if (machine_is_guest())
        harness_skip("so many forks take too long in the guest");
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "task-clock");
    const struct puppet forker = puppet_start();

    puppet_do(forker, "cpu 0");
    for (int batch = 0; batch < 15; batch++) {
        for (int i = 0; i < 100; i++)
            puppet_do(forker, "child-hit 0 0");
        process_await_sleep(broker_pid());
    }
    process_run(0, "taskset 1 ./setuid-loop 2");
    cr_assert_eq(client_read(lease, 0).status, PMUC_PARTIAL);
}

SYSTEM_TEST(lost_targets, every_interval_is_partial_while_a_detached_task_lives)
{
    setuid_loop_make();
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "task-clock");
    const struct process detached = process_start("./setuid-loop 1000000000000");

    WAIT_UNTIL(client_read(lease, 0).status == PMUC_PARTIAL, "the setuid exec was not noticed");
    assert_ok(pmuc_reset(lease));
    cr_assert_eq(client_read(lease, 0).status, PMUC_PARTIAL);
    process_kill(detached.pid);
    assert_ok(pmuc_reset(lease));
    cr_assert_eq(client_read(lease, 0).status, PMUC_EXACT);
}

SYSTEM_TEST(lost_targets, queued_request_ends_with_its_target)
{
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();

    client_reserve(conn, .events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = job.pid);
    const struct process waiter =
        process_start(text("pmuctl stat --pinned --wait -e %s -p %d", watchpoints(4, 1), job.pid));
    WAIT_UNTIL(client_leases(conn) == 2, "the request was not queued");
    puppet_finish(job);
    cr_assert_eq(client_leases(conn), 0);
    assert_contains(process_finish(waiter).err, "has already exited");
}

SYSTEM_TEST(lost_targets, system_lease_cannot_outlive_its_owner_for_ever)
{
    need_cpu_scope();
    broker_start();
    assert_returns(
        client_ask(client_connect(), .events = "cs", .scope = PMUC_SYSTEM, .lifetime = PMUC_FAMILY),
        -EINVAL);
    assert_contains(pmuc_last_error(), "time limit");
}
