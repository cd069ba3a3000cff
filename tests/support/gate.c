/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

void gate_make(const char *name)
{
    cr_assert_eq(mkfifo(name, 0644), 0, "mkfifo %s: %s", name, strerror(errno));
}

int gate_await(const char *name)
{
    int fd;

    WAIT_UNTIL((fd = open(name, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) >= 0, "nothing came to %s",
               name);
    return fd;
}

struct lodger lodger_start(const char *wrapper)
{
    static unsigned serial;
    const char *gate = text("gate.%u", ++serial);
    struct lodger lodger;

    gate_make(gate);
    lodger.process = process_start(text("%s -- cat %s", wrapper, gate));
    lodger.gate = gate_await(gate);
    return lodger;
}

struct outcome lodger_finish(struct lodger lodger, int status)
{
    close(lodger.gate);

    struct outcome outcome = process_finish(lodger.process);

    cr_assert_eq(outcome.status, status, "`%s` exited with %d, not %d:\n%s", outcome.command,
                 outcome.status, status, outcome.err);
    return outcome;
}

struct lodger outsider_start(unsigned counters)
{
    const char *command = "perf stat -a";

    for (unsigned i = 0; i < counters; i++)
        command = text("%s -e %sD", command, fillers(50 + i, 1));
    if (counters == COUNTERS && machine_has_instruction_counter())
        command = text("%s -e instructions:D", command);
    return lodger_start(command);
}
