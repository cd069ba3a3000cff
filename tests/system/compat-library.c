/* SPDX-License-Identifier: MIT */
/* Today's library, making the calls of the recorded conversation and given the recorded answers. */
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "proto/wire.h"
#include "tests/support/harness.h"
#include "tests/support/recording.h"

/* ---- A version 1 broker, played by a thread ---- */

static struct {
    pthread_t thread, caller;
    int fd;
    struct step step;
    unsigned bad_line; /* the first request that the library no longer makes */
} player;

/* A page of two rows as docs/protocol.md lays it out, with 1 to 6 in the second's counts. */
static void page_fill(int page)
{
    const uint64_t generation = 1, counts[] = {1, 2, 3, 4, 5, 6};
    const uint32_t status = 3;
    const off_t row = 16 + 2 * 72 + 8 + 72;

    if (pwrite(page, &generation, sizeof generation, 0) < 0 ||
        pwrite(page, counts, sizeof counts, row) < 0 ||
        pwrite(page, &status, sizeof status, row + 64) < 0)
        player.bad_line = player.step.line;
}

static void player_take_request(void)
{
    static struct recorded_packet today;
    const unsigned type = recorded_u16(&player.step.packet, 2);
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){today.bytes, sizeof today.bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    if (type == WIRE_CANCEL)
        pthread_kill(player.caller, SIGUSR1);

    const ssize_t length = recvmsg(player.fd, &message, MSG_CMSG_CLOEXEC);
    today.length = length > 0 ? (size_t)length : 0;
    if (!recorded_is_kept(&player.step.packet, &today))
        player.bad_line = player.step.line;
    if (length > 0 && message.msg_controllen) {
        int passed;

        memcpy(&passed, CMSG_DATA(&control.header), sizeof passed);
        if (type == WIRE_SHARE)
            page_fill(passed);
        close(passed);
    }
}

static void *player_run(void *unused)
{
    struct step *step = &player.step;

    while (!player.bad_line && step_next(step) && step->kind != STEP_CONNECT) {
        if (step->kind == STEP_REQUEST)
            player_take_request();
        else if (step->kind == STEP_ANSWER)
            send(player.fd, step->packet.bytes, step->packet.length, MSG_NOSIGNAL);
    }
    if (player.bad_line)
        fprintf(stderr, "the library no longer sends line %u\n", player.bad_line);
    close(player.fd);
    return unused;
}

static struct pmuc_conn *player_connect(void)
{
    struct pmuc_conn *conn;
    int fds[2];

    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds), 0);
    player.fd = fds[0];
    player.caller = pthread_self();
    cr_assert_eq(pthread_create(&player.thread, NULL, player_run, NULL), 0);
    assert_ok(pmuc_connect_fd(fds[1], &conn));
    return conn;
}

/* Returns once the player has said all that it has to on this connection. */
static void player_finish(void)
{
    pthread_join(player.thread, NULL);
    cr_assert_eq(player.bad_line, 0);
}

/* ---- The calls ---- */

static void on_signal(int number)
{
    (void)number;
}

static void expect_notice(struct pmuc_conn *conn, uint64_t lease)
{
    struct pmuc_notice notice;

    poll(&(struct pollfd){.fd = pmuc_fd(conn), .events = POLLIN}, 1, -1);
    assert_returns(pmuc_next_notice(conn, &notice), 1);
    cr_expect(notice.lease == lease && notice.type == PMUC_REVOKED && *notice.message);
}

static void names_replay(struct pmuc_conn *conn)
{
    struct pmuc_snapshot *snapshot;
    struct pmuc_encoding encoding;
    struct pmuc_event_info event;

    assert_ok(pmuc_encode(conn, "cs,r3c:uD", &snapshot));
    assert_returns(pmuc_snapshot_encoding(snapshot, 1, &encoding), 1);
    cr_expect(encoding.config == 0x3c && encoding.type == 4 && encoding.event == 1 &&
              encoding.pinned && encoding.exclude_kernel && !encoding.exclude_user);
    pmuc_snapshot_free(snapshot);

    assert_ok(pmuc_list_events(conn, "task-clock", &snapshot));
    assert_returns(pmuc_snapshot_event(snapshot, 0, &event), 1);
    cr_expect_str_eq(event.kind, "software");
    cr_expect_eq(event.countable, PMUC_COUNTABLE_YES);
    pmuc_snapshot_free(snapshot);
}

static void status_replay(struct pmuc_conn *conn)
{
    struct pmuc_snapshot *snapshot;
    struct pmuc_pool_info pool;
    struct pmuc_lease_info lease;
    struct pmuc_total total;

    assert_ok(pmuc_get_status(conn, &snapshot));
    assert_returns(pmuc_snapshot_pool(snapshot, 0, &pool), 1);
    cr_expect(pool.capacity == 2 && pool.pinned == 2 && pool.free == 0);
    assert_returns(pmuc_snapshot_lease(snapshot, 1, &lease), 1);
    cr_expect(lease.mode == PMUC_PINNED && lease.scope == PMUC_SYSTEM && lease.priority == -2);
    cr_expect_str_eq(lease.label, "pin");
    assert_returns(pmuc_snapshot_total(snapshot, 0, &total), 1);
    cr_expect_str_eq(total.name, "grants");
    cr_expect_eq(total.value, 1);
    pmuc_snapshot_free(snapshot);
}

static void pin_replay(struct pmuc_conn *conn)
{
    struct pmuc_request request =
        PMUC_REQUEST(.events = "cycles,instructions", .mode = PMUC_PINNED, .scope = PMUC_SYSTEM,
                     .cpus = "0", .label = "pin", .priority = -2, .flags = PMUC_PER_CPU,
                     .time_limit_ns = 3600000000000, .refresh_ns = 1000000000);
    struct pmuc_lease *pin, *other;
    struct pmuc_count rows[2];

    assert_ok(pmuc_reserve(conn, &request, &pin));
    assert_ok(pmuc_peek(pin, rows, 2, NULL));
    cr_expect(rows[1].value == 1 && rows[1].raw == 2 && rows[1].enabled_ns == 3 &&
              rows[1].running_ns == 4 && rows[1].lost_ns == 5 && rows[1].gaps == 6 &&
              rows[1].status == PMUC_PARTIAL);
    assert_ok(pmuc_read(pin, rows, 2));
    cr_expect_str_eq(rows[1].name, "instructions");
    cr_expect(rows[1].value == 736000 && rows[1].status == PMUC_EXACT);
    status_replay(conn);

    request = PMUC_REQUEST(.mode = PMUC_HOLD, .scope = PMUC_SYSTEM, .cpus = "0", .hold_pmu = "cpu",
                           .hold_counters = 1);
    assert_returns(pmuc_reserve(conn, &request, &other), -EBUSY);
    request.flags = PMUC_WAIT;
    request.wait_ns = 3600000000000;
    assert_returns(pmuc_reserve(conn, &request, &other), -EINTR);

    assert_ok(pmuc_stop(pin));
    assert_ok(pmuc_reset(pin));
    assert_ok(pmuc_start(pin));
    assert_ok(pmuc_revoke(conn, pmuc_lease_id(pin)));
    expect_notice(conn, pmuc_lease_id(pin));
    assert_ok(pmuc_release(pin));
}

static void samples_replay(struct pmuc_conn *conn)
{
    struct pmuc_lease *lease;
    struct pmuc_record record;

    assert_ok(
        pmuc_reserve(conn,
                     &PMUC_REQUEST(.events = "cycles", .scope = PMUC_SYSTEM, .cpus = "0",
                                   .mode = PMUC_PINNED, .sample_period = 3000000000,
                                   .sample_fields = PMUC_SAMPLE_CALLCHAIN, .buffer_size = 1 << 20),
                     &lease));
    assert_returns(pmuc_next_record(lease, &record), 1);
    cr_expect(record.type == PMUC_RECORD_SAMPLE && record.period == 3000000000 &&
              record.time == 5769240840366 && record.ip == 0x100000000600 &&
              record.n_callchain == 2);
    assert_ok(pmuc_release(lease));
}

SYSTEM_TEST(compat, the_library_understands_a_version_1_broker)
{
    struct pmuc_broker_info broker;
    struct pmuc_lease *family, *standing;
    struct pmuc_count row;

    signal(SIGUSR1, on_signal);
    cr_assert(step_next(&player.step) && player.step.kind == STEP_CONNECT);

    struct pmuc_conn *conn = player_connect();
    assert_ok(pmuc_get_broker(conn, &broker));
    cr_expect_str_eq(broker.version, "0.1.0");
    cr_expect_eq(broker.flags, PMUC_BROKER_SIMULATED);
    names_replay(conn);
    pin_replay(conn);
    samples_replay(conn);
    assert_ok(pmuc_reload(conn));
    assert_ok(pmuc_reserve(conn,
                           &PMUC_REQUEST(.events = "instructions", .lifetime = PMUC_FAMILY,
                                         .weight = 3, .min_share = 10),
                           &family));
    const uint64_t id = pmuc_lease_id(family);
    pmuc_disconnect(conn);
    player_finish();

    conn = player_connect();
    assert_ok(pmuc_attach(conn, "node", &standing));
    cr_expect_eq(pmuc_lease_rows(standing), 1);
    assert_ok(pmuc_release(standing));
    assert_ok(pmuc_adopt(conn, id, &family));

    /* The broker stops. */
    player_finish();
    expect_notice(conn, id);
    assert_ok(pmuc_read(family, &row, 1));
    cr_expect(row.value == 1674000 && row.status == PMUC_PARTIAL);
    pmuc_disconnect(conn);
}
