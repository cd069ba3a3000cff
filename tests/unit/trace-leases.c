/* SPDX-License-Identifier: MIT */
/* Trace leases on PMUs with a buffer for each CPU; losses; policy. */
#include "daemon/lease/control.h"
#include "tests/unit/trace-reader.h"

#define PT_MACHINE TRACE_MACHINE("intel_pt", "per-cpu")

TestSuite(trace, .fini = rig_stop);

#define assert_refusal(user, code, words, ...)                                                     \
    do {                                                                                           \
        cr_assert_null(rig_ask(user, __VA_ARGS__));                                                \
        cr_assert_eq((user)->error, code, "%s", (user)->errmsg.text);                              \
        assert_mentions((user)->errmsg.text, words);                                               \
    } while (0)

Test(trace, the_buffers_of_all_cpus_come_in_order_with_their_cpu)
{
    static const char *const machines[][2] = {{PT_MACHINE, "intel_pt//u"},
                                              {TRACE_MACHINE("cs_etm", "per-cpu"), "cs_etm//u"}};

    for (size_t m = 0; m < 2; m++) {
        rig_start(machines[m][0]);
        const pid_t job = rig_job(1);
        struct lease *lease = rig_reserve(rig_user(1000), .events = machines[m][1], .pid = job);
        struct reader reader = {0};

        for (int move = 0; move < 30; move++) {
            rig_run(1 * MILLISECOND);
            sim_run(rig.sim, job, move % 2);
        }
        reader_fetch(&reader, lease);
        cr_assert_eq(reader.tasks[job].packets, 30000);
        cr_assert_eq(reader.cpus, 6);
        cr_assert_eq(reader.flags, m ? PMUC_RAW_FORMAT : 0);
        rig_stop();
    }
}

Test(trace, a_truncation_is_marked_and_the_event_is_enabled_again)
{
    rig_start(PT_MACHINE);
    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "intel_pt//u", .pid = job);
    struct reader reader = {0};

    sim_advance(rig.sim, 600 * MILLISECOND);
    rig_run(5 * MILLISECOND);
    broker_end_lease(rig.broker, lease, RECLAIM_TARGET_GONE, "");
    reader_fetch(&reader, lease);
    cr_assert(reader.jumps == 1 && reader.marks == 1);
    cr_assert_eq(reader.packets, BUFFER_PACKETS + 5000);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}

Test(trace, a_loss_at_the_very_end_is_marked)
{
    rig_start(PT_MACHINE);
    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "intel_pt//u", .pid = job);
    struct reader reader = {0};

    sim_advance(rig.sim, 600 * MILLISECOND);
    sim_exit(rig.sim, job);
    rig_poll();
    reader_fetch(&reader, lease);
    cr_assert(reader.packets == BUFFER_PACKETS && reader.marks == 1);
}

Test(trace, a_slow_reader_is_told_and_its_row_has_only_what_it_got)
{
    rig_start(TRACE_MACHINE("cs_etm", "shared"));
    struct user *user = rig_user(1000);
    struct lease *lease =
        rig_reserve(user, .events = "cs_etm//u", .pid = rig_job(0), .buffer_size = 256 << 10);
    struct reader reader = {0};

    rig_run(100 * MILLISECOND);
    cr_assert_eq(user->notice, PMUC_RECORDS);
    reader_fetch(&reader, lease);
    rig_run(10 * MILLISECOND);
    reader_fetch(&reader, lease);
    cr_assert(reader.jumps == 1 && reader.lost > 0);
    cr_assert_eq(reader.offset, 110000 * sizeof(struct sim_packet));
    cr_assert_eq(rig_read(lease, 0).value, reader.packets * sizeof(struct sim_packet));
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}

Test(trace, nothing_is_traced_before_the_exec_or_while_stopped)
{
    rig_start(TRACE_MACHINE("cs_etm", "shared"));
    const pid_t job = rig_job(0);
    struct lease *lease =
        rig_reserve(rig_user(1000), .events = "cs_etm//u", .pid = job, .flags = PMUC_ON_EXEC);

    rig_run(25 * MILLISECOND);
    sim_exec(rig.sim, job, false);
    rig_run(12 * MILLISECOND);
    broker_set_counting(rig.broker, lease, false);
    rig_run(25 * MILLISECOND);
    broker_set_counting(rig.broker, lease, true);
    rig_run(3 * MILLISECOND);
    broker_set_counting(rig.broker, lease, false);
    cr_assert_eq(rig_read(lease, 0).value, 15000 * sizeof(struct sim_packet));
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
    lease_reset(lease);
    cr_assert_eq(rig_read(lease, 0).value, 0);
}

Test(trace, whole_cpus_give_every_task_and_an_offline_one_is_a_loss)
{
    rig_start(TRACE_MACHINE("cs_etm", "shared"));
    const pid_t one = rig_job(0), another = rig_job(1);
    struct lease *lease = rig_reserve(rig_user(0), .events = "cs_etm//", .scope = PMUC_SYSTEM);
    struct reader reader = {0};

    rig_run(10 * MILLISECOND);
    reader_fetch(&reader, lease);
    cr_assert(reader.tasks[one].packets == 10000 && reader.tasks[another].packets == 10000);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
    sim_set_online(rig.sim, 1, false);
    rig_poll();
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}

Test(trace, pt_and_bts_exclude_each_other)
{
    rig_start(PT_MACHINE "[pmu intel_bts]\nsink = per-cpu\n");
    struct user *user = rig_user(1000);
    struct lease *hold = rig_reserve(user, .mode = PMUC_HOLD, .hold_pmu = "intel_pt");

    assert_refusal(user, -EBUSY, "intel_bts has one owner", .events = "intel_bts//u",
                   .flags = PMUC_NO_INHERIT);
    rig_release(hold);
    assert_refusal(user, -EOPNOTSUPP, "would fail the fork", .events = "intel_bts//u");
    rig_reserve(user, .events = "intel_bts//u", .flags = PMUC_NO_INHERIT);
    assert_refusal(user, -EBUSY, "intel_pt has one owner", .events = "intel_pt//u");
}

Test(trace, what_cannot_be_scrubbed_needs_its_right)
{
    rig_start(PT_MACHINE "format.tsc = config:10\n[pmu intel_bts]\nsink = per-cpu\n"
                         "[pmu cs_etm]\nformat.contextid = config:14\n"
                         "[pmu arm_spe_0]\ncpumask = 1\nformat.pa_enable = config:1\n");
    struct user *user = rig_user(1000);
    struct identity *identity = &user->client.identity;

    identity->rights = RIGHT_OWN_TASKS | RIGHT_SYSTEM;
    assert_refusal(user, -EACCES, "'sampling'", .events = "intel_pt//u");
    identity->rights |= RIGHT_SAMPLING;
    assert_refusal(user, -EACCES, "'kernel'", .events = "intel_pt//k");
    assert_refusal(user, -EACCES, "kernel addresses", .events = "intel_bts//u");
    assert_refusal(user, -EACCES, "term contextid", .events = "cs_etm/config=0x4000/u");
    assert_refusal(user, -EACCES, "term pa_enable", .events = "arm_spe_0/pa_enable=1/u");
    assert_refusal(user, -EACCES, "'any-task'", .events = "intel_pt//u", .scope = PMUC_SYSTEM);
    assert_refusal(user, -EINVAL, "only CPUs 1", .events = "arm_spe_0//u");
    identity->shares_pids = false;
    assert_refusal(user, -EACCES, "host's pids", .events = "arm_spe_0//u", .cpus = "1");

    const struct lease *lease = rig_reserve(user, .events = "intel_pt/tsc=1/");
    cr_assert(lease->events.events->parts->encoding.exclude & EXCLUDE_KERNEL);
    identity->rights = RIGHTS_ALL;
    assert_refusal(user, -EOPNOTSUPP, "would fail the fork", .events = "arm_spe_0/pa_enable=1/",
                   .cpus = "1");
    rig_reserve(user, .events = "arm_spe_0/pa_enable=1/", .cpus = "1", .flags = PMUC_NO_INHERIT);
    assert_refusal(user, -EACCES, "does not know", .events = "cs_etm/config=0x8000/u");
}

Test(trace, a_request_that_makes_no_sense_is_explained)
{
    rig_start("intel-server");
    struct user *user = rig_user(1000);

    assert_refusal(user, -EINVAL, "only event", .events = "cycles,intel_pt//u");
    assert_refusal(user, -EINVAL, "not samples", .events = "intel_pt//u", .sample_period = 1000);
    assert_refusal(user, -EINVAL, "outside a cgroup", .events = "intel_pt//u",
                   .scope = PMUC_CGROUP);
    assert_refusal(user, -EINVAL, "one stream", .events = "intel_pt//u", .flags = PMUC_PER_CPU);
    assert_refusal(user, -EINVAL, "preemptible", .events = "intel_pt//u", .mode = PMUC_PINNED,
                   .flags = PMUC_PREEMPTIBLE);
    assert_refusal(user, -EINVAL, "number of counters", .mode = PMUC_HOLD, .hold_pmu = "cpu");
}

Test(trace, buffers_come_under_max_memory)
{
    rig_start(PT_MACHINE);
    struct user *user = rig_user(1000);
    struct identity *identity = &user->client.identity;

    identity->is_limited = true;
    for (size_t limit = 0; limit < LIMITS; limit++)
        identity->limits[limit] = UNLIMITED;
    identity->limits[LIMIT_MEMORY] = 6 << 20;
    assert_refusal(user, -EDQUOT, "max_memory", .events = "intel_pt//u", .buffer_size = 64 << 10);
    rig_reserve(user, .events = "intel_pt//u", .buffer_size = 64 << 10, .cpus = "0");
}

Test(trace, a_failure_at_any_step_leaves_nothing_open)
{
    rig_start(PT_MACHINE);
    struct user *user = rig_user(1000);
    unsigned calls = 0;

    for (bool has_failed = true; has_failed; calls++) {
        sim_fail_after(rig.sim, calls, ENOMEM);
        struct lease *lease = rig_ask(user, .events = "intel_pt//u");
        has_failed = sim_stop_failing(rig.sim);
        cr_assert(has_failed || lease, "%s", user->errmsg.text);
        if (lease)
            rig_release(lease);
        cr_assert_eq(sim_stats(rig.sim).handles, 0);
    }
    cr_assert_gt(calls, 4);
}
