/* SPDX-License-Identifier: MIT */
/* A task lease's pinned clock: each failure of it is seen, and none is imagined. */
#include "daemon/lease/control.h"
#include "tests/unit/rig.h"

TestSuite(clocks, .fini = rig_stop);

/* The pin fails in the child alone, and takes the younger lease's clock with it. */
Test(clocks, starved_lease_does_not_take_a_dead_clock_for_an_idle_target)
{
    rig_start("amd-zen");

    const pid_t job = rig_job(-1);
    rig_reserve(rig_user(1), .events = rig_events(0, 6), .mode = PMUC_PINNED, .pid = job);

    struct lease *starved =
        rig_reserve(rig_user(1), .events = rig_events(6, 1), .pid = job, .cpus = "0,1");
    const pid_t child = sim_fork(rig.sim, job, 1);

    rig_run(MILLISECOND);
    cr_assert_eq(rig_read(starved, 0).status, PMUC_EXACT, "an idle target is an exact 0");

    const int outsider = rig_intrude(0);
    sim_run(rig.sim, child, 0);
    rig_run(5 * MILLISECOND);
    cr_assert_eq(rig_read(starved, 0).status, PMUC_PARTIAL);
    rig_withdraw(outsider);
}

/* The backup clock is off after a switch, so the events must show that the clock has stopped. */
Test(clocks, dead_clock_is_seen_by_the_first_read_after_a_switch)
{
    rig_start("amd-zen");

    const pid_t job = rig_job(-1);
    struct user *hog = rig_user(1);

    rig_reserve(rig_user(1), .events = rig_events(0, 5), .mode = PMUC_PINNED, .pid = job);
    rig_reserve(hog, .events = rig_events(5, 1), .mode = PMUC_PINNED, .pid = job);

    struct lease *lease =
        rig_reserve(rig_user(1), .events = rig_events(6, 1), .pid = job, .cpus = "0,1");
    const pid_t child = sim_fork(rig.sim, job, 1);

    rig_leave(hog);

    const int outsiders[] = {rig_intrude(0), rig_intrude(0)};
    sim_run(rig.sim, child, 0);
    rig_run(5 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
    rig_withdraw(outsiders[0]);
    rig_withdraw(outsiders[1]);
}

/* The child whose clock died is gone by the next read. */
Test(clocks, dead_clock_is_seen_across_samples)
{
    int outsiders[5];

    rig_start("amd-zen");
    sim_set_call_cost(rig.sim, 5 * MICROSECOND);

    const pid_t job = rig_job(-1);
    rig_reserve(rig_user(1), .events = rig_events(0, 2), .mode = PMUC_PINNED, .pid = job);
    rig_reserve(rig_user(1), .events = rig_events(2, 3), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM,
                .cpus = "1");

    struct lease *lease = rig_reserve(rig_user(1), .events = rig_events(5, 2), .pid = job);
    const pid_t child = sim_fork(rig.sim, job, 1);

    rig_run(100 * MILLISECOND);
    for (size_t i = 0; i < 5; i++)
        outsiders[i] = rig_intrude(0);
    sim_run(rig.sim, child, 0);
    sim_run(rig.sim, child, -1);
    for (size_t i = 0; i < 5; i++)
        rig_withdraw(outsiders[i]);
    sim_run(rig.sim, child, 0);
    rig_run(500 * MILLISECOND);
    sim_exit(rig.sim, child);
    rig_run(50 * MILLISECOND);

    rig_reserve(rig_user(2), .events = rig_events(8, 6), .scope = PMUC_SYSTEM, .cpus = "0");
    sim_run(rig.sim, job, 0);
    rig_run(400 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}

Test(clocks, target_that_runs_during_a_baseline_reads_exact)
{
    rig_start("amd-zen");
    rig_slow_calls();

    struct lease *lease =
        rig_reserve(rig_user(1), .events = "instructions", .pid = rig_job(0), .cpus = "0,1");

    for (int round = 0; round < 200; round++) {
        rig_run(MILLISECOND);
        cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT, "in round %d", round);
        lease_reset(lease);
    }
}

Test(clocks, guard_that_missed_its_stop_shows_no_gap)
{
    rig_start("amd-zen");

    struct lease *lease =
        rig_reserve(rig_user(1), .events = rig_events(6, 1), .pid = rig_job(0), .cpus = "0,1");
    const struct group_counter *backup_clock = lease->entries[0]->set.backup_clock;

    cr_assert(!backup_clock->on);
    cr_assert_eq(
        rig.pmu->ops->enable(rig.pmu, backup_clock->perf_group->fds[0].events[0].handle, true), 0);
    rig_run(5 * MILLISECOND);
    rig_reserve(rig_user(2), .events = rig_events(0, 6), .scope = PMUC_SYSTEM);
    cr_assert(backup_clock->on);
    rig_run(5 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).gaps, 0);
}
