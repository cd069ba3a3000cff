/* SPDX-License-Identifier: MIT */
/* The shared-sink case: first what the kernel's rules do to a naive user, then the broker. */
#include "tests/unit/trace-reader.h"

static void setup(void)
{
    rig_start(TRACE_MACHINE("cs_etm", "shared"));
}

TestSuite(shared_sink, .init = setup, .fini = rig_stop);

static void tracer_follow(struct tracer *tracer, pid_t task, int cpu)
{
    cr_assert_eq(tracer->ops->add(tracer, task, cpu), 0);
    tracer->ops->enable(tracer, cpu, true);
}

Test(shared_sink, control_serving_the_first_cpu_loses_a_task_that_moves)
{
    struct tracer *tracer = tracer_intrude("cs_etm");
    const pid_t job = rig_job(0);

    tracer_follow(tracer, job, 0);
    tracer_follow(tracer, job, 1);
    rig_run(1 * MILLISECOND);
    sim_run(rig.sim, job, 1);
    rig_run(5 * MILLISECOND);
    tracer->ops->enable(tracer, 0, false);
    cr_assert_eq(tracer_count_packets(tracer, 0, job), 1000);
    tracer->ops->release(tracer, 0);
    cr_assert_eq(tracer_count_packets(tracer, 0, job), 0);
    cr_assert_eq(tracer_count_packets(tracer, 1, job), 0, "the sink holds it until CPU 1 stops");

    rig_run(20 * MILLISECOND);
    tracer->ops->enable(tracer, 1, false);
    cr_assert_eq(tracer_count_packets(tracer, 1, job), 8192, "of 25000, since it has wrapped");
    tracer->ops->end(tracer);
}

Test(shared_sink, control_clients_opened_by_one_thread_get_each_others_trace)
{
    struct tracer *tracer = tracer_intrude("cs_etm");
    const pid_t alices = rig_job(0), bobs = rig_job(1);

    tracer_follow(tracer, alices, 0);
    tracer_follow(tracer, bobs, 1);
    rig_run(1 * MILLISECOND);
    tracer->ops->enable(tracer, 0, false);
    tracer->ops->enable(tracer, 1, false);
    cr_assert_eq(tracer_count_packets(tracer, 0, alices), 0);
    cr_assert_eq(tracer_count_packets(tracer, 1, alices), 1000);
    tracer->ops->end(tracer);
}

Test(shared_sink, control_a_second_session_opens_but_gets_an_empty_truncated_chunk)
{
    struct tracer *first = tracer_intrude("cs_etm"), *second = tracer_intrude("cs_etm");
    const pid_t job = rig_job(0), other = rig_job(1);
    struct trace_chunk chunk;

    tracer_follow(first, job, 0);
    cr_assert_eq(second->ops->add(second, -1, 1), -EBUSY);
    cr_assert_eq(second->ops->add(second, job, 0), -EBUSY);
    tracer_follow(second, other, 1);
    cr_assert(second->ops->peek(second, 1, &chunk) && chunk.is_truncated && !chunk.spans[0].size);
    second->ops->release(second, 1);
    first->ops->end(first);
    rig_run(1 * MILLISECOND);
    second->ops->enable(second, 1, false);
    cr_assert_not(second->ops->peek(second, 1, &chunk), "it stays off until it is enabled");
    second->ops->end(second);
}

Test(shared_sink, a_task_that_moves_for_good_has_its_whole_trace)
{
    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "cs_etm//u", .pid = job);
    struct reader reader = {0};

    rig_run(15 * MILLISECOND);
    sim_run(rig.sim, job, 1);
    rig_job(0);
    rig_run(700 * MILLISECOND); /* more than the sink holds */
    sim_exit(rig.sim, job);
    rig_poll();
    cr_assert_eq(lease->state, LEASE_ENDED);

    reader_fetch(&reader, lease);
    cr_assert_gt(715000, BUFFER_PACKETS);
    cr_assert_eq(reader.tasks[job].packets, 715000);
    cr_assert_eq(reader.packets, 715000);
    cr_assert(!reader.marks && !reader.lost && reader.cpus == 1);
    cr_assert_eq(rig_read(lease, 0).value, 715000 * sizeof(struct sim_packet));
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
    cr_assert_str_eq(rig_read(lease, 0).unit, "bytes");
}

Test(shared_sink, a_family_that_keeps_every_cpu_busy_is_drained_too)
{
    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "cs_etm//u", .pid = job);
    const pid_t child = sim_fork(rig.sim, job, 1000);
    struct reader reader = {0};

    sim_run(rig.sim, child, 1);
    rig_run(305 * MILLISECOND);
    broker_set_counting(rig.broker, lease, false);
    reader_fetch(&reader, lease);
    cr_assert_eq(reader.tasks[job].packets, 305000);
    cr_assert_eq(reader.tasks[child].packets, 305000);
    cr_assert_eq(reader.marks, 0);
}

static void (*quick_enable)(struct tracer *tracer, int cpu, bool on);

static void slow_enable(struct tracer *tracer, int cpu, bool on)
{
    quick_enable(tracer, cpu, on);
    sim_advance(rig.sim, 5 * MICROSECOND);
}

Test(shared_sink, a_pause_that_takes_time_is_a_marked_loss_unless_the_task_sleeps)
{
    static struct tracers_ops ops;
    const pid_t job = rig_job(-1);
    struct reader reader = {0};

    ops = *rig.broker->backend->tracers->ops;
    quick_enable = ops.enable;
    ops.enable = slow_enable;
    rig.broker->backend->tracers->ops = &ops;
    struct lease *lease = rig_reserve(rig_user(1000), .events = "cs_etm//u", .pid = job);
    rig_run(35 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);

    sim_run(rig.sim, job, 0);
    rig_run(30 * MILLISECOND);
    broker_end_lease(rig.broker, lease, RECLAIM_TARGET_GONE, "");
    reader_fetch(&reader, lease);
    cr_assert_eq(reader.jumps, 3);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}

Test(shared_sink, a_second_client_is_refused_or_waits_and_gets_nothing_of_the_first)
{
    struct user *alice = rig_user(1000), *bob = rig_user(1001);
    const pid_t alices = rig_job(0), bobs = rig_job(1);
    struct lease *first = rig_reserve(alice, .events = "cs_etm//u", .pid = alices, .cpus = "0");
    struct reader earlier = {0}, later = {0};

    cr_assert_null(rig_ask(bob, .events = "cs_etm//u", .pid = bobs, .cpus = "1", .priority = 9));
    cr_assert_eq(bob->error, -EBUSY);
    assert_mentions(bob->errmsg.text, "cs_etm has one owner at a time, on all CPUs; lease 1 ");
    cr_assert_null(rig_ask(bob, .mode = PMUC_HOLD, .hold_pmu = "cs_etm", .pid = bobs));
    cr_assert_eq(bob->error, -EBUSY);
    cr_assert_null(rig_ask(bob, .events = "cs_etm//u", .pid = bobs, .flags = PMUC_WAIT));
    cr_assert_eq(bob->error, -EINPROGRESS);

    /* She leaves with half of her trace still in the sink, and her task runs on. */
    rig_run(19 * MILLISECOND);
    reader_fetch(&earlier, first);
    cr_assert(earlier.tasks[alices].packets == 10000 && earlier.packets == 10000);
    rig_leave(alice);
    struct lease *second = rig_granted(bob, bob->lease);
    rig_run(7 * MILLISECOND);
    broker_end_lease(rig.broker, second, RECLAIM_TARGET_GONE, "");
    reader_fetch(&later, second);
    cr_assert_eq(later.tasks[bobs].packets, 7000);
    cr_assert(later.packets == 7000 && later.offset == 56000 && !later.marks);
}

Test(shared_sink, a_hold_keeps_leases_out_and_leaves_the_pmu_to_its_tool)
{
    struct user *alice = rig_user(1000), *bob = rig_user(1001);
    const pid_t job = rig_job(0);

    struct lease *hold = rig_reserve(alice, .mode = PMUC_HOLD, .hold_pmu = "cs_etm", .pid = job);

    cr_assert_null(rig_ask(bob, .events = "cs_etm//u"));
    cr_assert_eq(bob->error, -EBUSY);
    rig_run(3 * SECOND);
    cr_assert_eq(sim_usage(rig.sim, "cs_etm", 0).opened, 0, "nothing is opened");
    const struct pmuc_pool_info pool = rig_pool("cs_etm", 1);
    cr_assert_str_eq(pool.kind, "trace");
    cr_assert(pool.capacity == 1 && pool.free == 0);

    rig_release(hold);
    rig_reserve(bob, .events = "cs_etm//u");
}

Test(shared_sink, an_outsider_is_a_clear_refusal_and_can_be_waited_for)
{
    struct tracer *outsider = tracer_intrude("cs_etm");
    struct user *user = rig_user(1000);

    tracer_follow(outsider, -1, 1);
    cr_assert_null(rig_ask(user, .events = "cs_etm//u"));
    cr_assert_eq(user->error, -EBUSY);
    assert_mentions(user->errmsg.text, "cs_etm is in use by something outside the broker");
    cr_assert_null(rig_ask(user, .events = "cs_etm//u", .flags = PMUC_WAIT));
    outsider->ops->end(outsider);
    rig_run(2 * SECOND);
    rig_granted(user, user->lease);
}

Test(shared_sink, a_sink_that_an_outsider_has_is_a_marked_loss_and_is_taken_back)
{
    struct tracer *outsider = tracer_intrude("cs_etm");
    const pid_t job = rig_job(0);
    struct reader reader = {0};

    tracer_follow(outsider, rig_job(1), 1);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "cs_etm//u", .pid = job);
    rig_run(15 * MILLISECOND);
    outsider->ops->end(outsider);
    rig_run(15 * MILLISECOND);
    reader_fetch(&reader, lease);
    cr_assert(reader.tasks[job].packets == 10000 && reader.packets == 10000);
    cr_assert_eq(reader.marks, 1);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}

Test(shared_sink, a_wrap_while_the_broker_is_away_is_marked_and_tracing_goes_on)
{
    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "cs_etm//u", .pid = job);
    struct reader reader = {0};

    rig_run(10 * MILLISECOND);
    sim_advance(rig.sim, 600 * MILLISECOND);
    rig_run(20 * MILLISECOND);
    reader_fetch(&reader, lease);
    cr_assert_eq(reader.jumps, 1);
    cr_assert_eq(reader.packets, 10000 + BUFFER_PACKETS + 20000);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
}
