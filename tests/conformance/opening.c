/* SPDX-License-Identifier: MIT */
/* What the backend answers to an open, a validation or a probe. */
#include "daemon/events/source.h"
#include "tests/conformance/events.h"

CONFORMS(opening, errors_name_their_cause)
{
    const pid_t task = rig_fork(0), other = rig_fork(0), dead = rig_fork(0);
    const int leader = open_alone(plain(), task, 0);
    const int sibling = open_sibling(plain(), task, leader, 0);

    const struct encoding uncountable = {.config = source_find_alias(rig.core, "ref-cycles")
                                                       ? PERF_COUNT_HW_STALLED_CYCLES_BACKEND
                                                       : PERF_COUNT_HW_REF_CPU_CYCLES};

    rig_exit(dead);
    cr_expect_eq(try_open((struct encoding){.type = 999}, task, -1, -1, 0), -ENOENT);
    cr_expect_eq(try_open(uncountable, task, -1, -1, 0), -ENOENT);
    cr_expect_eq(try_open(plain(), dead, -1, -1, 0), -ESRCH);
    cr_expect_eq(try_open(plain(), -1, -1, -1, 0), -EINVAL);
    cr_expect_eq(try_open(plain(), -1, CPUSET_MAX, -1, 0), -EINVAL);
    cr_expect_eq(try_open(plain(), task, -1, leader, PMU_PINNED), -EINVAL);
    cr_expect_eq(try_open(plain(), task, -1, leader, PMU_INHERIT), -EINVAL);
    cr_expect_eq(try_open(plain(), task, 0, leader, 0), -EINVAL);
    cr_expect_eq(try_open(plain(), other, -1, leader, 0), -EINVAL);
    cr_expect_eq(try_open(plain(), task, -1, sibling, 0), -EINVAL);
}

CONFORMS(opening, validation_sees_an_empty_pmu)
{
    int refusal = 0;

    need_arm();
    open_group(COUNTERS, CPU_WIDE, PMU_PINNED, NULL);
    cr_assert_eq(validate_copies(plain(), 32, &refusal), COUNTERS);
    cr_assert_eq(refusal, -EINVAL);
    cr_assert_eq(validate_copies(cycles(), 32, &refusal), COUNTERS + 1);
}

CONFORMS(opening, the_brokers_probe_events_are_plain)
{
    static const uint64_t codes[] = {0xc5, 0x10, 0x01};
    struct encoding probe_event = plain();
    int refusal;

    for (size_t c = 0; c < (rig.is_arm ? 3 : 1); c++) {
        probe_event.config = codes[c];
        cr_expect_geq(validate_copies(probe_event, 32, &refusal), COUNTERS);
        cr_expect_eq(probe_copies(probe_event, 32), COUNTERS);
    }
}

CONFORMS(opening, a_disabled_leader_lets_in_one_event_too_many)
{
    need_arm();
    const int leader = open_group(COUNTERS + 1, CPU_WIDE, PMU_PINNED | PMU_DISABLED, NULL);

    cr_assert_eq(try_open(plain(), -1, 0, leader, 0), -EINVAL);
    enable(leader, true);
    cr_assert(is_lost(leader));
}

CONFORMS(opening, a_probe_sees_cpu_pins_only_and_harms_none)
{
    const pid_t task = rig_fork(0);
    const int cycles_alone = probe_copies(cycles(), 32);
    const int cpu_pin = open_group(2, CPU_WIDE, PMU_PINNED, NULL);
    const int task_pin = open_group(COUNTERS - 2, task, PMU_PINNED, NULL);

    open_group(4, CPU_WIDE, 0, NULL);
    cr_assert_eq(probe_copies(plain(), 32), COUNTERS - 2);
    cr_assert_eq(probe_copies(cycles(), 32), cycles_alone - 2);
    cr_assert(counts_during(cpu_pin, task));
    cr_assert(counts_during(task_pin, task));
}

CONFORMS(opening, watchpoints_are_taken_at_open_even_if_disabled)
{
    int handle = -1;

    for (int w = 0; w < WATCHPOINTS; w++)
        handle = open_alone(watchpoint(), CPU_WIDE, PMU_DISABLED);
    cr_assert_eq(try_open(watchpoint(), -1, 0, -1, PMU_DISABLED), -ENOSPC);
    cr_assert_eq(try_open(watchpoint(), rig_fork(0), -1, -1, 0), -ENOSPC);
    rig.pmu->ops->close(rig.pmu, handle, PERF_TYPE_BREAKPOINT);
    cr_assert_eq(probe_copies(watchpoint(), 32), 1);
}

CONFORMS(opening, the_fullest_task_limits_cpu_wide_watchpoints)
{
    const pid_t first = rig_fork(0), second = rig_fork(0);

    for (int w = 0; w < WATCHPOINTS - 1; w++) {
        open_alone(watchpoint(), first, 0);
        open_alone(watchpoint(), second, 0);
    }
    open_alone(watchpoint(), CPU_WIDE, 0);
    cr_assert_eq(try_open(watchpoint(), -1, 0, -1, 0), -ENOSPC);
    cr_assert_eq(try_open(watchpoint(), first, -1, -1, 0), -ENOSPC);
}

CONFORMS(opening, an_inherited_watchpoint_takes_a_register_in_the_child)
{
    const pid_t parent = rig_fork(0);

    open_alone(watchpoint(), parent, PMU_INHERIT);
    const pid_t child = rig_fork(parent);
    for (int w = 1; w < WATCHPOINTS; w++)
        open_alone(watchpoint(), child, 0);
    cr_assert_eq(try_open(watchpoint(), child, -1, -1, 0), -ENOSPC);
}

CONFORMS(opening, a_probe_leaves_flexible_groups_off_until_a_rotation)
{
    const pid_t task = rig_fork(0);
    const int monitor = open_group(COUNTERS, CPU_WIDE, 0, NULL);
    bool seen_idle = false;

    /* A rotation can fall between the two reads, but not every time. */
    for (int round = 0; round < 20 && !seen_idle; round++) {
        cr_assert(counts_during(monitor, task));
        cr_assert_eq(probe_copies(plain(), 1), 1);
        const uint64_t before = reading_of(monitor).running;
        rig_work(task, 0);
        seen_idle = reading_of(monitor).running == before;
    }
    cr_assert(seen_idle);
    cr_assert(counts_during(monitor, task));
}
