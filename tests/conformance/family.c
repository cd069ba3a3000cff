/* SPDX-License-Identifier: MIT */
/* What happens to events and targets at a fork, an exec and an exit. */
#include "tests/conformance/events.h"

static struct target *follow(pid_t pid)
{
    const struct target_spec spec = {.pidfd = -1, .pid = pid, .inherit = true, .watch_end = true};
    struct target *target;
    struct errmsg errmsg;
    pid_t thread;
    int step;

    cr_assert_eq(rig.tasks->ops->open(rig.tasks, &spec, &target, &errmsg), 0, "%s", errmsg.text);
    cr_assert_eq(rig.tasks->ops->follow(rig.tasks, target, &errmsg), 0, "%s", errmsg.text);
    while ((step = rig.tasks->ops->attach(rig.tasks, target, &thread, &errmsg)) != ATTACH_DONE)
        cr_assert_gt(step, 0, "%s", errmsg.text);
    return target;
}

CONFORMS(family, only_later_children_inherit)
{
    const pid_t parent = rig_fork(0), earlier = rig_fork(parent);
    const int inherited = open_alone(plain(), parent, PMU_INHERIT);
    const int private = open_alone(plain(), parent, 0);
    const pid_t later = rig_fork(parent);

    cr_assert_not(counts_during(inherited, earlier));
    cr_assert(counts_during(inherited, later));
    cr_assert_not(counts_during(private, later));
    enable(inherited, false);
    cr_assert_not(counts_during(inherited, later));
}

CONFORMS(family, totals_outlive_their_tasks)
{
    const pid_t parent = rig_fork(0);
    const int group = open_group(2, parent, PMU_INHERIT, NULL);
    const pid_t child = rig_fork(parent), grandchild = rig_fork(child);

    rig_work(child, 50);
    const struct pmu_reading before = reading_of(group);
    rig_exit(child);
    rig_exit(parent);
    const struct pmu_reading after = reading_of(group);
    cr_assert_eq(after.n, 2);
    cr_assert_geq(after.values[1], before.values[1]);
    cr_assert_geq(after.running, before.running);
    cr_assert(counts_during(group, grandchild));
}

CONFORMS(family, a_pin_lost_in_a_child_goes_unseen)
{
    const pid_t parent = rig_fork(0);
    const int pin = open_alone(plain(), parent, PMU_PINNED | PMU_INHERIT);
    const int clock = open_alone(encoding_dummy, parent, PMU_INHERIT);
    int hog[PMU_GROUP_MAX];

    open_sibling(plain(), parent, clock, PMU_DISABLED | PMU_INHERIT);
    /* With an event of its own, the parent never swaps contexts with its child. */
    open_alone(plain(), parent, PMU_DISABLED);
    const pid_t child = rig_fork(parent);
    open_group(COUNTERS, CPU_WIDE, PMU_PINNED, hog);
    cr_assert_not(counts_during(pin, child));
    close_group(hog, COUNTERS);

    const struct pmu_reading reading = reading_of(pin);
    cr_assert_eq(reading.running, reading.enabled, "the pin claims to have missed nothing");
    cr_assert_gt(reading_of(clock).enabled, reading.enabled + 10000000);

    const pid_t grandchild = rig_fork(child);
    cr_assert_not(counts_during(pin, grandchild), "its children start off");
    enable(pin, true);
    cr_assert(counts_during(pin, child));
    cr_assert(counts_during(pin, grandchild));
}

CONFORMS(family, a_sibling_added_after_a_fork_spoils_reads)
{
    const pid_t parent = rig_fork(0);
    const int leader = open_alone(plain(), parent, PMU_INHERIT);
    struct pmu_reading reading;

    open_alone(plain(), parent, PMU_DISABLED); /* stops the kernel swapping contexts */
    const pid_t child = rig_fork(parent);
    open_sibling(plain(), parent, leader, PMU_INHERIT);
    cr_assert_eq(rig.pmu->ops->read(rig.pmu, leader, &reading), -ECHILD);
    rig_exit(child);
    cr_assert_eq(reading_of(leader).n, 2);
}

CONFORMS(family, exec_enables_once)
{
    const pid_t task = rig_fork(0);
    const int event = open_alone(plain(), task, PMU_DISABLED | PMU_ON_EXEC);

    cr_assert_not(counts_during(event, task));
    cr_assert_eq(reading_of(event).enabled, 0);
    rig_exec(task, false);
    cr_assert(counts_during(event, task));
    enable(event, false);
    rig_exec(task, false);
    cr_assert_not(counts_during(event, task));
}

CONFORMS(family, a_childs_exec_enables_its_copy_despite_a_disable)
{
    const pid_t parent = rig_fork(0);
    const int event = open_alone(plain(), parent, PMU_DISABLED | PMU_ON_EXEC | PMU_INHERIT);

    open_alone(plain(), parent, PMU_DISABLED); /* stops the kernel swapping contexts */
    const pid_t child = rig_fork(parent);
    enable(event, false);
    rig_exec(child, false);
    cr_assert(counts_during(event, child));
    cr_assert_not(counts_during(event, parent));
}

CONFORMS(family, a_setuid_exec_detaches_and_shows_as_an_escape)
{
    const pid_t task = rig_fork(0);
    const int event = open_alone(plain(), task, PMU_INHERIT);
    const int cpu_wide = open_alone(plain(), CPU_WIDE, 0);
    struct target *target = follow(task);

    rig_exec(task, false);
    cr_assert(counts_during(event, task));
    cr_assert_eq(rig.tasks->ops->take_gaps(rig.tasks, target), 0);
    rig_exec(task, true);
    cr_assert_not(counts_during(event, task));
    cr_assert_not(counts_during(event, rig_fork(task)));
    cr_assert(counts_during(cpu_wide, task));
    cr_assert_null(rig.tasks->ops->next_gone(rig.tasks));
    cr_assert_gt(rig.tasks->ops->take_gaps(rig.tasks, target), 0);
    rig_exit(task);
    cr_assert_eq(rig.tasks->ops->next_gone(rig.tasks), target);
    rig.tasks->ops->close(rig.tasks, target);
}

CONFORMS(family, a_target_is_gone_with_its_last_orphan)
{
    const pid_t parent = rig_fork(0);
    struct target *target = follow(parent);
    const pid_t child = rig_fork(parent), orphan = rig_fork(child);

    rig_exit(child);
    rig_exit(parent);
    cr_assert_null(rig.tasks->ops->next_gone(rig.tasks));
    rig_exit(orphan);
    cr_assert_eq(rig.tasks->ops->next_gone(rig.tasks), target);
    cr_assert_null(rig.tasks->ops->next_gone(rig.tasks));
    rig.tasks->ops->close(rig.tasks, target);
}
