/* SPDX-License-Identifier: MIT */
/* What a restart keeps of leases on the simulator, where the random crashes do not reach or tell.
 */
#include "tests/unit/keeper.h"
#include "tests/unit/trace-reader.h"

static struct user *alice, *bob;

static void start(const char *machine)
{
    keeper_start_rig(machine);
    alice = rig_user(1000);
    bob = rig_user(1001);
    keeper_start(NULL);
}

static struct lease *lease_of(uint64_t id)
{
    struct lease *lease = broker_find_lease(rig.broker, id);

    cr_assert(lease, "lease %lu has gone", (unsigned long)id);
    return lease;
}

static struct encoding first_event(uint64_t id)
{
    return lease_of(id)->events.events->parts->encoding;
}

static void assert_exact(uint64_t id, uint64_t truth)
{
    const struct pmuc_count row = rig_read(lease_of(id), 0);

    cr_assert_eq(row.status, PMUC_EXACT, "reasons %#x", (unsigned)row.reasons);
    cr_assert(truth && row.value == truth, "%lu, and not %lu", (unsigned long)row.value,
              (unsigned long)truth);
}

Test(restore, a_pin_is_exact_after_a_crash_at_each_point_of_another_grant)
{
    unsigned points = 0;

    for (bool has_crashed = true; has_crashed; points++) {
        start("arm-server");

        const pid_t job = rig_job(0);
        const uint64_t pin =
            rig_reserve(alice, .events = "r110", .pid = job, .mode = PMUC_PINNED)->id;
        const struct encoding event = first_event(pin);

        rig_reserve(alice, .events = rig_events(1, 8), .scope = PMUC_SYSTEM, .cpus = "0");
        rig_run(5 * MILLISECOND);
        keeper_crash_after(points);
        rig_reserve(bob, .events = rig_events(0, 3), .scope = PMUC_SYSTEM, .cpus = "0",
                    .mode = PMUC_PINNED);
        has_crashed = keeper_stop_crashing();
        cr_assert_eq(bob->answers, 1);
        cr_assert_eq(rig.broker->totals.grants[PMUC_PINNED], 2);
        rig_run(5 * MILLISECOND);
        assert_exact(pin, sim_task_truth(rig.sim, job, &event));
        keeper_stop();
    }
    cr_assert_gt(points, 30);
}

static unsigned crash_at_each_point_of_a_removal(enum cgroup_method method)
{
    unsigned points = 0;

    for (bool has_crashed = true; has_crashed; points++) {
        start("arm-server");
        rig.settings.cgroup_method = method;

        const int cgroup = sim_cgroup_create(rig.sim, "/job", 0);
        const pid_t job = rig_job(0);
        const struct pmuc_request request =
            PMUC_REQUEST(.events = "r110", .scope = PMUC_CGROUP, .cpus = "0", .mode = PMUC_PINNED);
        const uint64_t pin = rig_granted(alice, rig_request_cgroup(alice, &request, cgroup))->id;
        const struct encoding event = first_event(pin);

        cr_assert_eq(lease_of(pin)->uses_bpf, method == CGROUPS_AUTO);
        sim_cgroup_move(rig.sim, cgroup, job);
        rig_run(5 * MILLISECOND);
        sim_exit(rig.sim, job);
        cr_assert_eq(sim_cgroup_remove(rig.sim, cgroup), 0);
        keeper_crash_after(points);
        rig_poll();
        has_crashed = keeper_stop_crashing();
        cr_assert(alice->notices == 1 && alice->notice == PMUC_ENDED);
        assert_exact(pin, sim_cgroup_truth(rig.sim, cgroup, 0, &event));
        keeper_stop();
    }
    return points;
}

Test(restore, final_rows_are_exact_after_a_crash_at_each_point_of_a_cgroups_removal)
{
    cr_assert_gt(crash_at_each_point_of_a_removal(CGROUPS_AUTO), 10);
    cr_assert_gt(crash_at_each_point_of_a_removal(CGROUPS_KERNEL), 10);
}

Test(restore, a_lease_that_is_given_up_keeps_its_last_read_and_harms_no_other)
{
    start("arm-server");

    const pid_t job = rig_job(0);
    const uint64_t closed = rig_reserve(alice, .events = "cycles", .pid = job)->id;
    const uint64_t dropped = rig_reserve(bob, .events = "r210", .pid = job)->id;
    const uint64_t kept = rig_reserve(alice, .events = "r110", .pid = job)->id;
    const struct encoding event = first_event(kept);

    rig_run(5 * MILLISECOND);

    const uint64_t before = rig_read(lease_of(closed), 0).value;
    saver_mark(rig.backend.saver, MARK_LEASE_CLOSED, closed);
    saver_mark(rig.backend.saver, MARK_LEASE_DROPPED, dropped);
    keeper_restart(5 * MILLISECOND);
    cr_assert(alice->notices == 1 && alice->notice == PMUC_REVOKED);
    cr_assert(bob->notices == 1 && bob->notice == PMUC_REVOKED);
    cr_assert_null(broker_find_lease(rig.broker, dropped));

    const struct pmuc_count row = rig_read(lease_of(closed), 0);
    cr_assert(before && row.value == before);
    cr_assert(row.status == PMUC_PARTIAL && row.reasons & PMUC_GAP_RESTART);
    assert_exact(kept, sim_task_truth(rig.sim, job, &event));
    keeper_stop();
}

Test(restore, the_time_that_a_sliced_lease_went_unattended_is_lost_and_not_scaled_for)
{
    start("arm-server");

    const uint64_t id =
        rig_reserve(alice, .pid = rig_job(0),
                    .events = "mem:0x1000:w,mem:0x2000:w,mem:0x3000:w,mem:0x4000:w,mem:0x5000:w")
            ->id;
    uint64_t lost = 0;

    rig_run(50 * MILLISECOND);
    keeper_restart(SECOND);
    rig_run(50 * MILLISECOND);
    for (size_t r = 0; r < 5; r++)
        lost += rig_read(lease_of(id), r).lost_ns;
    /* One of the five events was off, and the slice had less than 50 ms left to run. */
    cr_assert(lost > 950 * MILLISECOND && lost <= SECOND, "%lu ns", (unsigned long)lost);
    keeper_stop();
}

Test(restore, leases_whose_target_or_time_ran_out_meanwhile_end_before_the_first_request)
{
    start("arm-server");

    const pid_t job = rig_job(0), parent = rig_job(-1);
    const uint64_t on_job = rig_reserve(alice, .events = "r110", .pid = job)->id;
    const uint64_t timed =
        rig_reserve(alice, .events = "r210", .scope = PMUC_SYSTEM, .time_limit_ns = SECOND)->id;
    const uint64_t tied = rig_reserve(alice, .events = "r310", .scope = PMUC_SYSTEM)->id;
    const struct encoding event = first_event(on_job);

    cr_assert_eq(rig_tie(lease_of(tied), parent), 0);
    sim_advance(rig.sim, MILLISECOND);
    sim_exit(rig.sim, job);
    sim_exit(rig.sim, parent);
    keeper_restart(SECOND);
    cr_assert(lease_of(timed)->state == LEASE_ENDED && lease_of(tied)->state == LEASE_ENDED);
    cr_assert_eq(alice->notices, 3);
    cr_assert_eq(sim_stats(rig.sim).handles, 0);
    assert_exact(on_job, sim_task_truth(rig.sim, job, &event));
    keeper_stop();
}

Test(restore, requests_keep_their_places_in_the_queue_and_users_their_quotas)
{
    struct pmuc_request all = PMUC_REQUEST(.mode = PMUC_HOLD, .hold_counters = 6,
                                           .scope = PMUC_SYSTEM, .flags = PMUC_WAIT);

    start("arm-server");

    struct user *users[] = {rig_user(1002), bob, rig_user(1003)};
    rig_limit(alice, RIGHTS_ALL);
    alice->client.identity.limits[LIMIT_LEASES] = 1;

    uint64_t holder = rig_granted(alice, rig_request(alice, &all))->id;
    cr_assert(!rig_request(users[1], &all) && !rig_request(users[2], &all));
    all.priority = 1;
    cr_assert_null(rig_request(users[0], &all));
    keeper_restart(MILLISECOND);
    cr_assert(!rig_ask(alice, .events = "cs", .scope = PMUC_SYSTEM) && alice->error == -EDQUOT);
    for (size_t u = 0; u < COUNT_OF(users); u++) {
        cr_assert_eq(users[u]->answers, 0);
        rig_release(lease_of(holder));
        cr_assert(users[u]->answers == 1 && users[u]->lease);
        holder = users[u]->lease_id;
        keeper_restart(MILLISECOND);
    }
    keeper_stop();
}

static uint64_t reserve_every_counter(struct user *user, unsigned weight, unsigned min_share)
{
    static unsigned first;
    char group[256];

    snprintf(group, sizeof group, "{%s}", rig_events(first += 6, 6));
    return rig_reserve(user, .events = group, .scope = PMUC_SYSTEM, .cpus = "0", .weight = weight,
                       .min_share = min_share)
        ->id;
}

Test(restore, users_containers_and_leases_keep_their_weights)
{
    start("arm-server");

    struct user *containers[] = {rig_user(1002), rig_user(1002)};
    alice->client.identity.weight = 2;
    containers[0]->client.identity.account = UINT64_C(1) << 40;
    containers[1]->client.identity.account = UINT64_C(2) << 40;

    const uint64_t ids[] = {reserve_every_counter(alice, 1, 0), reserve_every_counter(alice, 3, 0),
                            reserve_every_counter(containers[0], 1, 0),
                            reserve_every_counter(containers[1], 1, 0)};
    const double shares[] = {0.125, 0.375, 0.25, 0.25};

    keeper_restart(0);
    rig_run(4 * SECOND);
    for (size_t l = 0; l < COUNT_OF(ids); l++) {
        const double coverage = rig_coverage(lease_of(ids[l]), 0);

        cr_assert_float_eq(coverage, shares[l], 0.02, "lease %zu has %.3f", l, coverage);
    }
    keeper_stop();
}

Test(restore, a_lease_keeps_its_minimum_share)
{
    start("arm-server");

    const uint64_t id = reserve_every_counter(alice, 1, 80);

    reserve_every_counter(bob, 1, 0);
    keeper_restart(0);
    rig_run(4 * SECOND);
    cr_assert_geq(rig_coverage(lease_of(id), 0), 0.8);
    keeper_stop();
}

Test(restore, a_row_that_was_partial_stays_so)
{
    start("arm-server");

    const pid_t job = rig_job(0);
    const uint64_t id = rig_reserve(alice, .events = "r110", .pid = job)->id;

    rig_run(MILLISECOND);
    sim_exec(rig.sim, job, true);
    rig_run(MILLISECOND);
    cr_assert_eq(rig_read(lease_of(id), 0).reasons, PMUC_GAP_SETUID);
    keeper_restart(MILLISECOND);
    cr_assert_eq(rig_read(lease_of(id), 0).reasons, PMUC_GAP_SETUID);
    keeper_stop();
}

Test(restore, samples_are_kept_and_those_that_overflowed_are_counted_as_lost)
{
    start("arm-server");

    const uint64_t id =
        rig_reserve(alice, .events = "cycles", .pid = rig_job(0), .sample_frequency = 1000)->id;

    rig_run(100 * MILLISECOND);
    rig_read(lease_of(id), 0);

    const size_t queued = lease_of(id)->queue.length;
    keeper_restart(100 * MILLISECOND);
    cr_assert(queued && lease_of(id)->queue.length > queued);
    cr_assert(lease_of(id)->samples_taken == 200 && !lease_of(id)->samples_lost);
    keeper_restart(20 * SECOND);
    cr_assert_gt(lease_of(id)->samples_lost, 0);
    cr_assert_eq(lease_of(id)->samples_taken + lease_of(id)->samples_lost, 20200);
    keeper_stop();
}

Test(restore, a_trace_goes_on_after_a_marked_gap)
{
    struct reader reader = {0};

    start(TRACE_MACHINE("intel_pt", "per-cpu"));

    const uint64_t id = rig_reserve(alice, .events = "intel_pt//u", .pid = rig_job(0))->id;
    rig_run(100 * MILLISECOND);
    keeper_restart(10 * MILLISECOND);
    rig_run(10 * MILLISECOND);
    rig_revoke(lease_of(id));
    reader_fetch(&reader, lease_of(id));
    cr_assert_eq(reader.jumps, 1);
    cr_assert_gt(reader.packets, 10000);
    cr_assert(rig_read(lease_of(id), 0).reasons & PMUC_GAP_RESTART);
    keeper_stop();
}

Test(restore, the_journal_does_not_grow_with_the_number_of_requests)
{
    start("arm-server");

    const struct store *store = keeper_store();
    const pid_t job = rig_job(0);
    unsigned compactions = 0;

    for (int round = 0; round < 2000; round++) {
        const uint32_t before = *store->current;

        rig_release(rig_reserve(alice, .events = "cycles", .pid = job));
        compactions += *store->current != before;
        cr_assert_lt(store->journals[*store->current].length, 256 << 10);
    }
    cr_assert_gt(compactions, 2);
    keeper_stop();
}
