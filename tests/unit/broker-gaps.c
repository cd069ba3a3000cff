/* SPDX-License-Identifier: MIT */
/* Time that is no random sample is not estimated. */
#include "tests/unit/rig.h"

TestSuite(gaps, .fini = rig_stop);

Test(gaps, monitor_beside_a_running_tasks_pin_is_partial)
{
    rig_start("amd-zen");

    const pid_t job = rig_job(-1);
    struct lease *monitor =
        rig_reserve(rig_user(1), .events = rig_events(8, 1), .scope = PMUC_SYSTEM, .cpus = "0");

    rig_reserve(rig_user(2), .events = rig_events(0, 6), .mode = PMUC_PINNED, .pid = job);
    rig_run(100 * MILLISECOND);
    cr_assert_eq(rig_read(monitor, 0).status, PMUC_EXACT);
    sim_run(rig.sim, job, 0);
    rig_run(100 * MILLISECOND);

    const struct pmuc_count count = rig_read(monitor, 0);

    cr_assert_eq(count.status, PMUC_PARTIAL);
    cr_assert_eq(count.reasons, PMUC_GAP_TASK_PIN);
    cr_assert_eq(count.value, count.raw);
}

Test(gaps, slices_that_the_broker_slept_through_are_partial)
{
    rig_start("amd-zen");

    struct lease *leases[2];
    uint64_t reasons = 0;

    /* The kernel cannot rotate by weight, so the broker slices these leases. */
    for (unsigned l = 0; l < 2; l++)
        leases[l] = rig_reserve(rig_user(1), .events = rig_events(6 * l, 6), .weight = 1 + 2 * l,
                                .scope = PMUC_SYSTEM, .cpus = "0");
    rig_run(500 * MILLISECOND);
    cr_assert_eq(rig_read(leases[0], 0).status, PMUC_SCALED);
    sim_advance(rig.sim, 500 * MILLISECOND);
    rig_run(100 * MILLISECOND);
    for (size_t row = 0; row < 6; row++)
        reasons |= rig_read(leases[0], row).reasons | rig_read(leases[1], row).reasons;
    cr_assert_eq(reasons, PMUC_GAP_STALL);
}

/* The second pin of cycles takes a general counter, and the kernel would leave it there. */
Test(gaps, a_fixed_counter_that_a_pin_has_left_is_used_again)
{
    rig_start("arm-server");

    struct user *user = rig_user(1);
    const unsigned counters = rig_pool("core", 0).counters;
    struct lease *first = rig_reserve(user, .events = "cycles:u", .mode = PMUC_PINNED,
                                      .scope = PMUC_SYSTEM, .cpus = "0");

    rig_reserve(user, .events = "cycles:k", .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, .cpus = "0");
    rig_release(first);

    struct lease *all =
        rig_reserve(user, .events = rig_events(0, counters), .scope = PMUC_SYSTEM, .cpus = "0");

    rig_run(100 * MILLISECOND);
    for (size_t row = 0; row < counters; row++)
        cr_assert_eq(rig_read(all, row).status, PMUC_EXACT);
}
