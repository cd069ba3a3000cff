/* SPDX-License-Identifier: MIT */
/* The end of the whole broker, by SIGTERM or SIGKILL, and its next start. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "tests/support/exporter.h"
#include "tests/support/harness.h"

SYSTEM_TEST(stop, killed_broker_leaves_every_counter_free)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();

    client_reserve(client_connect(), .events = watchpoints(0, 4), .mode = PMUC_PINNED,
                   .lifetime = PMUC_FAMILY, .pid = job.pid);
    cr_assert_eq(machine_free_watchpoints(job.pid), 0);
    broker_kill();
    cr_assert_eq(machine_free_watchpoints(job.pid), 4);
}

/* SIGPIPE has its default action here, so raising it would crash the test. */
SYSTEM_TEST(stop, clients_of_a_killed_broker_get_an_error)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = client_reserve(conn, .events = "task-clock");
    struct pollfd ready = {.fd = pmuc_fd(conn), .events = POLLIN};
    struct pmuc_notice notice;
    struct pmuc_count count;

    broker_kill();
    cr_assert_eq(poll(&ready, 1, 30000), 1, "a client that waits for notices would hang");
    assert_returns(pmuc_read(lease, &count, 1), -ECONNRESET);
    assert_contains(pmuc_last_error(), "broker");
    assert_returns(pmuc_next_notice(conn, &notice), -ECONNRESET);
    assert_returns(pmuc_stop(lease), -ECONNRESET);
    assert_returns(client_ask(conn, .events = "task-clock"), -ECONNRESET);
    assert_returns(pmuc_release(lease), -ECONNRESET);
    assert_returns(pmuc_connect(NULL, &conn), -ECONNREFUSED);
}

/* pmuctl must say that the broker has gone, only once, while the command is still running. */
static struct outcome blocked_command_outlive_broker(struct blocked_command blocked,
                                                     void (*end_broker)(void), const char *news)
{
    end_broker();
    WAIT_UNTIL(strstr(text_of_file(blocked.process.err_path), news), "it never said '%s'", news);
    cr_assert_eq(write(blocked.fifo, "finished\n", 9), 9);

    const struct outcome outcome = blocked_command_finish(blocked, 125);

    assert_contains(outcome.out, "finished");
    assert_lacks(strstr(outcome.err, news) + 1, news);
    return outcome;
}

static const json_t *stat_outlive_broker(const char *flags, void (*end_broker)(void))
{
    const struct blocked_command stat =
        blocked_command_start(text("pmuctl stat -j -o rows %s", flags));

    blocked_command_outlive_broker(stat, end_broker, "the broker has gone");

    const json_t *row = json_array_get(report_rows(text_of_file("rows"), 1), 0);

    cr_assert_str_eq(report_string(row, "status"), "partial");
    return row;
}

SYSTEM_TEST(stop, stat_prints_the_counts_up_to_a_stop)
{
    static const char *const flags[] = {"", "-I 100000", "-r 3"};

    need_counting();
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        broker_start();

        const json_t *row = stat_outlive_broker(text("-e page-faults %s", flags[i]), broker_stop);

        cr_assert_gt(report_number(row, "counter-value"), 0, "with '%s'", flags[i]);
    }
}

SYSTEM_TEST(stop, stat_marks_what_a_killed_broker_never_gave)
{
    need_counting();
    broker_start();
    cr_assert_eq(report_number(stat_outlive_broker("-e page-faults", broker_kill), "raw"), 0);
}

SYSTEM_TEST(stop, stat_on_a_standing_lease_is_told)
{
    node_start(NODE_CONFIG);

    const struct blocked_command stat =
        blocked_command_start("pmuctl stat -j -o rows --attach node");

    blocked_command_outlive_broker(stat, broker_stop, "the broker has gone");

    const json_t *row = json_array_get(report_rows(text_of_file("rows"), 2), 1);

    cr_assert_str_eq(report_string(row, "event"), "instructions");
    cr_assert_str_eq(report_string(row, "status"), "partial");
}

SYSTEM_TEST(stop, stat_and_hold_without_a_command_end_with_the_broker)
{
    broker_start_with("", "--simulate intel-server");

    const struct puppet job = puppet_start();
    const struct process stat = process_start(text("pmuctl stat -e cycles -p %d", job.pid));
    const struct process hold = process_start(text("pmuctl hold -n 1 -p %d", job.pid));
    struct pmuc_conn *conn = client_connect();

    WAIT_UNTIL(client_leases(conn) == 2, "they never got their leases");
    broker_stop();

    const struct outcome counted = process_finish(stat), held = process_finish(hold);

    cr_assert_eq(counted.status, 125, "%s", counted.err);
    assert_contains(counted.err, "partial");
    cr_assert_eq(held.status, 125, "%s", held.err);
    assert_contains(held.err, "has gone with the broker");
}

SYSTEM_TEST(stop, hold_tells_a_command_that_it_has_gone)
{
    broker_start_with("", "--simulate intel-server");
    blocked_command_outlive_broker(blocked_command_start("pmuctl hold -n 1"), broker_kill,
                                   "runs on without it");
}

SYSTEM_TEST(stop, record_leaves_a_readable_file)
{
    need_counting();
    need_perf();
    broker_start_for_sampling("");

    const struct blocked_command record =
        blocked_command_start("pmuctl record -e page-faults -c 1");

    WAIT_UNTIL(strstr(process_run(0, "sh -c 'perf script -F comm; true'").out, "cat"),
               "no sample reached the file");
    assert_contains(blocked_command_outlive_broker(record, broker_kill, "the broker has gone").err,
                    "partial");
    assert_contains(process_run(0, "perf script -F comm").out, "cat");
}

SYSTEM_TEST(stop, new_broker_starts_over_a_stale_socket)
{
    broker_start();
    broker_kill();
    assert_ok(access(broker_socket(), F_OK));
    broker_start();
    cr_assert_eq(client_leases(client_connect()), 0);
}

SYSTEM_TEST(stop, second_broker_on_a_live_socket_refuses_to_start)
{
    broker_start();

    struct pmuc_conn *earlier = client_connect();
    struct outcome second =
        process_run(1, text("pmubrokerd --config broker.conf --socket %s", broker_socket()));

    assert_contains(second.err, broker_socket());
    cr_assert_eq(client_leases(earlier), 0);
    cr_assert_eq(client_leases(client_connect()), 0);
}

SYSTEM_TEST(stop, stopping_broker_tells_its_clients_and_leaves_their_counts)
{
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct puppet job = puppet_start(), done = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = watchpoints(0, 1), .pid = job.pid);
    struct pmuc_lease *ended = client_reserve(conn, .events = watchpoints(0, 1), .pid = done.pid);
    struct pmuc_snapshot *rows;
    struct pmuc_notice notice;
    struct pmuc_count row;

    puppet_do(job, "hit 0 40");
    puppet_do(done, "hit 0 3");
    process_kill(done.pid);
    client_await(ended, conn, PMUC_ENDED);
    broker_stop();
    client_await(lease, conn, PMUC_REVOKED);
    assert_returns(pmuc_next_notice(conn, &notice), -ECONNRESET);

    const struct pmuc_count last = client_read(lease, 0);
    cr_assert_eq(last.value, 40);
    assert_status(last, PMUC_PARTIAL);
    assert_status(client_read_since(lease, 0, &last), PMUC_PARTIAL);
    assert_exact(ended, 0, 3);
    assert_ok(pmuc_read_all(lease, &rows));
    cr_assert(pmuc_snapshot_count(rows, 0, &row) == 1 && row.value == 40);
    pmuc_snapshot_free(rows);

    broker_start();
    assert_ok(client_ask(client_connect(), .events = watchpoints(0, 4), .mode = PMUC_PINNED,
                         .pid = job.pid));
}

SYSTEM_TEST(stop, clients_of_a_killed_broker_keep_what_they_last_read)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = watchpoints(0, 1), .pid = job.pid);
    struct pmuc_count count;

    puppet_do(job, "hit 0 40");
    assert_exact(lease, 0, 40);
    broker_kill();
    assert_returns(pmuc_read(lease, &count, 1), -ECONNRESET);
    cr_assert_eq(count.value, 40);
    assert_status(count, PMUC_PARTIAL);
}

static int socket_bound(int type, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int fd = socket(AF_UNIX, type, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    cr_assert(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && chmod(path, 0666) == 0);
    return fd;
}

/* Starts a broker on `listener` by socket activation, as systemd would. */
static struct process broker_activate(int listener)
{
    text_to_file("broker.conf", "");
    return process_start(
        text("sh -c 'LISTEN_PID=$$ LISTEN_FDS=1 NOTIFY_SOCKET=$PWD/notify WATCHDOG_USEC=20000 "
             "exec pmubrokerd --config broker.conf --socket unused' 3<&%d",
             listener));
}

static void systemd_await(int fd, const char *state)
{
    char heard[256] = "";

    while (strncmp(heard, state, strlen(state)) != 0)
        cr_assert_gt(recv(fd, memset(heard, 0, sizeof heard), sizeof heard - 1, 0), 0);
}

SYSTEM_TEST(stop, systemd_keeps_the_socket_and_hears_each_state)
{
    const int listener = dup2(socket_bound(SOCK_SEQPACKET, broker_socket()), 9);
    const int systemd = socket_bound(SOCK_DGRAM | SOCK_CLOEXEC, "notify");

    assert_ok(listen(listener, 8));
    for (int round = 0; round < 2; round++) {
        struct process early = process_start("pmuctl status");
        struct process broker = broker_activate(listener);

        systemd_await(systemd, "READY=1");
        cr_assert_eq(process_finish(early).status, 0);
        systemd_await(systemd, "WATCHDOG=1");
        kill(broker.pid, SIGHUP);
        systemd_await(systemd, "RELOADING=1\nMONOTONIC_USEC=");
        systemd_await(systemd, "READY=1");
        kill(broker.pid, SIGTERM);
        systemd_await(systemd, "STOPPING=1");
        cr_assert_eq(process_finish(broker).status, 0);
        assert_ok(access(broker_socket(), F_OK));
    }
    cr_assert_neq(access("unused", F_OK), 0);

    const struct outcome refused =
        process_finish(broker_activate(dup2(socket_bound(SOCK_STREAM, "stream"), 9)));
    cr_assert_eq(refused.status, 1);
    assert_contains(refused.err, "ListenSequentialPacket");
}
