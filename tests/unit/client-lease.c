/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/client-fake.h"

TestSuite(client_lease, .init = fake_connect, .fini = fake_close);

Test(client_lease, a_read_joins_fresh_figures_to_the_granted_rows)
{
    struct pmuc_lease *lease = fake_grant();
    struct pmuc_count rows[3] = {[2].value = 77};

    cr_assert_eq(pmuc_lease_id(lease), 7);
    cr_assert_eq(pmuc_lease_rows(lease), 2);
    fake_send(WIRE_REPLY, fake.last_id + 1, true,
              RECORDS(COUNT(.value = 10, .status = PMUC_SCALED)));
    fake_notify(7, PMUC_STARVED);
    fake_reply(RECORDS(COUNT(.value = 20)));
    cr_assert_eq(pmuc_read(lease, rows, 3), 0);
    fake_receive(WIRE_READ);
    cr_assert_eq(fake.record.handle.id, 7);
    cr_assert_str_eq(rows[0].name, "a");
    cr_assert_str_eq(rows[0].unit, "msec");
    cr_assert_eq(rows[0].scale, 1e-6);
    cr_assert_eq(rows[0].value, 10);
    cr_assert_eq(rows[0].status, PMUC_SCALED);
    cr_assert_str_eq(rows[1].note, "why");
    cr_assert_eq(rows[1].value, 20);
    cr_assert_eq(rows[1].cpu, -1);
    cr_assert_eq(rows[2].value, 77);

    fake_reply(RECORDS(COUNT(.value = 11), COUNT(.value = 21)));
    cr_assert_eq(pmuc_read(lease, rows, 1), 0);
    cr_assert_eq(rows[0].value, 11);
    cr_assert_eq(rows[1].value, 20);

    fake_reply(RECORDS(COUNT(.value = 12)));
    assert_failure(pmuc_read(lease, rows, 2), EPROTO, "1 rows for a lease of 2");
}

Test(client_lease, a_newer_callers_structs_work)
{
    struct pmuc_lease *lease = fake_grant();
    struct {
        struct pmuc_count count;
        uint64_t added;
    } rows[2] = {{.added = 1}, {.added = 1}};
    struct {
        struct pmuc_request request;
        uint64_t added;
    } newer = {{.size = sizeof newer, .events = "a"}, 1};

    fake_reply(RECORDS(COUNT(.value = 1), COUNT(.value = 2)));
    cr_assert_eq(pmuc_read_sized(lease, &rows[0].count, 2, sizeof *rows), 0);
    cr_assert_eq(rows[1].count.value, 2);
    cr_assert_eq(rows[1].added, 0);

    assert_failure(pmuc_reserve(fake.conn, &newer.request, &lease), E2BIG, "upgrade");
    newer.added = 0;
    fake_reply(RECORDS(HANDLE(8)));
    cr_assert_eq(pmuc_reserve(fake.conn, &newer.request, &lease), 0);
}

Test(client_lease, each_control_names_its_lease)
{
    static const struct {
        int (*call)(struct pmuc_lease *lease);
        enum wire_type type;
    } controls[] = {{pmuc_stop, WIRE_STOP},
                    {pmuc_start, WIRE_START},
                    {pmuc_reset, WIRE_RESET},
                    {pmuc_release, WIRE_RELEASE}};
    struct pmuc_lease *lease;

    fake_reply(RECORDS(HANDLE(9), COUNT(.name = "a")));
    cr_assert_eq(pmuc_adopt(fake.conn, 9, &lease), 0);
    fake_receive(WIRE_ADOPT);
    for (size_t i = 0; i < sizeof controls / sizeof *controls; i++) {
        fake_reply(NO_RECORDS);
        cr_assert_eq(controls[i].call(lease), 0);
        fake_receive(controls[i].type);
        cr_assert_eq(fake.record.handle.id, 9);
    }
}

Test(client_lease, a_refusal_brings_the_brokers_sentence)
{
    struct pmuc_lease *lease;

    fake_reply(RECORDS(REFUSAL(EBUSY, "100%s full")));
    assert_failure(pmuc_reserve(fake.conn, &PMUC_REQUEST(.events = "a"), &lease), EBUSY,
                   "100%s full");
    cr_assert_null(lease);
}

Test(client_lease, bad_requests_never_reach_the_broker)
{
    static char events[WIRE_PACKET_MAX];
    struct pmuc_conn *conn = fake.conn;
    struct pmuc_lease *lease;

    memset(events, 'x', sizeof events - 1);
    assert_failure(pmuc_reserve(conn, NULL, &lease), EINVAL, "NULL");
    assert_failure(pmuc_reserve(conn, &(struct pmuc_request){0}, &lease), EINVAL, "PMUC_REQUEST");
    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.pid = -1), &lease), EINVAL, "not a pid");
    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.cpus = ""), &lease), EINVAL, "empty");
    assert_failure(
        pmuc_reserve(conn, &PMUC_REQUEST(.flags = PMUC_DIRECT, .mode = PMUC_HOLD + 1), &lease),
        EINVAL, "always pinned");
    assert_failure(
        pmuc_reserve(conn, &PMUC_REQUEST(.flags = PMUC_DIRECT, .hold_counters = 1), &lease), EINVAL,
        "always pinned");
    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.events = events), &lease), EMSGSIZE,
                   "shorten");
    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.pid = INT_MAX), &lease), ESRCH, "no process");
    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.pid = INT_MAX, .scope = PMUC_THREAD), &lease),
                   ESRCH, "no thread");
    cr_assert_not(fake_is_readable(fake.fd));
}

static void assert_target(enum pmuc_scope scope, pid_t asked, pid_t sent, pid_t process)
{
    struct pmuc_lease *lease;

    fake_reply(RECORDS(HANDLE(1)));
    cr_assert_eq(pmuc_reserve(fake.conn, &PMUC_REQUEST(.scope = scope, .pid = asked), &lease), 0);
    fake_receive(WIRE_RESERVE);
    cr_assert_eq(fake.record.request.pid, sent);
    cr_assert_eq(fake.pidfd_pid, process);
}

static void *thread_report_and_stay(void *fd)
{
    pid_t tid = (pid_t)syscall(SYS_gettid);

    if (write(*(int *)fd, &tid, sizeof tid) == sizeof tid && read(*(int *)fd, &tid, 1) == 0)
        _exit(0);
    _exit(1);
}

Test(client_lease, a_target_goes_with_its_process_pidfd)
{
    pthread_t thread;
    int ends[2];
    pid_t tid;

    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        if (pthread_create(&thread, NULL, thread_report_and_stay, &ends[1]) == 0)
            pthread_join(thread, NULL);
        _exit(1);
    }
    close(ends[1]);
    cr_assert_eq(read(ends[0], &tid, sizeof tid), sizeof tid);
    assert_target(PMUC_PROCESS, 0, 0, 0);
    assert_target(PMUC_PROCESS, pid, pid, pid);
    assert_target(PMUC_THREAD, tid, tid, pid);
    assert_target(PMUC_THREAD, 0, (pid_t)syscall(SYS_gettid), getpid());
    close(ends[0]);
    cr_assert_eq(waitpid(pid, NULL, 0), pid);
}

static struct {
    pthread_t thread;
    uint32_t id;
    int result;
    struct pmuc_lease *lease;
} waiter;

static void *waiter_run(void *unused)
{
    waiter.result =
        pmuc_reserve(fake.conn, &PMUC_REQUEST(.events = "a", .flags = PMUC_WAIT), &waiter.lease);
    return unused;
}

static void waiter_start(void)
{
    cr_assert_eq(pthread_create(&waiter.thread, NULL, waiter_run, NULL), 0);
    fake_receive(WIRE_RESERVE);
    waiter.id = ++fake.last_id;
}

static int waiter_join(void)
{
    cr_assert_eq(pthread_join(waiter.thread, NULL), 0);
    return waiter.result;
}

static void signal_ignore(int number)
{
    (void)number;
}

static void waiter_interrupt(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = signal_ignore, .sa_flags = SA_RESTART},
              NULL);
    pthread_kill(waiter.thread, SIGUSR1);
    fake_receive(WIRE_CANCEL);
    cr_assert_eq(fake.record.handle.id, waiter.id);
}

static void *lease_release(void *lease)
{
    return pmuc_release(lease) == 0 ? &waiter : NULL;
}

Test(client_lease, another_thread_can_free_what_a_queued_request_waits_for)
{
    struct pmuc_lease *held = fake_grant();
    pthread_t releaser;
    void *released;

    waiter_start();
    cr_assert_eq(pthread_create(&releaser, NULL, lease_release, held), 0);
    fake_receive(WIRE_RELEASE);
    /* The releaser has the socket now, so it is the one to read the waiter's grant. */
    fake_send(WIRE_REPLY, waiter.id, false, RECORDS(HANDLE(8), COUNT(.name = "a")));
    fake_reply(NO_RECORDS);
    cr_assert_eq(pthread_join(releaser, &released), 0);
    cr_assert_not_null(released);
    cr_assert_eq(waiter_join(), 0);
    cr_assert_eq(pmuc_lease_id(waiter.lease), 8);
}

Test(client_lease, a_signal_withdraws_a_queued_request)
{
    waiter_start();
    waiter_interrupt();
    fake_send(WIRE_REPLY, waiter.id, false, RECORDS(REFUSAL(ECANCELED, "cancelled")));
    fake_reply(NO_RECORDS);
    cr_assert_eq(waiter_join(), -EINTR);
    cr_assert_not(fake_is_readable(fake.fd));
}

Test(client_lease, a_grant_that_beats_the_withdrawal_is_released)
{
    waiter_start();
    waiter_interrupt();
    fake_send(WIRE_REPLY, waiter.id, false, RECORDS(HANDLE(8), COUNT(.name = "a")));
    fake_reply(NO_RECORDS);
    fake_receive(WIRE_RELEASE);
    cr_assert_eq(fake.record.handle.id, 8);
    fake_reply(NO_RECORDS);
    cr_assert_eq(waiter_join(), -EINTR);
    cr_assert_null(waiter.lease);
}

Test(client_lease, the_brokers_death_ends_a_wait)
{
    waiter_start();
    fake_hang_up();
    cr_assert_eq(waiter_join(), -ECONNRESET);
}
