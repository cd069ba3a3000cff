/* SPDX-License-Identifier: MIT */
/* Capacity is not one number: what the broker learns of machines that it has no table for. */
#include "tests/unit/rig.h"

TestSuite(capacity, .fini = rig_stop);

#define pin_cpus(user, ...) rig_ask(user, .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, __VA_ARGS__)

static void assert_exact_rows(struct lease *lease)
{
    rig_run(50 * MILLISECOND);
    for (size_t r = 0; r < lease->n_rows; r++) {
        const struct pmuc_count row = rig_read(lease, r);

        cr_assert(row.status == PMUC_EXACT && row.value > 0, "%s has status %d", row.name,
                  row.status);
    }
}

Test(capacity, full_core_pmu_refuses_whole_and_leaves_the_other_pools_open)
{
    rig_start("amd-zen");
    rig_job(0);

    struct user *agent = rig_user(0), *late = rig_user(0);
    struct lease *first =
        rig_granted(agent, pin_cpus(agent, .events = rig_events(0, 4), .cpus = "0"));
    const size_t handles = sim_stats(rig.sim).handles;

    cr_assert_null(pin_cpus(late, .events = rig_events(4, 3)));
    cr_assert_eq(late->error, -EBUSY);
    assert_mentions(late->errmsg.text,
                    "cpu counters on CPU 0: 3 wanted, 2 free of 6; lease 1 (pid");
    assert_mentions(late->errmsg.text, "holds 4");
    cr_assert_eq(sim_stats(rig.sim).handles, handles);

    rig_granted(late, pin_cpus(late, .events = rig_events(4, 2)));
    assert_exact_rows(rig_granted(late, pin_cpus(late, .events = "msr/tsc/,amd_l3/l3-misses/")));
    assert_exact_rows(first);
}

Test(capacity, watchdog_takes_a_counter_and_gives_it_back)
{
    rig_start("amd-zen");
    cr_assert_eq(rig_pool("cpu", 3).capacity, 6);

    sim_set_watchdog(rig.sim, true);
    cr_assert_eq(rig_pool("cpu", 3).capacity, 5);
    assert_mentions(rig_pool("cpu", 3).note, "NMI watchdog");

    struct user *user = rig_user(0);
    cr_assert_null(pin_cpus(user, .events = rig_events(0, 6)));
    assert_mentions(user->errmsg.text, "NMI watchdog");

    sim_set_watchdog(rig.sim, false);
    rig_granted(user, pin_cpus(user, .events = rig_events(0, 6)));
}

Test(capacity, watchdog_on_the_fixed_counter_sends_cycles_to_a_general_one)
{
    rig_start("intel-server");
    rig_job(0);

    struct user *user = rig_user(0);
    struct lease *eight = rig_granted(user, pin_cpus(user, .events = rig_events(0, 8)));

    cr_assert_null(pin_cpus(user, .events = "cycles"));
    assert_exact_rows(rig_granted(user, pin_cpus(user, .events = "instructions,ref-cycles")));
    assert_exact_rows(eight);
}

Test(capacity, two_events_that_need_one_counter_do_not_both_fit)
{
    rig_start("intel-server");
    rig_job(0);

    struct user *user = rig_user(0);
    struct lease *first = rig_granted(user, pin_cpus(user, .events = "cpu/l1d-pending/"));

    cr_assert_null(pin_cpus(user, .events = "cpu/stalls-l1d-pending/"));
    assert_mentions(user->errmsg.text, "1 wanted, 7 free of 8, but not the ones");
    assert_exact_rows(first);
}

Test(capacity, flexible_events_that_need_one_counter_take_turns)
{
    rig_start("intel-server");
    rig_job(0);

    struct lease *a = rig_reserve(rig_user(1), .events = "cpu/l1d-pending/", .scope = PMUC_SYSTEM);
    struct lease *b =
        rig_reserve(rig_user(2), .events = "cpu/stalls-l1d-pending/", .scope = PMUC_SYSTEM);

    rig_run(SECOND);
    cr_assert_float_eq(rig_coverage(a, 0), 0.5, 0.02);
    cr_assert_float_eq(rig_coverage(b, 0), 0.5, 0.02);
}

Test(capacity, offcore_registers_are_shared_only_by_equal_values)
{
    rig_start("intel-server");

    struct user *user = rig_user(0);

    rig_granted(user, pin_cpus(user, .events = "cpu/offcore-response-0,offcore_rsp=1/"));
    rig_granted(user, pin_cpus(user, .events = "cpu/offcore-response-0,offcore_rsp=2/"));
    cr_assert_null(pin_cpus(user, .events = "cpu/offcore-response-0,offcore_rsp=3/"));
    rig_granted(user, pin_cpus(user, .events = "cpu/offcore-response-0,offcore_rsp=1/u"));
}

Test(capacity, topdown_takes_no_general_counter)
{
    rig_start("intel-server");
    rig_job(0);

    struct user *user = rig_user(0);

    rig_granted(user, pin_cpus(user, .events = rig_events(0, 8)));
    assert_exact_rows(rig_granted(
        user,
        pin_cpus(user, .events = "{cpu/slots/,cpu/topdown-retiring/,cpu/topdown-be-bound/}")));
}

Test(capacity, paired_event_takes_two_counters)
{
    rig_start("amd-zen");
    rig_job(0);

    struct user *user = rig_user(0);
    struct lease *pair = rig_granted(user, pin_cpus(user, .events = "cpu/retired-flops/"));

    cr_assert_eq(rig_pool("cpu", 0).free, 4);
    cr_assert_null(pin_cpus(user, .events = rig_events(0, 5)));
    rig_granted(user, pin_cpus(user, .events = rig_events(0, 4)));
    assert_exact_rows(pair);
}

Test(capacity, counters_that_are_advertised_and_do_not_work_are_not_granted)
{
    rig_start("intel-server");
    sim_break_counters(rig.sim, 5);
    cr_assert_eq(rig_pool("cpu", 0).counters, 8);
    cr_assert_eq(rig_pool("cpu", 0).capacity, 3);

    rig.settings.pools = &(struct pool_settings){.name = "core", .counters = 2};
    rig.settings.n_pools = 1;
    rig_reconfigure();
    cr_assert_eq(rig_pool("cpu", 0).capacity, 2);
    rig_stop();
}

Test(capacity, full_pmu_is_busy_and_not_broken)
{
    int outsiders[6];

    rig_start("amd-zen");
    for (int i = 0; i < 6; i++)
        outsiders[i] = rig_intrude(0);
    assert_mentions(rig_pool("cpu", 0).note, "busy");
    cr_assert_eq(rig_pool("cpu", 0).counters, 6);
    for (int i = 0; i < 6; i++)
        rig_withdraw(outsiders[i]);
    cr_assert_eq(rig_pool("cpu", 0).capacity, 6);
}

Test(capacity, cpu_wide_pin_does_not_push_out_a_task_pin_beside_an_outsider)
{
    rig_start("amd-zen");

    struct user *user = rig_user(0);
    struct lease *job =
        rig_reserve(user, .events = rig_events(0, 3), .mode = PMUC_PINNED, .pid = rig_job(5));
    const int outsider = rig_intrude(5);

    cr_assert_null(pin_cpus(user, .events = rig_events(3, 3)));
    assert_mentions(user->errmsg.text, "on CPU 5:");
    assert_exact_rows(job);
    rig_withdraw(outsider);
}

Test(capacity, hybrid_parts_are_summed_and_not_scaled)
{
    rig_start("hybrid");

    struct user *user = rig_user(0);
    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(user, .events = "cycles", .pid = job);

    rig_run(25 * MILLISECOND);
    sim_run(rig.sim, job, 7);
    rig_run(75 * MILLISECOND);

    /* 3,000 a microsecond on the big core, and 2,000 on the little one. */
    const struct pmuc_count row = rig_read(lease, 0);
    cr_assert_eq(row.status, PMUC_EXACT);
    cr_assert_eq(row.value, 25000 * 3000 + 75000 * 2000);
    cr_assert_eq(row.enabled_ns, 100 * MILLISECOND);

    cr_assert_null(
        rig_ask(user, .events = "{cpu_big/cycles/,cpu_little/instructions/}", .pid = job));
    cr_assert_eq(user->error, -EINVAL);
}

Test(capacity, hybrid_pin_must_fit_every_core_type_that_it_may_run_on)
{
    rig_start("hybrid");

    struct user *user = rig_user(0);
    const pid_t job = rig_job(0);

    cr_assert_null(rig_ask(user, .events = rig_events(0, 7), .mode = PMUC_PINNED, .pid = job));
    assert_mentions(user->errmsg.text, "cpu_little counters on CPUs 4-7");
    assert_exact_rows(rig_reserve(user, .events = rig_events(0, 7), .mode = PMUC_PINNED, .pid = job,
                                  .cpus = "0-3"));
}

Test(capacity, machine_without_a_pmu_serves_software_events)
{
    rig_start("[machine]\ncpus = 2\n");

    struct lease *lease =
        rig_reserve(rig_user(0), .events = "cycles,task-clock", .pid = rig_job(0));

    rig_run(MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_NOT_SUPPORTED);
    assert_mentions(rig_read(lease, 0).note, "no hardware PMU");
    cr_assert_eq(rig_read(lease, 1).value, MILLISECOND);
}

Test(capacity, energy_is_read_once_a_package_beside_a_process)
{
    rig_start("intel-server");

    struct lease *lease =
        rig_reserve(rig_user(0), .events = "power/energy-pkg/,instructions", .pid = rig_job(1));
    const struct encoding *energy = &lease->events.events[0].parts[0].encoding;

    const uint64_t before = sim_cpu_truth(rig.sim, 0, energy);

    assert_exact_rows(lease);
    const struct pmuc_count row = rig_read(lease, 0);
    cr_assert_eq(row.value, 2 * (sim_cpu_truth(rig.sim, 0, energy) - before));
    cr_assert_str_eq(row.unit, "Joules");
    cr_assert_eq(row.scale, 0x1p-32);
    cr_assert_eq(energy->exclude, 0);
}

Test(capacity, uncore_boxes_are_pools_of_their_own)
{
    rig_start("intel-server");

    struct user *user = rig_user(0);

    rig_reserve(user, .mode = PMUC_HOLD, .scope = PMUC_SYSTEM, .hold_pmu = "uncore_imc_0",
                .hold_counters = 4);
    cr_assert_null(pin_cpus(user, .events = "imc/cas_count_read/"));
    assert_mentions(user->errmsg.text, "uncore_imc_0 counters on CPUs 0,4");
    rig_granted(user, pin_cpus(user, .events = "uncore_imc_1/cas_count_read/"));
}

Test(capacity, headroom_applies_to_its_cpus_alone)
{
    struct headroom headroom = {.counters = 2};

    cpuset_parse(&headroom.cpus, "8-31");
    rig_start("cpus-256");
    rig.settings.pools =
        &(struct pool_settings){.name = "core", .headroom = &headroom, .n_headroom = 1};
    rig.settings.n_pools = 1;
    rig_reconfigure();
    cr_assert_eq(rig_pool("cpu", 0).free, 6);
    cr_assert_eq(rig_pool("cpu", 8).free, 4);

    rig_reserve(rig_user(0), .events = rig_events(0, 12), .scope = PMUC_SYSTEM);
    for (int slice = 0; slice < 20; slice++) {
        rig_run(3 * MILLISECOND);
        cr_assert_eq(sim_usage(rig.sim, "cpu", 7).running, 6);
        cr_assert_eq(sim_usage(rig.sim, "cpu", 8).running, 4);
    }
    rig_stop();
}

Test(capacity, excluded_cpus_are_never_touched)
{
    rig_start("amd-zen");
    cpuset_parse(&rig.settings.excluded_cpus, "0,6");
    rig_reconfigure();

    rig_reserve(rig_user(0), .events = rig_events(0, 8), .scope = PMUC_SYSTEM);
    rig_reserve(rig_user(0), .events = "cycles", .mode = PMUC_PINNED, .pid = rig_job(6));
    rig_run(3 * SECOND);
    rig_pool("cpu", 1);
    cr_assert_eq(sim_usage(rig.sim, "cpu", 0).opened, 0);
    cr_assert_eq(sim_usage(rig.sim, "cpu", 6).opened, 0);
    cr_assert_gt(sim_usage(rig.sim, "cpu", 5).opened, 0);
}
