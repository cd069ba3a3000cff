/* SPDX-License-Identifier: MIT */
/* Shares of a real PMU, and a broker that sleeps when there is nothing to share. */
#include <math.h>

#include "tests/support/harness.h"

static double coverage(struct pmuc_lease *lease, size_t row)
{
    const struct pmuc_count count = client_read(lease, row);

    return (double)count.running_ns / (double)count.enabled_ns;
}

static void spin(unsigned long ms)
{
    for (const unsigned long end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + ms;
         clock_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
        loop_run(100000);
}

/* Returns the worst coverage of three events as a negative percentage, in place of an errno. */
static int count_modestly(void)
{
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    struct pmuc_count counts[3];
    double worst = 1;

    if (pmuc_connect(NULL, &conn) ||
        pmuc_reserve(conn, &PMUC_REQUEST(.events = "instructions,r40c4,r41c4"), &lease))
        return 0;
    spin(600);
    if (pmuc_read(lease, counts, 3))
        return 0;
    for (size_t i = 0; i < 3; i++)
        worst = fmin(worst, (double)counts[i].running_ns / (double)counts[i].enabled_ns);
    return -(int)(100 * worst);
}

static void modest_user_beside(unsigned leases)
{
    need_core_pmu();
    need_cpu_scope();
    need_users();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    if (client_pool(conn, "core").capacity < 6)
        harness_skip("three events are a fair half only of six counters or more");
    for (unsigned i = 0; i < leases; i++)
        client_reserve(conn, .events = distinct_events(i, 24 / leases), .scope = PMUC_SYSTEM);
    cr_assert_geq(-process_call_as(1000, count_modestly), 95);
}

SYSTEM_TEST(fairness, three_events_beside_another_users_24)
{
    modest_user_beside(1);
}

SYSTEM_TEST(fairness, three_events_beside_another_users_24_leases)
{
    modest_user_beside(24);
}

SYSTEM_TEST(fairness, weights_of_1_2_and_4)
{
    struct pmuc_lease *leases[3];

    need_core_pmu();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const unsigned counters = client_pool(conn, "core").capacity;
    for (unsigned i = 0; i < 3; i++)
        leases[i] = client_reserve(conn, .events = distinct_events(counters * i, counters),
                                   .weight = 1U << i);
    spin(3000);
    for (unsigned i = 0; i < 3; i++)
        for (size_t row = 0; row < counters; row++)
            cr_assert_float_eq(coverage(leases[i], row), (1 << i) / 7.0, 0.05, "weight %d has %.3f",
                               1 << i, coverage(leases[i], row));
}

SYSTEM_TEST(fairness, command_of_20_ms_sees_twice_as_many_events_as_counters)
{
    need_core_pmu();
    if (!machine_is_guest())
        harness_skip("only the guest runs a loop in a known time");
    broker_start();

    const struct outcome stat = process_run(
        0, text("pmuctl stat -j -e %s -- loop 2500000", distinct_events(0, 2 * COUNTERS)));
    const json_t *rows = report_rows(stat.err, 2UL * COUNTERS);

    for (size_t row = 0; row < 2UL * COUNTERS; row++)
        cr_assert_str_eq(report_string(json_array_get(rows, row), "status"), "scaled", "%s",
                         stat.err);
}

static long broker_wakes(void)
{
    const char *field = "\nvoluntary_ctxt_switches:";

    return strtol(strstr(text_of_file(text("/proc/%d/status", broker_pid())), field) +
                      strlen(field),
                  NULL, 10);
}

static bool broker_sleeps(void)
{
    return strstr(text_of_file(text("/proc/%d/stat", broker_pid())), ") S ");
}

/* A longer wait only gives a bug more time to show, so this sleep cannot make the test flaky. */
static double wakes_each_second(unsigned seconds)
{
    WAIT_UNTIL(broker_sleeps(), "the broker never went to sleep");
    const unsigned long start = clock_ms(CLOCK_MONOTONIC);
    const long before = broker_wakes();

    sleep(seconds);
    const long wakes = broker_wakes() - before;
    return (double)wakes * 1000 / (double)(clock_ms(CLOCK_MONOTONIC) - start);
}

SYSTEM_TEST(fairness, idle_broker_never_wakes_and_one_that_need_not_slice_seldom)
{
    /* Idle time is free in the guest. On a host, unrelated forks can wake the broker. */
    if (!machine_is_guest())
        harness_skip("needs a machine on which nothing else happens");
    broker_start();

    struct pmuc_conn *conn = client_connect();
    client_leases(conn);
    cr_assert_eq(wakes_each_second(10), 0);
    client_reserve(conn, .events = "cycles,instructions", .scope = PMUC_SYSTEM);
    client_reserve(conn, .events = watchpoints(0, 2), .mode = PMUC_PINNED);
    client_leases(conn);
    cr_assert_leq(wakes_each_second(30), 1);
}
