/* SPDX-License-Identifier: MIT */
/*
 * nested [MS [PID]]: calls getppid() three times, and then works for MS milliseconds of CPU time
 * (default 40; 0 is for ever) in compare(), below qsort() and several levels of descend(). With
 * PID, it sleeps until that process has used so much. It is built without frame pointers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

static int compare(const void *a, const void *b)
{
    for (int i = 0; i < 500; i++)
        sink += 1;
    return *(const int *)a - *(const int *)b;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is what is measured */
__attribute__((noinline)) static void descend(int depth)
{
    int items[32];

    for (int i = 0; i < 32; i++)
        items[i] = (i * 7 + depth) % 32;
    if (depth > 0)
        descend(depth - 1);
    else
        qsort(items, 32, sizeof *items, compare);
    sink += (unsigned long)items[depth];
}

static long clock_read_ms(clockid_t clock)
{
    struct timespec now;

    if (clock_gettime(clock, &now) < 0)
        exit(1);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv)
{
    const long ms = argc > 1 ? strtol(argv[1], NULL, 10) : 40;
    clockid_t clock = CLOCK_PROCESS_CPUTIME_ID;

    if (argc > 2 && clock_getcpuclockid((pid_t)strtol(argv[2], NULL, 10), &clock) != 0)
        return 1;
    for (int i = 0; i < 3; i++)
        getppid();
    puts("running");
    fflush(stdout);
    for (const long end = clock_read_ms(clock) + ms; !ms || clock_read_ms(clock) < end;)
        if (argc > 2)
            usleep(2000);
        else
            descend(8);
    return 0;
}
