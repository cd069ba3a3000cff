/* SPDX-License-Identifier: MIT */
/* The kernel's own driver rotates a job's packs beside a monitor's. */
#include <math.h>

#include "tests/support/harness.h"

static const char *copies_of(const char *event, unsigned n)
{
    const char *list = event;

    while (--n)
        list = text("%s,%s", list, event);
    return list;
}

static void assert_each_row_has(struct pmuc_lease *lease, unsigned n_rows, double least)
{
    for (unsigned row = 0; row < n_rows; row++) {
        const struct pmuc_count count = client_read(lease, row);
        const double coverage = (double)count.running_ns / (double)count.enabled_ns;

        assert_status(count, PMUC_SCALED);
        cr_assert_geq(coverage, least, "row %u ran for %.3f of the time", row, coverage);
    }
}

SYSTEM_TEST(rivals, job_and_monitor_each_keep_counters)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const unsigned n = 2 * client_pool(conn, "core").capacity;
    struct pmuc_lease *monitor =
        client_reserve(conn, .events = distinct_events(0, n), .scope = PMUC_SYSTEM);
    struct pmuc_lease *job = client_reserve(conn, .events = distinct_events(n, n));

    loop_run(60000000);
    /* Each is due a quarter of the time, and whole counters may give it two thirds of that. */
    assert_each_row_has(job, n, 0.15);
    assert_each_row_has(monitor, n, 0.15);
}

/* Most of a loop's kernel-mode instructions are the tick's, which no pack may always miss. */
SYSTEM_TEST(rivals, every_pack_sees_its_part_of_the_timer_ticks)
{
    double least = INFINITY, most = 0;

    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const unsigned n = 2 * COUNTERS + 2 * machine_has_instruction_counter();
    struct pmuc_lease *job = client_reserve(conn, .events = copies_of("instructions:k", n));

    loop_run(300000000);
    /* The reads' own system calls would count, and only for the pack that is on just then. */
    assert_ok(pmuc_stop(job));
    for (unsigned row = 0; row < n; row++) {
        least = fmin(least, (double)client_read(job, row).value);
        most = fmax(most, (double)client_read(job, row).value);
    }
    /* A pack's part of some 600 ticks varies by 6%. Missing them all would more than halve it. */
    cr_assert_lt(most, 1.75 * least, "estimates range from %.0f to %.0f", least, most);
}
