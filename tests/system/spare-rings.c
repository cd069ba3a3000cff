/* SPDX-License-Identifier: MIT */
/* A task lease may get the rings of one that has just ended, and must not be able to tell. */
#include <pthread.h>
#include <sched.h>

#include "tests/support/restart.h"

#define ON(job) .events = FAULTS, .pid = (job).pid

RESTART_TEST(restart, spare_rings_show_a_lease_only_the_setuid_execs_of_its_own_time)
{
    setuid_loop_make();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();

    assert_ok(client_ask(conn, ON(job)));
    puppet_do(job, "setuid-loop");

    struct pmuc_lease *lease = client_reserve(conn, ON(job));

    restart_by(way);
    assert_status(client_read(lease, 0), PMUC_EXACT);
    puppet_do(job, "setuid-loop");
    cr_assert_eq(client_read(lease, 0).reasons, PMUC_GAP_SETUID);
}

RESTART_TEST(restart, spare_rings_are_closed)
{
    need_counting();

    struct pmuc_conn *conn = restart_broker_start("");
    const int timers = broker_descriptors("[timerfd]");

    assert_ok(client_ask(conn, .events = FAULTS));
    restart_by(way);
    WAIT_UNTIL(broker_descriptors("[perf_event]") == 0 && broker_descriptors("[timerfd]") <= timers,
               "the broker keeps a ring or its timer");
}

static void *thread_run(void *unused)
{
    return unused;
}

SYSTEM_TEST(gaps, an_overflow_between_two_leases_is_none)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();
    const pid_t server = broker_pid();
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_ok(sched_setaffinity(0, sizeof one, &one));
    assert_ok(client_ask(conn, ON(job)));
    kill(server, SIGSTOP);
    /* A fork record and an exit record take 80 bytes, and a ring has at most 256 KiB. */
    for (int t = 0; t < 3500; t++) {
        pthread_t thread;

        if (pthread_create(&thread, NULL, thread_run, NULL) == 0)
            pthread_join(thread, NULL);
    }
    kill(server, SIGCONT);

    struct pmuc_lease *lease = client_reserve(conn, ON(job));

    process_run(0, "true");
    assert_status(client_read(lease, 0), PMUC_EXACT);
}
