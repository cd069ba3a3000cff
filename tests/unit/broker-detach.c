/* SPDX-License-Identifier: MIT */
/* How long detached leases and their totals last, on the simulator's clock. */
#include "daemon/broker/detach.h"
#include "daemon/lease/detachment.h"
#include "proto/wire.h"
#include "tests/unit/keeper.h"

static struct user *alice, *admin;
static struct errmsg errmsg;

static void start(void)
{
    keeper_start_rig("arm-server");
    alice = rig_user(1000);
    admin = rig_user(0);
    rig_limit(alice, RIGHT_OWN_TASKS | RIGHT_SYSTEM | RIGHT_RAW | RIGHT_HOLD);
    keeper_start(NULL);
}

TestSuite(detached, .init = start, .fini = keeper_stop);

static struct record_detach wanted;

static void serve_detach(struct turn *turn)
{
    turn->error =
        broker_detach(rig.broker, broker_find_lease(rig.broker, turn->lease), &wanted, &errmsg);
}

static void serve_release(struct turn *turn)
{
    turn->error =
        broker_release_detached(rig.broker, &turn->user->client.identity, turn->lease, &errmsg);
}

static int try_detach(const struct lease *lease, struct record_detach how)
{
    struct turn turn = {.serve = serve_detach, .lease = lease->id};

    wanted = how;
    wanted.note = how.note ? how.note : "";
    wanted.export_name = how.export_name ? how.export_name : "";
    rig.take_turn(&turn);
    return turn.error;
}

static uint64_t detach(const struct lease *lease, struct record_detach how)
{
    const uint64_t id = lease->id;

    cr_assert_eq(try_detach(lease, how), 0, "%s", errmsg.text);
    return id;
}

static int release(struct user *user, uint64_t id)
{
    struct turn turn = {.serve = serve_release, .user = user, .lease = id};

    rig.take_turn(&turn);
    rig_settle();
    return turn.error;
}

static bool exists(uint64_t id)
{
    return broker_find_lease(rig.broker, id);
}

#define ON_CPU .events = "r110", .scope = PMUC_SYSTEM, .cpus = "0"

/* Returns the id of the first of `n` leases, which have all ended. */
static uint64_t detach_ended(struct user *user, unsigned n)
{
    const uint64_t first = rig.broker->last_id + 1;

    for (unsigned i = 0; i < n; i++) {
        detach(rig_reserve(user, ON_CPU, .time_limit_ns = MILLISECOND), (struct record_detach){0});
        rig_run(2 * MILLISECOND);
    }
    return first;
}

Test(detached, a_user_keeps_256_totals_and_an_admin_more)
{
    const uint64_t admins = detach_ended(admin, 300);
    const uint64_t running = detach(rig_reserve(alice, ON_CPU), (struct record_detach){0});
    const uint64_t first = detach_ended(alice, 256);

    cr_assert(exists(first));
    detach_ended(alice, 1);
    cr_assert(!exists(first) && exists(first + 1) && exists(running) && exists(admins));
    cr_assert_eq(release(alice, first), -ENOENT);
    assert_mentions(errmsg.text, "pmuctl history");
}

Test(detached, the_oldest_totals_make_room_for_a_lease_but_not_for_memory)
{
    alice->client.identity.limits[LIMIT_LEASES] = 3;
    alice->client.identity.limits[LIMIT_MEMORY] = 256 << 10;

    const uint64_t first = detach_ended(alice, 2);
    cr_assert_null(
        rig_ask(alice, .events = rig_events(0, 200), .scope = PMUC_SYSTEM, .flags = PMUC_PER_CPU));
    assert_mentions(alice->errmsg.text, "max_memory");
    cr_assert(exists(first));
    detach_ended(alice, 2);
    cr_assert(!exists(first) && exists(first + 1));
}

Test(detached, a_lease_that_still_counts_makes_no_room)
{
    alice->client.identity.limits[LIMIT_LEASES] = 1;

    const uint64_t id =
        detach(rig_reserve(alice, ON_CPU, .mode = PMUC_PINNED), (struct record_detach){0});
    cr_assert(!rig_ask(alice, ON_CPU) && alice->error == -EDQUOT);
    cr_assert(exists(id));
}

Test(detached, the_same_uid_needs_the_rights_that_the_lease_was_granted_under)
{
    struct user *without_system = rig_user(1000);
    const uint64_t id = detach_ended(alice, 1);

    rig_limit(without_system, RIGHT_OWN_TASKS | RIGHT_RAW | RIGHT_HOLD);
    cr_assert_eq(release(without_system, id), -EACCES);
    cr_assert_eq(release(alice, id), 0);
}

Test(detached, totals_are_kept_for_as_long_as_asked_even_across_a_crash)
{
    const uint64_t id = detach(rig_reserve(alice, ON_CPU, .time_limit_ns = SECOND),
                               (struct record_detach){.keep_ns = 10 * SECOND});

    rig_run(2 * SECOND);
    keeper_restart(SECOND);
    rig_run(7 * SECOND);
    cr_assert(exists(id));
    rig_run(2 * SECOND);
    cr_assert(!exists(id));
}

static void sink_ignore(UNUSED struct record_sink *sink, UNUSED const struct record *record)
{
}

static int export_reads(uint64_t id)
{
    struct record_sink sink = {sink_ignore};

    return broker_report_exported(rig.broker, &admin->client.identity, id, &sink, &errmsg);
}

Test(detached, an_exported_lease_stays_for_two_minutes_after_it_is_collected)
{
    const int cgroup = sim_cgroup_create(rig.sim, "/job", 0);
    const struct pmuc_request request = PMUC_REQUEST(.events = "r110", .scope = PMUC_CGROUP);
    const struct record_detach jobs = {.export_name = "jobs"};
    const uint64_t first = detach(rig_request_cgroup(admin, &request, cgroup), jobs);

    cr_assert_eq(release(admin, first), 0);
    cr_assert_eq(release(admin, first), -ENOENT);
    cr_assert_eq(export_reads(first), 0);

    const uint64_t second = detach(rig_request_cgroup(admin, &request, cgroup), jobs);
    cr_assert_eq(export_reads(first), -ENOENT, "two leases have the same series");
    cr_assert_eq(release(admin, second), 0);
    keeper_restart(SECOND);
    rig_run(EXPORTED_AFTER_END - 2 * SECOND);
    cr_assert_eq(export_reads(second), 0);
    rig_run(2 * SECOND);
    cr_assert(!exists(first) && !exists(second));
}

Test(detached, another_users_task_costs_only_the_time_in_which_it_ran)
{
    const int cgroup = sim_cgroup_create(rig.sim, "/job", 1000);
    const pid_t own = rig_job(-1), helper = sim_fork(rig.sim, 0, 0);

    rig_limit(alice, RIGHT_OWN_TASKS | RIGHT_RAW);
    sim_cgroup_move(rig.sim, cgroup, own);
    sim_cgroup_move(rig.sim, cgroup, helper);

    const uint64_t id = detach(
        rig_request_cgroup(alice, &PMUC_REQUEST(.events = "r110", .scope = PMUC_CGROUP), cgroup),
        (struct record_detach){0});
    for (int half = 0; half < 2; half++) {
        sim_run(rig.sim, own, 0);
        rig_run(4500 * MILLISECOND);
        sim_run(rig.sim, helper, 0);
        rig_run(MILLISECOND);
        sim_run(rig.sim, own, 0);
        rig_run(1499 * MILLISECOND);
        keeper_restart(0);
    }

    const struct pmuc_count row = rig_read(broker_find_lease(rig.broker, id), 0);
    cr_assert_eq(row.reasons, PMUC_GAP_PRIVATE_TASK);
    cr_assert_eq(row.lost_ns, 2 * MILLISECOND);
    cr_assert_eq(row.running_ns, 11998 * MILLISECOND);
}

Test(detached, bad_requests_leave_the_lease_with_its_client)
{
    static char long_note[16386];
    const struct lease *lease = rig_reserve(alice, ON_CPU);
    uint8_t packet[256];
    struct wire_writer metrics;

    memset(long_note, 'x', sizeof long_note - 1);
    wire_begin(&metrics, packet, sizeof packet, WIRE_REPLY, 0);
    wire_put(&metrics, &(struct record){.kind = RECORD_METRIC, .metric.n_events = 2});
    cr_assert_eq(try_detach(lease, (struct record_detach){.metrics = {packet, metrics.length}}),
                 -EINVAL);
    cr_assert_eq(try_detach(lease, (struct record_detach){.metrics = {packet, 3}}), -EINVAL);
    cr_assert_eq(try_detach(lease, (struct record_detach){.note = long_note}), -EINVAL);
    cr_assert_eq(
        try_detach(rig_reserve(alice, ON_CPU, .flags = PMUC_STOPPED), (struct record_detach){0}),
        -EINVAL);
    cr_assert_eq(
        try_detach(rig_reserve(alice, ON_CPU, .mode = PMUC_HOLD), (struct record_detach){0}),
        -EINVAL);
    cr_assert_eq(try_detach(rig_reserve(alice, .events = "r110"), (struct record_detach){0}),
                 -EINVAL);
    cr_assert_eq(lease->client, &alice->client);
    detach(lease, (struct record_detach){.note = long_note + 1});
}
