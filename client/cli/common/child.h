/* SPDX-License-Identifier: MIT */
/*
 * The command that pmuctl runs. It is forked first and held back, so that a lease can name it
 * before its exec, and so that a refused command never starts.
 */
#pragma once

#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

/* `pid` is 0 if there is no command. */
struct child {
    const char *name;
    pid_t pid;
    bool held;
    int fd; /* while held: a byte lets the child exec, EOF ends it, and a failed exec sends errno */
    struct rusage usage; /* after child_await() */
};

int child_fork(struct child *child, char **argv);

/*
 * These are the two halves of child_fork(), for a child that has work to do before it waits.
 * child_split() returns 0 in the child and 1 in the parent. `fd` then connects the two.
 */
int child_split(struct child *child, char **argv);
_Noreturn void child_exec(const struct child *child, char **argv);

/* Lets the child exec. If the exec fails, the child exits with 126 or 127. */
int child_release(struct child *child);

/* Neither blocks nor reaps the child. */
bool child_has_exited(const struct child *child);

/*
 * Waits for the child, forwarding signals, and returns its status as a shell would, or 0 if there
 * is no command. A child that is still held exits without running. Call signals_catch() first.
 */
int child_await(struct child *child);
