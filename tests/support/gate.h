/* SPDX-License-Identifier: MIT */
/* A FIFO at which a command waits, with `cat NAME`, until the test lets it go on. */
#ifndef TESTS_SUPPORT_GATE_H
#define TESTS_SUPPORT_GATE_H

#include "tests/support/process.h"

void gate_make(const char *name);

/* Returns once a command is waiting there. Closing the descriptor lets it go on. */
int gate_await(const char *name);

/* A command that stays until told to leave. */
struct lodger {
    struct process process;
    int gate;
};

/* Runs `wrapper -- cat GATE`, and returns once cat is running. */
struct lodger lodger_start(const char *wrapper);

/* The wrapper must then exit with `status`. */
struct outcome lodger_finish(struct lodger lodger, int status);

/* A plain perf that pins so many counters on every CPU. COUNTERS leaves `instructions` none. */
struct lodger outsider_start(unsigned counters);

#endif
