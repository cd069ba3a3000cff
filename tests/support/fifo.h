/* SPDX-License-Identifier: MIT */
/* A FIFO at which a command waits, with `cat NAME`, until the test lets it go on. */
#ifndef TESTS_SUPPORT_FIFO_H
#define TESTS_SUPPORT_FIFO_H

#include "tests/support/process.h"

void fifo_make(const char *name);

/* Returns once a command is waiting there. Closing the descriptor lets it go on. */
int fifo_await(const char *name);

/* A command that blocks on a FIFO until the test finishes it. */
struct blocked_command {
    struct process process;
    int fifo;
};

/* Runs `wrapper -- cat FIFO`, and returns once cat is running. */
struct blocked_command blocked_command_start(const char *wrapper);

/* Lets cat exit, and asserts that the wrapper exits with `status`. */
struct outcome blocked_command_finish(struct blocked_command blocked, int status);

/* Starts a plain perf that pins counters on every CPU. With COUNTERS, `instructions` gets none. */
struct blocked_command outsider_start(unsigned counters);

#endif
