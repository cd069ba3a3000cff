/* SPDX-License-Identifier: MIT */
/*
 * The two programs that tests/bench/problems needs.
 *
 *   troubled beat PERIODS       the guest: 47 ms periods, half in user mode and half in the kernel
 *   troubled fork perf|broker   takes 4 watchpoints, forks, closes them, and prints how many it can
 *                               take again while the fork lives
 */
#include <err.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <pmuclient.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/workload.h"

enum {
    PERIOD_MS = 47,
    INSTRUCTIONS_PER_MS = 125000, /* at shift 3 */
    REGISTERS = 4,
};

static struct pmuc_conn *conn; /* NULL for the bare kernel */
static struct pmuc_lease *leases[REGISTERS];
static int fds[REGISTERS];

static void beat_run(unsigned long periods)
{
    static char buffer[2048];
    const unsigned long start = clock_ms(CLOCK_THREAD_CPUTIME_ID);

    for (unsigned long period = 1; period <= periods; period++) {
        loop_run(PERIOD_MS * INSTRUCTIONS_PER_MS / 2);
        while (clock_ms(CLOCK_THREAD_CPUTIME_ID) < start + period * PERIOD_MS)
            if (syscall(SYS_getrandom, buffer, sizeof buffer, 1 << 2 /* GRND_INSECURE */) < 0)
                err(1, "getrandom");
    }
}

static bool watchpoint_open(unsigned slot)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .size = sizeof attr,
                                   .bp_type = HW_BREAKPOINT_W,
                                   .bp_addr = SLOT_ADDRESS(slot),
                                   .bp_len = HW_BREAKPOINT_LEN_4,
                                   .exclude_kernel = 1};

    fds[slot] = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (fds[slot] < 0 && errno != ENOSPC)
        err(1, "perf_event_open");
    return fds[slot] >= 0;
}

static bool watchpoint_reserve(unsigned slot)
{
    char event[64];

    snprintf(event, sizeof event, "mem:%#lx/4:w:u", SLOT_ADDRESS(slot));

    const int result =
        pmuc_reserve(conn, &PMUC_REQUEST(.events = event, .mode = PMUC_PINNED), &leases[slot]);

    if (result < 0 && result != -EBUSY)
        errx(1, "%s", pmuc_last_error());
    return result == 0;
}

static unsigned watchpoints_take(void)
{
    unsigned taken = 0;

    while (taken < REGISTERS && (conn ? watchpoint_reserve(taken) : watchpoint_open(taken)))
        taken++;
    return taken;
}

static void fork_run(void)
{
    int gate[2];
    char byte;

    if (watchpoints_take() != REGISTERS)
        errx(1, "this needs %d free debug registers", REGISTERS);
    if (pipe(gate) < 0)
        err(1, "pipe");

    const pid_t child = fork();

    if (child < 0)
        err(1, "fork");
    if (child == 0) {
        close(gate[1]);
        _exit(read(gate[0], &byte, 1) != 0);
    }
    for (unsigned slot = 0; slot < REGISTERS; slot++) {
        if (conn)
            pmuc_release(leases[slot]);
        else
            close(fds[slot]);
    }
    printf("%u of %d\n", watchpoints_take(), REGISTERS);
    close(gate[1]);
    waitpid(child, NULL, 0);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "beat") == 0) {
        beat_run(strtoul(argv[2], NULL, 10));
    } else if (argc == 3 && strcmp(argv[1], "fork") == 0) {
        if (strcmp(argv[2], "broker") == 0 && pmuc_connect(NULL, &conn) < 0)
            errx(1, "%s", pmuc_last_error());
        fork_run();
    } else {
        errx(2, "usage: troubled beat PERIODS | fork perf|broker");
    }
    return 0;
}
