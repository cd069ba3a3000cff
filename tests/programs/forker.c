/* SPDX-License-Identifier: MIT */
/*
 * forker FORKS QUIET_MS: four lanes each fork FORKS children, and every child writes the hot slots.
 * Then it writes them itself, without forking, for QUIET_MS of CPU time. Prints the hits on each
 * hot slot, and exits with 1 if any fork failed.
 */
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/workload.h"

enum {
    LANES = 4,
    HITS = 5
};

static void hot_slots_hit(void)
{
    for (unsigned long slot = 0; slot < 16; slot++)
        if (SLOT_IS_HOT(slot))
            slot_hit(slot, HITS);
}

static pid_t fork_or_exit(void)
{
    pid_t pid = fork();

    if (pid < 0) {
        perror("forker: fork");
        _exit(1);
    }
    return pid;
}

static bool children_succeed(void)
{
    bool ok = true;
    int status;

    while (wait(&status) > 0)
        ok = ok && status == 0;
    return ok;
}

static int lane_run(unsigned long forks)
{
    while (forks--) {
        if (fork_or_exit() == 0) {
            hot_slots_hit();
            _exit(0);
        }
        if (!children_succeed())
            return 1;
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;

    unsigned long forks = strtoul(argv[1], NULL, 0);
    unsigned long hits = forks * LANES * HITS;

    slots_map();
    for (int lane = 0; lane < LANES; lane++)
        if (fork_or_exit() == 0)
            _exit(lane_run(forks));
    if (!children_succeed())
        return 1;

    unsigned long end = clock_ms(CLOCK_PROCESS_CPUTIME_ID) + strtoul(argv[2], NULL, 0);

    for (; clock_ms(CLOCK_PROCESS_CPUTIME_ID) < end; hits += HITS)
        hot_slots_hit();
    printf("%lu\n", hits);
    return 0;
}
