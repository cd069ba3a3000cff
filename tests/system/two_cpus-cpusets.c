/* SPDX-License-Identifier: MIT */
/* Jobs that cpusets confine to one CPU each, and leases inside a job's hold. */
#include <sys/stat.h>

#include "tests/support/harness.h"

#define RULE "[rule jobs]\nusers = 1000, 1001\nallow = own-tasks, raw, hold\n"

#define MONITOR(list, where)                                                                       \
    .events = (list), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, .cpus = (where)

static struct pmuc_conn *setup(void)
{
    need_two_cpus();
    need_users();
    need_watchpoints();
    cpuset_write("0", "0");
    cpuset_write("1", "1");
    broker_start_with(RULE, "");
    return client_connect();
}

static const char *job_directory(int cpu)
{
    return cpuset_write(text("%d", cpu), text("%d", cpu));
}

static void job_move(struct puppet job, const char *directory)
{
    text_to_file(text("%s/cgroup.procs", directory), text("%d", job.pid));
}

/* Alice's job is on CPU 0, and Bob's on CPU 1. */
static struct puppet job_start(int cpu)
{
    const struct puppet job = puppet_start_under(as_user(cpu ? BOB : ALICE));

    job_move(job, job_directory(cpu));
    return job;
}

static const char *in_job(int cpu, const char *command)
{
    return text("sh -c 'echo $$ >%s/cgroup.procs && exec \"$@\"' - %s %s", job_directory(cpu),
                as_user(cpu ? BOB : ALICE), command);
}

static const char *every_counter(void)
{
    return text(GENERAL_INSTRUCTIONS ",%s", distinct_events(40, COUNTERS - 1));
}

SYSTEM_TEST(two_cpus, confined_jobs_pin_and_hold_every_counter_and_a_monitor_loses_only_their_cpus)
{
    need_guest();

    struct pmuc_conn *admin = setup();
    struct pmuc_lease *monitor = client_reserve(admin, MONITOR(distinct_events(0, 2), NULL),
                                                .flags = PMUC_PREEMPTIBLE | PMUC_PER_CPU);
    const struct puppet alice = job_start(0), bob = job_start(1);
    struct pmuc_conn *alices = client_connect_as(ALICE), *bobs = client_connect_as(BOB);
    struct pmuc_lease *hold =
        client_reserve(bobs, .mode = PMUC_HOLD, .hold_counters = PMUC_HOLD_ALL, .pid = bob.pid);

    cr_assert_str_eq(client_await(monitor, admin, PMUC_PREEMPTED), "1");
    puppet_do(alice, "loop 1000000");
    assert_status(client_read(monitor, 0), PMUC_EXACT);
    assert_status(client_read(monitor, 1), PMUC_PARTIAL);

    struct pmuc_lease *pins[] = {
        client_reserve(alices, .events = every_counter(), .mode = PMUC_PINNED, .pid = alice.pid),
        client_reserve(bobs, .events = every_counter(), .mode = PMUC_PINNED, .pid = bob.pid),
    };

    cr_assert_str_eq(client_await(monitor, admin, PMUC_PREEMPTED), "0-1");
    puppet_do(alice, "loop 2000000");
    puppet_do(bob, "loop 2000000");
    for (size_t job = 0; job < 2; job++) {
        cr_assert_geq(client_read(pins[job], 0).value, 2000000);
        for (size_t row = 0; row < COUNTERS; row++)
            assert_status(client_read(pins[job], row), PMUC_EXACT);
    }
    pmuc_release(pins[1]);
    pmuc_release(hold);
    cr_assert_str_eq(client_await(monitor, admin, PMUC_PREEMPTED), "0");
}

SYSTEM_TEST(two_cpus, jobs_count_inside_the_holds_that_root_made_for_their_cgroups)
{
    need_guest();

    struct pmuc_conn *admin = setup();

    for (int cpu = 0; cpu < 2; cpu++)
        client_reserve(admin, .mode = PMUC_HOLD, .hold_counters = PMUC_HOLD_ALL,
                       .scope = PMUC_CGROUP, .cgroup = job_directory(cpu));
    process_run(0, in_job(0, text("pmuctl hold -n all -- pmuctl stat --strict --pinned -e %s "
                                  "loop 1000000",
                                  every_counter())));
    process_run(0, in_job(1, text("pmuctl stat --strict -e %s loop 1000000", every_counter())));
    assert_returns(client_ask(admin, .events = distinct_events(0, 1), .mode = PMUC_PINNED), -EBUSY);
}

SYSTEM_TEST(two_cpus, confined_job_takes_debug_registers_only_on_its_cpu_and_follows_its_cpuset)
{
    struct pmuc_conn *admin = setup();
    struct pmuc_lease *monitor = client_reserve(admin, MONITOR(watchpoints(40, 4), "0-1"),
                                                .flags = PMUC_PREEMPTIBLE | PMUC_PER_CPU);
    const struct puppet alice = job_start(0), bob = job_start(1);
    struct pmuc_lease *pin = client_reserve(client_connect_as(ALICE), .events = watchpoints(0, 4),
                                            .mode = PMUC_PINNED, .pid = alice.pid, .label = "pin");

    cr_assert_str_eq(client_await(monitor, admin, PMUC_PREEMPTED), "0");
    puppet_do(alice, "hit 0 100");
    puppet_do(bob, "hit 40 20");
    assert_exact(pin, 0, 100);
    assert_exact(monitor, 1, 20);

    job_move(alice, job_directory(1));
    assert_state(admin, "pin", "active");
    cr_assert_str_eq(client_await(monitor, admin, PMUC_PREEMPTED), "1");

    const struct pmuc_count moved = client_read(pin, 0);

    puppet_do(alice, "hit 0 7");
    assert_status(client_read_since(pin, 0, &moved), PMUC_EXACT);
    cr_assert_eq(client_read_since(pin, 0, &moved).value, 7);
}

static void widen_onto_a_pin(const char *monitors, const char *jobs)
{
    struct pmuc_conn *admin = setup(), *alices = client_connect_as(ALICE);
    struct pmuc_lease *monitor = client_reserve(admin, MONITOR(monitors, "1"));
    const struct puppet alice = job_start(0);
    struct pmuc_lease *pin =
        client_reserve(alices, .events = jobs, .mode = PMUC_PINNED, .pid = alice.pid);

    cpuset_write("0", "0-1");
    cr_assert_str_eq(client_await(pin, alices, PMUC_LOST), "1");
    cr_assert_eq(puppet_do(alice, "cpu 1"), 0);
    puppet_do(alice, "loop 1000000");
    assert_status(client_read(pin, 0), PMUC_PARTIAL);
    cr_assert_eq(client_read(pin, 0).reasons, PMUC_GAP_CPUSET);
    assert_status(client_read(monitor, 0), PMUC_EXACT);

    pmuc_release(monitor);
    client_await(pin, alices, PMUC_RESUMED);

    const struct pmuc_count resumed = client_read(pin, 0);

    puppet_do(alice, "hit 0 7");
    assert_status(client_read_since(pin, 0, &resumed), PMUC_EXACT);
    cr_assert_geq(client_read_since(pin, 0, &resumed).value, 7);
}

SYSTEM_TEST(two_cpus, cpuset_that_widens_onto_pinned_counters_gives_its_own_lease_a_gap)
{
    need_guest();
    widen_onto_a_pin(distinct_events(0, COUNTERS), every_counter());
}

SYSTEM_TEST(two_cpus, cpuset_that_widens_onto_pinned_debug_registers_gives_its_own_lease_a_gap)
{
    widen_onto_a_pin(watchpoints(40, 4), watchpoints(0, 4));
}

SYSTEM_TEST(two_cpus, affinity_and_a_cpuset_that_the_user_can_write_confine_nothing)
{
    struct pmuc_conn *admin = setup(), *alices = client_connect_as(ALICE);
    const struct puppet alice = puppet_start_under(as_user(ALICE));
    const struct pmuc_request pin =
        PMUC_REQUEST(.events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = alice.pid);

    client_reserve(admin, MONITOR(watchpoints(40, 4), "1"));
    cr_assert_eq(puppet_do(alice, "cpu 0"), 0);
    assert_returns(client_ask_request(alices, &pin), -EBUSY);

    cr_assert_eq(chown(cpuset_write("delegated", "0-1"), ALICE, ALICE), 0);
    job_move(alice, cpuset_write("delegated/own", "0"));
    assert_returns(client_ask_request(alices, &pin), -EBUSY);
    cpuset_write("delegated", "0");
    assert_ok(client_ask_request(alices, &pin));
    cr_assert_eq(chown(text("%s/cpuset.cpus", cpuset_write("delegated", "0")), ALICE, ALICE), 0);
    assert_returns(client_ask_request(alices, &pin), -EBUSY);
}

SYSTEM_TEST(two_cpus, user_narrows_a_lease_on_a_command_and_sees_no_other_task)
{
    struct pmuc_conn *admin = setup();
    const struct puppet bob = job_start(0);
    const char *stat = text("%s pmuctl stat --pinned -j -e %s", as_user(ALICE), watchpoints(0, 1));

    client_reserve(admin, MONITOR(watchpoints(40, 4), "1"));
    puppet_tell(bob, "hit 0 100000000000");
    process_run(125, text("%s true", stat));
    for (int cpu = 0; cpu < 2; cpu++) {
        const struct outcome run =
            process_run(0, text("%s -C 0 taskset -c %d hitter 1 5", stat, cpu));
        const json_t *row = json_array_get(report_rows(run.err, 1), 0);

        cr_assert_str_eq(report_string(row, "status"), "exact");
        cr_assert_eq(report_number(row, "raw"), cpu ? 0 : strtod(run.out, NULL), "%s", run.err);
    }
    process_run(0, text("%s pmuctl hold --pmu breakpoint -n all -C 0 true", as_user(ALICE)));
    assert_contains(process_run(125, text("%s -a -C 0 true", stat)).err, "whole CPUs");
}
