/* SPDX-License-Identifier: MIT */
/* How a broker reads made-up event tables. */
#include <fcntl.h>

#include "tests/support/restart.h"

#define TABLE "tables/x86/model/events.json"
#define STANDING "[lease node]\nevents = made.up\n"

static void use_tables(void)
{
    broker_set_environment("PMUBROKER_EVENTS=tables PMUBROKER_CPUID=GenuineIntel-6-F1-0");
}

static void install_tables(void)
{
    process_run(0, "mkdir -p tables/x86/model");
    text_to_file("tables/x86/mapfile.csv", "GenuineIntel-6-F1,v1,model,core\n");
    text_to_file(TABLE,
                 "[{\"EventName\": \"MADE.UP\", \"EventCode\": \"0xc4\",\n"
                 "  \"BriefDescription\": \"Short.\", \"PublicDescription\": \"At length.\"},\n"
                 " {\"EventName\": \"MADE.OLD\", \"EventCode\": \"0xc5\", \"Deprecated\": \"1\"},\n"
                 " {\"MetricName\": \"made_half\", \"MetricExpr\": \"MADE.UP / 2\"}]\n");
}

/* A file lease keeps the broker's open() of the table waiting until the descriptor is closed. */
static int block_table(void)
{
    const int fd = open(TABLE, O_RDONLY | O_CLOEXEC);

    signal(SIGIO, SIG_IGN);
    if (fcntl(fd, F_SETLEASE, F_WRLCK) < 0)
        harness_skip("needs file leases");
    return fd;
}

static void await_reader(int table)
{
    WAIT_UNTIL(fcntl(table, F_GETLEASE) != F_WRLCK, "the broker never opened the table");
}

SYSTEM_TEST(tables, only_the_request_that_needs_them_waits)
{
    install_tables();
    use_tables();
    broker_start_with("[defaults]\nallow = all\n", "--simulate intel-server");

    const int table = block_table();
    process_run(0, "pmuctl stat true");
    cr_assert_eq(fcntl(table, F_GETLEASE), F_WRLCK, "the default events opened the table");

    const struct process waiting = process_start("pmuctl stat -x, -e made.up true");
    const struct process quitter = process_start("pmuctl stat -e made.up true");
    await_reader(table);
    process_run(0, "pmuctl stat -e cycles true");
    process_kill(quitter.pid);
    close(table);

    const struct outcome outcome = process_finish(waiting);
    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
    assert_contains(outcome.err, ",made.up");
    assert_lacks(outcome.err, "<not");
}

RESTART_TEST(tables, a_waiting_request_is_served)
{
    install_tables();
    use_tables();
    restart_broker_start("");

    const int table = block_table();
    const struct process waiting = process_start("pmuctl stat -x, -e made.up,page-faults true");
    await_reader(table);
    restart_by(way);
    close(table);

    const struct outcome outcome = process_finish(waiting);
    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
    assert_contains(outcome.err, ",page-faults");
}

/* This uses a kill, because the check before a restart on request would wait for the table too. */
SYSTEM_TEST(tables, a_standing_lease_goes_on_while_they_are_read)
{
    struct pmuc_lease *before, *after;

    install_tables();
    use_tables();

    struct pmuc_conn *conn = restart_broker_start("[lease node]\nevents = cs,made.up\n");
    client_await_state(conn, "node", "active");
    assert_ok(pmuc_attach(conn, "node", &before));

    const int table = block_table();
    restart_by(BY_KILL);
    await_reader(table);
    assert_state(conn, "node", "active");
    close(table);
    process_run(0, "pmuctl encode made.up");
    assert_ok(pmuc_attach(conn, "node", &after));
    cr_assert_eq(pmuc_lease_id(after), pmuc_lease_id(before));
}

SYSTEM_TEST(tables, a_standing_lease_waits_for_them)
{
    need_root();
    use_tables();
    broker_start_with(STANDING, "--simulate intel-server");

    struct pmuc_conn *conn = client_connect();
    assert_state(conn, "node", "queued");
    assert_contains(broker_log(), "install the package pmubroker-events");
    assert_contains(process_run(0, "pmuctl list pmu").err, "make events");
    install_tables();
    process_run(0, "pmuctl reload");
    client_await_state(conn, "node", "active");
}

SYSTEM_TEST(tables, a_reload_or_a_change_of_events_can_be_their_first_user)
{
    need_root();
    install_tables();
    use_tables();
    broker_start_with("", "--simulate intel-server");
    assert_ok(pmuc_set_events(
        client_reserve(client_connect(), .events = "cycles", .scope = PMUC_THREAD), "made.up"));
    client_disconnect_all();
    broker_stop();
    broker_start_with("", "--simulate intel-server");
    text_to_file("broker.conf", STANDING);
    process_run(0, "pmuctl reload");
    client_await_state(client_connect(), "node", "active");
}

SYSTEM_TEST(tables, list_takes_perfs_flags)
{
    install_tables();
    use_tables();
    broker_start_with("", "--simulate intel-server");
    assert_contains(process_run(0, "pmuctl list pmu").out, "Short.");
    assert_contains(process_run(0, "pmuctl list made -v").out, "At length.");
    assert_lacks(process_run(0, "pmuctl list --no-desc made").out, "Short.");
    assert_contains(process_run(0, "pmuctl list --details made.up").out, "cpu/event=0xc4/");
    cr_assert_str_eq(process_run(0, "pmuctl list --raw-dump 'made.*' task-cl").out,
                     "made.up task-clock\n");
    process_run(0, "pmuctl list --raw-dump --deprecated --unit cpu -o names 'made.*' task-cl");
    cr_assert_str_eq(text_of_file("names"), "made.old made.up\n");
}
