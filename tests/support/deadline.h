/* SPDX-License-Identifier: MIT */
/*
 * Ends a test that hangs. Criterion 2.4's own time limit cannot serve: when tests run side by side,
 * its runner loses a long limit if a shorter one is set meanwhile, and LeakSanitizer then fails the
 * run, depending on timing. `make lint` refuses any use of it.
 */
#pragma once

#include <signal.h>
#include <unistd.h>

enum {
    DEADLINE_SECONDS = 180
};

static inline void deadline_expire(int number)
{
    static const char why[] = "the test ran past its deadline\n";

    (void)!write(STDERR_FILENO, why, sizeof(why) - 1);
    raise(number);
}

/* Call it in the test's own process. Children do not inherit the alarm. */
static inline void deadline_start(void)
{
    const struct sigaction once = {.sa_handler = deadline_expire, .sa_flags = SA_RESETHAND};

    sigaction(SIGALRM, &once, NULL);
    alarm(DEADLINE_SECONDS);
}
