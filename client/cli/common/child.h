/* SPDX-License-Identifier: MIT */
/*
 * The command that pmuctl runs. It is forked first and held back, so that a lease can name it
 * before its exec, and so that a refused command never starts.
 */
#pragma once

#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

/* All zero is no command. */
struct child {
    const char *name;
    pid_t pid;
    bool held;
    int go_fd;           /* while held: a byte lets it exec, and end of file makes it exit */
    int failure_fd;      /* while held: brings errno if the exec fails */
    struct rusage usage; /* after child_await() */
};

int child_fork(struct child *child, char **argv);

/* Lets it exec. On failure it exits by itself, with 126 or 127. */
int child_release(struct child *child);

/* Never blocks, and does not reap. */
bool child_has_exited(const struct child *child);

/*
 * Waits for it, passing signals on meanwhile, and returns its status as a shell would; 0 if there
 * is no command. One still held exits without running. Call signals_catch() first.
 */
int child_await(struct child *child);
