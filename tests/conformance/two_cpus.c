/* SPDX-License-Identifier: MIT */
/* Rules that need a second CPU. A guest with one CPU skips these tests. */
#include "tests/conformance/events.h"

static void need_cpu_1(void)
{
    if (!cpuset_has(&rig.pmu->possible_cpus, 1))
        skip_test("needs CPU 1; `make check-guest` runs this test in a second guest");
    if (rig.core->has_cpus && !cpuset_has(&rig.core->cpus, 1))
        skip_test("needs CPU 1 to be of CPU 0's type");
}

CONFORMS(two_cpus, a_task_event_on_another_cpu_is_enabled_but_never_runs)
{
    need_cpu_1();
    const pid_t task = rig_fork(0);
    const int here = try_open(plain(), task, 0, -1, PMU_PINNED);
    const int elsewhere = try_open(plain(), task, 1, -1, PMU_PINNED);

    cr_assert(counts_during(here, task));
    cr_assert_eq(reading_of(elsewhere).enabled, reading_of(here).enabled);
    cr_assert_eq(reading_of(elsewhere).running, 0);
}

CONFORMS(two_cpus, going_offline_freezes_events_and_breaks_groups_for_good)
{
    need_cpu_1();
    const pid_t task = rig_fork(0);
    const int leader = try_open(plain(), -1, 1, -1, PMU_PINNED);

    cr_assert_geq(try_open(plain(), -1, 1, leader, 0), 0);
    rig_work(task, 5);
    cr_assert_eq(reading_of(leader).n, 2);
    rig_set_online(1, false);
    const int refusal = try_open(plain(), -1, 1, -1, 0);
    const bool announced = rig.pmu->ops->dispatch(rig.pmu);
    rig_set_online(1, true);
    cr_assert_eq(refusal, -ENODEV);
    cr_assert(announced);

    const struct pmu_reading frozen = reading_of(leader);
    cr_assert_eq(frozen.n, 1);
    cr_assert_gt(frozen.running, 0);
    rig_work(task, 5);
    cr_assert_eq(reading_of(leader).enabled, frozen.enabled);
    enable(leader, true);
    rig_work(task, 5);
    cr_assert_eq(reading_of(leader).running, frozen.running);
    cr_assert_eq(reading_of(leader).values[0], frozen.values[0]);

    const int fresh = try_open(plain(), -1, 1, -1, PMU_PINNED);
    rig_work(task, 5);
    cr_assert_gt(reading_of(fresh).running, 0);
}
