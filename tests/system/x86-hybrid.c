/* SPDX-License-Identifier: MIT */
/* Events that only one core type has. The E-core, CPU 1, lacks L1-dcache-load-misses. */
#include "tests/support/x86.h"

#define P_ONLY "L1-dcache-load-misses:u"

static struct puppet job;

static struct pmuc_conn *setup(void)
{
    need_x86(X86_HYBRID);
    broker_start();
    job = puppet_start();
    return client_connect();
}

static void work_on(int cpu)
{
    cr_assert_eq(puppet_do(job, text("cpu %d", cpu)), 0);
    puppet_do(job, "loop 10000000");
}

static void assert_exact_until_the_job_visits_an_e_core(struct pmuc_lease *lease)
{
    work_on(0);
    assert_status(client_read(lease, 0), PMUC_EXACT);
    work_on(1);

    const struct pmuc_count count = client_read(lease, 0);

    assert_status(count, PMUC_PARTIAL);
    assert_near(count.running_ns, (double)count.enabled_ns / 2, 0.05);
    assert_contains(count.note, "cpu_atom");
}

SYSTEM_TEST(x86_hybrid, task_that_used_the_other_core_type_is_partial)
{
    struct pmuc_conn *conn = setup();

    assert_exact_until_the_job_visits_an_e_core(
        client_reserve(conn, .events = P_ONLY, .pid = job.pid));
    process_run(125, "taskset 2 pmuctl stat --strict -e " P_ONLY " known 5");
    process_run(0, "pmuctl stat --strict -e " P_ONLY " known 5");
}

CGROUP_TEST(x86_hybrid, cgroup_that_used_the_other_core_type_is_partial)
{
    need_x86(X86_HYBRID);
    cgroup_start_broker(method, "");
    job = puppet_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = P_ONLY,
                                              .scope = PMUC_CGROUP, .cgroup = cgroup_make("a"));

    cgroup_move("a", job.pid);
    assert_exact_until_the_job_visits_an_e_core(lease);
}

SYSTEM_TEST(x86_hybrid, row_of_a_cpu_that_lacks_the_event_is_not_supported)
{
    struct pmuc_lease *lease =
        client_reserve(setup(), .events = P_ONLY, .scope = PMUC_SYSTEM, .flags = PMUC_PER_CPU);

    assert_status(client_read(lease, 0), PMUC_EXACT);
    assert_status(client_read(lease, 1), PMUC_NOT_SUPPORTED);
}

SYSTEM_TEST(x86_hybrid, record_warns_of_the_core_type_that_gives_no_samples)
{
    setup();
    assert_contains(process_run(0, "pmuctl record -e " P_ONLY " taskset 2 known 10").err,
                    "cpu_atom");
}

SYSTEM_TEST(x86_hybrid, pins_add_up_over_both_core_types)
{
    struct pmuc_conn *conn = setup();
    struct pmuc_lease *lease = client_reserve(conn, .pid = job.pid, .mode = PMUC_PINNED,
                                              .events = "instructions:u,INSTRUCTION_RETIRED:u");

    client_reserve(conn, .scope = PMUC_SYSTEM, .events = distinct_events(0, 12));
    work_on(0);
    work_on(1);
    for (size_t row = 0; row < 2; row++) {
        assert_status(client_read(lease, row), PMUC_EXACT);
        assert_near(client_read(lease, row).value, 20000000, 0.001);
    }
}
