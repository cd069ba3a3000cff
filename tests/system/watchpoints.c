/* SPDX-License-Identifier: MIT */
/* The debug registers: a scarce pool with exact counts, which nearly every machine has. */
#include "tests/support/harness.h"

SYSTEM_TEST(watchpoints, four_pins_count_exactly_and_a_fifth_is_refused)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *pins = client_reserve(client_connect(), .events = watchpoints(0, 4),
                                             .mode = PMUC_PINNED, .pid = job.pid);

    assert_returns(client_ask(client_connect(), .events = watchpoints(4, 1), .mode = PMUC_PINNED,
                              .pid = job.pid),
                   -EBUSY);
    for (unsigned slot = 0; slot < 5; slot++)
        puppet_do(job, text("hit %u %u", slot, 100 + slot));
    for (unsigned slot = 0; slot < 4; slot++)
        assert_exact(pins, slot, 100 + slot);
}

SYSTEM_TEST(watchpoints, refusal_is_whole_and_names_pool_cpus_and_holder)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *rival = client_connect();
    struct pmuc_pool_info pool = client_pool(rival, "debug");

    client_reserve(client_connect(), .events = watchpoints(0, 3), .mode = PMUC_PINNED,
                   .pid = job.pid);

    struct outcome refused = process_run(
        125, text("pmuctl stat --pinned -e %s -p %d -- true", watchpoints(3, 2), job.pid));

    assert_contains(refused.err, pool.name);
    assert_contains(refused.err, text(" %s", pool.cpus));
    assert_contains(refused.err, "CPU");
    assert_contains(refused.err, text("%d", getpid()));
    cr_assert_eq(client_leases(rival), 1);
    assert_ok(client_ask(rival, .events = watchpoints(3, 1), .mode = PMUC_PINNED, .pid = job.pid));
}

SYSTEM_TEST(watchpoints, unrelated_processes_each_pin_every_register)
{
    struct puppet jobs[3];
    struct pmuc_lease *pins[3];

    need_watchpoints();
    broker_start();
    for (unsigned i = 0; i < 3; i++) {
        jobs[i] = puppet_start();
        pins[i] = client_reserve(client_connect(), .events = watchpoints(0, 4), .mode = PMUC_PINNED,
                                 .pid = jobs[i].pid);
    }
    for (unsigned i = 0; i < 3; i++)
        puppet_do(jobs[i], text("hit 3 %u", 10 + i));
    for (unsigned i = 0; i < 3; i++)
        assert_exact(pins[i], 3, 10 + i);
}

SYSTEM_TEST(watchpoints, sixteen_flexible_are_each_within_10_percent)
{
    need_watchpoints();
    broker_start();

    struct outcome stat =
        process_run(0, text("pmuctl stat -j -e %s -- hitter 16 3000", watchpoints(0, 16)));
    const json_t *rows = report_rows(stat.err, 16);

    for (size_t slot = 0; slot < 16; slot++) {
        const json_t *row = json_array_get(rows, slot);

        cr_assert_str_eq(report_string(row, "status"), "scaled", "%s", stat.err);
        cr_assert_lt(report_number(row, "pcnt-running"), 100);
        cr_assert_gt(report_number(row, "error"), 0);
        assert_near(report_number(row, "counter-value"), strtod(stat.out, NULL), 0.1);
    }
}

static unsigned forks_per_lane(void)
{
    return machine_is_guest() ? 40 : 1000;
}

SYSTEM_TEST(watchpoints, slicing_breaks_no_fork_and_credits_no_wrong_address)
{
    need_watchpoints();
    /* The more often registers change hands, the more forks they meet. */
    broker_start_with("[broker]\nslice_budget = 25%\n", "");

    /* The forker exits with 1 if a fork fails. */
    struct outcome stat = process_run(
        0, text("pmuctl stat -j -e %s -- forker %u 500", watchpoints(0, 16), forks_per_lane()));
    const json_t *rows = report_rows(stat.err, 16);

    for (size_t slot = 0; slot < 16; slot++) {
        double raw = report_number(json_array_get(rows, slot), "raw");

        if (SLOT_IS_HOT(slot))
            cr_assert(raw > 0 && raw <= strtod(stat.out, NULL), "slot %zu of:\n%s", slot, stat.err);
        else
            cr_assert_eq(raw, 0, "slot %zu was never written:\n%s", slot, stat.err);
    }
}

SYSTEM_TEST(watchpoints, pins_stay_exact_on_a_target_that_forks_all_the_time)
{
    need_watchpoints();
    broker_start();

    struct outcome stat =
        process_run(0, text("pmuctl stat -j --pinned --strict -e %s,%s -- forker %u 0",
                            watchpoints(0, 2), watchpoints(5, 2), forks_per_lane()));
    const json_t *rows = report_rows(stat.err, 4);

    for (size_t i = 0; i < 4; i++)
        cr_assert_eq(report_number(json_array_get(rows, i), "counter-value"),
                     i % 2 ? 0 : strtod(stat.out, NULL), "%s%s", stat.out, stat.err);
}

SYSTEM_TEST(watchpoints, later_pin_takes_registers_from_a_flexible_lease)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *flexible =
        client_reserve(client_connect(), .events = watchpoints(4, 4), .pid = job.pid);
    struct pmuc_lease *pins = client_reserve(client_connect(), .events = watchpoints(0, 4),
                                             .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do(job, "hit 0 100");
    puppet_do(job, "hit 4 100");
    assert_exact(pins, 0, 100);
    cr_assert_eq(client_read(flexible, 0).raw, 0);
    cr_assert_neq(client_read(flexible, 0).status, PMUC_EXACT);

    /* Afterwards the flexible lease gets the registers back. */
    assert_ok(pmuc_release(pins));
    WAIT_UNTIL(puppet_do(job, "hit 4 100") == 0 && client_read(flexible, 0).raw > 0,
               "the flexible lease never resumed");
}
