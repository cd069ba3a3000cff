/* SPDX-License-Identifier: MIT */
/* Bob misbehaves on the test's own socket, while Alice counts. */
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

enum {
    ROUNDS = 400, /* well past what the log takes in a burst */
    IDLE_MS = 400,
};

static struct pmuc_conn *alice;
static struct pmuc_lease *lease;
static struct puppet job;
static uint64_t hits;
static unsigned long start_ms;

static void alice_begin(const char *wrapper)
{
    need_users();
    need_watchpoints();
    start_ms = clock_ms(CLOCK_MONOTONIC);
    broker_start_under(wrapper, "", "");
    job = puppet_start_under(as_user(ALICE));
    alice = client_connect_as(ALICE);
    lease = client_reserve(alice, .events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = job.pid);
}

static void alice_count(void)
{
    puppet_do(job, "hit 0 3");
    hits += 3;
    assert_exact(lease, 0, hits);
}

/* Alice counts until `mischief` has returned 0 in a child, which keeps what it opened. */
static pid_t vandal_run(uid_t uid, int (*mischief)(void))
{
    int report[2];
    int rc = 0;

    cr_assert_eq(pipe2(report, O_CLOEXEC), 0);

    const pid_t pid = process_fork();

    if (pid == 0) {
        struct rlimit limit;

        getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
        rc = user_become(uid) ? mischief() : -EPERM;
        if (write(report[1], &rc, sizeof rc) == sizeof rc)
            pause();
        _exit(1);
    }
    close(report[1]);
    do
        alice_count();
    while (poll(&(struct pollfd){.fd = report[0], .events = POLLIN}, 1, 20) < 1);
    cr_assert_eq(read(report[0], &rc, sizeof rc), sizeof rc, "the vandal died");
    cr_assert_eq(rc, 0, "the vandal did not get what it expected: %s", strerror(-rc));
    close(report[0]);
    alice_count();
    return pid;
}

/* A spinning broker is never idle, so the length of this sleep cannot make the test flaky. */
static bool broker_is_quiet(void)
{
    const unsigned long before = broker_cpu_ms();

    usleep(IDLE_MS * 1000);
    return broker_cpu_ms() - before <= IDLE_MS / 40;
}

static void assert_calm(void)
{
    unsigned long lines = 0;

    WAIT_UNTIL(broker_is_quiet(), "the broker spins");
    for (const char *c = broker_log(); *c; c++)
        lines += *c == '\n';

    /* Each log level gets a burst of 100 lines, then 10 a second and a count of the rest. */
    const unsigned long seconds = (clock_ms(CLOCK_MONOTONIC) - start_ms) / 1000 + 1;

    cr_assert_leq(lines, 2 * (100 + 11 * seconds), "%lu lines in %lu s", lines, seconds);
}

static void withstand(int (*mischief)(void))
{
    alice_begin("");
    /* The pidfd that came with her request is closed only after the reply. */
    alice_count();

    const int descriptors = broker_descriptors("");
    const pid_t vandal = vandal_run(BOB, mischief);

    assert_calm();
    process_run(0, text("%s pmuctl stat --strict -e task-clock -- true", as_user(ALICE)));
    process_kill(vandal);
    alice_count();
    WAIT_UNTIL(broker_descriptors("") <= descriptors, "the broker had %d descriptors, and has %d",
               descriptors, broker_descriptors(""));
}

static int send_garbage(void)
{
    static uint8_t huge[WIRE_PACKET_MAX + 1] = {WIRE_VERSION, 0, WIRE_STATUS, [8] = 1};
    unsigned short seed[3] = {5};

    for (unsigned round = 0; round < ROUNDS; round++) {
        const int fd = round % 2 ? raw_connect_and_greet() : raw_connect(0);
        struct raw_packet packet = raw_bare(WIRE_RESERVE);

        if (fd < 0)
            return fd;
        /* Half of the packets keep a valid header, so that they reach the decoder. */
        packet.length += (size_t)nrand48(seed) % (sizeof packet.bytes - WIRE_HEADER_SIZE);
        for (size_t i = round % 4 < 2 ? 0 : WIRE_HEADER_SIZE; i < packet.length; i++)
            packet.bytes[i] = (uint8_t)nrand48(seed);
        if (round % 25 == 0)
            send(fd, huge, sizeof huge, MSG_NOSIGNAL);

        const int rc = raw_call(fd, packet);

        close(fd);
        if (rc != -EBADMSG && rc != -EPROTONOSUPPORT && rc != -EOPNOTSUPP)
            return rc ? rc : -EEXIST;
    }
    return 0;
}

SYSTEM_TEST(abuse, garbage)
{
    withstand(send_garbage);
}

static int send_half_messages(void)
{
    const struct raw_packet whole = raw_with_handle(WIRE_READ, 1);

    for (size_t length = 0; length < whole.length; length++) {
        const int fd = raw_connect_and_greet();
        struct raw_packet half = whole;

        half.length = length;
        if (fd < 0 || raw_call(fd, half) != -EBADMSG)
            return -EPROTO;
    }

    /* One client never says hello. Two others each shut down one direction and stay connected. */
    const int silent = raw_connect(0), finished = raw_connect_and_greet();
    const int deaf = raw_connect_and_greet();

    if (silent < 0 || shutdown(finished, SHUT_WR) < 0 || shutdown(deaf, SHUT_RD) < 0)
        return -ENOTCONN;
    return raw_send(deaf, raw_bare(WIRE_STATUS), -1, 0);
}

SYSTEM_TEST(abuse, half_messages_and_half_closed_sockets)
{
    withstand(send_half_messages);
}

static int send_stray_descriptors(void)
{
    const int fd = raw_connect_and_greet();
    int ends[2];

    if (fd < 0 || pipe(ends) < 0)
        return -ENOTCONN;
    for (size_t round = 0; round < 100; round++) {
        /* Pass the client's socket too: a broker that kept it would never see a hang-up. */
        int rc = raw_send(fd, raw_bare(round % 3 ? WIRE_STATUS : WIRE_HELLO),
                          round % 5 ? ends[1] : fd, round % 2 ? 1 : 253 - round);

        if (rc == 0)
            rc = raw_receive(fd);
        if (rc < 0)
            return rc;
    }
    close(ends[1]);
    /* EOF on the pipe shows that the broker has closed every copy. */
    return poll(&(struct pollfd){.fd = ends[0]}, 1, 30000) == 1 ? 0 : -EMFILE;
}

SYSTEM_TEST(abuse, stray_descriptors)
{
    withstand(send_stray_descriptors);
}

static int never_read(void)
{
    for (int i = 0; i < 3; i++) {
        struct pollfd room = {.fd = raw_connect_and_greet(), .events = POLLOUT};
        unsigned sent = 0;

        if (room.fd < 0 || fcntl(room.fd, F_SETFL, O_NONBLOCK) < 0)
            return -ENOTCONN;
        /* Send requests until the broker stops reading them, or hangs up. */
        while (poll(&room, 1, 200) == 1 && raw_send(room.fd, raw_bare(WIRE_STATUS), -1, 0) == 0)
            if (++sent > 100000)
                return -ENOBUFS;
    }
    return 0;
}

SYSTEM_TEST(abuse, clients_that_never_read)
{
    withstand(never_read);
}

static int ask_in_vain(void)
{
    struct pmuc_conn *conn;
    int rc = pmuc_connect(NULL, &conn);

    for (unsigned round = 0; rc == 0 && round < ROUNDS; round++)
        if (client_ask(conn, .events = "cs", .scope = PMUC_SYSTEM) != -EACCES)
            rc = -EPROTO;
    return rc;
}

SYSTEM_TEST(abuse, refusals_without_end)
{
    withstand(ask_in_vain);
    assert_contains(broker_log(), "may not count whole CPUs");
}

static int flood_connections(void)
{
    for (unsigned round = 0; round < 2 * ROUNDS; round++) {
        const int fd = raw_connect(SOCK_NONBLOCK);

        if (fd < 0 && fd != -EAGAIN)
            return fd;
        if (fd >= 0 && round % 4 == 0)
            close(fd);
    }
    return 0;
}

SYSTEM_TEST(abuse, a_flood_of_connections)
{
    withstand(flood_connections);
}

/* The limit is low, but allows what the broker opens on each CPU for itself and for Alice. */
static const char *with_few_descriptors(void)
{
    const long limit = 200 + 8 * sysconf(_SC_NPROCESSORS_CONF);

    return text("confine -n %ld:%ld", limit, limit);
}

static void assert_admin_is_served(void)
{
    assert_contains(process_run(0, "pmuctl status").out, "pinned");
    process_run(0, "pmuctl reload");
}

SYSTEM_TEST(abuse, connections_from_several_users_exhaust_its_descriptors)
{
    pid_t vandals[3];

    alice_begin(with_few_descriptors());
    for (uid_t i = 0; i < 3; i++)
        vandals[i] = vandal_run(BOB + i, flood_connections);
    assert_calm();
    assert_admin_is_served();
    alice_count();
    for (size_t i = 0; i < 3; i++)
        process_kill(vandals[i]);
    process_run(0, text("%s pmuctl stat --strict -e task-clock -- true", as_user(BOB)));
}

static int take_leases_until_refused(void)
{
    struct pmuc_conn *conn;
    struct pmuc_lease *taken;
    int rc = pmuc_connect(NULL, &conn);

    while (rc == 0)
        rc = pmuc_reserve(conn, &PMUC_REQUEST(.events = "faults,cs,task-clock"), &taken);
    return (rc == -EMFILE || rc == -EDQUOT) && strstr(pmuc_last_error(), "descriptors") ? 0 : rc;
}

SYSTEM_TEST(abuse, leases_from_several_users_exhaust_its_descriptors)
{
    pid_t vandals[4];

    alice_begin(with_few_descriptors());
    for (uid_t i = 0; i < 3; i++)
        vandals[i] = vandal_run(BOB + i, take_leases_until_refused);
    vandals[3] = vandal_run(BOB + 3, flood_connections);
    assert_calm();
    assert_admin_is_served();
    alice_count();
    for (size_t i = 0; i < 4; i++)
        process_kill(vandals[i]);
    process_run(0, text("%s pmuctl stat --strict -e task-clock -- true", as_user(BOB)));
}
