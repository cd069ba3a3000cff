/* SPDX-License-Identifier: MIT */
/* Leases that use the same counters: equal CPU-wide groups, and tasks that never run together. */
#include <sys/prctl.h>

#include "tests/support/harness.h"

#define LOOP 20000000
#define PAIR "cycles,instructions"

static void assert_pair_counts(struct pmuc_lease *lease, double instructions)
{
    assert_status(client_read(lease, 0), PMUC_EXACT);
    assert_status(client_read(lease, 1), PMUC_EXACT);
    cr_assert_geq(client_read(lease, 1).value, instructions);
}

SYSTEM_TEST(sharing, ten_cpu_wide_clients_are_exact_on_two_counters)
{
    struct pmuc_lease *leases[10];
    int descriptors = 0;

    need_core_pmu();
    need_cpu_scope();
    broker_start();
    for (size_t i = 0; i < 10; i++) {
        leases[i] = client_reserve(client_connect(), .events = PAIR, .scope = PMUC_SYSTEM);
        if (i == 0)
            descriptors = broker_descriptors("[perf_event]");
    }
    /* A worker thread may still be closing the broker's warm-up event. */
    WAIT_UNTIL(broker_descriptors("[perf_event]") <= descriptors,
               "later clients opened events of their own");
    cr_assert_eq(client_pool(client_connect(), "core").flexible, 2);
    loop_run(LOOP);
    for (size_t i = 0; i < 10; i++)
        assert_pair_counts(leases[i], LOOP);
}

/* Each lease sees just the writes of its own lifetime, whichever of the two leaves first. */
static void share_watchpoints(enum pmuc_mode first_mode, enum pmuc_mode second_mode)
{
    need_watchpoints();
    need_cpu_scope();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_request request =
        PMUC_REQUEST(.events = watchpoints(40, 4), .scope = PMUC_SYSTEM, .mode = first_mode);
    struct pmuc_lease *first = client_reserve_request(client_connect(), &request);

    puppet_do(job, "hit 43 100");
    request.mode = second_mode;

    struct pmuc_lease *second = client_reserve_request(client_connect(), &request);

    puppet_do(job, "hit 43 20");
    assert_exact(first, 3, 120);
    assert_exact(second, 3, 20);
    assert_ok(pmuc_release(first));
    puppet_do(job, "hit 43 3");
    assert_exact(second, 3, 23);
}

SYSTEM_TEST(sharing, pin_joins_flexible_watchpoints)
{
    share_watchpoints(PMUC_FLEXIBLE, PMUC_PINNED);
}

SYSTEM_TEST(sharing, flexible_lease_joins_pinned_watchpoints)
{
    share_watchpoints(PMUC_PINNED, PMUC_FLEXIBLE);
}

/* The group fills the PMU, so there is no room for a second copy. */
static void share_core(enum pmuc_mode first_mode, enum pmuc_mode second_mode, bool is_full)
{
    need_guest();
    broker_start();

    struct pmuc_request request =
        PMUC_REQUEST(.events = text("{" GENERAL_INSTRUCTIONS ",%s}",
                                    distinct_events(0, is_full ? COUNTERS - 1 : 1)),
                     .scope = PMUC_SYSTEM, .mode = first_mode);
    struct pmuc_lease *first = client_reserve_request(client_connect(), &request);

    loop_run(LOOP);
    request.mode = second_mode;

    struct pmuc_lease *second = client_reserve_request(client_connect(), &request);

    loop_run(LOOP);
    assert_status(client_read(first, 0), PMUC_EXACT);
    assert_near(client_read(first, 0).value, 2 * LOOP, 0.05);
    assert_ok(pmuc_release(first));
    loop_run(LOOP);
    assert_status(client_read(second, 0), PMUC_EXACT);
    assert_near(client_read(second, 0).value, 2 * LOOP, 0.05);
}

SYSTEM_TEST(sharing, pin_joins_a_flexible_group)
{
    share_core(PMUC_FLEXIBLE, PMUC_PINNED, false);
}

SYSTEM_TEST(sharing, pin_joins_a_flexible_group_that_fills_the_pmu)
{
    share_core(PMUC_FLEXIBLE, PMUC_PINNED, true);
}

SYSTEM_TEST(sharing, flexible_lease_joins_a_pinned_group_that_fills_the_pmu)
{
    share_core(PMUC_PINNED, PMUC_FLEXIBLE, true);
}

static const char *every_counter(void)
{
    return text(GENERAL_INSTRUCTIONS ",%s", distinct_events(0, COUNTERS - 1));
}

enum {
    CROWD = 64,
    CROWD_LOOP = 2000000,
};

/* Tells `ready` of its grant, and works once `go` is closed. Gives an exit status. */
static int crowd_member_run(const char *events, int ready, int go)
{
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    struct pmuc_count counts[32];
    char byte;

    if (pmuc_connect(NULL, &conn) < 0 ||
        pmuc_reserve(conn, &PMUC_REQUEST(.events = events, .mode = PMUC_PINNED), &lease) < 0 ||
        write(ready, "", 1) != 1 || close(ready) < 0 || read(go, &byte, 1) != 0)
        return 1;
    loop_run(CROWD_LOOP);
    if (pmuc_read(lease, counts, pmuc_lease_rows(lease)) < 0)
        return 2;
    for (size_t row = 0; row < pmuc_lease_rows(lease); row++)
        if (counts[row].status != PMUC_EXACT)
            return 3;
    return counts[0].value >= CROWD_LOOP && counts[0].value < CROWD_LOOP + CROWD_LOOP / 50 ? 0 : 4;
}

SYSTEM_TEST(sharing, processes_of_sixty_four_users_each_pin_every_counter)
{
    pid_t crowd[CROWD];
    int ready[2], go[2];
    size_t granted = 0;

    need_guest();
    broker_start_with("[defaults]\nallow = own-tasks, raw\n", "");
    cr_assert(pipe(ready) == 0 && pipe(go) == 0);

    const char *events = every_counter();

    for (size_t i = 0; i < CROWD; i++) {
        crowd[i] = process_fork();
        if (crowd[i] == 0) {
            close(go[1]);
            /* Changing ids clears the dumpable flag, which this user's own programs would have. */
            if (setgid(2000 + i) < 0 || setuid(2000 + i) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0)
                _exit(5);
            _exit(crowd_member_run(events, ready[1], go[0]));
        }
    }
    close(ready[1]);
    for (char byte; read(ready[0], &byte, 1) == 1;)
        granted++;
    cr_assert_eq(granted, CROWD, "%zu were granted", granted);
    cr_assert_eq(client_leases(client_connect()), CROWD);
    close(go[1]);
    for (size_t i = 0; i < CROWD; i++)
        assert_returns(process_reap(crowd[i]), 0);
}

SYSTEM_TEST(sharing, nested_pin_gets_only_what_its_ancestor_leaves)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *outer =
        client_reserve(conn, .events = distinct_events(10, COUNTERS - 2), .mode = PMUC_PINNED);
    struct puppet job = puppet_start();

    assert_returns(
        client_ask(conn, .events = distinct_events(0, 3), .mode = PMUC_PINNED, .pid = job.pid),
        -EBUSY);
    assert_contains(pmuc_last_error(), "3 wanted, 2 free");

    struct pmuc_lease *inner =
        client_reserve(conn, .events = distinct_events(0, 2), .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do(job, text("loop %d", LOOP));
    assert_status(client_read(outer, COUNTERS - 3), PMUC_EXACT);
    assert_status(client_read(inner, 1), PMUC_EXACT);
}

SYSTEM_TEST(sharing, pin_on_a_double_forked_orphan_gets_only_what_its_ancestor_leaves)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct puppet job = puppet_start();
    struct pmuc_lease *older = client_reserve(conn, .events = every_counter(), .mode = PMUC_PINNED,
                                              .pid = job.pid, .lifetime = PMUC_FAMILY);
    pid_t orphan = (pid_t)puppet_do(job, "daemon");

    cr_assert_eq(process_reap(job.pid), 0);
    assert_refused(
        client_ask(conn, .events = GENERAL_INSTRUCTIONS, .mode = PMUC_PINNED, .pid = orphan),
        -EBUSY, "0 free");
    puppet_do(job, text("loop %d", LOOP));
    assert_status(client_read(older, 0), PMUC_EXACT);
    assert_near(client_read(older, 0).value, LOOP, 0.01);
}

SYSTEM_TEST(sharing, sleeping_task_that_pins_every_counter_does_not_blind_a_monitor)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct puppet job = puppet_start();
    struct pmuc_lease *pin =
        client_reserve(conn, .events = every_counter(), .mode = PMUC_PINNED, .pid = job.pid);
    struct pmuc_lease *monitor =
        client_reserve(conn, .events = GENERAL_INSTRUCTIONS, .scope = PMUC_SYSTEM);

    loop_run(LOOP);

    struct pmuc_count count = client_read(monitor, 0);

    assert_near(count.running_ns, count.enabled_ns, 0.01);
    assert_near(count.value, LOOP, 0.02);

    /* Once the task has run, the kernel puts the monitor back only at its next rotation. */
    puppet_do(job, "loop 1000");
    loop_run(5UL * LOOP);
    count = client_read_since(monitor, 0, &count);
    assert_near(count.running_ns, count.enabled_ns, 0.01);
    assert_status(client_read(pin, 0), PMUC_EXACT);
}
