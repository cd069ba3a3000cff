/* SPDX-License-Identifier: MIT */
/* Who gets how much of the time, and what slicing costs. */
#include "tests/unit/rig.h"

TestSuite(fairness, .fini = rig_stop);

#define monitor(user, ...) rig_reserve(user, .scope = PMUC_SYSTEM, .cpus = "0", __VA_ARGS__)

static void start(void)
{
    rig_start("amd-zen");
    sim_set_call_cost(rig.sim, 2 * MICROSECOND);
}

static void assert_coverage(struct lease *lease, double expected)
{
    for (size_t r = 0; r < lease->n_rows; r++)
        cr_assert_float_eq(rig_coverage(lease, r), expected, 0.02,
                           "lease %lu, row %zu has %.3f, not %.3f", (unsigned long)lease->id, r,
                           rig_coverage(lease, r), expected);
}

Test(fairness, modest_user_is_served_in_full_beside_one_greedy_lease)
{
    start();

    struct lease *greedy = monitor(rig_user(1), .events = rig_events(0, 24));
    struct lease *modest = monitor(rig_user(2), .events = rig_events(24, 3));

    rig_run(3 * SECOND);
    assert_coverage(modest, 1);
    assert_coverage(greedy, 3.0 / 24);
}

Test(fairness, more_leases_get_a_user_no_more)
{
    struct lease *greedy[24];

    start();
    for (unsigned i = 0; i < 24; i++)
        greedy[i] = monitor(rig_user(1), .events = rig_events(i, 1));

    struct lease *modest = rig_reserve(rig_user(2), .events = rig_events(24, 3), .pid = rig_job(0));
    rig_run(3 * SECOND);
    assert_coverage(modest, 1);
    for (unsigned i = 0; i < 24; i++)
        assert_coverage(greedy[i], 3.0 / 24);
}

Test(fairness, weights_divide_a_users_part)
{
    struct lease *leases[3];

    start();
    for (unsigned i = 0; i < 3; i++)
        leases[i] = monitor(rig_user(1), .events = rig_events(6 * i, 6), .weight = 1U << i);
    rig_run(3 * SECOND);
    for (unsigned i = 0; i < 3; i++)
        assert_coverage(leases[i], (1 << i) / 7.0);
}

Test(fairness, lease_weight_takes_nothing_from_another_user_but_user_weight_does)
{
    start();

    struct user *favoured = rig_user(3);
    favoured->client.identity.weight = 2;
    struct lease *heavy = monitor(rig_user(1), .events = rig_events(0, 6), .weight = 1000);
    struct lease *light = monitor(rig_user(2), .events = rig_events(6, 6));
    struct lease *double_share = monitor(favoured, .events = rig_events(12, 6));

    rig_run(3 * SECOND);
    assert_coverage(heavy, 0.25);
    assert_coverage(light, 0.25);
    assert_coverage(double_share, 0.5);
}

Test(fairness, large_group_is_not_starved_by_small_ones)
{
    start();

    struct lease *small = monitor(rig_user(1), .events = rig_events(6, 12));
    struct lease *large = monitor(rig_user(2), .events = "{r110,r210,r310,r410,r510,r610}");

    rig_run(3 * SECOND);
    assert_coverage(large, 0.5);
    assert_coverage(small, 0.25);
}

Test(fairness, no_counter_idles_while_a_group_fits)
{
    start();
    rig_job(0);
    monitor(rig_user(1), .events = "{r110,r210,r310,r410},{r510,r610,r710,r810}");
    monitor(rig_user(2), .events = rig_events(8, 7));
    for (int look = 0; look < 200; look++) {
        rig_run(1700 * MICROSECOND);
        cr_assert_eq(sim_usage(rig.sim, "cpu", 0).running, 6);
    }
}

Test(fairness, shared_events_count_for_all_who_share_them)
{
    start();

    struct lease *first = monitor(rig_user(1), .events = rig_events(0, 6));
    struct lease *second = monitor(rig_user(2), .events = rig_events(0, 6));
    struct lease *other = monitor(rig_user(3), .events = rig_events(6, 6));

    rig_run(3 * SECOND);
    assert_coverage(first, 0.5);
    assert_coverage(second, 0.5);
    assert_coverage(other, 0.5);
}

Test(fairness, minimum_share_is_kept_and_admitted_like_a_pin)
{
    start();

    struct user *user = rig_user(1);
    struct lease *sure = monitor(user, .events = rig_events(0, 6), .min_share = 50);

    for (uid_t uid = 2; uid < 7; uid++)
        monitor(rig_user(uid), .events = rig_events(6 * uid, 6));
    cr_assert_null(
        rig_ask(user, .events = rig_events(50, 6), .min_share = 51, .scope = PMUC_SYSTEM));
    assert_mentions(user->errmsg.text, "is guaranteed 50% of 6");
    cr_assert_null(
        rig_ask(user, .events = rig_events(50, 4), .mode = PMUC_PINNED, .pid = rig_job(1)));
    rig_release(monitor(user, .events = rig_events(50, 6), .min_share = 50));

    /* A running task's pin must displace the others, not the guarantee. */
    rig_reserve(user, .events = rig_events(50, 2), .mode = PMUC_PINNED, .pid = rig_job(0));
    rig_run(3 * SECOND);
    for (size_t r = 0; r < 6; r++)
        cr_assert_geq(rig_coverage(sure, r), 0.5);
    cr_assert_eq(user->notices, 0);
}

Test(fairness, shortfall_from_an_outsider_is_reported)
{
    int outsiders[4];

    start();
    struct user *user = rig_user(1);
    monitor(user, .events = rig_events(0, 6), .min_share = 80);
    for (int i = 0; i < 4; i++)
        outsiders[i] = rig_intrude(0);
    rig_run(3 * SECOND);
    cr_assert(user->notices == 1 && user->notice == PMUC_LOST, "%u, %d", user->notices,
              user->notice);
    for (int i = 0; i < 4; i++)
        rig_withdraw(outsiders[i]);
    rig_run(4 * SECOND);
    cr_assert_eq(user->notice, PMUC_RESUMED);
}

Test(fairness, short_command_sees_every_event_even_in_company)
{
    start();
    monitor(rig_user(1), .events = rig_events(12, 12));
    rig_run(SECOND);

    const pid_t job = rig_job(0);
    struct lease *lease =
        rig_reserve(rig_user(2), .events = rig_events(0, 12), .pid = job, .flags = PMUC_ON_EXEC);

    sim_exec(rig.sim, job, false);
    rig_run(20 * MILLISECOND);
    for (size_t r = 0; r < 12; r++)
        cr_assert_eq(rig_read(lease, r).status, PMUC_SCALED, "row %zu", r);
}

Test(fairness, exec_that_never_comes_keeps_nobody_off)
{
    start();
    rig_reserve(rig_user(2), .events = rig_events(0, 6), .pid = rig_job(1), .flags = PMUC_ON_EXEC);

    struct lease *lease = monitor(rig_user(1), .events = rig_events(6, 3));
    rig_run(10 * SECOND);
    assert_coverage(lease, 1);
}

Test(fairness, published_totals_never_fall)
{
    const struct sim_phase phases[] = {{3 * MILLISECOND, 8}, {29 * MILLISECOND, 0}};
    uint64_t last = 0;

    start();
    const pid_t job = rig_job(0);
    sim_set_workload(rig.sim, job, phases, 2);
    monitor(rig_user(1), .events = rig_events(12, 12));

    struct lease *lease = rig_reserve(rig_user(2), .events = rig_events(0, 12), .pid = job);
    for (int read = 0; read < 1000; read++) {
        rig_run(700 * MICROSECOND);
        const uint64_t value = rig_read(lease, 0).value;

        cr_assert_geq(value, last);
        last = value;
    }
    cr_assert_gt(last, 0);
}

static double cpu_share_over(uint64_t time)
{
    const uint64_t before = rig.pmu->ops->cpu_time(rig.pmu);

    rig_run(time);
    return (double)(rig.pmu->ops->cpu_time(rig.pmu) - before) / (double)time;
}

Test(fairness, slices_lengthen_to_stay_inside_the_budget)
{
    start();
    sim_set_call_cost(rig.sim, 30 * MICROSECOND);
    monitor(rig_user(1), .events = rig_events(0, 12));
    monitor(rig_user(2), .events = rig_events(12, 12), .min_share = 1); /* rules out rotation */

    const double share = cpu_share_over(10 * SECOND);
    cr_assert(share <= 0.01 && share > 0.007, "%f", share);
    rig.settings.slice_budget = 0.05;
    rig_reconfigure();
    cr_assert_float_eq(cpu_share_over(10 * SECOND), 0.043, 0.007);
}

Test(fairness, slicing_256_cpus_leaves_the_loop_most_of_its_time)
{
    rig_start("cpus-256");
    sim_set_call_cost(rig.sim, 5 * MICROSECOND);

    struct lease *lease =
        rig_reserve(rig_user(1), .events = rig_events(0, 12), .scope = PMUC_SYSTEM);
    rig_reserve(rig_user(2), .events = rig_events(12, 12), .scope = PMUC_SYSTEM, .min_share = 1);
    cr_assert_leq(cpu_share_over(20 * SECOND), 0.25);
    assert_coverage(lease, 0.25);
}

Test(fairness, leases_that_fit_wake_the_broker_at_most_once_a_second)
{
    start();
    cr_assert_eq(broker_deadline(rig.broker), NEVER);
    monitor(rig_user(1), .events = rig_events(0, 3));
    monitor(rig_user(2), .events = rig_events(3, 3), .mode = PMUC_PINNED);
    rig_run(10 * SECOND);
    cr_assert_leq(rig.wakes, 10);
}

/* A probe for outsiders displaces flexible events, so the kernel's rotation must not cause one. */
Test(fairness, lease_that_stops_rotating_starts_no_search_for_outsiders)
{
    start();

    struct lease *greedy = monitor(rig_user(1), .events = rig_events(0, 14));

    rig_run(100 * MILLISECOND);

    struct lease *modest = monitor(rig_user(2), .events = rig_events(24, 3));

    rig_run(100 * MILLISECOND);
    rig_release(greedy);

    const unsigned opened = sim_usage(rig.sim, "cpu", 0).opened;

    rig_run(3 * SECOND);
    cr_assert_eq(sim_usage(rig.sim, "cpu", 0).opened, opened);
    assert_coverage(modest, 1);
}
