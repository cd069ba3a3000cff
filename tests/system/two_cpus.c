/* SPDX-License-Identifier: MIT */
/* What differs from CPU to CPU. The guest runs this suite a second time, with two of them. */
#include "tests/support/harness.h"

#define PIN_ON(list, where)                                                                        \
    .events = (list), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, .cpus = (where)

static struct pmuc_conn *setup(const char *config)
{
    need_two_cpus();
    need_cpu_scope();
    need_watchpoints();
    broker_start_with(config, "");
    return client_connect();
}

static void puppet_do_on(struct puppet puppet, int cpu, const char *order)
{
    cr_assert_eq(puppet_do(puppet, text("cpu %d", cpu)), 0);
    puppet_do(puppet, order);
}

SYSTEM_TEST(two_cpus, monitor_yields_only_the_cpus_needed_and_resumes_after_a_kill)
{
    struct pmuc_conn *conn = setup("");
    struct puppet job = puppet_start();
    struct pmuc_lease *monitor = client_reserve(conn, PIN_ON(watchpoints(40, 4), "0-1"),
                                                .flags = PMUC_PREEMPTIBLE | PMUC_PER_CPU);
    struct blocked_command rival =
        blocked_command_start(text("pmuctl stat --pinned -C 0 -e %s", watchpoints(4, 4)));

    cr_assert_str_eq(client_await(monitor, conn, PMUC_PREEMPTED), "0");
    puppet_do_on(job, 0, "hit 40 100");
    puppet_do_on(job, 1, "hit 40 20");
    process_kill(rival.process.pid);
    client_await(monitor, conn, PMUC_RESUMED);
    puppet_do_on(job, 0, "hit 40 3");
    assert_status(client_read(monitor, 0), PMUC_PARTIAL);
    cr_assert_eq(client_read(monitor, 0).value, 3);
    assert_exact(monitor, 1, 20);
}

SYSTEM_TEST(two_cpus, task_pin_is_protected_on_a_cpu_that_it_has_yet_to_visit)
{
    struct pmuc_conn *conn = setup("");
    struct puppet job = puppet_start();

    puppet_do_on(job, 0, "loop 2");

    struct pmuc_lease *pin =
        client_reserve(conn, .events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = job.pid);

    assert_returns(client_ask(conn, PIN_ON(watchpoints(4, 4), "1")), -EBUSY);
    client_reserve(conn, PIN_ON(watchpoints(4, 3), "1"));
    puppet_do_on(job, 1, "hit 0 100");
    assert_exact(pin, 0, 100);
}

SYSTEM_TEST(two_cpus, refusal_on_one_cpu_keeps_nothing_on_the_other)
{
    struct pmuc_conn *conn = setup("");

    client_reserve(conn, PIN_ON(watchpoints(0, 2), "1"));
    assert_returns(client_ask(conn, PIN_ON(watchpoints(4, 3), "0-1")), -EBUSY);
    assert_contains(pmuc_last_error(), "on CPU 1: 3 wanted, 2 free");
    assert_ok(client_ask(conn, PIN_ON(watchpoints(8, 4), "0")));
}

SYSTEM_TEST(two_cpus, headroom_applies_only_to_its_cpus)
{
    need_guest();

    struct pmuc_conn *conn = setup("[pool core]\nheadroom = 2 on 0\n");

    assert_ok(client_ask(conn, PIN_ON(distinct_events(0, machine_counters_on(1)), "1")));
    assert_ok(client_ask(conn, PIN_ON(distinct_events(0, COUNTERS - 2), "0")));
    assert_returns(client_ask(conn, PIN_ON(distinct_events(0, COUNTERS - 1), "0")), -EBUSY);
    assert_contains(pmuc_last_error(), "the configuration keeps 2 free");
}

SYSTEM_TEST(two_cpus, excluded_cpu_is_refused_and_counts_for_no_lease)
{
    struct pmuc_conn *conn = setup("[broker]\nexclude_cpus = 1\n");
    struct puppet job = puppet_start();

    assert_returns(client_ask(conn, PIN_ON("cpu-clock", "1")), -EACCES);
    assert_contains(pmuc_last_error(), "never to touch");

    struct pmuc_lease *system = client_reserve(conn, PIN_ON(watchpoints(40, 1), NULL));
    struct pmuc_lease *task =
        client_reserve(conn, .events = watchpoints(40, 1), .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do_on(job, 0, "hit 40 100");
    puppet_do_on(job, 1, "hit 40 20");
    assert_exact(system, 0, 100);
    assert_exact(task, 0, 100);
}

/* With two CPUs the guest's counts take in some of the other's work, so they are lower bounds. */
static void count_across_hotplug(const char *event, enum pmuc_mode mode)
{
    need_guest();

    struct pmuc_conn *conn = setup("");
    struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = event, .mode = mode,
                                              .scope = PMUC_SYSTEM, .flags = PMUC_PER_CPU);

    puppet_do_on(job, 1, "loop 10000000");

    struct pmuc_count before = client_read(lease, 1);

    assert_status(before, PMUC_EXACT);
    cr_assert_geq(before.value, 10000000);
    machine_set_online(1, false);
    cr_assert_str_eq(client_await(lease, conn, PMUC_LOST), "1");

    struct pmuc_count offline = client_read(lease, 1);

    cr_assert_geq(offline.value, before.value);
    machine_set_online(1, true);
    client_await(lease, conn, PMUC_RESUMED);

    struct pmuc_count back = client_read(lease, 1);

    cr_assert_geq(back.value, offline.value);
    assert_status(back, PMUC_PARTIAL);
    puppet_do_on(job, 1, "loop 10000000");
    assert_status(client_read_since(lease, 1, &back), PMUC_EXACT);
    cr_assert_geq(client_read_since(lease, 1, &back).value, 10000000);
    assert_status(client_read(lease, 0), PMUC_EXACT);
}

SYSTEM_TEST(two_cpus, pin_resumes_on_a_cpu_that_comes_back)
{
    count_across_hotplug("instructions", PMUC_PINNED);
}

SYSTEM_TEST(two_cpus, flexible_lease_resumes_on_a_cpu_that_comes_back)
{
    count_across_hotplug("instructions", PMUC_FLEXIBLE);
}

SYSTEM_TEST(two_cpus, software_event_resumes_on_a_cpu_that_comes_back)
{
    count_across_hotplug("cpu-clock", PMUC_FLEXIBLE);
}

SYSTEM_TEST(two_cpus, cpu_that_left_and_returned_unseen_is_not_exact)
{
    need_guest();

    struct pmuc_conn *conn = setup("");
    struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, PIN_ON("instructions", "1"), .label = "pin");

    kill(broker_pid(), SIGSTOP);
    machine_set_online(1, false);
    machine_set_online(1, true);
    puppet_do_on(job, 1, "loop 10000000");
    kill(broker_pid(), SIGCONT);
    assert_status(client_read(lease, 0), PMUC_PARTIAL);
    client_await_state(conn, "pin", "active");

    struct pmuc_count back = client_read(lease, 0);

    puppet_do(job, "loop 10000000");
    cr_assert_geq(client_read_since(lease, 0, &back).value, 10000000);
}

SYSTEM_TEST(two_cpus, broker_starts_with_a_hole_in_the_online_list)
{
    need_guest();
    need_two_cpus();
    if (access("/sys/devices/system/cpu/cpu0/online", F_OK) < 0)
        harness_skip("this kernel never takes CPU 0 offline");
    machine_set_online(0, false);
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        client_reserve(conn, PIN_ON("instructions", NULL), .flags = PMUC_PER_CPU);

    cr_assert_eq(pmuc_lease_rows(lease), 1);
    cr_assert_eq(client_read(lease, 0).cpu, 1);
    assert_status(client_read(lease, 0), PMUC_EXACT);
    assert_returns(client_ask(conn, PIN_ON("instructions", "0")), -EINVAL);
    assert_contains(pmuc_last_error(), "offline");
    machine_set_online(0, true);
    WAIT_UNTIL(client_ask(conn, PIN_ON(distinct_events(0, COUNTERS), "0")) == 0, "%s",
               pmuc_last_error());
}

CGROUP_TEST(two_cpus, cgroup_lease_resumes_on_a_cpu_that_comes_back)
{
    need_guest();
    need_two_cpus();
    cgroup_start_broker(method, "");

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        client_reserve(conn, .scope = PMUC_CGROUP, .cgroup = cgroup_make("a"), .mode = PMUC_PINNED,
                       .events = FAULTS ",instructions:u");
    const struct cgroup_task task = cgroup_task_start("a");

    assert_method(lease, method);
    machine_set_online(1, false);
    client_await(lease, conn, PMUC_LOST);
    machine_set_online(1, true);
    client_await(lease, conn, PMUC_RESUMED);
    cgroup_task_bind(task, 1);
    cgroup_task_do(task, .faults = 1);

    const struct pmuc_count faults = client_read(lease, 0), instructions = client_read(lease, 1);

    assert_status(faults, PMUC_PARTIAL);
    cgroup_task_do(task, .faults = 40);
    cr_assert_eq(client_read_since(lease, 0, &faults).value, 40);
    assert_status(client_read_since(lease, 0, &faults), PMUC_EXACT);
    cr_assert_gt(client_read_since(lease, 1, &instructions).value, 40);
    assert_status(client_read_since(lease, 1, &instructions), PMUC_EXACT);
}

/* A lease that names CPUs gets pinned clocks, which are checked against its own events. */
SYSTEM_TEST(two_cpus, flexible_lease_is_exact_on_a_task_that_runs_during_its_reads)
{
    need_guest();

    struct pmuc_conn *conn = setup("");
    const struct puppet job = puppet_start();

    cr_assert_eq(puppet_do(job, "cpu 1"), 0);
    process_run(0, text("taskset -p 1 %d", broker_pid()));
    puppet_tell(job, "loop 100000000000");

    struct pmuc_lease *lease =
        client_reserve(conn, .events = "instructions:u", .pid = job.pid, .cpus = "1");

    for (int round = 0; round < 20; round++) {
        WAIT_UNTIL(client_read(lease, 0).raw > 0, "the job does not run");
        assert_status(client_read(lease, 0), PMUC_EXACT);
        assert_ok(pmuc_reset(lease));
    }
}
