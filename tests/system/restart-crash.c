/* SPDX-License-Identifier: MIT */
/* Crashes of the serving process: during a request or a restore, again and again, and by a fault.
 */
#include <fcntl.h>
#include <sys/resource.h>

#include "tests/support/raw.h"
#include "tests/support/restart.h"

enum {
    STATE_HEADER_SIZE = 128 << 10 /* the two journals follow it */
};

static struct trap *trap;
static struct pmuc_conn *conn;
static struct puppet job, bystander;
static struct pmuc_lease *pin; /* on the bystander */
static uint64_t hits;

static void setup(void)
{
    need_watchpoints();
    assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    trap = restart_trap();
    conn = restart_broker_start("");
    job = puppet_start();
    bystander = puppet_start();
    pin = client_reserve(client_connect(), .events = watchpoints(0, 1), .mode = PMUC_PINNED,
                         .pid = bystander.pid);
}

static void assert_bystander_is_unharmed(void)
{
    puppet_do(bystander, "child-hit 0 10");
    assert_exact(pin, 0, hits += 10);
}

#define PIN(first, count) .events = watchpoints(first, count), .mode = PMUC_PINNED, .pid = job.pid

static uint64_t crashes(void)
{
    return client_total(conn, "crashes", "", "");
}

SYSTEM_TEST(restart, signals_from_outside_never_drop_a_lease)
{
    static const int numbers[] = {SIGKILL, SIGABRT, SIGUSR1, SIGSEGV, SIGBUS};
    /* AddressSanitizer takes the last two for faults, wherever they come from. */
    const unsigned kinds = machine_is_sanitized() ? 3 : 5;

    setup();
    for (unsigned n = 0; n < 8 * kinds; n++)
        restart_signal(numbers[n / 8]);
    cr_assert_eq(crashes(), 8 * (uint64_t)kinds);
    assert_bystander_is_unharmed();
}

SYSTEM_TEST(restart, the_dead_are_collected_before_the_first_request)
{
    setup();

    const struct process owner = process_start(
        text("pmuctl stat --pinned --label owner -e %s -p %d", watchpoints(0, 4), job.pid));

    client_await_state(conn, "owner", "active");

    const struct puppet done = puppet_start();
    struct pmuc_lease *ended = client_reserve(conn, .events = watchpoints(0, 1), .pid = done.pid);
    const int fd = raw_connect_and_greet();

    restart_pause();
    puppet_do(done, "child-hit 0 3");
    puppet_finish(done);
    process_kill(owner.pid);
    assert_ok(raw_send(fd, raw_with_handle(WIRE_REVOKE, pmuc_lease_id(ended) - 1), -1, 0));

    const int late = raw_connect(0);

    assert_ok(raw_send(late, raw_bare(WIRE_HELLO), -1, 0));
    restart_resume();
    assert_returns(raw_receive(fd), -ENOENT);
    assert_ok(raw_receive(late));
    cr_assert_eq(machine_free_watchpoints(job.pid), 4);
    cr_assert_eq(client_total(conn, "reclaims", "owner-gone", ""), 1);
    client_await(ended, conn, PMUC_ENDED);
    assert_exact(ended, 0, 3);
    close(fd);
    close(late);
}

/*
 * Runs `work` again and again, and kills the serving process at a later system call each time.
 * RESTART_STRIDE=1 tries every call. The default stride is odd, to fall both before and after
 * calls.
 */
static void kill_at_each_call(void (*work)(long countdown), long stride)
{
    const char *setting = getenv("RESTART_STRIDE");

    work(0);
    assert_bystander_is_unharmed();

    const int descriptors = broker_descriptors("");
    long countdown = 1;

    for (;; countdown += setting ? strtol(setting, NULL, 10) : stride) {
        deadline_start();
        work(countdown);
        if (atomic_exchange(&trap->countdown, 0) > 0)
            break;
        assert_bystander_is_unharmed();
        cr_assert_eq(client_leases(conn), 1, "after a kill at step %ld", countdown);
        WAIT_UNTIL(broker_descriptors("") <= descriptors,
                   "%d descriptors, not %d, after a kill at step %ld", broker_descriptors(""),
                   descriptors, countdown);
    }
    cr_assert_gt(countdown, 20, "the trap sees too few calls");
}

static void make_each_request(long countdown)
{
    const uint64_t grants = client_total(conn, "grants", "pinned", "");
    const uint64_t releases = client_total(conn, "reclaims", "released", "");
    struct pmuc_conn *own;

    trap->countdown = countdown;
    assert_ok(pmuc_connect(NULL, &own));

    struct pmuc_lease *lease =
        client_reserve(own, PIN(0, 4), .scope = PMUC_THREAD, .flags = PMUC_INHERIT);

    puppet_do(job, "hit 0 5");
    assert_ok(pmuc_reset(lease));
    puppet_do(job, "hit 0 40");
    assert_ok(pmuc_stop(lease));
    puppet_do(job, "hit 0 3");
    assert_ok(pmuc_start(lease));
    puppet_do(job, "child-hit 0 2");
    assert_exact(lease, 0, 42);
    assert_ok(pmuc_set_events(lease, watchpoints(4, 4)));
    puppet_do(job, "hit 7 9");
    assert_exact(lease, 3, 9);
    assert_ok(pmuc_release(lease));
    pmuc_disconnect(own);
    cr_assert_eq(client_total(conn, "grants", "pinned", ""), grants + 1, "step %ld", countdown);
    cr_assert_eq(client_total(conn, "reclaims", "released", ""), releases + 1, "step %ld",
                 countdown);
    cr_assert_eq(machine_free_watchpoints(job.pid), 4, "step %ld", countdown);
}

SYSTEM_TEST(restart, a_request_in_flight_is_carried_out_once)
{
    setup();
    kill_at_each_call(make_each_request, 7);
}

static void wait_in_vain(long countdown)
{
    trap->countdown = countdown;
    assert_returns(client_ask(conn, .events = watchpoints(4, 4), .mode = PMUC_PINNED,
                              .pid = bystander.pid, .flags = PMUC_WAIT, .wait_ns = 1000000),
                   -EBUSY);
}

SYSTEM_TEST(restart, a_kill_during_a_refusal_does_not_change_its_reason)
{
    setup();
    kill_at_each_call(wait_in_vain, 3);
}

static void restore(long countdown)
{
    restart_pause();
    trap->countdown = countdown;
    puppet_do(bystander, "child-hit 0 1");
    hits++;
    restart_resume();
}

SYSTEM_TEST(restart, a_kill_during_the_restore_loses_nothing)
{
    setup();
    kill_at_each_call(restore, 11);
}

static void request_restart(long countdown)
{
    const uint64_t restarts = client_total(conn, "restarts", "", "");

    trap->countdown = countdown;

    const int result = pmuc_restart(conn);

    cr_assert_eq(client_total(conn, "restarts", "", ""), restarts + (result == 0), "step %ld: %d",
                 countdown, result);
}

SYSTEM_TEST(restart, a_kill_during_a_restart_loses_nothing)
{
    setup();
    kill_at_each_call(request_restart, 23);
}

SYSTEM_TEST(restart, a_request_is_tried_again_after_one_fault_and_refused_after_two)
{
    setup();
    trap->target = job.pid;
    trap->opens_aborted = 1;
    assert_ok(client_ask(conn, PIN(0, 4)));
    cr_assert_eq(crashes(), 1);

    trap->opens_aborted = 100;
    assert_returns(client_ask(conn, PIN(0, 4)), -ECONNABORTED);
    cr_assert_eq(crashes(), 3);
    cr_assert_eq(client_leases(conn), 1);
    trap->opens_aborted = 0;

    struct pmuc_lease *later = client_reserve(conn, PIN(0, 4));

    restart_by(BY_KILL);
    assert_exact(later, 0, 0);
    assert_bystander_is_unharmed();
}

SYSTEM_TEST(restart, a_lease_that_faults_at_every_read_is_ended_alone)
{
    struct pmuc_count count;

    setup();
    trap->target = job.pid;

    struct pmuc_lease *lease = client_reserve(conn, PIN(0, 4), .label = "faulty");

    puppet_do(job, "hit 0 40");
    assert_exact(lease, 0, 40);
    trap->aborts_reads = true;
    for (int reads = 0; pmuc_read(lease, &count, 1) < 0; reads++)
        cr_assert_lt(reads, 5, "%s", pmuc_last_error());
    cr_assert_eq(count.value, 40);
    assert_status(count, PMUC_PARTIAL);
    client_await(lease, conn, PMUC_REVOKED);
    assert_state(conn, "faulty", "absent");
    cr_assert_eq(machine_free_watchpoints(job.pid), 4);
    assert_bystander_is_unharmed();
}

SYSTEM_TEST(restart, a_state_that_is_all_garbage_ends_the_broker_and_frees_every_counter)
{
    static char garbage[4096];
    struct pmuc_count count;

    setup();
    puppet_do(bystander, "hit 0 40");
    assert_exact(pin, 0, 40);
    restart_pause();

    const char *find = text("sh -c 'for fd in /proc/%d/fd/*; do readlink $fd | grep -q "
                            "\"memfd:pmubroker state\" && printf $fd; done; true'",
                            broker_keeper());
    const int fd = open(process_run(0, find).out, O_WRONLY | O_CLOEXEC);
    const off_t journal_size = (lseek(fd, 0, SEEK_END) - STATE_HEADER_SIZE) / 2;

    memset(garbage, 0xa5, sizeof garbage);
    for (int journal = 0; journal < 2; journal++)
        cr_assert_gt(
            pwrite(fd, garbage, sizeof garbage, STATE_HEADER_SIZE + journal * journal_size), 0);
    close(fd);
    kill(broker_keeper(), SIGCONT);
    assert_returns(pmuc_read(pin, &count, 1), -ECONNRESET);
    cr_assert_eq(count.value, 40);
    assert_status(count, PMUC_PARTIAL);
    broker_kill();
    assert_contains(broker_log(), "the broker is stopping");
    cr_assert_eq(machine_free_watchpoints(bystander.pid), 4);
}

/* The guest's idle time passes at once. */
SYSTEM_TEST(restart_guest, a_stopped_server_is_replaced_and_an_idle_one_is_not)
{
    need_guest();
    setup();

    const pid_t first = broker_pid();

    sleep(60);
    cr_assert_eq(broker_pid(), first);
    process_suspend(first);
    assert_bystander_is_unharmed();
    cr_assert_neq(broker_pid(), first);
    cr_assert_eq(crashes(), 1);
}
