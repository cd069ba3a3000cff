/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/conn.h"
#include "client/lib/notice_queue.h"
#include "tests/support/deadline.h"
#include "tests/unit/client-fake.h"

TestSuite(client_connect, .init = deadline_start);
TestSuite(client_conn, .init = fake_connect, .fini = fake_close);

Test(client_connect, a_missing_a_dead_and_a_forbidden_broker_read_differently)
{
    char directory[] = "/tmp/pmuc-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = address.sun_path;
    struct pmuc_conn *conn;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    uid_t uid = geteuid();

    cr_assert_not_null(mkdtemp(directory));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);
    setenv("PMUBROKER_SOCKET", path, 1);
    assert_failure(pmuc_connect(NULL, &conn), ENOENT, path);
    cr_assert_null(conn);

    cr_assert_eq(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    close(fd);
    assert_failure(pmuc_connect(path, &conn), ECONNREFUSED, "stopped or died");

    cr_assert_eq(chmod(path, 0), 0);
    cr_assert_eq(seteuid(uid ? uid : 65534), 0);
    assert_failure(pmuc_connect(path, &conn), EACCES, "permission denied");
    cr_assert_eq(seteuid(uid), 0);
    unlink(path);
    rmdir(directory);
}

Test(client_connect, a_silent_broker_times_out_whether_or_not_its_backlog_is_full)
{
    char directory[] = "/tmp/pmuc-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = address.sun_path;
    struct pmuc_conn *conn;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    cr_assert_not_null(mkdtemp(directory));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);
    cr_assert_eq(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    /* Linux queues one connection more than the backlog. */
    cr_assert_eq(listen(fd, 0), 0);
    assert_failure(pmuc_connect_timeout(path, 1000000, &conn), ETIMEDOUT, "connection was closed");
    cr_assert_null(conn);
    assert_failure(pmuc_connect_timeout(path, 1000000, &conn), ETIMEDOUT, "no more connections");
    assert_failure(pmuc_connect_timeout(path, 1, &conn), ETIMEDOUT, "no more connections");
    close(fd);
    unlink(path);
    rmdir(directory);
}

/* Hangs up on the first `n_dropped` connections, greets the next, and returns what connect gave. */
static int connect_after_drops(int n_dropped)
{
    char directory[] = "/tmp/pmuc-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    struct pmuc_conn *conn;

    cr_assert_not_null(mkdtemp(directory));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);
    cr_assert_eq(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(listen(listener, 1), 0);

    const pid_t broker = fork();
    cr_assert_geq(broker, 0);
    if (broker == 0) {
        uint8_t packet[64];
        struct wire_writer writer;

        for (int i = 0; i < n_dropped; i++)
            close(accept(listener, NULL, NULL));
        const int fd = accept(listener, NULL, NULL);
        wire_begin(&writer, packet, sizeof packet, WIRE_REPLY, 1);
        wire_put(&writer, &(struct record){RECORD_BROKER, .broker.version = "1"});
        send(fd, packet, writer.length, 0);
        for (;;)
            pause();
    }

    const int result = pmuc_connect(address.sun_path, &conn);
    pmuc_disconnect(conn);
    kill(broker, SIGKILL);
    waitpid(broker, NULL, 0);
    close(listener);
    unlink(address.sun_path);
    rmdir(directory);
    return result;
}

Test(client_connect, a_connection_that_ends_before_the_greeting_is_made_again_twice)
{
    cr_assert_eq(connect_after_drops(2), 0, "%s", pmuc_last_error());
    assert_failure(connect_after_drops(3), ECONNRESET, "has gone");
}

Test(client_conn, a_refused_restart_gives_the_reason_and_keeps_the_connection)
{
    fake_reply(RECORDS(REFUSAL(ENOEXEC, "the new binary is broken")));
    assert_failure(pmuc_restart(fake.conn), ENOEXEC, "the new binary is broken");
    fake_receive(WIRE_RESTART);
    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_restart(fake.conn), 0);
}

Test(client_conn, a_call_that_times_out_ends_the_connection)
{
    char byte;

    fake.conn->timeout_ns = UINT64_MAX;
    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_reload(fake.conn), 0);

    fake.conn->timeout_ns = 1000000;
    assert_failure(pmuc_revoke(fake.conn, 1), ETIMEDOUT, "did not answer in time");
    assert_failure(pmuc_reload(fake.conn), ECONNRESET, "did not answer in time");
    while (recv(fake.fd, &byte, 1, MSG_DONTWAIT) > 0)
        continue;
    cr_assert_eq(recv(fake.fd, &byte, 1, MSG_DONTWAIT), 0, "the broker must see the end");
}

Test(client_connect, unusable_paths_and_descriptors_are_refused)
{
    char path[sizeof((struct sockaddr_un *)NULL)->sun_path + 1] = "";
    struct pmuc_conn *conn;
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    assert_failure(pmuc_connect(path, &conn), EINVAL, "empty");
    memset(path, 'x', sizeof path - 1);
    assert_failure(pmuc_connect(path, &conn), ENAMETOOLONG, "107 bytes");
    assert_failure(pmuc_connect_fd(fd, &conn), EINVAL, "SOCK_SEQPACKET");
    cr_assert_eq(fcntl(fd, F_GETFD), -1, "the call owns the descriptor even when it fails");
}

Test(client_connect, a_broker_that_left_before_the_hello_is_heard)
{
    int fd = fake_listen();

    fake_send(WIRE_REPLY, 0, false, RECORDS(REFUSAL(EMFILE, "too many connections")));
    fake_hang_up();
    assert_failure(pmuc_connect_fd(fd, &fake.conn), EMFILE, "too many connections");
}

Test(client_connect, a_broker_that_left_a_request_unread_is_heard)
{
    int fd = fake_listen();
    struct pmuc_notice notice;

    fake_reply(RECORDS({RECORD_BROKER, .broker.version = "1"}));
    cr_assert_eq(pmuc_connect_fd(fd, &fake.conn), 0);
    fake_send(WIRE_REPLY, 0, false, RECORDS(REFUSAL(EPROTO, "last words")));
    fake_hang_up();
    assert_failure(pmuc_next_notice(fake.conn, &notice), ECONNRESET, "last words");
    fake_close();
}

Test(client_connect, another_version_is_named)
{
    const uint8_t packet[WIRE_HEADER_SIZE] = {2, 0, 0, 1};
    int fd = fake_listen();

    cr_assert_eq(write(fake.fd, packet, sizeof packet), sizeof packet);
    assert_failure(pmuc_connect_fd(fd, &fake.conn), EPROTONOSUPPORT, "version 2");
}

Test(client_connect, no_descriptor_survives_exec_or_the_connection)
{
    enum {
        FDS = 256
    };
    bool before[FDS];

    for (int fd = 0; fd < FDS; fd++)
        before[fd] = fcntl(fd, F_GETFD) >= 0;
    fake_connect();
    cr_assert_geq(pmuc_fd(fake.conn), 0);
    for (int fd = 0; fd < FDS; fd++)
        if (!before[fd] && fd != fake.fd)
            cr_assert_neq(fcntl(fd, F_GETFD), 0, "descriptor %d is not close-on-exec", fd);
    fake_close();
    for (int fd = 0; fd < FDS; fd++)
        cr_assert_eq(fcntl(fd, F_GETFD) >= 0, before[fd], "descriptor %d", fd);
}

Test(client_conn, the_hello_names_both_sides)
{
    struct pmuc_broker_info info;

    cr_assert_eq(fake.pidfd_pid, getpid());
    cr_assert_eq(pmuc_get_broker(fake.conn, &info), 0);
    cr_assert_str_eq(info.version, "9.9");
    cr_assert_str_eq(info.machine, "toy");
    cr_assert_eq(info.flags, PMUC_BROKER_SIMULATED);
}

Test(client_conn, packets_for_others_are_ignored)
{
    fake_send(WIRE_STRANGER, fake.last_id + 1, false, RECORDS(REFUSAL(EPERM, "not yours")));
    fake_send(WIRE_REPLY, 99, false, RECORDS(REFUSAL(EPERM, "another's")));
    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_revoke(fake.conn, 12), 0);
    fake_receive(WIRE_REVOKE);
    cr_assert_eq(fake.record.handle.id, 12);
}

Test(client_conn, a_dead_broker_fails_every_call_without_sigpipe)
{
    struct pmuc_lease *lease = fake_grant();
    struct pmuc_notice notice;
    struct pmuc_count count;

    signal(SIGPIPE, SIG_DFL);
    fake_notify(7, PMUC_ENDED);
    fake_hang_up();
    assert_failure(pmuc_read(lease, &count, 1), ECONNRESET, "has gone");
    assert_failure(pmuc_reload(fake.conn), ECONNRESET, "has gone");
    cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 1);
    cr_assert(fake_is_readable(pmuc_fd(fake.conn)));
    assert_failure(pmuc_next_notice(fake.conn, &notice), ECONNRESET, "has gone");
    assert_failure(pmuc_release(lease), ECONNRESET, "has gone");
}

Test(client_conn, a_garbled_packet_ends_the_connection)
{
    cr_assert_eq(write(fake.fd, "junk", 4), 4);
    assert_failure(pmuc_reload(fake.conn), EPROTO, "cannot read");
    assert_failure(pmuc_reload(fake.conn), ECONNRESET, "cannot read");
}

static void assert_fork_is_harmless(bool raw)
{
    struct pmuc_lease *lease = fake_grant();
    pid_t pid = raw ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    int status;

    if (pid == 0) {
        bool refused = pmuc_stop(lease) == -EPERM && pmuc_fd(fake.conn) == -EPERM;
        bool freed = pmuc_release(lease) == 0;

        pmuc_disconnect(fake.conn);
        _exit(refused && freed ? 0 : 1);
    }
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    cr_assert_eq(status, 0);
    cr_assert_not(fake_is_readable(fake.fd), "the child must neither send nor hang up");
    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_start(lease), 0);
}

Test(client_conn, a_fork_cannot_disturb_its_parent)
{
    assert_fork_is_harmless(false);
}

Test(client_conn, a_raw_clone_cannot_disturb_its_parent)
{
    assert_fork_is_harmless(true);
}

Test(client_connect, a_disconnect_is_seen_while_the_socket_has_other_holders)
{
    int fd = fake_listen();
    int copy = dup(fd);
    char byte;

    fake_reply(RECORDS({RECORD_BROKER, .broker.version = "1"}));
    cr_assert_eq(pmuc_connect_fd(fd, &fake.conn), 0);
    fake_receive(WIRE_HELLO);
    pmuc_disconnect(fake.conn);
    cr_assert_eq(recv(fake.fd, &byte, 1, MSG_DONTWAIT), 0);
    close(copy);
}

Test(client_conn, a_notice_that_came_during_a_call_keeps_the_descriptor_readable)
{
    struct pmuc_notice notice;

    /* The first round is before the descriptor exists, and the second after. */
    for (uint64_t lease = 1; lease <= 2; lease++) {
        fake_notify(lease, PMUC_LOST);
        fake_reply(NO_RECORDS);
        cr_assert_eq(pmuc_reload(fake.conn), 0);
        cr_assert(fake_is_readable(pmuc_fd(fake.conn)));
        cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 1);
        cr_assert_eq(notice.lease, lease);
        cr_assert_eq(notice.type, PMUC_LOST);
        cr_assert_str_eq(notice.cpus, "0-1");
        cr_assert_not(fake_is_readable(pmuc_fd(fake.conn)));
        cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 0);
    }
    fake_notify(3, PMUC_ENDED);
    cr_assert(fake_is_readable(pmuc_fd(fake.conn)));
    cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 1);
}

Test(client_conn, a_full_queue_drops_the_oldest_notice_that_is_not_an_end)
{
    struct pmuc_notice notice;

    for (uint64_t i = 0; i <= NOTICE_QUEUE_MAX; i++) {
        fake_notify(i, i == 0 ? PMUC_ENDED : PMUC_STARVED);
        fake_reply(NO_RECORDS);
        cr_assert_eq(pmuc_reload(fake.conn), 0);
        fake_receive(WIRE_RELOAD);
    }
    for (uint64_t i = 0; i < NOTICE_QUEUE_MAX; i++) {
        cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 1);
        cr_assert_eq(notice.lease, i == 0 ? 0 : i + 1);
    }
    cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 0);
}

Test(client_conn, a_snapshot_spans_packets_and_outlives_the_connection)
{
    struct pmuc_snapshot *status;
    struct pmuc_pool_info pool;
    struct pmuc_lease_info lease;

    fake_send(WIRE_REPLY, fake.last_id + 1, true,
              RECORDS({RECORD_POOL, .pool = {.name = "cpu", .free = 3}}));
    fake_reply(
        RECORDS({RECORD_LEASE, .lease.id = 1}, {RECORD_LEASE, .lease = {.id = 2, .label = "job"}}));
    cr_assert_eq(pmuc_get_status(fake.conn, &status), 0);
    fake_close();
    cr_assert_eq(pmuc_snapshot_pool(status, 0, &pool), 1);
    cr_assert_str_eq(pool.name, "cpu");
    cr_assert_eq(pool.free, 3);
    cr_assert_eq(pmuc_snapshot_pool(status, 1, &pool), 0);
    cr_assert_eq(pmuc_snapshot_lease(status, 1, &lease), 1);
    cr_assert_str_eq(lease.label, "job");
    cr_assert_eq(pmuc_snapshot_lease(status, 2, &lease), 0);
    pmuc_snapshot_free(status);
}
