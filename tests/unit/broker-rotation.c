/* SPDX-License-Identifier: MIT */
/* When the broker sets the kernel's rotation interval to 1 ms, and when it puts the old one back.
 */
#include "daemon/broker/rotation.h"
#include "tests/unit/rig.h"

static void start(void)
{
    rig_start("amd-zen");
}

TestSuite(rotation, .init = start, .fini = rig_stop);

static struct lease *job(unsigned n_events)
{
    return rig_reserve(rig_user(1000), .events = rig_events(0, n_events), .pid = rig_job(0));
}

static struct lease *monitor(const char *cpus, unsigned first, unsigned n_events)
{
    return rig_reserve(rig_user(0), .events = rig_events(first, n_events), .scope = PMUC_SYSTEM,
                       .cpus = cpus);
}

/* Also checks that the pools have the interval that is in force. */
static uint64_t interval_ms(void)
{
    const uint64_t in_force = rig.pmu->ops->rotation(rig.pmu, "cpu");

    for (size_t p = 0; p < rig.broker->pools.n; p++) {
        const struct pool *pool = rig.broker->pools.list[p];
        const uint64_t expected = pool->kind == POOL_CORE ? in_force : 4 * MILLISECOND;

        cr_assert_eq(pool->times.rotation, expected);
        cr_assert_eq(pool->source->rotation, expected);
    }
    return in_force / MILLISECOND;
}

/* Times the kernel's turns on an idle CPU, with two groups that each fill the PMU. */
static uint64_t measure_turn_ms(int cpu)
{
    const struct encoding event = {.type = PERF_TYPE_RAW, .config = 0xc2};
    struct pmu_reading reading;
    int handles[12];
    uint64_t longest = 0, turn = 0, before = 0;

    for (int e = 0; e < 12; e++) {
        const int leader = e % 6 ? handles[e - e % 6] : -1;

        handles[e] = rig.pmu->ops->open(
            rig.pmu, &(struct pmu_open){&event, .task = -1, .cpu = cpu, .leader = leader});
        cr_assert_geq(handles[e], 0);
    }
    for (int ms = 0; ms < 24; ms++) {
        sim_advance(rig.sim, MILLISECOND);
        cr_assert_eq(rig.pmu->ops->read(rig.pmu, handles[0], &reading), 0);
        turn = reading.running > before ? turn + 1 : 0;
        before = reading.running;
        if (ms >= 8 && turn > longest)
            longest = turn;
    }
    for (int e = 12; e-- > 0;)
        rig.pmu->ops->close(rig.pmu, handles[e], event.type);
    return longest;
}

static void set_online(int cpu, bool online)
{
    sim_set_online(rig.sim, cpu, online);
    rig_poll();
}

Test(rotation, is_short_only_while_a_job_rotates_and_the_broker_then_sleeps)
{
    struct lease *fits = job(6);

    cr_assert_eq(interval_ms(), 4);
    rig_release(fits);

    struct lease *first = job(12), *second = job(12);

    cr_assert_eq(interval_ms(), 1);
    cr_assert_eq(measure_turn_ms(1), 1);
    rig_release(first);
    rig_run(MONITOR_IS_LONG_LIVED_AFTER + 2 * SECOND);
    cr_assert_eq(interval_ms(), 1);
    rig_release(second);
    cr_assert_eq(interval_ms(), 4);
    cr_assert_eq(measure_turn_ms(1), 4);
    cr_assert_eq(broker_deadline(rig.broker), NEVER);
}

Test(rotation, a_monitor_alone_gains_only_while_it_is_young)
{
    monitor("0", 0, 12);
    rig_run(MONITOR_IS_LONG_LIVED_AFTER - MILLISECOND);
    cr_assert_eq(interval_ms(), 1);
    rig_run(2 * SECOND);
    cr_assert_eq(interval_ms(), 4);
    monitor("1", 20, 2);
    cr_assert_eq(interval_ms(), 4, "a lease on another CPU is no rival");
}

Test(rotation, a_standing_lease_alone_never_gains)
{
    struct standing standing = {.request =
                                    PMUC_REQUEST(.events = rig_events(0, 12), .scope = PMUC_SYSTEM,
                                                 .label = "node", .cpus = "0", .hold_pmu = "")};

    rig.settings.standing = &standing;
    rig.settings.n_standing = 1;
    rig_reconfigure();
    cr_assert(sim_usage(rig.sim, "cpu", 0).overcommitted);
    cr_assert_eq(interval_ms(), 4);
    rig_stop();
}

Test(rotation, the_key_turns_it_off_and_on_at_a_reload)
{
    job(12);
    rig.settings.rotation_interval = ROTATION_KERNEL;
    rig_reconfigure();
    cr_assert_eq(interval_ms(), 4);
    rig_run(SECOND);
    rig.settings.rotation_interval = ROTATION_AUTO;
    rig_reconfigure();
    cr_assert_eq(interval_ms(), 1);
}

Test(rotation, an_admins_change_is_noticed_and_kept)
{
    struct lease *lease = job(12);

    sim_set_rotation(rig.sim, 7 * MILLISECOND);
    rig_run(2 * SECOND);
    cr_assert_eq(interval_ms(), 7);
    rig_release(lease);
    cr_assert_eq(interval_ms(), 7);
    lease = job(12);
    cr_assert_eq(interval_ms(), 1);
    rig_release(lease);
    cr_assert_eq(interval_ms(), 7);
}

Test(rotation, a_cpu_that_was_offline_at_a_change_catches_up)
{
    set_online(1, false);

    struct lease *lease = job(12);

    set_online(1, true);
    cr_assert_eq(measure_turn_ms(1), 1);
    set_online(1, false);
    rig_release(lease);
    set_online(1, true);
    cr_assert_eq(measure_turn_ms(1), 4);
    cr_assert_eq(interval_ms(), 4);
}

Test(rotation, a_pending_expiry_stands)
{
    const struct encoding event = {.type = PERF_TYPE_RAW, .config = 0xc2};
    struct pmu_reading reading;
    int handles[7];

    for (int e = 0; e < 7; e++)
        handles[e] = rig.pmu->ops->open(
            rig.pmu, &(struct pmu_open){&event, .task = -1, .cpu = 0, .leader = -1});
    sim_set_rotation(rig.sim, MILLISECOND);
    sim_advance(rig.sim, 6 * MILLISECOND);
    cr_assert_eq(rig.pmu->ops->read(rig.pmu, handles[0], &reading), 0);
    cr_assert_eq(reading.running, 5 * MILLISECOND, "it runs for 4 ms, waits for 1, and runs for 1");
    for (int e = 0; e < 7; e++)
        rig.pmu->ops->close(rig.pmu, handles[e], event.type);
}
