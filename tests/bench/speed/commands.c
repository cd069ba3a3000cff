/* SPDX-License-Identifier: MIT */
/* pmuctl stat beside perf stat: what each takes itself, and what it costs the command. */
#include <sched.h>

#include "tests/bench/speed/speed.h"

static char *words[] = {NULL, "stat", "-e", EVENTS, "true", NULL, NULL, NULL};

static void run_ours(void)
{
    words[0] = built("pmuctl");
    command_run(words);
}

static void run_perf(void)
{
    words[0] = "perf";
    command_run(words);
}

void bench_stat(void)
{
    const struct broker_process broker = broker_process_start();
    double ns[2];

    setenv("PMUBROKER_SOCKET", broker.socket, 1);
    race(run_ours, run_perf, 100, 1, ns);
    report("pmuctl stat true, broker running", "perf stat", ns, 0.15);
    broker_process_stop(&broker);
    unsetenv("PMUBROKER_SOCKET");
    if (access("/run/pmubroker", F_OK) == 0) {
        puts("pmuctl stat true, private broker: not run, since this machine has a broker");
        return;
    }
    race(run_ours, run_perf, 100, 1, ns);
    report("pmuctl stat true, private broker", "perf stat", ns, 0.35);
}

/* Context switches are what counting a task makes dearer. It times itself, to leave start-up out.
 */
static double workload_time(char *tool, char *pin)
{
    char script[256], result[] = "/tmp/pmubroker-speed-XXXXXX", line[256];
    FILE *file = fdopen(mkstemp(result), "r");
    double us = 0;

    snprintf(script, sizeof script, "exec perf bench --format simple sched pipe -l 10000 >%s",
             result);
    command_run((char *[]){tool, "stat", "-e", EVENTS, pin, "sh", "-c", script, NULL});
    while (file && fgets(line, sizeof line, file))
        us = strtod(line, NULL) * 1e6;
    if (!file || us <= 0)
        errx(2, "perf bench gave no time");
    fclose(file);
    unlink(result);
    return us * 1000;
}

void bench_slowdown(void)
{
    enum {
        ROUNDS = 31,
    };
    const struct broker_process broker = broker_process_start();
    double times[2][ROUNDS];
    cpu_set_t allowed, one;

    setenv("PMUBROKER_SOCKET", broker.socket, 1);
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int round = 0; round < ROUNDS; round++) {
        times[0][round] = workload_time(built("pmuctl"), "--pinned");
        times[1][round] = workload_time("perf", "--");
    }
    sched_setaffinity(0, sizeof allowed, &allowed);

    const double ns[] = {quantile(times[0], ROUNDS, 0.5), quantile(times[1], ROUNDS, 0.5)};
    /* The noise is how far perf's own upper quartile is from its median. */
    const double noise = quantile(times[1], ROUNDS, 0.75) / ns[1];
    report("20,000 switches under a pinned lease", "under perf stat", ns,
           (double)(int)(100 * noise + 1) / 100);
    broker_process_stop(&broker);
    unsetenv("PMUBROKER_SOCKET");
}
