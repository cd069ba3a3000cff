/* SPDX-License-Identifier: MIT */
/*
 * instructions stat|read: what the broker's way costs beside perf's or PAPI's, in instructions that
 * the whole machine retires. Needs exact counts: the guest's. Exits with 1 after a miss.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <papi.h>
#include <pmuclient.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TARGET 0.5

enum {
    LATER_RUNS = 5,
    READ_EVENTS = 4,
    READ_BATCH = 100,
    READ_ROUNDS = 15,
    NS_PER_INSTRUCTION = 8, /* GUEST_SHIFT=3 */
};

static bool missed;

static void report(const char *work, uint64_t ours, const char *beside, uint64_t theirs)
{
    const double ratio = (double)ours / (double)theirs;

    missed |= ratio > TARGET;
    printf("%-46s %10" PRIu64 " | %-9s %10" PRIu64 " | %5.3f (at most %g)%s\n", work, ours, beside,
           theirs, ratio, TARGET, ratio > TARGET ? "  MISS" : "");
}

static void check(int result)
{
    if (result < 0)
        errx(2, "%s", pmuc_last_error());
}

static pid_t command_start(char *const *words)
{
    posix_spawn_file_actions_t actions;
    pid_t child;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawnp(&child, words[0], &actions, NULL, words, environ))
        errx(2, "cannot run %s", words[0]);
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

/* The guest's idle time passes at once. */
static pid_t broker_start(void)
{
    const pid_t broker = command_start((char *[]){"pmubrokerd", NULL});

    sleep(2);
    return broker;
}

static void broker_stop(pid_t broker)
{
    kill(broker, SIGTERM);
    waitpid(broker, NULL, 0);
}

/* ---- pmuctl stat ---- */

struct runs {
    uint64_t first, later;
};

/* The count goes on for 50 ms after the tool exits, to include what the broker and RCU then do. */
static uint64_t stat_count(int machine, char *tool)
{
    uint64_t before, after;
    int status;

    if (read(machine, &before, sizeof before) != sizeof before ||
        waitpid(command_start((char *[]){tool, "stat", "true", NULL}), &status, 0) < 0 || status ||
        usleep(50000) < 0 || read(machine, &after, sizeof after) != sizeof after)
        errx(2, "cannot count %s stat", tool);
    return after - before;
}

static int compare_counts(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;

    return (*a > *b) - (*a < *b);
}

static struct runs stat_runs(int machine, char *tool)
{
    uint64_t later[LATER_RUNS];

    /* The kernel unpatches its scheduler 1 s after the last task event, so each first run patches.
     */
    sleep(2);

    const uint64_t first = stat_count(machine, tool);
    for (size_t run = 0; run < LATER_RUNS; run++)
        later[run] = stat_count(machine, tool);
    qsort(later, LATER_RUNS, sizeof *later, compare_counts);
    return (struct runs){first, later[LATER_RUNS / 2]};
}

static void bench_stat(void)
{
    const struct perf_event_attr attr = {.size = sizeof attr,
                                         .type = PERF_TYPE_HARDWARE,
                                         .config = PERF_COUNT_HW_INSTRUCTIONS,
                                         .pinned = 1};
    const int machine = (int)syscall(SYS_perf_event_open, &attr, -1, 0, -1, PERF_FLAG_FD_CLOEXEC);

    if (machine < 0 || sysconf(_SC_NPROCESSORS_ONLN) != 1)
        errx(2, "this benchmark needs a guest with one CPU");
    printf("The event tables are %sinstalled.\n",
           access("/usr/local/share/pmubroker/events", F_OK) == 0 ? "" : "not ");

    const struct runs perf = stat_runs(machine, "perf");
    const struct runs private = stat_runs(machine, "pmuctl");
    const pid_t broker = broker_start();
    const struct runs shared = stat_runs(machine, "pmuctl");

    broker_stop(broker);
    report("pmuctl stat true, broker running, first run", shared.first, "perf stat", perf.first);
    report("pmuctl stat true, broker running, later runs", shared.later, "perf stat", perf.later);
    report("pmuctl stat true, private broker, first run", private.first, "perf stat", perf.first);
    report("pmuctl stat true, private broker, later runs", private.later, "perf stat", perf.later);
}

/* ---- A direct read ---- */

static struct pmuc_lease *lease;
static int papi_set = PAPI_NULL;

static int lease_read(void)
{
    static struct pmuc_count counts[READ_EVENTS];

    return pmuc_read(lease, counts, READ_EVENTS);
}

static int papi_read(void)
{
    static long long values[READ_EVENTS];

    return PAPI_read(papi_set, values);
}

static int nothing_read(void)
{
    return 0;
}

static uint64_t clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* The guest's clock counts instructions while a CPU is busy. The least batch had no interrupt. */
static uint64_t batch_least(int (*volatile step)(void))
{
    uint64_t least = UINT64_MAX;

    for (int round = 0; round < READ_ROUNDS; round++) {
        const uint64_t start = clock_ns();

        for (int r = 0; r < READ_BATCH; r++)
            if (step() != 0)
                errx(2, "a read has failed");

        const uint64_t took = clock_ns() - start;
        least = took < least ? took : least;
    }
    return least / NS_PER_INSTRUCTION;
}

static uint64_t read_count(int (*step)(void))
{
    return (batch_least(step) - batch_least(nothing_read) + READ_BATCH / 2) / READ_BATCH;
}

static void cpu_move_to(int cpu)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET((size_t)cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        err(2, "cannot move to CPU %d", cpu);
}

static uint64_t papi_count(void)
{
    static const int presets[READ_EVENTS] = {PAPI_TOT_INS, PAPI_TOT_CYC, PAPI_BR_INS, PAPI_BR_MSP};
    long long values[READ_EVENTS];
    int result = PAPI_library_init(PAPI_VER_CURRENT);

    if (result == PAPI_VER_CURRENT)
        result = PAPI_create_eventset(&papi_set);
    for (size_t e = 0; result == PAPI_OK && e < READ_EVENTS; e++)
        result = PAPI_add_event(papi_set, presets[e]);
    if (result != PAPI_OK || (result = PAPI_start(papi_set)) != PAPI_OK)
        errx(2, "PAPI cannot count: %s", PAPI_strerror(result));
    for (size_t e = 0; e < READ_EVENTS; e++) {
        PAPI_event_info_t info;

        if (PAPI_get_event_info(presets[e], &info) != PAPI_OK || info.count != 1)
            errx(2, "PAPI derives an event from several, so it would read more than the lease");
    }
    if (!PAPI_get_component_info(0)->fast_counter_read)
        errx(2, "PAPI does not read by rdpmc");

    const uint64_t count = read_count(papi_read);
    if (PAPI_stop(papi_set, values) != PAPI_OK || values[0] < (long long)count * READ_BATCH)
        errx(2, "PAPI has not counted its own reads");
    PAPI_shutdown();
    return count;
}

static void bench_read(void)
{
    const pid_t broker = broker_start();
    struct pmuc_conn *conn;

    cpu_move_to(0);

    const uint64_t papi = papi_count();
    check(pmuc_connect(NULL, &conn));
    check(pmuc_reserve(conn,
                       &PMUC_REQUEST(.events = "{instructions,cycles,branches,branch-misses}:u",
                                     .flags = PMUC_DIRECT),
                       &lease));
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++) {
        const char *why;
        char work[64];

        cpu_move_to(cpu);
        if (pmuc_get_read_path(lease, &why) != PMUC_BY_REGISTER)
            errx(2, "the lease is not read by rdpmc: %s", why);
        snprintf(work, sizeof work, "direct read of 4 events, on CPU %d", cpu);
        report(work, read_count(lease_read), "PAPI_read", papi);
    }
    pmuc_disconnect(conn);
    broker_stop(broker);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "stat") == 0)
        bench_stat();
    else if (argc == 2 && strcmp(argv[1], "read") == 0)
        bench_read();
    else
        errx(2, "usage: instructions stat|read");
    return missed;
}
