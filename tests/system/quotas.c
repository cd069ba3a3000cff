/* SPDX-License-Identifier: MIT */
/* Each quota at its edge and one past it. */
#include "tests/support/harness.h"

static struct puppet job;

/* Returns Alice's connection. `job` becomes her process, and the limit applies only to her. */
static struct pmuc_conn *alice_with(const char *limit)
{
    need_users();
    broker_start_with(text("[rule alice]\nusers = 1000\n%s\n", limit), "");
    job = puppet_start_under(as_user(ALICE));
    return client_connect_as(ALICE);
}

#define PIN(first, count) .events = watchpoints(first, count), .mode = PMUC_PINNED, .pid = job.pid
#define CLOCK .events = "task-clock", .pid = job.pid

SYSTEM_TEST(quotas, pinned_counters_over_all_of_a_users_connections)
{
    need_watchpoints();

    struct pmuc_conn *first = alice_with("max_pinned = 3"), *second = client_connect_as(ALICE);

    assert_refused(client_ask(first, PIN(0, 4)), -EDQUOT, "max_pinned");

    struct pmuc_lease *two = client_reserve(first, PIN(0, 2));

    client_reserve(second, PIN(2, 1));
    assert_refused(client_ask(second, PIN(3, 1)), -EDQUOT, "max_pinned");
    assert_refused(client_ask(second, .mode = PMUC_HOLD, .hold_pmu = "breakpoint",
                              .hold_counters = 1, .pid = job.pid),
                   -EDQUOT, "max_pinned");
    assert_refused(
        client_ask(second, .events = watchpoints(3, 1), .min_share = 100, .pid = job.pid), -EDQUOT,
        "max_pinned");
    assert_ok(client_ask(second, .events = watchpoints(3, 1), .pid = job.pid));
    assert_ok(client_ask(client_connect(), PIN(3, 1)));
    assert_ok(pmuc_release(two));
    assert_ok(client_ask(second, PIN(0, 2)));
}

SYSTEM_TEST(quotas, leases)
{
    struct pmuc_conn *first = alice_with("max_leases = 2"), *second = client_connect_as(ALICE);
    struct pmuc_lease *lease = client_reserve(first, CLOCK);

    assert_returns(client_ask(second, .events = "no-such-event", .pid = job.pid), -ENOENT);
    client_reserve(second, CLOCK);
    assert_refused(client_ask(second, CLOCK), -EDQUOT, "max_leases");
    process_run(0, text("%s pmuctl stat -e task-clock -- true", as_user(BOB)));
    assert_ok(pmuc_release(lease));
    assert_ok(client_ask(second, CLOCK));
}

SYSTEM_TEST(quotas, a_dead_owners_share_is_back_as_soon_as_it_is_reaped)
{
    struct pmuc_conn *alice = alice_with("max_leases = 1");
    const struct blocked_command owner =
        blocked_command_start(text("%s pmuctl stat -e cs", as_user(ALICE)));

    assert_returns(client_ask(alice, CLOCK), -EDQUOT);
    process_kill(owner.process.pid);
    assert_ok(client_ask(alice, CLOCK));
    close(owner.fifo);
}

SYSTEM_TEST(quotas, connections)
{
    struct pmuc_conn *second, *third;

    alice_with("max_connections = 2");
    assert_ok(user_connect(ALICE, NO_GROUP, &second));
    assert_refused(user_connect(ALICE, NO_GROUP, &third), -EDQUOT, "max_connections");
    client_connect_as(BOB);
    pmuc_disconnect(second);
    client_connect_as(ALICE);
}

SYSTEM_TEST(quotas, root_connects_and_revokes_while_a_user_is_at_every_limit)
{
    need_users();
    broker_start_with("[defaults]\nmax_connections = 1\nmax_leases = 1\n", "");
    job = puppet_start_under(as_user(ALICE));

    struct pmuc_conn *alice = client_connect_as(ALICE);
    struct pmuc_lease *lease = client_reserve(alice, CLOCK);

    assert_returns(client_ask(alice, CLOCK), -EDQUOT);
    assert_contains(process_run(125, text("%s pmuctl status", as_user(ALICE))).err,
                    "max_connections");
    client_connect();
    cr_assert_eq(client_leases(client_connect()), 1);
    process_run(0, text("pmuctl revoke %" PRIu64, pmuc_lease_id(lease)));
    client_await(lease, alice, PMUC_REVOKED);
}

SYSTEM_TEST(quotas, lease_time_that_is_asked_for)
{
    const uint64_t edge = UINT64_C(90000000000);
    struct pmuc_conn *alice = alice_with("max_lease_time = 90s");

    assert_ok(client_ask(alice, CLOCK, .time_limit_ns = edge));
    assert_refused(client_ask(alice, CLOCK, .time_limit_ns = edge + 1), -EDQUOT, "max_lease_time");
}

SYSTEM_TEST(quotas, lease_time_ends_a_lease_that_asked_for_no_limit)
{
    struct pmuc_conn *alice = alice_with("max_lease_time = 1s");
    const unsigned long start = clock_ms(CLOCK_MONOTONIC);
    struct pmuc_lease *lease = client_reserve(alice, CLOCK);
    struct pmuc_notice notice = {0};

    WAIT_UNTIL(pmuc_next_notice(alice, &notice) == 1, "the lease did not end");
    cr_assert_eq(notice.lease, pmuc_lease_id(lease));
    cr_assert_geq(clock_ms(CLOCK_MONOTONIC) - start, 1000);
    cr_assert_eq(client_leases(alice), 0);
}

SYSTEM_TEST(quotas, priority)
{
    struct pmuc_conn *alice = alice_with("max_priority = 5");

    assert_ok(client_ask(alice, CLOCK, .priority = 5));
    assert_refused(client_ask(alice, CLOCK, .priority = 6), -EACCES, "max_priority");
}

static const char *unit = "";

/* Reloads with Alice's limit `key` at `value`, and asks for a lease of 40 events. */
static int ask_under(struct pmuc_conn *root, struct pmuc_conn *alice, const char *key, long value)
{
    const char *events = "faults";

    for (int i = 1; i < 40; i++)
        events = text("%s,faults", events);
    text_to_file("broker.conf", text("[rule alice]\nusers = 1000\n%s = %ld%s\n", key, value, unit));
    assert_ok(pmuc_reload(root));
    return client_ask(alice, .events = events, .pid = job.pid);
}

/* A lease's exact cost is internal, so the test finds the limit and tries both sides of it. */
static long edge_of(const char *key, long enough)
{
    struct pmuc_conn *alice = alice_with(""), *root = client_connect();
    long too_few = 1;

    assert_ok(ask_under(root, alice, key, enough));
    while (enough - too_few > 1) {
        const long middle = (too_few + enough) / 2;

        *(ask_under(root, alice, key, middle) == 0 ? &enough : &too_few) = middle;
    }
    /* A refusal that kept any of its charge would move the edge. */
    for (int round = 0; round < 3; round++) {
        assert_refused(ask_under(root, alice, key, enough - 1), -EDQUOT, key);
        assert_ok(ask_under(root, alice, key, enough));
    }
    return enough;
}

SYSTEM_TEST(quotas, descriptors)
{
    cr_assert_geq(edge_of("max_descriptors", 1L << 16), 40);
}

SYSTEM_TEST(quotas, memory)
{
    unit = "K";
    cr_assert_geq(1024 * edge_of("max_memory", 1L << 14), (long)(40 * sizeof(struct pmuc_count)));
}

static const char *in_container(const char *cgroup, const char *confinement)
{
    text_to_file(cgroup,
                 text("echo 0 >%s/cgroup.procs && exec \"$@\"\n", cgroup_directory(cgroup)));
    return text("sh %s %s pmuctl stat -e cs", cgroup, confinement);
}

SYSTEM_TEST(quotas, each_container_that_root_started_has_its_own)
{
    const char *confinement = text("confine -P %s", as_user(ALICE));

    alice_with("max_leases = 1");
    need_cgroups();
    cgroup_make("one");
    cgroup_make("two");

    const struct blocked_command blocked = blocked_command_start(in_container("one", confinement));

    assert_contains(process_run(125, text("%s -- true", in_container("one", confinement))).err,
                    "max_leases");
    process_run(0, text("%s -- true", in_container("two", confinement)));
    close(blocked.fifo);
}

SYSTEM_TEST(quotas, containers_that_a_user_started_divide_that_users)
{
    struct pmuc_conn *alice = alice_with("max_leases = 1");

    need_cgroups();
    cgroup_make("hers");

    const char *stat =
        text("%s -- true", in_container("hers", text("%s confine -U", as_user(ALICE))));

    if (process_finish(process_start(text("%s confine -U true", as_user(ALICE)))).status)
        harness_skip("needs user namespaces for ordinary users");
    process_run(0, stat);
    client_reserve(alice, CLOCK);
    assert_contains(process_run(125, stat).err, "max_leases");
}

SYSTEM_TEST(quotas, a_pattern_is_no_longer_charged_for_the_pins_of_a_removed_cgroup)
{
    need_watchpoints();
    need_cgroups();
    cgroup_make("a");

    struct pmuc_conn *alice = alice_with("allow = any-cgroup\nmax_pinned = 2");

    client_reserve(alice, .events = watchpoints(0, 2), .mode = PMUC_PINNED, .scope = PMUC_CGROUP,
                   .cgroup = cgroup_path(""), .cgroup_pattern = "*");
    assert_refused(client_ask(alice, PIN(2, 1)), -EDQUOT, "max_pinned");
    cgroup_remove("a");
    assert_ok(client_ask(alice, PIN(2, 2)));
}

SYSTEM_TEST(quotas, the_built_in_ones_let_a_user_record_256_threads)
{
    alice_with("allow = sampling");
    cr_assert_eq(puppet_do(job, "idlers 255"), 0);
    assert_contains(process_run(0, text("%s pmuctl record -e cpu-clock -o /dev/null -p %d -- true",
                                        as_user(ALICE), job.pid))
                        .err,
                    " 0 lost");
}
