/* SPDX-License-Identifier: MIT */
/* Leases that the broker keeps from its configuration, and their readers. */
#include "tests/support/harness.h"

static const char *node_config(const char *more)
{
    return text("[lease node]\nevents = %s\nmode = pinned\n%s", watchpoints(0, 2), more);
}

static struct pmuc_lease *attach(struct pmuc_conn *conn, const char *name)
{
    struct pmuc_lease *lease;

    client_await_state(client_connect(), name, "active");
    assert_ok(pmuc_attach(conn, name, &lease));
    return lease;
}

static void broker_start_with_node(const char *more)
{
    need_watchpoints();
    need_cpu_scope();
    broker_start_with(node_config(more), "");
    client_await_state(client_connect(), "node", "active");
}

SYSTEM_TEST(standing, readers_get_totals_since_the_grant_and_cannot_disturb_it)
{
    broker_start_with_node("");

    const struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();

    puppet_do(job, "hit 1 100");

    struct pmuc_lease *first = attach(conn, "node"), *second = attach(conn, "node");

    cr_assert_eq(pmuc_lease_rows(first), 2);
    assert_exact(first, 1, 100);
    assert_returns(pmuc_stop(first), -EACCES);
    assert_returns(pmuc_start(first), -EACCES);
    assert_returns(pmuc_reset(first), -EACCES);
    assert_ok(pmuc_release(first));
    puppet_do(job, "hit 1 5");
    assert_exact(second, 1, 105);
    client_disconnect_all();
    assert_exact(attach(client_connect(), "node"), 1, 105);
    assert_returns(client_ask(client_connect(), .events = watchpoints(2, 3), .mode = PMUC_PINNED),
                   -EBUSY);
}

SYSTEM_TEST(standing, cannot_be_requested_or_adopted)
{
    struct pmuc_lease *lease;

    broker_start_with_node("");

    struct pmuc_conn *conn = client_connect();

    assert_returns(client_ask(conn, .events = "cs", .lifetime = PMUC_STANDING), -EINVAL);
    cr_assert_lt(pmuc_adopt(client_connect(), pmuc_lease_id(attach(conn, "node")), &lease), 0);
    client_reserve(conn, .events = "cs", .label = "ordinary");
    assert_refused(pmuc_attach(conn, "ordinary", &lease), -ENOENT, "ordinary");
    assert_returns(pmuc_attach(conn, NULL, &lease), -EINVAL);
}

SYSTEM_TEST(standing, reading_needs_a_rule_for_that_name)
{
    struct pmuc_lease *refused;

    need_users();
    broker_start_with_node("[lease secret]\nevents = cs\n"
                           "[rule readers]\nusers = 1000\nread_standing = no*\n");

    struct pmuc_conn *alice = client_connect_as(ALICE), *bob = client_connect_as(BOB);
    struct pmuc_lease *lease = attach(alice, "node");

    puppet_do(puppet_start(), "hit 0 7");
    assert_exact(lease, 0, 7);
    assert_returns(pmuc_attach(alice, "secret", &refused), -EACCES);
    assert_refused(pmuc_attach(bob, "node", &refused), -EACCES, "read_standing");
    assert_returns(pmuc_revoke(alice, pmuc_lease_id(lease)), -EACCES);
    assert_state(alice, "node", "active");
    assert_state(alice, "secret", "absent");
    cr_assert_eq(client_leases(bob), 0);

    text_to_file("broker.conf", node_config(""));
    process_run(0, "pmuctl reload");
    assert_returns(pmuc_read(lease, NULL, 0), -EACCES);
}

SYSTEM_TEST(standing, a_reload_keeps_adds_queues_and_removes)
{
    struct pmuc_lease *late;

    broker_start_with_node("");

    const struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *node = attach(conn, "node");
    const char *second = text("[lease late]\nevents = %s\nmode = pinned\n", watchpoints(4, 3));

    puppet_do(job, "hit 0 100");
    text_to_file("broker.conf", node_config(second));
    assert_ok(pmuc_reload(conn));
    assert_exact(node, 0, 100);
    assert_returns(pmuc_attach(conn, "late", &late), -EBUSY);

    text_to_file("broker.conf", second);
    assert_ok(pmuc_reload(conn));
    assert_returns(pmuc_read(node, NULL, 0), -ENOENT);
    late = attach(conn, "late");
    puppet_do(job, "hit 6 9");
    assert_exact(late, 2, 9);
}

SYSTEM_TEST(standing, status_shows_it)
{
    broker_start_with_node("");

    const json_t *status = report_document(process_run(0, "pmuctl status --json").out);
    const json_t *lease = json_array_get(json_object_get(status, "leases"), 0);

    cr_assert_str_eq(report_string(lease, "label"), "node");
    cr_assert_str_eq(report_string(lease, "lifetime"), "standing");
    cr_assert_str_eq(report_string(lease, "mode"), "pinned");
    assert_contains(process_run(0, "pmuctl status").out, "(standing)");
}

SYSTEM_TEST(standing, stat_prints_what_it_counted_during_the_command)
{
    broker_start_with_node("per_cpu = yes\n");

    const struct puppet job = puppet_start();
    const size_t cpus = (size_t)sysconf(_SC_NPROCESSORS_ONLN);

    puppet_do(job, "hit 1 1000");

    const struct blocked_command stat =
        blocked_command_start("pmuctl stat --attach node --strict -j");

    puppet_do(job, "hit 1 42");

    const json_t *rows = report_rows(blocked_command_finish(stat, 0).err, 2);

    cr_assert_eq(report_number(json_array_get(rows, 0), "raw"), 0);
    cr_assert_eq(report_number(json_array_get(rows, 1), "raw"), 42);
    report_rows(process_run(0, "pmuctl stat --attach node -A -j -- true").err, 2 * cpus);
    report_rows(process_run(0, "pmuctl stat --attach node -j --timeout 10").err, 2);
}

SYSTEM_TEST(standing, stat_prints_intervals_until_ctrl_c)
{
    broker_start_with_node("");

    const struct puppet job = puppet_start();
    const struct process stat = process_start("pmuctl stat --attach node -I 50 -j");
    double sum = 0;

    WAIT_UNTIL(strchr(text_of_file(stat.err_path), '}'), "no interval was printed");
    puppet_do(job, "hit 0 42");
    kill(stat.pid, SIGINT);

    const struct outcome outcome = process_finish(stat);

    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
    for (const char *raw = outcome.err; (raw = strstr(raw, "\"raw\"")); raw++)
        sum += strtod(raw + strcspn(raw, "0123456789"), NULL);
    cr_assert_eq(sum, 42, "%s", outcome.err);
}

SYSTEM_TEST(standing, stat_refuses_what_it_cannot_honour)
{
    broker_start_with_node("");
    assert_contains(process_run(125, "pmuctl stat --attach nod -- true").err, "nod");
    assert_contains(process_run(125, "pmuctl stat --attach node -A -- true").err, "per_cpu");
    assert_contains(process_run(125, "pmuctl stat --attach node -e cs -- true").err, "combined");
    assert_contains(process_run(125, "pmuctl stat --attach node --pinned -- true").err, "combined");
}
