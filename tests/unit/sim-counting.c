/* SPDX-License-Identifier: MIT */
/* Tests of what the simulator offers beyond a real kernel: true counts, and faults on demand. */
#include <criterion/criterion.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>

#include "daemon/base/time.h"
#include "daemon/sim/sim.h"

static const struct encoding instructions = {.config = PERF_COUNT_HW_INSTRUCTIONS};
static const struct encoding branches = {.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS};
static struct sim *sim;
static struct pmu *pmu;
static pid_t task;

static void finish(void)
{
    sim_free(sim);
}

TestSuite(sim_counting, .fini = finish);

static void start(const char *machine)
{
    struct errmsg errmsg;

    cr_assert_eq(sim_new(&sim, machine, &errmsg), 0, "%s", errmsg.text);
    pmu = sim_pmu(sim);
    task = sim_fork(sim, 0, 1000);
}

static int open_event(const struct encoding *encoding, pid_t on, int cpu, unsigned flags)
{
    return pmu->ops->open(
        pmu, &(struct pmu_open){
                 .encoding = encoding, .task = on, .cpu = cpu, .leader = -1, .flags = flags});
}

static struct pmu_reading reading_of(int handle)
{
    struct pmu_reading reading;

    cr_assert_eq(pmu->ops->read(pmu, handle, &reading), 0);
    return reading;
}

static void run(pid_t who, int cpu, uint64_t length)
{
    sim_run(sim, who, cpu);
    sim_advance(sim, length);
}

Test(sim_counting, phases_scale_the_rate)
{
    const struct sim_phase phases[] = {{3 * MILLISECOND, 2}, {MILLISECOND, 0}};

    start("arm-server");
    cr_assert_eq(sim_set_workload(sim, task, phases, 2), 0);
    run(task, 0, 9 * MILLISECOND);
    run(task, -1, SECOND);
    cr_assert_eq(sim_task_truth(sim, task, &instructions), UINT64_C(4500) * 2 * 7000);
    cr_assert_eq(sim_set_workload(sim, task, &(struct sim_phase){0, 1}, 1), -EINVAL);
}

Test(sim_counting, an_always_on_counter_equals_the_truth)
{
    const struct sim_phase phases[] = {{1234567, 0.37}, {7654321, 1.9}};

    start("intel-server");
    const int family = open_event(&instructions, task, -1, PMU_PINNED | PMU_INHERIT);
    const int cpu_0 = open_event(&instructions, -1, 0, PMU_PINNED);
    const pid_t child = sim_fork(sim, task, 1000);

    for (int e = 0; e < 12; e++)
        open_event(&branches, -1, 0, 0);
    sim_set_workload(sim, child, phases, 2);
    for (int step = 0; step < 1000; step++)
        run(step % 3 ? child : task, step % 2, 777 * (uint64_t)step);
    sim_exit(sim, child);

    const uint64_t truth =
        sim_task_truth(sim, task, &instructions) + sim_task_truth(sim, child, &instructions);
    cr_assert_gt(truth, 0);
    cr_assert_eq(reading_of(family).values[0], truth);
    cr_assert_eq(reading_of(cpu_0).values[0], sim_cpu_truth(sim, 0, &instructions));
    cr_assert_eq(sim_cpu_truth(sim, 0, &instructions) + sim_cpu_truth(sim, 1, &instructions),
                 truth);
    cr_assert_eq(sim_usage(sim, "cpu", 0).waiting, 5, "the counter that the child left is idle");
    sim_advance(sim, 4 * MILLISECOND);
    cr_assert_eq(sim_usage(sim, "cpu", 0).waiting, 4);
}

Test(sim_counting, rotation_takes_4_ms)
{
    int handles[7];

    start("amd-zen");
    for (int e = 0; e < 7; e++)
        handles[e] = open_event(&branches, -1, 0, 0);
    sim_advance(sim, 9 * MILLISECOND);
    cr_assert_eq(reading_of(handles[6]).running, 5 * MILLISECOND);
    cr_assert_eq(reading_of(handles[0]).running, 5 * MILLISECOND);
    cr_assert_eq(reading_of(handles[1]).running, 8 * MILLISECOND);
}

Test(sim_counting, an_event_of_the_other_core_type_is_enabled_but_idle)
{
    struct encoding little = instructions;

    start("hybrid");
    little.config |= (uint64_t)catalog_find(sim_catalog(sim), "cpu_little")->type << 32;
    const int event = open_event(&little, task, -1, PMU_PINNED);
    run(task, 0, 3 * MILLISECOND);
    run(task, 4, MILLISECOND);
    cr_assert_eq(reading_of(event).enabled, 4 * MILLISECOND);
    cr_assert_eq(reading_of(event).running, MILLISECOND);
    cr_assert_eq(reading_of(event).values[0], UINT64_C(2400) * 1000);
    cr_assert_eq(sim_task_truth(sim, task, &little), UINT64_C(2400) * 1000);
}

Test(sim_counting, uncore_events_outlive_their_cpu_but_not_their_package)
{
    start("amd-zen");
    const struct source *l3 = catalog_find(sim_catalog(sim), "amd_l3");
    const struct encoding event = {.type = l3->type, .config = 4};
    const int handle = open_event(&event, -1, 4, 0);

    cr_assert_eq(open_event(&event, task, -1, 0), -EINVAL);
    for (int cpu = 4; cpu < 8; cpu++) {
        cr_assert_eq(cpuset_next(&l3->cpus, 0), cpu);
        sim_set_online(sim, cpu, false);
        sim_advance(sim, MILLISECOND);
    }
    cr_assert_eq(reading_of(handle).running, 3 * MILLISECOND);
    cr_assert(pmu->ops->dispatch(pmu));
    cr_assert_not(pmu->ops->dispatch(pmu));
}

Test(sim_counting, a_fork_fails_when_a_watchpoint_cannot_be_inherited)
{
    const struct encoding watch = {
        .type = PERF_TYPE_BREAKPOINT, .bp_type = HW_BREAKPOINT_W, .config2 = 1};

    start("amd-zen");
    for (int w = 0; w < 4; w++)
        cr_assert_geq(open_event(&watch, task, -1, PMU_INHERIT), 0);
    sim_lose_debug_registers(sim, 1);
    cr_assert_eq(sim_fork(sim, task, 1000), -ENOSPC);
    sim_lose_debug_registers(sim, 0);
    cr_assert_gt(sim_fork(sim, task, 1000), 0);
}

Test(sim_counting, faults_come_when_asked)
{
    start("amd-zen");
    sim_set_call_cost(sim, 5);
    sim_fail_after(sim, 1, -ENOMEM);
    const int handle = open_event(&branches, -1, 0, 0);
    cr_assert_eq(open_event(&branches, -1, 0, 0), -ENOMEM);
    cr_assert_geq(open_event(&branches, -1, 0, 0), 0);
    cr_assert(sim_stop_failing(sim));
    cr_assert_not(sim_stop_failing(sim));
    cr_assert_eq(pmu->ops->cpu_time(pmu), 15);

    sim_limit_handles(sim, 2);
    cr_assert_eq(open_event(&branches, -1, 0, 0), -EMFILE);
    cr_assert_eq(sim_stats(sim).handles, 2);

    run(task, 0, MILLISECOND);
    const uint64_t before = reading_of(handle).values[0];
    sim_corrupt(sim, 0);
    cr_assert_lt((int64_t)(reading_of(handle).values[0] - before), 0);
}

Test(sim_counting, targets_check_access_and_notice_newcomers)
{
    struct target *target;
    struct errmsg errmsg;
    const pid_t *list;
    size_t n;

    start("amd-zen");
    struct tasks *tasks = sim_tasks(sim);
    struct target_spec spec = {
        .pidfd = -1, .pid = task, .inherit = true, .live_tasks = true, .checked = true};
    cr_assert_eq(tasks->ops->open(tasks, &spec, &target, &errmsg), -EACCES);
    spec.uid = spec.gid = 1000;
    cr_assert_eq(tasks->ops->open(tasks, &spec, &target, &errmsg), 0);
    cr_assert_eq(target->n_ancestors, 2);
    cr_assert_lt(target->ancestors[0].born, target->opened);

    tasks->ops->list(tasks, target, &list, &n);
    const pid_t thread = sim_start_thread(sim, task);
    cr_assert_eq(tasks->ops->check_new_tasks(tasks, target, &errmsg), NEW_THREAD);
    tasks->ops->list(tasks, target, &list, &n);
    cr_assert_eq(tasks->ops->follow(tasks, target, &errmsg), 0);
    const pid_t child = sim_fork(sim, thread, 1000);
    cr_assert_eq(tasks->ops->check_new_tasks(tasks, target, &errmsg), NEW_CHILD);

    sim_exit(sim, task);
    sim_exit(sim, thread);
    cr_assert_eq(tasks->ops->list(tasks, target, &list, &n), 0);
    cr_assert(n == 1 && list[0] == child);
    cr_assert_eq(tasks->ops->open(tasks, &spec, &target, &errmsg), -ESRCH);
}
