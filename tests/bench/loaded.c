/* SPDX-License-Identifier: MIT */
/*
 * loaded MS BROKER_PID: does that much work on each CPU, and prints in microseconds the time that
 * passed, the CPU time of the work, and what its parent and the broker used meanwhile.
 *
 * The work is to watch the clock for MS, not counting any jump, which is an interruption. A count
 * of instructions would not do: a shared core's speed varies by more than the cost of sampling.
 */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    JUMP_NS = 1000
};

static long clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long clock_us(clockid_t clock)
{
    return clock_ns(clock) / 1000;
}

static void work_for(long ns)
{
    for (long last = clock_ns(CLOCK_MONOTONIC); ns > 0;) {
        const long now = clock_ns(CLOCK_MONOTONIC);

        if (now - last < JUMP_NS)
            ns -= now - last;
        last = now;
    }
}

static long process_us(pid_t pid)
{
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) != 0) {
        fprintf(stderr, "loaded: there is no process %d\n", pid);
        exit(2);
    }
    return clock_us(clock);
}

static void worker_start(int cpu, long ms)
{
    const pid_t pid = fork();
    cpu_set_t one;

    if (pid < 0)
        exit(2);
    if (pid > 0)
        return;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        _exit(2);
    work_for(ms * 1000000);
    _exit(0);
}

int main(int argc, char **argv)
{
    struct rusage work;
    cpu_set_t cpus;

    if (argc != 3 || sched_getaffinity(0, sizeof cpus, &cpus) < 0) {
        fputs("usage: loaded MS BROKER_PID\n", stderr);
        return 2;
    }

    const pid_t broker = (pid_t)strtol(argv[2], NULL, 10);
    const long start[] = {clock_us(CLOCK_MONOTONIC), process_us(getppid()), process_us(broker)};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            worker_start(cpu, strtol(argv[1], NULL, 10));
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 2;
    getrusage(RUSAGE_CHILDREN, &work);
    printf("%ld %ld %ld %ld\n", clock_us(CLOCK_MONOTONIC) - start[0],
           (work.ru_utime.tv_sec + work.ru_stime.tv_sec) * 1000000 + work.ru_utime.tv_usec +
               work.ru_stime.tv_usec,
           process_us(getppid()) - start[1], process_us(broker) - start[2]);
    return 0;
}
