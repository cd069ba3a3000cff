/* SPDX-License-Identifier: MIT */
/* The pause that a restart or a crash causes, and what saving the state costs a request. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/bench/speed/speed.h"

enum {
    ROUNDS = 21
};

static struct pmuc_conn *conns[2];
static struct pmuc_lease *leases[2];
static const char *events;
static atomic_bool is_reading;
static uint64_t longest_read_ns;

static void lease_read(struct pmuc_lease *lease)
{
    struct pmuc_count counts[2];

    check(pmuc_read(lease, counts, 2));
    if (counts[0].status != PMUC_EXACT)
        errx(2, "a pin has become %s", pmuc_status_name(counts[0].status));
}

/* Keeps a read outstanding, and notes the longest time between two answers. */
static void *reader_run(void *unused)
{
    longest_read_ns = 0;
    for (uint64_t last = now_ns(), now; is_reading; last = now) {
        lease_read(leases[0]);
        now = now_ns();
        if (now - last > longest_read_ns)
            longest_read_ns = now - last;
    }
    return unused;
}

static double pause_ms(const struct broker_process *broker, bool by_kill)
{
    const pid_t old = broker_process_server(broker);
    pthread_t reader;

    is_reading = true;
    if (pthread_create(&reader, NULL, reader_run, NULL))
        errx(2, "cannot start a thread");
    usleep(10000);
    if (by_kill)
        kill(old, SIGKILL);
    else
        check(pmuc_restart(conns[1]));
    while (kill(old, 0) == 0)
        usleep(1000);
    lease_read(leases[1]);
    /* Work that the new process has put off counts as part of the pause, if it delays a read. */
    usleep(100000);
    is_reading = false;
    pthread_join(reader, NULL);
    return (double)longest_read_ns / 1e6;
}

static void pauses_report(int n_leases, double most_ms)
{
    const struct broker_process broker = broker_process_start();
    const pid_t clients = clients_start(&broker, n_leases / LEASES_EACH);

    for (int side = 0; side < 2; side++) {
        conns[side] = broker_process_connect(&broker);
        check(pmuc_reserve(conns[side], &PMUC_REQUEST(.events = EVENTS, .mode = PMUC_PINNED),
                           &leases[side]));
    }
    for (int by_kill = 0; by_kill < 2; by_kill++) {
        double pauses[ROUNDS];
        char what[64];

        for (int round = 0; round < ROUNDS; round++)
            pauses[round] = pause_ms(&broker, by_kill);
        for (int is_worst = 0; is_worst < 2; is_worst++) {
            snprintf(what, sizeof what, "%s with %d leases, %s", by_kill ? "crash" : "restart",
                     n_leases, is_worst ? "worst" : "median");
            report_amount(what, quantile(pauses, ROUNDS, is_worst ? 1 : 0.5), "ms", most_ms);
        }
    }
    if (broker_process_total(&broker, "leases") != (uint64_t)n_leases + 2)
        errx(2, "leases have been lost");
    pmuc_disconnect(conns[0]);
    pmuc_disconnect(conns[1]);
    broker_process_stop(&broker);
    child_stop(clients);
}

void bench_restart(void)
{
    pauses_report(100, 50);
    pauses_report(10000, 1000);
}

static void side_request(int side)
{
    struct pmuc_lease *lease;

    if (!events) {
        lease_read(leases[side]);
        return;
    }
    check(pmuc_reserve(conns[side], &PMUC_REQUEST(.events = events, .mode = PMUC_PINNED), &lease));
    check(pmuc_release(lease));
}

static void our_request(void)
{
    side_request(0);
}

static void baseline_request(void)
{
    side_request(1);
}

static void baseline_race(const char *work, const char *list)
{
    double ns[2];

    events = list;
    race(our_request, baseline_request, 500, list ? 10 : 50, ns);
    report(work, "the baseline daemon", ns, 1.1);
}

/* On one CPU, neither daemon gains by where the scheduler puts it, and no wake-up hides its cost.
 */
static void brokers_share_our_cpu(const struct broker_process brokers[2])
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    for (int side = 0; side < 2; side++) {
        const pid_t server = (pid_t)broker_process_total(&brokers[side], "pid");

        /* A daemon without a keeper does not report a pid. */
        if (sched_setaffinity(server ? server : brokers[side].pid, sizeof one, &one) < 0)
            err(2, "sched_setaffinity");
    }
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        err(2, "sched_setaffinity");
}

void bench_baseline(void)
{
    const char *program = getenv("BASELINE");

    if (!program) {
        puts("no daemon to compare with: BASELINE is not set");
        return;
    }

    const struct broker_process brokers[] = {broker_process_start(), broker_process_run(program)};

    brokers_share_our_cpu(brokers);
    for (int side = 0; side < 2; side++)
        conns[side] = broker_process_connect(&brokers[side]);
    baseline_race("reserve and release", EVENTS);
    for (int side = 0; side < 2; side++)
        check(pmuc_reserve(conns[side], &PMUC_REQUEST(.events = EVENTS, .mode = PMUC_PINNED),
                           &leases[side]));
    baseline_race("the same, beside another lease", EVENTS);
    baseline_race("the same, of a watchpoint", "mem:0x10000:w");
    baseline_race("fresh read", NULL);
    for (int side = 0; side < 2; side++) {
        pmuc_disconnect(conns[side]);
        broker_process_stop(&brokers[side]);
    }
}
