/* SPDX-License-Identifier: MIT */
/* Restarts and crashes with leases on the core PMU, in a guest. */
#include "tests/support/restart.h"

RESTART_TEST(restart_guest, a_pin_of_every_counter_is_exact_beside_a_monitor)
{
    need_guest();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();
    struct pmuc_lease *monitor =
        client_reserve(conn, .events = distinct_events(20, 12), .scope = PMUC_SYSTEM);
    struct pmuc_lease *pin = client_reserve(
        conn, .events = text(GENERAL_INSTRUCTIONS ",%s", distinct_events(0, COUNTERS - 1)),
        .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do(job, "loop 10000000");
    restart_by(way);
    puppet_do(job, "loop 10000000");
    assert_status(client_read(pin, 0), PMUC_EXACT);
    assert_status(client_read(pin, COUNTERS - 1), PMUC_EXACT);
    assert_near(client_read(pin, 0).value, 20000000, 0.001);
    assert_returns(
        client_ask(conn, .events = distinct_events(40, 1), .mode = PMUC_PINNED, .pid = job.pid),
        -EBUSY);
    assert_ok(pmuc_release(pin));

    const struct pmuc_count before = client_read(monitor, 11);

    loop_run(20000000);
    assert_status(client_read_since(monitor, 11, &before), PMUC_SCALED);
    assert_ok(pmuc_release(monitor));
    cr_assert_eq(client_leases(conn), 0);
    cr_assert_eq(machine_counters_on(0), COUNTERS);
}

/* Two groups that each need every counter and differ in weight take turns that the broker sets. */
SYSTEM_TEST(restart_guest, a_burst_in_the_pause_is_not_estimated_from_other_slices)
{
    struct pmuc_lease *leases[2];
    unsigned gaps = 0;

    need_guest();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();

    for (unsigned l = 0; l < 2; l++)
        leases[l] = client_reserve(
            conn,
            .events = text("{" GENERAL_INSTRUCTIONS ",%s}", distinct_events(10 * l, COUNTERS - 1)),
            .scope = PMUC_SYSTEM, .weight = 1 + 2 * l);
    usleep(500000);
    restart_pause();
    puppet_do(job, "loop 60000000");
    restart_resume();
    for (unsigned l = 0; l < 2; l++) {
        const struct pmuc_count row = client_read(leases[l], 0);
        const bool has_gap = row.reasons & (PMUC_GAP_STALL | PMUC_GAP_RESTART);

        cr_assert(has_gap || (double)row.value + row.error >= 60000000, "%" PRIu64 " is %s",
                  row.value, pmuc_status_name(row.status));
        gaps += has_gap;
    }
    cr_assert_gt(gaps, 0);
}

RESTART_TEST(restart_guest, a_direct_lease_keeps_its_counters)
{
    need_guest();

    struct pmuc_conn *conn = restart_broker_start("");
    struct pmuc_lease *direct =
        client_reserve(conn, .events = GENERAL_INSTRUCTIONS, .flags = PMUC_DIRECT);

    restart_by(way);
    assert_returns(client_ask(conn, .events = distinct_events(0, COUNTERS), .mode = PMUC_PINNED,
                              .scope = PMUC_SYSTEM),
                   -EBUSY);

    const struct pmuc_count before = client_read(direct, 0);

    loop_run(10000000);
    assert_near(client_read_since(direct, 0, &before).value, 10000000, 0.001);
    assert_status(client_read(direct, 0), PMUC_EXACT);
}
