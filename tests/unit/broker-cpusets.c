/* SPDX-License-Identifier: MIT */
/* Jobs that cpusets confine, and leases inside a job's hold. The machine has 6 general counters. */
#include "tests/unit/rig.h"

#define HOLD(n) .mode = PMUC_HOLD, .hold_counters = (n)
#define PIN(first, n) .mode = PMUC_PINNED, .events = rig_events(first, n)

static struct user *root, *alice, *bob;

static void setup(void)
{
    rig_start("arm-server");
    root = rig_user(0);
    alice = rig_user(1000);
    bob = rig_user(1001);
    rig_limit(alice, RIGHT_OWN_TASKS | RIGHT_RAW | RIGHT_HOLD);
}

TestSuite(cpusets, .init = setup, .fini = rig_stop);

static int cpuset_make(const char *path, uid_t owner, const char *cpus)
{
    const int id = sim_cgroup_create(rig.sim, path, owner);

    cr_assert_eq(sim_cgroup_set_cpus(rig.sim, id, cpus), 0);
    return id;
}

/* Starts one of Alice's processes. */
static pid_t job_in(int cgroup, int cpu)
{
    const pid_t pid = rig_job(-1);

    cr_assert_eq(sim_cgroup_move(rig.sim, cgroup, pid), 0);
    sim_run(rig.sim, pid, cpu);
    return pid;
}

static struct lease *cgroup_reserve(struct user *user, int cgroup, struct pmuc_request request)
{
    request.scope = PMUC_CGROUP;
    return rig_granted(user, rig_request_cgroup(user, &request, cgroup));
}

Test(cpusets, monitor_is_preempted_where_the_job_is_and_follows_its_descendants)
{
    const int first = cpuset_make("/first", 0, "0"), second = cpuset_make("/second", 0, "2");
    const pid_t job = job_in(first, 0);

    rig_reserve(root, PIN(20, 2), .scope = PMUC_SYSTEM, .flags = PMUC_PREEMPTIBLE);

    struct lease *pin = rig_reserve(alice, PIN(0, 6), .pid = job);
    const pid_t child = sim_fork(rig.sim, job, 1000);

    cr_assert_str_eq(root->notice_cpus, "0");
    sim_cgroup_move(rig.sim, second, child);
    rig_run(2 * SECOND);
    cr_assert_str_eq(root->notice_cpus, "0,2");
    sim_run(rig.sim, child, 2);
    sim_exit(rig.sim, job);
    rig_run(2 * SECOND);
    cr_assert_str_eq(root->notice_cpus, "2");
    cr_assert_eq(rig_read(pin, 5).status, PMUC_EXACT);
}

Test(cpusets, widening_that_is_seen_late_is_exact_only_if_nothing_was_missed)
{
    const int cgroup = cpuset_make("/job", 0, "0");
    const pid_t job = job_in(cgroup, 0);
    struct lease *monitor = rig_reserve(root, PIN(20, 6), .scope = PMUC_SYSTEM, .cpus = "2");
    struct lease *pin = rig_reserve(alice, PIN(0, 6), .pid = job);

    sim_cgroup_set_cpus(rig.sim, cgroup, "0-1");
    sim_run(rig.sim, job, 1);
    rig_run(200 * MILLISECOND);
    cr_assert_eq(rig_read(pin, 0).status, PMUC_EXACT);

    sim_cgroup_set_cpus(rig.sim, cgroup, "0-2");
    sim_run(rig.sim, job, 2);
    rig_run(200 * MILLISECOND);
    cr_assert_eq(rig_read(pin, 0).reasons, PMUC_GAP_CPUSET);
    cr_assert_eq(alice->notice, PMUC_LOST);
    cr_assert_eq(rig_read(monitor, 5).status, PMUC_EXACT);

    sim_cgroup_set_cpus(rig.sim, cgroup, "0");
    rig_run(2 * SECOND);
    sim_run(rig.sim, job, 0);
    rig_run(2 * SECOND);
    cr_assert_eq(alice->notice, PMUC_RESUMED);
}

Test(cpusets, flexible_lease_that_met_a_monitor_unplanned_has_a_gap)
{
    const int cgroup = cpuset_make("/job", 0, "0");
    const pid_t job = job_in(cgroup, 0);
    struct lease *lease = rig_reserve(alice, .events = rig_events(0, 6), .pid = job);

    rig_reserve(root, .events = rig_events(20, 6), .scope = PMUC_SYSTEM, .cpus = "1");
    rig_run(100 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
    sim_cgroup_set_cpus(rig.sim, cgroup, "1");
    sim_run(rig.sim, job, 1);
    rig_run(2 * SECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
    cr_assert(rig_read(lease, 0).reasons & PMUC_GAP_CPUSET);
}

/* The simulator moves a task at once, so a brief widening stands for a task that is on its way. */
Test(cpusets, a_moment_outside_the_cpuset_is_not_blamed_on_an_outsider)
{
    const int cgroup = cpuset_make("/job", 0, "0");
    const pid_t job = job_in(cgroup, 0);
    struct lease *pin = cgroup_reserve(root, cgroup, PMUC_REQUEST(PIN(0, 1)));
    struct lease *flexible = cgroup_reserve(root, cgroup, PMUC_REQUEST(.events = rig_events(1, 1)));

    sim_cgroup_set_cpus(rig.sim, cgroup, "0-1");
    sim_run(rig.sim, job, 1);
    rig_run(MILLISECOND / 25);
    sim_run(rig.sim, job, 0);
    sim_cgroup_set_cpus(rig.sim, cgroup, "0");
    rig_run(100 * MILLISECOND);
    cr_assert_eq(rig_read(pin, 0).reasons, PMUC_GAP_CPUSET);
    cr_assert_eq(rig_read(flexible, 0).status, PMUC_SCALED);
}

Test(cpusets, cgroup_pin_stays_off_the_cpus_where_it_is_not_budgeted)
{
    for (int round = 0; round < 2; round++) {
        rig.settings.cgroup_method = round ? CGROUPS_KERNEL : CGROUPS_AUTO;
        rig_reconfigure();

        const int cgroup = cpuset_make(round ? "/kernel" : "/bpf", 0, "0");
        const pid_t job = job_in(cgroup, 0);
        struct lease *lease = cgroup_reserve(root, cgroup, PMUC_REQUEST(PIN(0, 6)));
        struct lease *monitor = rig_reserve(bob, PIN(20, 6), .scope = PMUC_SYSTEM, .cpus = "1");

        cr_assert_eq(lease->uses_bpf, !round);
        rig_run(200 * MILLISECOND);
        cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
        sim_cgroup_set_cpus(rig.sim, cgroup, "0-1");
        sim_run(rig.sim, job, 1);
        rig_run(2 * SECOND);
        cr_assert_eq(rig_read(lease, 0).reasons, PMUC_GAP_CPUSET);
        cr_assert_eq(rig_read(monitor, 5).status, PMUC_EXACT);
        rig_release(lease);
        rig_release(monitor);
    }
    cr_assert_eq(broker_deadline(rig.broker), NEVER);
}

Test(cpusets, hold_on_debug_registers_covers_every_cpu)
{
    const pid_t job = job_in(cpuset_make("/job", 0, "0"), 0);

    rig_reserve(alice, HOLD(PMUC_HOLD_ALL), .hold_pmu = "breakpoint", .pid = job);
    cr_assert_eq(rig_pool("breakpoint", 1).free, 0);
}

Test(cpusets, hold_grows_inside_itself_within_the_quota)
{
    const pid_t job = rig_job(0);

    alice->client.identity.limits[LIMIT_PINNED] = 5;
    rig_reserve(root, PIN(20, 1), .scope = PMUC_SYSTEM);

    struct lease *small = rig_reserve(alice, HOLD(4), .pid = job);

    rig_reserve(alice, HOLD(2), .pid = job);
    cr_assert_eq(rig_pool("core", 0).free, 1);
    rig_reserve(alice, HOLD(5), .pid = job);
    rig_release(small);
    cr_assert_eq(rig_pool("core", 0).free, 0);
    rig_reserve(alice, PIN(0, 3), .pid = job);
    rig_reserve(alice, PIN(3, 2), .pid = job);
    cr_assert_null(rig_ask(alice, PIN(5, 1), .pid = job));
}

Test(cpusets, only_the_job_uses_the_hold_on_its_cgroup)
{
    const int cgroup = cpuset_make("/job", 0, "0"), other = cpuset_make("/other", 0, "0");
    const pid_t job = job_in(cgroup, 0);
    struct lease *monitor =
        rig_reserve(bob, .events = rig_events(20, 6), .scope = PMUC_SYSTEM, .flags = PMUC_PER_CPU);

    cgroup_reserve(root, cgroup, PMUC_REQUEST(HOLD(PMUC_HOLD_ALL)));
    cgroup_reserve(root, other, PMUC_REQUEST(HOLD(PMUC_HOLD_ALL)));
    cr_assert_null(rig_ask(bob, PIN(0, 1), .pid = job));
    cr_assert_null(rig_ask(alice, PIN(0, 1), .pid = rig_job(-1)));
    cr_assert_null(rig_ask(bob, PIN(0, 6), .scope = PMUC_SYSTEM, .cpus = "0", .flags = PMUC_WAIT));

    struct lease *whole = cgroup_reserve(root, cgroup, PMUC_REQUEST(PIN(10, 1)));
    struct lease *pin = rig_reserve(alice, PIN(0, 2), .pid = job);
    struct lease *flexible = rig_reserve(alice, .events = rig_events(2, 6), .pid = job);

    rig_run(SECOND);
    cr_assert_eq(rig_read(whole, 0).status, PMUC_EXACT);
    cr_assert_eq(rig_read(pin, 1).status, PMUC_EXACT);
    cr_assert_float_eq(rig_coverage(flexible, 0), 0.5, 0.05);
    cr_assert_eq(rig_read(monitor, 0).running_ns, 0);
    cr_assert_eq(rig_read(monitor, 1).status, PMUC_EXACT);

    /* The task leaves the hold's cgroup for one whose hold is not its own. */
    rig_release(flexible);
    sim_cgroup_move(rig.sim, other, job);
    rig_run(2 * SECOND);
    cr_assert_eq(rig_read(pin, 1).reasons, PMUC_GAP_CPUSET);
}

Test(cpusets, lease_inside_a_hold_makes_no_room_for_a_stranger)
{
    const pid_t job = rig_job(0);

    rig_reserve(alice, HOLD(5), .pid = job);
    rig_reserve(alice, PIN(0, 1), .pid = job);
    cr_assert_null(rig_ask(bob, PIN(10, 2), .pid = job));
    rig_reserve(bob, PIN(10, 1), .pid = job);
}

Test(cpusets, hold_on_one_thread_shares_no_counter)
{
    const pid_t job = rig_job(0);

    rig_reserve(alice, HOLD(4), .scope = PMUC_THREAD, .pid = job);
    cr_assert_null(rig_ask(alice, HOLD(4), .scope = PMUC_THREAD, .pid = job));
}
