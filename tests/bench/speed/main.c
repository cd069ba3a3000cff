/* SPDX-License-Identifier: MIT */
/* speed BUILD [BENCHMARK...]: the broker beside going without one. Exits with 1 after a miss. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/bench/speed/speed.h"

static const char *build;
static bool missed;

clockid_t race_clock = CLOCK_MONOTONIC;

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(race_clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void check(int result)
{
    if (result < 0)
        errx(2, "%s", pmuc_last_error());
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double quantile(double *times, size_t n, double fraction)
{
    qsort(times, n, sizeof *times, compare_times);
    return times[(size_t)(fraction * (double)(n - 1))];
}

void race(void (*ours)(void), void (*theirs)(void), unsigned rounds, unsigned batch, double ns[2])
{
    double *times = calloc(2 * (size_t)rounds, sizeof *times);

    if (!times)
        err(2, "calloc");
    for (size_t turn = 0; turn < 2 * (size_t)rounds; turn++) {
        const size_t side = (turn + turn / 2) % 2; /* each goes first in every other round */
        const uint64_t start = now_ns();

        for (unsigned step = 0; step < batch; step++)
            (side ? theirs : ours)();
        times[side * rounds + turn / 2] = (double)(now_ns() - start) / batch;
    }
    for (size_t side = 0; side < 2; side++)
        ns[side] = quantile(times + side * rounds, rounds, 0.5);
    free(times);
}

static void report_verdict(double figure, double most)
{
    missed |= figure > most;
    printf(" (at most %g)%s\n", most, figure > most ? "  MISS" : "");
    fflush(stdout);
}

void report(const char *work, const char *beside, const double ns[2], double most)
{
    printf("%-38s %11.3f us | %-30s %11.3f us | %6.3f", work, ns[0] / 1000, beside, ns[1] / 1000,
           ns[0] / ns[1]);
    report_verdict(ns[0] / ns[1], most);
}

void report_amount(const char *what, double amount, const char *unit, double most)
{
    printf("%-38s %11.3f %s", what, amount, unit);
    report_verdict(amount, most);
}

char *built(const char *name)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", build, name);
    return path;
}

pid_t child_fork(void)
{
    const pid_t child = fork();

    if (child < 0)
        err(2, "fork");
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    return child;
}

void child_stop(pid_t child)
{
    kill(child, SIGTERM);
    waitpid(child, NULL, 0);
}

struct broker_process broker_process_run(const char *program)
{
    static unsigned started;
    struct broker_process broker;
    struct pmuc_conn *conn;

    snprintf(broker.socket, sizeof broker.socket, "/tmp/pmubroker-speed-%d-%u", getpid(),
             started++);
    broker.pid = child_fork();
    if (!broker.pid) {
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        execl(program, "pmubrokerd", "--config", "/dev/null", "--socket", broker.socket, NULL);
        _exit(127);
    }
    while (pmuc_connect(broker.socket, &conn) < 0)
        if (usleep(1000) < 0 || waitpid(broker.pid, NULL, WNOHANG))
            errx(2, "%s does not start", program);
    pmuc_disconnect(conn);
    return broker;
}

struct broker_process broker_process_start(void)
{
    return broker_process_run(built("pmubrokerd"));
}

void broker_process_stop(const struct broker_process *broker)
{
    static const char *const suffixes[] = {"", ".lock", ".state", ".history"};
    char path[sizeof broker->socket + 8];

    child_stop(broker->pid);
    /* The broker may have given up the right to remove these. */
    for (size_t s = 0; s < sizeof suffixes / sizeof *suffixes; s++) {
        snprintf(path, sizeof path, "%s%s", broker->socket, suffixes[s]);
        unlink(path);
    }
}

struct pmuc_conn *broker_process_connect(const struct broker_process *broker)
{
    struct pmuc_conn *conn;

    check(pmuc_connect(broker->socket, &conn));
    return conn;
}

uint64_t broker_process_total(const struct broker_process *broker, const char *name)
{
    struct pmuc_conn *conn = broker_process_connect(broker);
    struct pmuc_snapshot *status;
    struct pmuc_total total;
    uint64_t sum = 0;

    check(pmuc_get_status(conn, &status));
    for (size_t t = 0; pmuc_snapshot_total(status, t, &total) == 1; t++)
        sum += strcmp(total.name, name) == 0 ? total.value : 0;
    pmuc_snapshot_free(status);
    pmuc_disconnect(conn);
    return sum;
}

pid_t broker_process_server(const struct broker_process *broker)
{
    const pid_t pid = (pid_t)broker_process_total(broker, "pid");

    if (pid <= 0)
        errx(2, "the broker does not name its serving process");
    return pid;
}

void command_run(char *const *words)
{
    posix_spawn_file_actions_t actions;
    pid_t child;
    int status;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawnp(&child, words[0], &actions, NULL, words, environ) ||
        waitpid(child, &status, 0) < 0 || status)
        errx(2, "%s %s failed", words[0], words[1]);
    posix_spawn_file_actions_destroy(&actions);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } benchmarks[] = {
        {"stat", bench_stat},         {"reads", bench_reads},     {"reserve", bench_reserve},
        {"slowdown", bench_slowdown}, {"crowd", bench_crowd},     {"arbiter", bench_arbiter},
        {"churn", bench_churn},       {"restart", bench_restart}, {"baseline", bench_baseline},
        {"build", bench_build},
    };
    struct rlimit files;
    int n_run = 0;

    if (argc < 2)
        errx(2, "usage: speed BUILD [BENCHMARK...]");
    build = argv[1];
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    for (size_t b = 0; b < sizeof benchmarks / sizeof *benchmarks; b++) {
        bool chosen = argc == 2;

        for (int a = 2; a < argc; a++)
            chosen |= strcmp(argv[a], benchmarks[b].name) == 0;
        if (chosen)
            benchmarks[b].run();
        n_run += chosen;
    }
    if (n_run < argc - 2)
        errx(2,
             "the benchmarks are stat, reads, reserve, slowdown, crowd, arbiter, churn, restart, "
             "baseline and build");
    return missed;
}
