/* SPDX-License-Identifier: MIT */
/*
 * What other users' task leases cost a build that has no lease. Any task lease has the kernel write
 * a record of each fork, exec and exit on the machine, which the broker then reads.
 */
#include <grp.h>
#include <math.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/bench/speed/speed.h"

enum {
    USERS = 100,
    FIRST_UID = 61000,
    PAIRS = 30,
    /* The kernel keeps its scheduler hooks for a second after the last task event is closed. */
    HOOKS_STAY_NS = 1100000000,
};

struct build_times {
    double wall[PAIRS], cpu[PAIRS];
    double broker_cpu, all_cpu;
};

/* Each of the 100 targets starts a shell and two programs, and compiles nothing. */
static void build_run(void)
{
    static char rules[] = "D := 0 1 2 3 4 5 6 7 8 9\n"
                          "T := $(foreach d,$(D),$(addprefix t$(d),$(D)))\n"
                          "all: $(T)\n"
                          "$(T): ; @echo $@ | cat | cat >/dev/null";

    command_run((char *[]){"make", "-srB", "-f", "/dev/null", "--eval", rules, "all", NULL});
}

static double children_cpu_ns(void)
{
    struct rusage usage;

    getrusage(RUSAGE_CHILDREN, &usage);
    return 1e9 * (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           1e3 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

/* Covers all the threads of each process in a list that ends with 0. */
static double processes_cpu_ns(const pid_t *pids)
{
    double sum = 0;

    for (; *pids; pids++) {
        struct timespec time;
        clockid_t clock;

        if (clock_getcpuclockid(*pids, &clock) || clock_gettime(clock, &time) < 0)
            errx(2, "cannot read the CPU time of pid %d", *pids);
        sum += 1e9 * (double)time.tv_sec + (double)time.tv_nsec;
    }
    return sum;
}

static void build_measure(struct build_times *times, int pair, const pid_t *daemons)
{
    const double daemons_before = processes_cpu_ns(daemons), children_before = children_cpu_ns();
    const uint64_t start = now_ns();

    build_run();
    times->wall[pair] = (double)(now_ns() - start);

    const double broker_cpu = processes_cpu_ns(daemons) - daemons_before;
    times->cpu[pair] = children_cpu_ns() - children_before + broker_cpu;
    times->broker_cpu += broker_cpu;
    times->all_cpu += times->cpu[pair];
}

static void user_run(const struct broker_process *broker, uid_t uid, int ready)
{
    struct pmuc_lease *lease;

    /* A change of ids clears both settings. */
    if (setgroups(0, NULL) < 0 || setgid(uid) < 0 || setuid(uid) < 0 ||
        prctl(PR_SET_DUMPABLE, 1) < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
        err(2, "cannot become uid %u", uid);
    check(pmuc_reserve(broker_process_connect(broker),
                       &PMUC_REQUEST(.events = EVENTS, .mode = PMUC_PINNED), &lease));
    if (write(ready, "", 1) == 1 && close(ready) == 0)
        pause();
    _exit(0);
}

static void users_start(const struct broker_process *broker, pid_t users[USERS])
{
    int ready[2];
    char byte;

    if (pipe(ready) < 0)
        err(2, "pipe");
    for (uid_t u = 0; u < USERS; u++)
        if (!(users[u] = child_fork()))
            user_run(broker, FIRST_UID + u, ready[1]);
    close(ready[1]);
    for (int u = 0; u < USERS; u++)
        if (read(ready[0], &byte, 1) != 1)
            errx(2, "a client has failed");
    close(ready[0]);
}

static void two_builds_beside_leases(struct build_times *times, int pair)
{
    const struct broker_process broker = broker_process_start();
    const pid_t daemons[] = {broker.pid, broker_process_server(&broker), 0};
    pid_t users[USERS];

    users_start(&broker, users);
    build_run();
    build_measure(times, pair, daemons);
    build_measure(times, pair + 1, daemons);
    if (broker_process_total(&broker, "leases") != USERS)
        errx(2, "leases have been lost");
    for (int u = 0; u < USERS; u++)
        child_stop(users[u]);
    broker_process_stop(&broker);
}

static void two_builds_alone(struct build_times *times, int pair)
{
    for (const uint64_t start = now_ns(); now_ns() - start < HOOKS_STAY_NS;)
        build_run();
    build_measure(times, pair, &(pid_t){0});
    build_measure(times, pair + 1, &(pid_t){0});
}

/* The ratio is the median of the pairs' ratios, and its interval comes from their ranks. */
static void pairs_report(const char *what, const double beside[PAIRS], double alone[PAIRS])
{
    const size_t low = (size_t)((PAIRS + 1) / 2.0 - 0.98 * sqrt(PAIRS)) - 1;
    double ratios[PAIRS];
    char interval[64];

    for (int pair = 0; pair < PAIRS; pair++)
        ratios[pair] = beside[pair] / alone[pair];

    const double below = quantile(ratios, PAIRS, 0.5);
    snprintf(interval, sizeof interval, "of %.0f ms with no broker; 95%%: %.3f to %.3f",
             quantile(alone, PAIRS, 0.5) / 1e6, ratios[low], ratios[PAIRS - 1 - low]);
    report_amount(what, (below + ratios[PAIRS / 2]) / 2, interval, 1.01);
}

void bench_build(void)
{
    struct build_times beside = {0}, alone = {0};

    unsetenv("MAKEFLAGS");
    for (int pair = 0; pair < PAIRS; pair += 2) {
        two_builds_beside_leases(&beside, pair);
        two_builds_alone(&alone, pair);
    }
    pairs_report("a build beside 100 leases, wall time", beside.wall, alone.wall);
    pairs_report("the same, CPU time with the broker's", beside.cpu, alone.cpu);
    report_amount("the broker's part of that CPU time", 100 * beside.broker_cpu / beside.all_cpu,
                  "%", 1);
}
