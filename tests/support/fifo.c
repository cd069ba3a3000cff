/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

void fifo_make(const char *name)
{
    cr_assert_eq(mkfifo(name, 0644), 0, "mkfifo %s: %s", name, strerror(errno));
}

int fifo_await(const char *name)
{
    int fd;

    WAIT_UNTIL((fd = open(name, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) >= 0, "nothing came to %s",
               name);
    return fd;
}

struct blocked_command blocked_command_start(const char *wrapper)
{
    static unsigned serial;
    const char *fifo = text("gate.%u", ++serial);
    struct blocked_command blocked;

    fifo_make(fifo);
    blocked.process = process_start(text("%s -- cat %s", wrapper, fifo));
    blocked.fifo = fifo_await(fifo);
    return blocked;
}

struct outcome blocked_command_finish(struct blocked_command blocked, int status)
{
    close(blocked.fifo);

    struct outcome outcome = process_finish(blocked.process);

    cr_assert_eq(outcome.status, status, "`%s` exited with %d, not %d:\n%s", outcome.command,
                 outcome.status, status, outcome.err);
    return outcome;
}

struct blocked_command outsider_start(unsigned counters)
{
    const char *command = "perf stat -a";

    for (unsigned i = 0; i < counters; i++)
        command = text("%s -e %sD", command, distinct_events(50 + i, 1));
    if (counters == COUNTERS && machine_has_instruction_counter())
        command = text("%s -e instructions:D", command);
    return blocked_command_start(command);
}
