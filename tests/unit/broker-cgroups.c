/* SPDX-License-Identifier: MIT */
/* Cgroup leases on the simulator: the move from BPF to the kernel's events, and failures. */
#include "tests/unit/heap.h"
#include "tests/unit/rig.h"

static struct user *user;
static int a, b;
static pid_t in_a, in_b;

static void start(void)
{
    rig_start("amd-zen");
    user = rig_user(1000);
    a = sim_cgroup_create(rig.sim, "/a", 0);
    b = sim_cgroup_create(rig.sim, "/b", 0);
    in_a = rig_job(-1);
    in_b = rig_job(-1);
    sim_cgroup_move(rig.sim, a, in_a);
    sim_cgroup_move(rig.sim, b, in_b);
}

TestSuite(cgroup_leases, .init = start, .fini = rig_stop);

#define ask(cgroup, ...)                                                                           \
    rig_request_cgroup(user, &PMUC_REQUEST(.scope = PMUC_CGROUP, .cpus = "0-1", __VA_ARGS__),      \
                       cgroup)
#define reserve(cgroup, ...) rig_granted(user, ask(cgroup, __VA_ARGS__))
#define PIN .mode = PMUC_PINNED

/* The true count of a lease's first event, since the machine started. */
static uint64_t truth(const struct lease *lease, int cgroup)
{
    const struct encoding *event = &lease->events.events->parts->encoding;

    return sim_cgroup_truth(rig.sim, cgroup, 0, event) +
           sim_cgroup_truth(rig.sim, cgroup, 1, event);
}

static void expect_exact(struct lease *lease, int cgroup)
{
    const struct pmuc_count count = rig_read(lease, 0);

    cr_expect_eq(count.status, PMUC_EXACT, "the reasons are %#x", count.reasons);
    cr_expect_gt(count.value, 0);
    cr_expect_eq(count.value, truth(lease, cgroup));
}

Test(cgroup_leases, a_pin_stays_exact_when_it_leaves_bpf_while_its_cgroup_runs)
{
    struct lease *first = reserve(a, .events = rig_events(0, 4), PIN);

    cr_assert(first->uses_bpf);
    rig_slow_calls();
    sim_run(rig.sim, in_a, 0);
    rig_run(10 * MILLISECOND);

    struct lease *second = reserve(b, .events = rig_events(4, 4), PIN);
    cr_assert(!first->uses_bpf && !second->uses_bpf);
    rig_run(10 * MILLISECOND);
    sim_run(rig.sim, in_b, 0);
    rig_run(10 * MILLISECOND);
    sim_run(rig.sim, in_b, -1);
    expect_exact(first, a);
    expect_exact(second, b);
}

Test(cgroup_leases, a_preemptible_pin_yields_before_a_pin_that_leaves_bpf_needs_its_room)
{
    rig_granted(user, rig_request(user, &PMUC_REQUEST(.scope = PMUC_SYSTEM, .cpus = "0-1", PIN,
                                                      .events = "r110,r210,r310",
                                                      .flags = PMUC_PREEMPTIBLE)));
    /* Under BPF this lease shares those three counters. */
    struct lease *first = reserve(a, .events = "r110,r210,r310,r410", PIN);

    cr_assert(first->uses_bpf);
    sim_run(rig.sim, in_a, 0);
    rig_slow_calls();
    rig_run(10 * MILLISECOND);
    reserve(b, .events = "r510,r610,r710,r810", PIN);
    cr_assert(!first->uses_bpf);
    sim_run(rig.sim, in_a, -1);
    cr_expect_eq(sim_stats(rig.sim).pin_failures, 0);
    expect_exact(first, a);
}

Test(cgroup_leases, a_pin_on_the_brokers_own_cgroup_does_not_leave_bpf)
{
    sim_cgroup_move(rig.sim, a, 0);
    const struct lease *first = reserve(a, .events = rig_events(0, 4), PIN);

    cr_expect_null(ask(b, .events = rig_events(4, 4), PIN));
    cr_expect_eq(user->error, -EBUSY);
    cr_expect(first->uses_bpf);
}

Test(cgroup_leases, bpf_counts_a_cgroup_that_came_and_went_unseen)
{
    struct lease *lease = reserve(a, .events = "r110", PIN, .cgroup_pattern = "*");
    const int brief = sim_cgroup_create(rig.sim, "/a/brief", 0);
    struct pmuc_count row;

    sim_cgroup_move(rig.sim, brief, in_a);
    sim_run(rig.sim, in_a, 0);
    sim_advance(rig.sim, MILLISECOND);
    sim_exit(rig.sim, in_a);
    sim_cgroup_remove(rig.sim, brief);
    rig_poll();
    cr_assert_eq(rig_read_all(lease, &row, 1), 1);
    cr_expect(row.status == PMUC_EXACT && row.flags & PMUC_ROW_FINAL);
    cr_expect_eq(row.value, truth(lease, brief));
    cr_expect_eq(rig_read_all(lease, &row, 1), 0, "a final row is given once");
}

Test(cgroup_leases, a_missed_cgroup_gets_its_row_once_there_is_memory)
{
    struct pmuc_count row;

    rig.settings.cgroup_method = CGROUPS_KERNEL;
    rig_reconfigure();
    struct lease *lease = reserve(a, .events = "r110", .cgroup_pattern = "*");

    sim_cgroup_remove(rig.sim, sim_cgroup_create(rig.sim, "/a/brief", 0));
    heap_fail_after(0, true);
    rig_poll();
    cr_assert(heap_stop_failing());
    cr_assert_eq(rig_read_all(lease, &row, 1), 1);
    cr_expect_eq(row.cgroup_id, PMUC_CGROUPS_MISSED);
    cr_expect_eq(row.status, PMUC_PARTIAL);
}

static const struct bpf_counter_ops *working_ops;

static int attach_only_slot_0(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle)
{
    return slot ? -ENOMEM : working_ops->attach(bpf_counter, slot, cpu, handle);
}

Test(cgroup_leases, an_event_that_bpf_could_not_take_is_partial_and_is_tried_again)
{
    struct bpf_counter *bpf_counter = sim_bpf_counter(rig.sim);
    struct bpf_counter_ops failing_ops = *bpf_counter->ops;

    working_ops = bpf_counter->ops;
    failing_ops.attach = attach_only_slot_0;
    bpf_counter->ops = &failing_ops;
    struct lease *lease = reserve(a, .events = "{r110,r110}", PIN);
    bpf_counter->ops = working_ops;
    sim_run(rig.sim, in_a, 0);
    rig_run(1100 * MILLISECOND);

    const struct pmuc_count before = rig_read(lease, 1);
    const uint64_t truth_before = truth(lease, a);
    rig_run(10 * MILLISECOND);
    cr_expect_eq(before.status, PMUC_PARTIAL);
    cr_expect_gt(before.raw, 0, "housekeeping should have tried again");
    cr_expect_eq(rig_read(lease, 1).raw - before.raw, truth(lease, a) - truth_before);
}

static const struct bpf_counter_reading *fail_to_read(struct bpf_counter *bpf_counter,
                                                      const struct cgroup *cgroup)
{
    (void)bpf_counter;
    (void)cgroup;
    return NULL;
}

Test(cgroup_leases, a_start_without_a_baseline_counts_nothing_from_before)
{
    struct lease *lease = reserve(a, .events = "r110", PIN, .flags = PMUC_STOPPED);
    struct bpf_counter *bpf_counter = sim_bpf_counter(rig.sim);
    struct bpf_counter_ops failing_ops = *bpf_counter->ops;

    sim_run(rig.sim, in_a, 0);
    rig_run(10 * MILLISECOND);
    working_ops = bpf_counter->ops;
    failing_ops.read = fail_to_read;
    bpf_counter->ops = &failing_ops;
    broker_set_counting(rig.broker, lease, true);
    bpf_counter->ops = working_ops;
    rig_run(MILLISECOND);

    const struct pmuc_count first = rig_read(lease, 0);
    const uint64_t truth_before = truth(lease, a);
    rig_run(MILLISECOND);
    cr_expect_eq(first.status, PMUC_PARTIAL);
    cr_expect_eq(first.raw, 0);
    cr_expect_eq(rig_read(lease, 0).raw, truth(lease, a) - truth_before);
}

Test(cgroup_leases, another_users_task_that_was_running_at_the_grant_is_left_out)
{
    const int own = sim_cgroup_create(rig.sim, "/own", 1000);
    const pid_t foreign = sim_fork(rig.sim, 0, 1001);

    rig_limit(user, RIGHT_OWN_TASKS | RIGHT_RAW);
    sim_cgroup_move(rig.sim, own, foreign);
    sim_cgroup_move(rig.sim, own, in_a);
    sim_run(rig.sim, foreign, 0);
    struct lease *lease = reserve(own, .events = "r110", PIN);

    rig_run(10 * MILLISECOND);
    sim_run(rig.sim, in_a, 0);

    const struct pmuc_count count = rig_read(lease, 0);
    cr_expect_eq(count.raw, 0);
    cr_expect_eq(count.status, PMUC_PARTIAL);
    cr_expect_eq(count.reasons, PMUC_GAP_PRIVATE_TASK);
}

static void expect_own_part(struct lease *lease, pid_t task, uint64_t withheld)
{
    const struct pmuc_count count = rig_read(lease, 0);

    cr_expect_gt(count.value, 0);
    cr_expect_eq(count.value,
                 sim_task_truth(rig.sim, task, &lease->events.events->parts->encoding));
    cr_expect_eq(count.status, PMUC_PARTIAL);
    cr_expect_eq(count.reasons, PMUC_GAP_PRIVATE_TASK);
    cr_expect_eq(count.lost_ns, withheld);
}

Test(cgroup_leases, two_users_of_nested_cgroups_each_get_all_of_their_own_tasks)
{
    const int outer = sim_cgroup_create(rig.sim, "/outer", 1000);
    const int inner = sim_cgroup_create(rig.sim, "/outer/inner", 1001);
    const pid_t tasks[] = {in_a, sim_fork(rig.sim, 0, 1001), sim_fork(rig.sim, 0, 0)};
    struct user *other = rig_user(1001);

    rig_limit(user, RIGHT_OWN_TASKS | RIGHT_RAW);
    rig_limit(other, RIGHT_OWN_TASKS | RIGHT_RAW);
    struct lease *of_outer = reserve(outer, .events = "r110", PIN);
    struct lease *of_inner = reserve(inner, .events = "r110", PIN);
    struct lease *others = rig_granted(
        other, rig_request_cgroup(other, &PMUC_REQUEST(.events = "r110", .scope = PMUC_CGROUP, PIN),
                                  inner));

    for (size_t turn = 0; turn < 6; turn++) {
        sim_cgroup_move(rig.sim, inner, tasks[turn % 3]);
        sim_run(rig.sim, tasks[turn % 3], 0);
        rig_run(MILLISECOND << turn % 3);
    }
    expect_own_part(of_outer, tasks[0], 12 * MILLISECOND);
    expect_own_part(of_inner, tasks[0], 12 * MILLISECOND);
    expect_own_part(others, tasks[1], 10 * MILLISECOND);
}

Test(cgroup_leases, a_count_of_own_tasks_never_uses_the_kernels_events)
{
    reserve(a, .mode = PMUC_HOLD, .hold_counters = 2);

    struct lease *own = reserve(a, .events = "r110", .flags = PMUC_OWN_TASKS);
    const pid_t roots = sim_fork(rig.sim, 0, 0);

    cr_assert(own->uses_bpf);
    sim_cgroup_move(rig.sim, a, roots);
    sim_run(rig.sim, roots, 0);
    sim_run(rig.sim, in_a, 1);
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(own, 0).status, PMUC_EXACT);
    cr_assert_eq(rig_read(own, 0).value,
                 sim_task_truth(rig.sim, in_a, &own->events.events->parts->encoding));

    rig.settings.cgroup_method = CGROUPS_KERNEL;
    rig_reconfigure();
    cr_assert_null(ask(b, .events = "r110", .flags = PMUC_OWN_TASKS));
    cr_assert(strstr(user->errmsg.text, "does not use it"), "%s", user->errmsg.text);
}

Test(cgroup_leases, a_users_counts_of_own_tasks_have_16_distinct_events)
{
    reserve(a, .events = rig_events(0, 16), .flags = PMUC_OWN_TASKS);
    reserve(b, .events = rig_events(0, 16), .flags = PMUC_OWN_TASKS);
    cr_assert_null(ask(b, .events = rig_events(16, 1), .flags = PMUC_OWN_TASKS));
    cr_assert(strstr(user->errmsg.text, "name fewer events"), "%s", user->errmsg.text);
}

Test(cgroup_leases, a_pending_cgroup_is_counted_once_a_read_has_freed_the_quota)
{
    struct pmuc_count rows[4];

    rig.settings.cgroup_method = CGROUPS_KERNEL;
    rig_reconfigure();
    rig_limit(user, RIGHTS_ALL);
    struct lease *lease = reserve(a, .events = "r110", .cgroup_pattern = "*");
    struct budget *memory = &lease->quota->budgets[LIMIT_MEMORY];
    const size_t without_cgroups = memory->used;
    const int first = sim_cgroup_create(rig.sim, "/a/first", 0);

    rig_poll();
    const size_t for_a_cgroup = memory->used - without_cgroups;
    sim_cgroup_remove(rig.sim, first);
    rig_poll();

    /* The final rows of the first cgroup leave too little memory for the second's events. */
    memory->limit = memory->used + for_a_cgroup - 1;
    sim_cgroup_create(rig.sim, "/a/second", 0);
    rig_poll();
    cr_assert_eq(lease->n_pending, 1);
    rig_read_all(lease, rows, 4);
    rig_poll();
    cr_expect_eq(lease->n_pending, 0);
    cr_expect_eq(user->notice, PMUC_RESUMED);
}
