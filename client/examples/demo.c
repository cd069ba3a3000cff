/* SPDX-License-Identifier: MIT */
/*
 * Usage: demo PMUBROKERD. Shows sharing, refusal and reclaim on this machine's real counters,
 * through the public library. Every figure is checked against the job's known counts.
 */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/examples/demo_setup.h"

enum {
    FLEXIBLE_CLIENTS = 3,
    MAX_EVENTS = 64
};

struct demo {
    pid_t job;
    bool core;         /* true: instructions on the core PMU; false: writes, on debug registers */
    unsigned counters; /* how many such events can be pinned at once */
    struct pmuc_conn *conn;
};

static struct pmuc_conn *client_connect(void)
{
    struct pmuc_conn *conn = setup_connect();

    if (!conn)
        demo_fail("%s", pmuc_last_error());
    return conn;
}

/* Asks for `count` events on the job. All such events have the same true count. */
static int demo_reserve(const struct demo *demo, struct pmuc_conn *conn, enum pmuc_mode mode,
                        unsigned first, unsigned count, struct pmuc_lease **lease)
{
    char events[MAX_EVENTS * 32] = "";

    for (unsigned i = 0; i < count && i < MAX_EVENTS; i++) {
        char *end = events + strlen(events);

        if (demo->core)
            snprintf(end, 32, ",instructions:u");
        else
            snprintf(end, 32, ",mem:%#" PRIxPTR "/8:w", job_word(first + i));
    }
    return pmuc_reserve(conn, &PMUC_REQUEST(.events = events + 1, .mode = mode, .pid = demo->job),
                        lease);
}

/* Returns how many events the broker will pin on the idle job, or 0 if none can be counted. */
static unsigned demo_measure(const struct demo *demo)
{
    for (unsigned count = 1; count <= MAX_EVENTS; count++) {
        struct pmuc_lease *lease;
        struct pmuc_count row;

        if (demo_reserve(demo, demo->conn, PMUC_PINNED, 0, count, &lease) < 0)
            return count - 1;

        bool counts = pmuc_read(lease, &row, 1) == 0 && row.status != PMUC_NOT_SUPPORTED;

        pmuc_release(lease);
        if (!counts)
            return 0;
    }
    demo_fail("the broker pinned more events than any machine has counters");
}

/* Prints a lease's rows, each of which must have `status` and be within `tolerance` of `truth`. */
static void lease_show(struct pmuc_lease *lease, const char *client, uint64_t truth,
                       enum pmuc_status status, double tolerance)
{
    struct pmuc_count rows[MAX_EVENTS];

    if (pmuc_read(lease, rows, MAX_EVENTS) < 0)
        demo_fail("%s", pmuc_last_error());
    for (size_t i = 0; i < pmuc_lease_rows(lease); i++) {
        const struct pmuc_count *row = &rows[i];
        double off = ((double)row->value - (double)truth) / (double)truth;

        printf("   %-11s %-25s %12" PRIu64 " %+7.2f%% %7.1f%%  %s", i ? "" : client, row->name,
               row->value, 100 * off, 100 * (double)row->running_ns / (double)row->enabled_ns,
               pmuc_status_name(row->status));
        if (row->status == PMUC_SCALED)
            printf(" +-%.1f%%", 100 * row->error / (double)row->value);
        putchar('\n');
        if (row->status != status || fabs(off) > tolerance)
            demo_fail("that row should be %s, and within %g%% of the truth",
                      pmuc_status_name(status), 100 * tolerance);
    }
}

static struct pmuc_lease *show_sharing(const struct demo *demo)
{
    /* Each flexible client asks for all the counters that the pinned lease leaves. */
    const unsigned each = demo->counters - 1;
    struct pmuc_conn *conns[FLEXIBLE_CLIENTS];
    struct pmuc_lease *pinned, *flexible[FLEXIBLE_CLIENTS];

    printf("\n1. One client pins a counter. %d more want %u events from the other %u.\n\n",
           FLEXIBLE_CLIENTS, FLEXIBLE_CLIENTS * each, each);
    if (demo_reserve(demo, demo->conn, PMUC_PINNED, 0, 1, &pinned) < 0)
        demo_fail("%s", pmuc_last_error());
    for (unsigned i = 0; i < FLEXIBLE_CLIENTS; i++) {
        conns[i] = client_connect();
        if (demo_reserve(demo, conns[i], PMUC_FLEXIBLE, 1 + i * each, each, &flexible[i]) < 0)
            demo_fail("%s", pmuc_last_error());
    }
    fflush(stdout);

    uint64_t truth = job_run(demo->core);

    printf("   %-11s %-25s %12s %8s %8s  %s\n", "client", "event", "count", "off by", "counted",
           "status");
    printf("   %-11s %-25s %12" PRIu64 "\n", "(the truth)", "", truth);
    lease_show(pinned, "pinned", truth, PMUC_EXACT, demo->core ? 0.0001 : 0);
    for (unsigned i = 0; i < FLEXIBLE_CLIENTS; i++) {
        char name[16];

        snprintf(name, sizeof name, "flexible %u", i + 1);
        lease_show(flexible[i], name, truth, PMUC_SCALED, 0.25);
    }
    for (unsigned i = 0; i < FLEXIBLE_CLIENTS; i++)
        pmuc_disconnect(conns[i]);
    return pinned;
}

static void demo_expect_refusal(const struct demo *demo, unsigned count)
{
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease;
    int rc = demo_reserve(demo, conn, PMUC_PINNED, 0, count, &lease);

    if (rc != -EBUSY)
        demo_fail("expected a refusal: %s", rc < 0 ? pmuc_last_error() : "it was granted");
    printf("   refused: %s\n", pmuc_last_error());
    pmuc_disconnect(conn);
}

static void show_refusal(const struct demo *demo)
{
    printf("\n2. Another client asks to pin all %u, which would push the first one out.\n\n",
           demo->counters);
    demo_expect_refusal(demo, demo->counters);
}

/* Pins every counter, forks, and reports the child's pid. Both then wait for the demo to end. */
static int hog_run(const struct demo *demo, int report, int lifeline)
{
    struct pmuc_conn *conn = setup_connect();
    struct pmuc_lease *lease;
    char byte;

    if (!conn || demo_reserve(demo, conn, PMUC_PINNED, 0, demo->counters, &lease) < 0) {
        fprintf(stderr, "demo: %s\n", pmuc_last_error());
        return 1;
    }

    pid_t child = fork();

    if (child < 0 || (child > 0 && write(report, &child, sizeof child) < 0))
        return 1;
    return read(lifeline, &byte, 1) != 0;
}

static void show_reclaim(const struct demo *demo)
{
    struct pmuc_lease *lease;
    int report[2], lifeline[2];
    pid_t child;

    printf("\n3. A client pins all %u, forks a child that keeps its socket, and is killed.\n\n",
           demo->counters);
    /* As subreaper we inherit the orphan, so waitpid() can confirm that it is alive. */
    if (pipe(report) < 0 || pipe(lifeline) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        demo_fail("cannot prepare the forking client: %s", strerror(errno));

    pid_t hog = setup_fork();

    if (hog == 0) {
        close(lifeline[1]);
        _exit(hog_run(demo, report[1], lifeline[0]));
    }
    close(report[1]);
    if (read(report[0], &child, sizeof child) != sizeof child)
        demo_fail("the client did not get its lease");
    printf("   While pid %d lives, a request for one counter is\n", hog);
    demo_expect_refusal(demo, 1);

    kill(hog, SIGKILL);
    waitpid(hog, NULL, 0);
    if (demo_reserve(demo, demo->conn, PMUC_PINNED, 0, demo->counters, &lease) < 0)
        demo_fail("the counters did not come back: %s", pmuc_last_error());
    if (waitpid(child, NULL, WNOHANG) != 0)
        demo_fail("the fork should still be alive");
    printf("\n   The moment it is reaped, with its fork (pid %d) alive, a request for all %u is\n"
           "   granted: lease %" PRIu64 "\n",
           child, demo->counters, pmuc_lease_id(lease));
    close(lifeline[1]);
    waitpid(child, NULL, 0);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s PMUBROKERD\n", argv[0]);
        return 2;
    }
    setup_check_permission(argv[0], argv[1]);
    setup_start_broker(argv[1]);

    struct demo demo = {.job = job_start(), .core = true};

    demo.conn = client_connect();
    demo.counters = demo_measure(&demo);
    if (demo.counters < 2) {
        demo.core = false;
        demo.counters = demo_measure(&demo);
    }
    if (demo.counters < 2)
        demo_fail("this machine has neither core counters nor debug registers to spare; "
                  "`make check-guest` runs the demo on an emulated PMU");
    printf(demo.core ? "Counting on the core PMU: %u counters, and a job with a known loop.\n"
                     : "Counting on the %u debug registers, for want of a core PMU: each can count "
                       "a job's\nwrites to one address.\n",
           demo.counters);

    struct pmuc_lease *pinned = show_sharing(&demo);

    show_refusal(&demo);
    pmuc_release(pinned);
    show_reclaim(&demo);
    pmuc_disconnect(demo.conn);
    return 0;
}
