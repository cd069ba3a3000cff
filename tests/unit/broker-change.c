/* SPDX-License-Identifier: MIT */
/* Leases through preemption, outsiders and hotplug, on machines larger than the guest. */
#include "tests/unit/rig.h"

TestSuite(change, .fini = rig_stop);

Test(change, users_share_equal_groups_across_modes)
{
    struct lease *leases[10];

    rig_start("amd-zen");
    rig_job(0);
    for (uid_t u = 0; u < 10; u++) {
        leases[u] = rig_reserve(rig_user(u), .events = "cycles,instructions", .scope = PMUC_SYSTEM,
                                .mode = u % 2 ? PMUC_PINNED : PMUC_FLEXIBLE);
        rig_run(MILLISECOND);
    }
    cr_assert_eq(sim_usage(rig.sim, "cpu", 0).running, 2);
    for (unsigned u = 0; u < 10; u++) {
        cr_assert_eq(rig_read(leases[u], 0).status, PMUC_EXACT);
        cr_assert_eq(rig_read(leases[u], 0).value, (10 - u) * UINT64_C(3000000));
    }
}

/* Time passes between the read in the switch that resumes a pin and the ioctl that enables it. */
static void check_resumed_pin(enum pmuc_scope scope)
{
    rig_start("amd-zen");
    rig_slow_calls();

    struct user *monitor = rig_user(0), *job = rig_user(1000);
    struct lease *pin =
        rig_reserve(monitor, .events = rig_events(0, 4), .scope = scope, .mode = PMUC_PINNED,
                    .pid = scope == PMUC_SYSTEM ? 0 : rig_job(0), .flags = PMUC_PREEMPTIBLE);

    rig_run(MILLISECOND);
    rig_reserve(job, .events = rig_events(4, 4), .scope = PMUC_SYSTEM, .mode = PMUC_PINNED);
    rig_run(MILLISECOND);
    rig_leave(job);
    for (int reads = 0; reads < 20; reads++) {
        rig_run(MILLISECOND);
        cr_assert_eq(rig_read(pin, 0).reasons, PMUC_GAP_PREEMPTED);
    }
    cr_assert_eq(monitor->notice, PMUC_RESUMED);
    cr_assert_eq(monitor->notices, 2, "only `preempted` and `resumed` are due");
}

Test(change, a_cpu_wide_pin_that_resumes_blames_no_outsider)
{
    check_resumed_pin(PMUC_SYSTEM);
}

Test(change, a_task_pin_that_resumes_blames_no_outsider)
{
    check_resumed_pin(PMUC_PROCESS);
}

Test(change, monitor_yields_only_the_cpus_that_a_job_needs)
{
    rig_start("amd-zen");

    struct user *monitor = rig_user(0), *job = rig_user(1000);
    struct lease *watch =
        rig_reserve(monitor, .events = rig_events(0, 4), .scope = PMUC_SYSTEM, .mode = PMUC_PINNED,
                    .flags = PMUC_PREEMPTIBLE | PMUC_PER_CPU);

    rig_run(MILLISECOND);
    rig_reserve(job, .events = rig_events(4, 4), .scope = PMUC_SYSTEM, .mode = PMUC_PINNED,
                .cpus = "0-3");
    cr_assert_eq(monitor->notice, PMUC_PREEMPTED);
    cr_assert_str_eq(monitor->notice_cpus, "0-3");
    rig_run(2 * MILLISECOND);
    rig_leave(job);
    cr_assert_eq(monitor->notice, PMUC_RESUMED);
    rig_run(4 * MILLISECOND);

    cr_assert_eq(rig_read(watch, 3).status, PMUC_PARTIAL);
    cr_assert_eq(rig_read(watch, 3).lost_ns, 2 * MILLISECOND);
    cr_assert_eq(rig_read(watch, 3).running_ns, 5 * MILLISECOND);
    cr_assert_eq(rig_read(watch, 4).status, PMUC_EXACT);
    cr_assert_eq(sim_stats(rig.sim).pin_failures, 0);
}

Test(change, counter_that_goes_backwards_is_a_gap_and_not_a_huge_number)
{
    rig_start("amd-zen");
    rig_job(0);

    struct lease *lease = rig_reserve(rig_user(0), .events = "cycles", .scope = PMUC_SYSTEM,
                                      .mode = PMUC_PINNED, .cpus = "0");

    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).value, 30000000);
    sim_corrupt(rig.sim, 0);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
    cr_assert_eq(rig_read(lease, 0).value, 30000000);
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).value, 60000000);
}

Test(change, pin_lost_to_the_watchdog_is_reported_and_taken_back)
{
    rig_start("amd-zen");

    struct user *user = rig_user(0);
    struct lease *lease =
        rig_reserve(user, .events = rig_events(0, 6), .mode = PMUC_PINNED, .pid = rig_job(2));

    rig_run(100 * MILLISECOND);
    sim_set_watchdog(rig.sim, true);
    rig_run(1500 * MILLISECOND);
    cr_assert_eq(user->notice, PMUC_LOST);
    cr_assert_eq(rig_read(lease, 5).status, PMUC_PARTIAL);

    sim_set_watchdog(rig.sim, false);
    rig_run(3 * SECOND);
    cr_assert_eq(user->notice, PMUC_RESUMED);
    const struct pmuc_count before = rig_read(lease, 5);
    rig_run(SECOND);
    cr_assert_eq(rig_read(lease, 5).running_ns - before.running_ns, SECOND);
    cr_assert_eq(rig_read(lease, 5).lost_ns, before.lost_ns);
}

Test(change, packed_groups_shrink_to_fit_beside_an_outsider)
{
    rig_start("amd-zen");

    struct lease *lease = rig_reserve(rig_user(0), .events = rig_events(0, 12), .pid = rig_job(0));
    const int outsider = rig_intrude(0);

    rig_run(3 * SECOND);
    for (size_t r = 0; r < 12; r++)
        cr_assert_float_eq(rig_coverage(lease, r), 5.0 / 12, 0.03);
    rig_withdraw(outsider);
}

Test(change, sparse_online_list_and_a_cpu_that_returns_unannounced)
{
    rig_start("amd-zen");
    sim_set_online(rig.sim, 1, false);
    sim_set_online(rig.sim, 2, false);
    rig_poll();

    const pid_t job = rig_job(3);
    struct lease *lease = rig_reserve(rig_user(0), .events = "instructions", .scope = PMUC_SYSTEM,
                                      .flags = PMUC_PER_CPU);

    cr_assert_eq(lease->n_rows, 6);
    rig_run(MILLISECOND);
    cr_assert_eq(rig_read(lease, 1).cpu, 3);
    cr_assert_eq(rig_read(lease, 1).value, 4500000);

    sim_set_online(rig.sim, 3, false);
    rig_run(MILLISECOND);
    sim_set_online(rig.sim, 3, true);
    sim_run(rig.sim, job, 3);
    cr_assert_eq(rig_read(lease, 1).status, PMUC_PARTIAL);
    rig_run(MILLISECOND);
    cr_assert_eq(rig_read(lease, 1).value, 9000000);
    cr_assert_eq(rig_read(lease, 1).lost_ns, MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
}

Test(change, new_pin_tells_the_flexible_group_that_it_starves)
{
    rig_start("amd-zen");

    struct user *monitor = rig_user(0), *other = rig_user(0);
    struct lease *pair = rig_reserve(monitor, .events = "{r110,r210}", .scope = PMUC_SYSTEM);

    rig_reserve(other, .events = rig_events(2, 5), .scope = PMUC_SYSTEM, .mode = PMUC_PINNED);
    cr_assert_eq(monitor->notice, PMUC_STARVED);

    struct lease *singles =
        rig_reserve(rig_user(0), .events = rig_events(8, 2), .scope = PMUC_SYSTEM);
    rig_run(SECOND);
    cr_assert_eq(rig_read(pair, 0).status, PMUC_NOT_COUNTED);
    cr_assert_float_eq(rig_coverage(singles, 0), 0.5, 0.02);
    cr_assert_float_eq(rig_coverage(singles, 1), 0.5, 0.02);
    rig_leave(other);
    cr_assert_eq(monitor->notice, PMUC_RESUMED);
}
