/* SPDX-License-Identifier: MIT */
/*
 * fork-leak: in the bare kernel, events that a program has closed live on in its forks and keep
 * their counters. Here an owner's counters are free by the time its parent's waitpid() returns.
 */
#include <fcntl.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"
#include "tests/support/restart.h"

/* A client that has a lease, and a fork of it that keeps the socket and all else that it had. */
struct leaker {
    pid_t owner, fork_pid;
};

static pid_t fork_by(bool raw_clone)
{
    /* The raw call runs none of the C library's fork handlers. */
    return raw_clone ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
}

/* Both processes last until they are killed, or the test ends. */
static struct leaker leaker_start(const struct pmuc_request *request, bool raw_clone)
{
    static int lifeline[2];
    struct leaker leaker = {0};
    int report[2];

    if (!lifeline[1])
        assert_ok(pipe2(lifeline, O_CLOEXEC));
    assert_ok(pipe2(report, O_CLOEXEC));
    leaker.owner = process_fork();
    if (leaker.owner == 0) {
        struct pmuc_conn *conn;
        struct pmuc_lease *lease;
        char byte;

        close(lifeline[1]);
        if (pmuc_connect(NULL, &conn) < 0 || pmuc_reserve(conn, request, &lease) < 0) {
            dprintf(STDERR_FILENO, "%s\n", pmuc_last_error());
            _exit(1);
        }
        leaker.fork_pid = fork_by(raw_clone);
        if (leaker.fork_pid != 0 && write(report[1], &leaker.fork_pid, sizeof(pid_t)) < 0)
            _exit(1);
        _exit(read(lifeline[0], &byte, 1) != 0);
    }
    close(report[1]);
    if (read(report[0], &leaker.fork_pid, sizeof(pid_t)) != sizeof(pid_t) || leaker.fork_pid <= 0)
        cr_assert_fail("the client did not get its lease and fork");
    close(report[0]);
    return leaker;
}

/*
 * `first` is the request of the client that is killed, and `next` is the test's, for other events.
 * Where `first` counts the client itself, `next` counts the fork, which inherited every counter.
 */
static void round_run(struct pmuc_conn *conn, struct pmuc_request first, struct pmuc_request next,
                      unsigned round)
{
    struct leaker leaker = leaker_start(&first, round % 2);

    if (next.scope == PMUC_PROCESS && next.pid == 0)
        next.pid = leaker.fork_pid;
    /* Show that there is something to reclaim. */
    if (round < 4)
        assert_returns(client_ask_request(conn, &next), -EBUSY);
    process_kill(leaker.owner);
    if (client_ask_request(conn, &next) < 0)
        cr_assert_fail("round %u: %s", round, pmuc_last_error());
    process_kill(leaker.fork_pid);
}

static void assert_broker_idle(struct pmuc_conn *conn, int descriptors)
{
    cr_assert_eq(client_leases(conn), 0);
    WAIT_UNTIL(broker_descriptors("") == descriptors, "the broker had %d descriptors, and has %d",
               descriptors, broker_descriptors(""));
    WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "the broker keeps an event open");
}

/* At its first lease on counters, the broker opens the cpuset hierarchy and keeps it open. */
static int idle_descriptors(struct pmuc_conn *conn)
{
    assert_ok(client_ask(conn, .events = "cycles,mem:0x10000000:w"));
    cr_assert_eq(client_leases(conn), 0);
    WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "the broker keeps an event open");
    return broker_descriptors("");
}

SYSTEM_TEST(fork_leak, debug_registers_are_free_when_waitpid_returns)
{
    need_watchpoints();
    broker_start();

    const unsigned rounds = machine_is_guest() ? 100 : machine_is_sanitized() ? 500 : 10000;
    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_request first = PMUC_REQUEST(.events = watchpoints(0, 4), .mode = PMUC_PINNED);
    struct pmuc_request next = PMUC_REQUEST(.events = watchpoints(4, 4), .mode = PMUC_PINNED);
    int descriptors = idle_descriptors(conn);
    long memory_kb = 0;

    for (unsigned round = 0; round < rounds; round++) {
        /* By now the allocator and the workers' stacks have reached their working size. */
        if (round == rounds / 10)
            memory_kb = process_memory_kb(broker_pid());
        first.pid = next.pid = round & 2 ? job.pid : 0;
        round_run(conn, first, next, round);
    }
    assert_broker_idle(conn, descriptors);
    /* The smallest allocation, lost once in each of 9,000 rounds, would be 280 kB. */
    if (!machine_is_sanitized())
        cr_assert_leq(process_memory_kb(broker_pid()), memory_kb + 128, "from %ld kB to %ld kB",
                      memory_kb, process_memory_kb(broker_pid()));
}

SYSTEM_TEST(fork_leak, core_counters_are_free_when_waitpid_returns)
{
    need_core_pmu();
    need_cpu_scope();
    broker_start();

    const unsigned rounds = 100;
    struct pmuc_conn *conn = client_connect();
    unsigned all = client_pool(conn, "core").free;
    struct pmuc_request first =
        PMUC_REQUEST(.events = distinct_events(0, all), .mode = PMUC_PINNED);
    struct pmuc_request next = PMUC_REQUEST(.events = distinct_events(all, all),
                                            .mode = PMUC_PINNED, .scope = PMUC_SYSTEM);
    int descriptors = idle_descriptors(conn);

    for (unsigned round = 0; round < rounds; round++) {
        first.scope = round & 2 ? PMUC_SYSTEM : PMUC_PROCESS;
        round_run(conn, first, next, round);
    }
    assert_broker_idle(conn, descriptors);
}

RESTART_TEST(fork_leak, owner_is_still_watched_after_a_restart)
{
    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("");
    struct pmuc_request pins =
        PMUC_REQUEST(.events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = puppet_start().pid);
    const struct leaker leaker = leaker_start(&pins, false);

    restart_by(way);
    pins.events = watchpoints(4, 4);
    assert_returns(client_ask_request(conn, &pins), -EBUSY);
    process_kill(leaker.owner);
    assert_ok(client_ask_request(conn, &pins));
    process_kill(leaker.fork_pid);
}

SYSTEM_TEST(fork_leak, killed_clients_are_collected_without_a_request)
{
    need_watchpoints();
    broker_start();

    const unsigned clients = machine_is_guest() || machine_is_sanitized() ? 50 : 1000;
    struct pmuc_conn *conn = client_connect();
    struct pmuc_request pins = PMUC_REQUEST(.events = watchpoints(0, 4), .mode = PMUC_PINNED);
    int descriptors = idle_descriptors(conn);

    for (unsigned i = 0; i < clients; i++) {
        struct leaker leaker = leaker_start(&pins, i % 2);

        if (i == 0)
            cr_assert_eq(machine_free_watchpoints(leaker.fork_pid), 0);
        process_kill(leaker.owner);
        if (i == 0)
            WAIT_UNTIL(machine_free_watchpoints(leaker.fork_pid) == 4, "the fork keeps registers");
        process_kill(leaker.fork_pid);
    }
    assert_broker_idle(conn, descriptors);
    cr_assert_eq(client_pool(conn, "debug").free, 4);
}

/* Returns which step went wrong, or 0. */
static int inherited_handles_use(struct pmuc_conn *conn, struct pmuc_lease *lease)
{
    struct pmuc_count count;

    if (pmuc_stop(lease) != -EPERM || pmuc_reset(lease) != -EPERM)
        return 1;
    if (pmuc_read(lease, &count, 1) != -EPERM)
        return 2;
    if (client_ask(conn, .events = "task-clock") != -EPERM)
        return 3;
    pmuc_release(lease);
    pmuc_disconnect(conn);
    return 0;
}

SYSTEM_TEST(fork_leak, fork_that_uses_or_closes_the_handle_leaves_the_parent_counting)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        client_reserve(conn, .events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do(job, "hit 0 10");
    for (unsigned raw_clone = 0; raw_clone < 2; raw_clone++) {
        pid_t child = fork_by(raw_clone);

        if (child == 0)
            _exit(inherited_handles_use(conn, lease));
        cr_assert_gt(child, 0);
        assert_ok(process_reap(child));
        puppet_do(job, "hit 0 10");
        assert_exact(lease, 0, 20 + 10 * raw_clone);
    }
}

SYSTEM_TEST(fork_leak, no_descriptor_survives_exec)
{
    need_counting();
    broker_start();

    const char *before = process_run(0, "ls /proc/self/fd").out;
    struct pmuc_conn *conn = client_connect();

    client_reserve(conn, .events = "task-clock");
    cr_assert_geq(pmuc_fd(conn), 0);
    cr_assert_str_eq(process_run(0, "ls /proc/self/fd").out, before);
}

/* The library refuses a fork's calls itself, so only the bare wire shows that the broker does. */
SYSTEM_TEST(fork_leak, broker_refuses_a_fork_that_writes_to_the_inherited_socket)
{
    broker_start();

    const int fd = raw_connect_and_greet();

    cr_assert_geq(fd, 0);

    const pid_t child = process_fork();

    if (child == 0)
        _exit(-raw_call(fd, raw_bare(WIRE_STATUS)));
    cr_assert_eq(process_reap(child), EPERM);
    assert_ok(raw_call(fd, raw_bare(WIRE_STATUS)));
    close(fd);
}
