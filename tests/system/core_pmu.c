/* SPDX-License-Identifier: MIT */
/* Pinned and flexible leases on the core PMU, with perf on an idle machine as the reference. */
#include "tests/support/harness.h"

#define LOOP 100000000
#define TOLERANCE 0.0001

static double count_with_perf(const char *command)
{
    struct outcome perf = process_run(0, text("perf stat -x, -e instructions:u -- %s", command));

    return strtod(report_field(perf.err, 0, 0), NULL);
}

static double count_pinned(const char *environment, const char *command)
{
    struct outcome stat = process_run(
        0, text("env %s pmuctl stat -j --pinned -e instructions:u -- %s", environment, command));
    const json_t *row = json_array_get(report_rows(stat.err, 1), 0);

    cr_assert_str_eq(report_string(row, "status"), "exact", "%s", stat.err);
    cr_assert_eq(report_number(row, "pcnt-running"), 100);
    return report_number(row, "counter-value");
}

enum {
    MONITORS = 3,
    MONITOR_EVENTS = 8
};

static void monitors_start(struct pmuc_lease *monitors[MONITORS])
{
    for (unsigned i = 0; i < MONITORS; i++)
        monitors[i] = client_reserve(client_connect(), .scope = PMUC_SYSTEM,
                                     .events = distinct_events(i * MONITOR_EVENTS, MONITOR_EVENTS));
}

static void assert_multiplexed(struct pmuc_lease *lease, enum pmuc_status status)
{
    for (size_t row = 0; row < pmuc_lease_rows(lease); row++) {
        struct pmuc_count count = client_read(lease, row);

        cr_assert(count.status == status || (count.status == PMUC_SCALED && !count.lost_ns),
                  "%s is %s", count.name, pmuc_status_name(count.status));
        cr_assert_eq(count.reasons, count.status == PMUC_PARTIAL ? PMUC_GAP_TASK_PIN : 0);
        cr_assert(count.running_ns > 0 && count.running_ns < count.enabled_ns);
    }
}

/* Real hardware needs more instructions than the guest to last for many slices. */
static unsigned long loop_length(void)
{
    return machine_is_guest() ? LOOP : 10UL * LOOP;
}

static void compare_under_load(const char *command)
{
    struct pmuc_lease *monitors[MONITORS];

    need_core_pmu();
    need_cpu_scope();
    need_perf();

    double reference = count_with_perf(command);

    assert_near(reference, loop_length(), 0.01);
    broker_start();
    monitors_start(monitors);
    assert_near(count_pinned("", command), reference, TOLERANCE);
    for (unsigned i = 0; i < MONITORS; i++)
        assert_multiplexed(monitors[i],
                           PMUC_PARTIAL); /* unless it missed none of the pinned task's time */
}

SYSTEM_TEST(core_pmu, pin_matches_perf_beside_24_flexible_events)
{
    compare_under_load(text("loop %lu", loop_length()));
}

SYSTEM_TEST(core_pmu, pin_matches_perf_in_a_forked_child)
{
    compare_under_load(text("loop %lu fork", loop_length()));
}

SYSTEM_TEST(core_pmu, cpu_wide_pin_that_would_push_out_a_task_pin_is_refused)
{
    struct pmuc_lease *monitors[MONITORS];

    need_core_pmu();
    need_cpu_scope();
    broker_start();
    monitors_start(monitors);

    struct puppet job = puppet_start();
    struct pmuc_conn *rival = client_connect();
    struct pmuc_lease *pin = client_reserve(client_connect(), .events = "instructions:u",
                                            .mode = PMUC_PINNED, .pid = job.pid);
    struct pmuc_pool_info pool = client_pool(rival, "core");

    if (machine_is_guest())
        cr_assert(pool.capacity == COUNTERS &&
                      pool.free == COUNTERS - !machine_has_instruction_counter(),
                  "%u of %u", pool.free, pool.capacity);
    puppet_do(job, text("loop %d", LOOP / 2));
    assert_returns(client_ask(rival, .events = distinct_events(30, pool.free + 1),
                              .mode = PMUC_PINNED, .scope = PMUC_SYSTEM),
                   -EBUSY);
    assert_contains(pmuc_last_error(), pool.name);

    /* With one event fewer the request fits, and the job loses nothing. */
    client_reserve(rival, .events = distinct_events(30, pool.free), .mode = PMUC_PINNED,
                   .scope = PMUC_SYSTEM);
    puppet_do(job, text("loop %d", LOOP / 2));

    struct pmuc_count count = client_read(pin, 0);

    cr_assert_eq(count.status, PMUC_EXACT);
    assert_near(count.value, LOOP, TOLERANCE);
}

SYSTEM_TEST(core_pmu, tiny_program_counts_as_under_perf_whatever_the_path)
{
    need_core_pmu();
    need_perf();

    double reference = count_with_perf("tiny");
    const char *path = getenv("PATH");
    /* Real CPUs add an instruction for each interrupt or fault that happens to strike. */
    double slack = machine_is_guest() ? 0 : 8;

    cr_assert_gt(reference, 0);
    broker_start();
    for (int round = 0; round < 3; round++) {
        assert_near(count_pinned(text("PATH='%s'", path), "tiny"), reference, slack / reference);
        for (int i = 0; i < 20; i++)
            path = text("absent/%d:%s", i, path);
    }
}

SYSTEM_TEST(core_pmu, flexible_task_is_counted_beside_a_cpu_wide_monitor)
{
    need_core_pmu();
    need_cpu_scope();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    unsigned events = client_pool(conn, "core").capacity + 2;
    struct pmuc_lease *monitor =
        client_reserve(conn, .events = distinct_events(0, events), .scope = PMUC_SYSTEM);
    struct outcome stat =
        process_run(0, text("pmuctl stat -j -e instructions:u -- loop %lu", loop_length()));
    const json_t *row = json_array_get(report_rows(stat.err, 1), 0);

    cr_assert_gt(report_number(row, "raw"), 0, "%s", stat.err);
    cr_assert_gt(report_number(row, "pcnt-running"), 25, "%s", stat.err);
    assert_near(report_number(row, "counter-value"), loop_length(), 0.1);
    assert_multiplexed(monitor, PMUC_SCALED);
}

SYSTEM_TEST(core_pmu, flexible_lease_that_fits_is_exact)
{
    need_core_pmu();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "{cycles:u,instructions:u}", .pid = job.pid);

    puppet_do(job, text("loop %d", LOOP));
    cr_assert_eq(client_read(lease, 0).status, PMUC_EXACT);
    cr_assert_eq(client_read(lease, 1).status, PMUC_EXACT);
    assert_near(client_read(lease, 1).value, LOOP, TOLERANCE);
    if (machine_is_guest())
        assert_near(client_read(lease, 0).value, 8.0 * LOOP, TOLERANCE);
}
