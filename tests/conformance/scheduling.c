/* SPDX-License-Identifier: MIT */
/* Which events get counters when they do not all fit. */
#include "tests/conformance/events.h"

CONFORMS(scheduling, a_pin_without_room_is_lost_until_enabled)
{
    const pid_t task = rig_fork(0);
    int hog[PMU_GROUP_MAX];

    open_group(COUNTERS, CPU_WIDE, PMU_PINNED, hog);
    const int late = open_alone(plain(), CPU_WIDE, PMU_PINNED);
    cr_assert(is_lost(late));
    enable(late, true);
    cr_assert(is_lost(late), "there is still no room");
    close_group(hog, COUNTERS);
    rig_work(task, 20);
    cr_assert(is_lost(late), "nothing retries");
    enable(late, false);
    cr_assert(is_lost(late), "disabling does not clear the error");
    enable(late, true);
    cr_assert(counts_during(late, task));
}

CONFORMS(scheduling, age_goes_by_open_not_by_enable)
{
    const int older = open_group(COUNTERS, CPU_WIDE, PMU_PINNED | PMU_DISABLED, NULL);
    const int younger = open_alone(plain(), CPU_WIDE, PMU_PINNED);

    cr_assert_not(is_lost(younger));
    enable(older, true);
    cr_assert(is_lost(younger));
    cr_assert_not(is_lost(older));
}

CONFORMS(scheduling, a_lost_pin_takes_younger_ones_with_it)
{
    const int first = open_group(COUNTERS - 2, CPU_WIDE, PMU_PINNED | PMU_DISABLED, NULL);
    const int second = open_group(3, CPU_WIDE, PMU_PINNED, NULL);
    const int would_fit = open_alone(plain(), CPU_WIDE, PMU_PINNED);
    const int clock = open_alone(encoding_dummy, CPU_WIDE, PMU_PINNED);
    const int software = open_alone(encoding_dummy, CPU_WIDE, PMU_PINNED);

    open_sibling(plain(), CPU_WIDE, clock, PMU_DISABLED);
    enable(first, true);
    cr_assert(is_lost(second));
    cr_assert(is_lost(would_fit));
    cr_assert(is_lost(clock), "a disabled hardware sibling makes it a hardware group");
    cr_assert_not(is_lost(software));
    enable(would_fit, true);
    cr_assert_not(is_lost(would_fit));
}

CONFORMS(scheduling, a_cpu_pin_beats_an_older_task_pin_once_the_task_runs)
{
    const pid_t task = rig_fork(0);
    const int mine = open_alone(plain(), task, PMU_PINNED);

    cr_assert(counts_during(mine, task));
    const int theirs = open_group(COUNTERS, CPU_WIDE, PMU_PINNED, NULL);
    cr_assert_not(is_lost(mine));
    cr_assert(counts_during(theirs, task));
    cr_assert(is_lost(mine));
}

CONFORMS(scheduling, a_task_pin_beats_cpu_flexible)
{
    const pid_t task = rig_fork(0);
    const int monitor = open_alone(plain(), CPU_WIDE, 0);
    const int pin = open_group(COUNTERS, task, PMU_PINNED, NULL);

    cr_assert(counts_during(pin, task));
    const struct pmu_reading pinned = reading_of(pin), flexible = reading_of(monitor);
    cr_assert_eq(pinned.running, pinned.enabled);
    cr_assert_geq(flexible.enabled - flexible.running, pinned.running);
}

CONFORMS(scheduling, cpu_flexible_starves_task_flexible)
{
    const pid_t task = rig_fork(0);
    const int job = open_alone(plain(), task, 0);

    open_group(COUNTERS, CPU_WIDE, 0, NULL);
    cr_assert_not(counts_during(job, task));
    cr_assert_gt(reading_of(job).enabled, 0);
    cr_assert_eq(reading_of(job).running, 0);
}

CONFORMS(scheduling, rotation_moves_one_group_and_a_large_one_blocks_the_rest)
{
    const pid_t task = rig_fork(0);
    const int groups[] = {open_group(COUNTERS - 1, task, 0, NULL),
                          open_group(COUNTERS - 1, task, 0, NULL), open_group(1, task, 0, NULL)};
    /*
     * Rotation gives the orders ABc, BcA and cAB. In the first, B does not fit and blocks c,
     * although c would fit.
     */
    const double shares[] = {2.0 / 3, 1.0 / 3, 2.0 / 3};

    rig_work(task, 600);
    for (size_t g = 0; g < 3; g++) {
        const struct pmu_reading reading = reading_of(groups[g]);
        const double share = (double)reading.running / (double)reading.enabled;

        cr_assert_float_eq(share, shares[g], 0.05, "group %zu ran for %.3f", g, share);
    }
}

CONFORMS(scheduling, disabling_refills_nothing_until_a_reschedule)
{
    const pid_t task = rig_fork(0);
    const int hog = open_group(COUNTERS, CPU_WIDE, PMU_PINNED, NULL);
    const int waiting = open_alone(plain(), CPU_WIDE, 0);
    bool seen_idle = false;

    /* A rotation can fall between the two reads, but not every time. */
    for (int round = 0; round < 20 && !seen_idle; round++) {
        enable(hog, true);
        const uint64_t before = reading_of(waiting).running;
        enable(hog, false);
        rig_work(task, 0);
        seen_idle = reading_of(waiting).running == before;
    }
    cr_assert(seen_idle);
    cr_assert(counts_during(waiting, task));
}

CONFORMS(scheduling, a_disabled_sibling_takes_no_counter)
{
    const pid_t task = rig_fork(0);
    const int hog = open_group(COUNTERS, task, PMU_PINNED, NULL);
    const int clock = open_alone(encoding_dummy, task, PMU_PINNED);
    const int sibling = open_sibling(plain(), task, clock, PMU_DISABLED);

    rig_work(task, 20);
    const struct pmu_reading reading = reading_of(clock);
    cr_assert_eq(reading.n, 2);
    cr_assert_eq(reading.values[1], 0);
    cr_assert_eq(reading.running, reading.enabled);
    cr_assert_eq(reading.running, reading_of(hog).running);

    enable(sibling, true);
    rig_work(task, 0);
    cr_assert(is_lost(clock));
}

CONFORMS(scheduling, siblings_switch_under_a_running_software_leader)
{
    const pid_t task = rig_fork(0);
    const int leader = open_alone(encoding_dummy, CPU_WIDE, 0);
    const int first = open_sibling(plain(), CPU_WIDE, leader, 0);
    const int second = open_sibling(plain(), CPU_WIDE, leader, PMU_DISABLED);

    rig_work(task, 5);
    enable(first, false);
    const struct pmu_reading before = reading_of(leader);
    cr_assert_gt(before.values[1], 0);
    cr_assert_eq(before.values[2], 0);
    enable(second, true);
    rig_work(task, 5);
    cr_assert_eq(reading_of(leader).values[1], before.values[1]);
    cr_assert_gt(reading_of(leader).values[2], 0);
}

CONFORMS(scheduling, software_events_need_no_counter)
{
    const pid_t task = rig_fork(0);
    const struct encoding clock = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK};

    open_group(COUNTERS, CPU_WIDE, PMU_PINNED, NULL);
    cr_assert(counts_during(open_alone(clock, task, PMU_PINNED), task));
}

CONFORMS(scheduling, chained_events_need_an_aligned_pair)
{
    int refusal;

    need_arm();
    cr_assert_eq(validate_copies(chained(), 8, &refusal), COUNTERS / 2);
    open_alone(plain(), CPU_WIDE, PMU_PINNED);
    cr_assert_eq(probe_copies(chained(), 8), 2);
}

CONFORMS(scheduling, first_fit_leaves_holes_that_no_pair_can_use)
{
    int handles[PMU_GROUP_MAX];

    need_arm();
    for (size_t e = 0; e < COUNTERS; e++)
        handles[e] = open_alone(plain(), CPU_WIDE, PMU_PINNED);
    close_group(&handles[1], 2);
    cr_assert_eq(probe_copies(plain(), COUNTERS), 2);
    cr_assert_eq(probe_copies(chained(), 1), 0);
}
