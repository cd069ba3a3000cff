/* SPDX-License-Identifier: MIT */
/* What other clients cost a client. */
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "tests/bench/speed/speed.h"

enum {
    CLIENTS = 1000,
    READS = 20000,
};

/* The target is the same cost, with a tenth allowed for noise. */
#define SAME_COST 1.1

static struct pmuc_conn *conns[2];
static struct pmuc_lease *leases[2];
static const char *events;

static double status_mib(pid_t pid, const char *key)
{
    char path[64], line[256];
    double kib = 0;

    snprintf(path, sizeof path, "/proc/%d/status", pid);
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            kib = strtod(line + strlen(key), NULL);
    if (!file || kib <= 0)
        errx(2, "cannot read %s", path);
    fclose(file);
    return kib / 1024;
}

/* The keeper's files are the serving process's too, and so is all the third process's memory. */
static double resident_mib(const struct broker_process *broker, pid_t server)
{
    return status_mib(server, "VmRSS:") + status_mib(broker->pid, "RssAnon:");
}

/* A process with leases on itself: one of them on a pool, so that the arbiter has work too. */
static void client_run(const struct broker_process *broker, int ready)
{
    struct pmuc_conn *conn = broker_process_connect(broker);
    struct pmuc_lease *lease;

    for (int l = 0; l < LEASES_EACH; l++)
        check(pmuc_reserve(
            conn, &PMUC_REQUEST(.events = l ? "page-faults" : "mem:0x10000:w", .mode = PMUC_PINNED),
            &lease));
    if (write(ready, "", 1) == 1 && close(ready) == 0)
        pause();
    _exit(0);
}

/* They have a parent of their own, since a lease on ours would have to list them all. */
pid_t clients_start(const struct broker_process *broker, int n)
{
    int ready[2];
    char byte;

    if (pipe(ready) < 0)
        err(2, "pipe");
    const pid_t parent = child_fork();
    if (!parent) {
        while (n--)
            if (!child_fork())
                client_run(broker, ready[1]);
        close(ready[1]);
        pause();
        _exit(0);
    }
    close(ready[1]);
    while (n--)
        if (read(ready[0], &byte, 1) != 1)
            errx(2, "a client has failed");
    close(ready[0]);
    return parent;
}

static void side_request(int side)
{
    struct pmuc_lease *lease;
    struct pmuc_count count;

    if (!events) {
        check(pmuc_read(leases[side], &count, 1));
        return;
    }
    check(pmuc_reserve(conns[side], &PMUC_REQUEST(.events = events, .mode = PMUC_PINNED), &lease));
    check(pmuc_release(lease));
}

static void crowded_request(void)
{
    side_request(0);
}

static void quiet_request(void)
{
    side_request(1);
}

static void sides_connect(const struct broker_process brokers[2])
{
    for (int side = 0; side < 2; side++) {
        conns[side] = broker_process_connect(&brokers[side]);
        check(pmuc_reserve(conns[side], &PMUC_REQUEST(.events = "page-faults"), &leases[side]));
    }
    events = NULL;
}

static void sides_stop(const struct broker_process brokers[2])
{
    for (int side = 0; side < 2; side++) {
        pmuc_disconnect(conns[side]);
        broker_process_stop(&brokers[side]);
    }
}

void bench_crowd(void)
{
    const struct broker_process brokers[] = {broker_process_start(), broker_process_start()};
    const pid_t server = broker_process_server(&brokers[0]);
    double ns[2];

    report_amount("resident, idle", resident_mib(&brokers[0], server), "MiB", 8);
    const pid_t clients[] = {clients_start(&brokers[0], CLIENTS), clients_start(&brokers[1], 1)};
    sides_connect(brokers);
    race(crowded_request, quiet_request, 200, 20, ns);
    report("a read, among 10,000 leases", "among 10", ns, SAME_COST);
    events = "page-faults";
    race(crowded_request, quiet_request, 200, 5, ns);
    report("reserve and release, among 10,000", "among 10", ns, SAME_COST);
    events = "mem:0x10040:w";
    race(crowded_request, quiet_request, 200, 2, ns);
    report("the same, in a pool that has 1,000", "in one that has 1", ns, SAME_COST);
    report_amount("resident, with 10,000 leases", resident_mib(&brokers[0], server), "MiB", 40);
    sides_stop(brokers);
    child_stop(clients[0]);
    child_stop(clients[1]);
}

static void churn(const struct broker_process *broker)
{
    struct pmuc_conn *conn = broker_process_connect(broker);

    for (struct pmuc_lease *lease;; check(pmuc_release(lease)))
        check(pmuc_reserve(conn, &PMUC_REQUEST(.events = "sched:sched_process_fork"), &lease));
}

void bench_churn(void)
{
    static double times[2][READS];

    if (access("/sys/kernel/tracing/events", F_OK) < 0 &&
        (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
         mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL) < 0))
        err(2, "tracefs is not mounted, and cannot be in a namespace of our own");

    const struct broker_process brokers[] = {broker_process_start(), broker_process_start()};
    const pid_t churner = child_fork();
    if (!churner)
        churn(&brokers[0]);
    sides_connect(brokers);
    for (int read = 0; read < 2 * READS; read++) {
        const int side = read / 100 % 2;
        const uint64_t start = now_ns();

        side_request(side);
        times[side][read / 200 * 100 + read % 100] = (double)(now_ns() - start);
    }
    if (waitpid(churner, NULL, WNOHANG))
        errx(2, "the churning client has failed");
    report("a read's p99, beside tracepoint churn", "on a quiet broker",
           (double[]){quantile(times[0], READS, 0.99), quantile(times[1], READS, 0.99)}, 5);
    child_stop(churner);
    sides_stop(brokers);
}
