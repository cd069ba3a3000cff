/* SPDX-License-Identifier: MIT */
/* A direct lease on a thread that moves between the P-core, CPU 0, and the E-core, CPU 1. */
#include <sched.h>

#include "tests/support/x86.h"

enum {
    LOOP = 1000000,
    SLACK = 20000, /* the test's own instructions in one turn */
};

static struct pmuc_conn *setup(void)
{
    need_x86(X86_HYBRID);
    broker_start();
    return client_connect();
}

static void move_to(size_t cpu)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
}

static void work_on(size_t cpu)
{
    move_to(cpu);
    loop_run(LOOP);
}

static struct pmuc_lease *direct_new(struct pmuc_conn *conn, const char *events,
                                     enum pmuc_read_path path)
{
    struct pmuc_lease *lease = client_reserve(conn, .events = events, .flags = PMUC_DIRECT);
    const char *why;

    cr_assert_eq(pmuc_get_read_path(lease, &why), path, "%s", why);
    return lease;
}

/* Checks that the first of two rows has grown by `loops` loops since `last`, which it updates. */
static void assert_growth(struct pmuc_lease *lease, struct pmuc_count *last, uint64_t loops)
{
    struct pmuc_count now[2], growth;

    assert_ok(pmuc_read(lease, now, 2));
    assert_ok(pmuc_interval(last, now, &growth));
    assert_status(growth, PMUC_EXACT);
    cr_assert(growth.value >= loops * LOOP && growth.value < loops * LOOP + SLACK,
              "%" PRIu64 " in %" PRIu64 " loops", growth.value, loops);
    cr_assert_geq(growth.running_ns, loops * LOOP * 8);
    *last = *now;
}

SYSTEM_TEST(x86_direct, reads_registers_on_both_core_types_and_sums_them)
{
    struct pmuc_conn *conn = setup();
    struct pmuc_lease *calls =
        client_reserve(conn, .events = "syscalls:sys_enter_read", .scope = PMUC_THREAD);
    struct pmuc_lease *lease = direct_new(conn, "instructions:u,cycles:u", PMUC_BY_REGISTER);
    struct pmuc_count last = client_read(lease, 0), rows[2];

    for (size_t turn = 1; turn <= 4; turn++) {
        work_on(turn % 2);
        assert_growth(lease, &last, 1);
        /* The next read is on the same core type as the last, and the other has counted too. */
        work_on(1 - turn % 2);
        work_on(turn % 2);
        assert_growth(lease, &last, 2);
        loop_run(LOOP);
        assert_growth(lease, &last, 1);

        const uint64_t before = client_read(calls, 0).value;
        for (int reads = 0; reads < 100; reads++)
            pmuc_read(lease, rows, 2);
        cr_assert_eq(client_read(calls, 0).value, before);
        assert_near(rows[1].value, 8 * (double)rows[0].value, 0.001);
        last = rows[0];
    }
    assert_ok(pmuc_stop(lease));
    work_on(1);
    assert_ok(pmuc_start(lease));
    work_on(0);
    assert_growth(lease, &last, 1);
}

SYSTEM_TEST(x86_direct, loss_on_the_other_core_type_makes_it_partial)
{
    struct pmuc_lease *lease = direct_new(setup(), "instructions:u,branches:u", PMUC_BY_REGISTER);
    const char *command = "perf stat -C 1";
    struct pmuc_count rows[2];

    for (unsigned e = 0; e < 6; e++)
        command = text("%s -e cpu_atom/event=%u,umask=1/D", command, 0x70 + e);

    const struct blocked_command outsider = blocked_command_start(command);
    assert_ok(pmuc_read(lease, rows, 2));
    assert_status(rows[0], PMUC_EXACT);
    work_on(1);
    move_to(0);
    assert_ok(pmuc_read(lease, rows, 2));
    assert_status(rows[0], PMUC_PARTIAL);
    blocked_command_finish(outsider, 0);
    work_on(1);
    assert_growth(lease, rows, 1);
}

SYSTEM_TEST(x86_direct, software_event_counts_on_both_core_types)
{
    struct pmuc_lease *lease =
        direct_new(setup(), "task-clock,instructions:u", PMUC_BY_SYSTEM_CALL);

    work_on(0);
    work_on(1);
    assert_near(client_read(lease, 1).value, 2 * LOOP, 0.02);

    const struct pmuc_count clock = client_read(lease, 0);
    cr_assert_geq(clock.value / 8 / LOOP, 2);
    assert_near(clock.value, (double)clock.running_ns, 0.05);
}

SYSTEM_TEST(x86_direct, counts_on_one_core_type_only_if_every_event_names_it)
{
    struct pmuc_conn *conn = setup();
    struct pmuc_lease *lease = direct_new(conn, "cpu_core/instructions/u", PMUC_BY_REGISTER);

    work_on(1);
    work_on(0);
    assert_near(client_read(lease, 0).value, LOOP, 0.02);
    assert_ok(pmuc_release(lease));
    assert_ok(pmuc_release(direct_new(conn, "cpu_core/cycles/,instructions", PMUC_BY_BROKER)));
    assert_ok(pmuc_release(direct_new(conn, "cpu_core/cycles/,cpu_atom/cycles/", PMUC_BY_BROKER)));
    assert_ok(pmuc_release(direct_new(conn, "cpu_core/cycles/,task-clock", PMUC_BY_BROKER)));
    assert_ok(pmuc_release(direct_new(conn, "slots", PMUC_BY_BROKER)));
    direct_new(conn, "L1-dcache-load-misses:u", PMUC_BY_BROKER);
}

/* rdpmc of a counter that the E-core lacks would fault if the thread had just moved there. */
SYSTEM_TEST(x86_direct, counter_that_only_a_p_core_has_is_read_by_system_call)
{
    const char *events = "cpu_core/instructions/u";

    for (unsigned e = 0; e < 7; e++)
        events = text("%s,cpu_core/event=0xc4,umask=%u/u", events, e);

    struct pmuc_lease *lease = direct_new(setup(), events, PMUC_BY_SYSTEM_CALL);
    loop_run(LOOP);
    assert_near(client_read(lease, 0).value, LOOP, 0.02);
}
