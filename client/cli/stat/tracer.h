/* SPDX-License-Identifier: MIT */
/*
 * Keeps each new task of the targets from running until it has events of its own.
 *
 * The kernel cannot read an inherited event's count for one living thread, and a thread runs before
 * its fork record can be read. Only ptrace stops it in time. The tracer is a process in a session
 * of its own, so the targets' signals are passed on even while pmuctl is stopped or blocked. If
 * pmuctl does not answer, the tracer exits, and the kernel lets every task go on.
 *
 * A child process is let go once it has its events, so it can run setuid programs and be debugged.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct tracer {
    pid_t pid; /* 0 unless the tracer is running */
    int fd;
};

struct tracer_report {
    enum {
        TRACER_READY,
        TRACER_NEW_THREAD,  /* answer with tracer_release(); a task may be reported again */
        TRACER_NEW_PROCESS, /* the same */
        TRACER_EXIT,        /* `name` is the thread's last */
    } kind;
    pid_t tid;
    char name[64];
};

/* Traces the threads `pids`, or all threads of those processes. Returns false if it may not. */
bool tracer_start(struct tracer *tracer, const pid_t *pids, size_t n_pids, bool are_processes);

/* Returns true with a report, or false at once. Sets `pid` to 0 if the tracer has exited. */
bool tracer_next(struct tracer *tracer, struct tracer_report *report);
void tracer_release(const struct tracer *tracer);

bool tracer_has(const struct tracer *tracer, pid_t tid);
void tracer_stop(struct tracer *tracer);
