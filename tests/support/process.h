/* SPDX-License-Identifier: MIT */
/* Running commands and functions in other processes, all of which die with the test. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <sys/types.h>

struct process {
    pid_t pid;
    const char *command;
    const char *out_path, *err_path;
};

struct outcome {
    int status; /* as a shell gives it: 128+N for signal N */
    const char *command;
    const char *out, *err;
};

/* fork(), with a child that is killed when the test ends. The child leaves by _exit(). */
pid_t process_fork(void);

/* Waits for a child, and gives its status as a shell would. */
int process_reap(pid_t pid);

/* Returns once the process is blocked and off its CPU. */
void process_await_sleep(pid_t pid);

/* Sends SIGSTOP, and returns once the process has stopped. It need not be a child. */
void process_suspend(pid_t pid);

/* Sends a signal, and returns once all the process's threads have exited. It is not reaped. */
void process_signal_and_await_exit(pid_t pid, int number);

/* Fills `children` with up to `most` of a process's children, and returns how many. */
size_t process_children(pid_t parent, pid_t *children, size_t most);

/* Returns what follows `key` in /proc/PID/status. */
const char *process_status(pid_t pid, const char *key);

/* Returns the process's anonymous resident memory. */
long process_memory_kb(pid_t pid);

/* Sends SIGKILL, then calls process_reap(). */
void process_kill(pid_t pid);

/* Starts one simple command, in shell syntax, with no input and its output captured. */
struct process process_start(const char *command);
struct outcome process_finish(struct process process);

/* Starts and finishes a command, and asserts that it exits with `status`. */
struct outcome process_run(int status, const char *command);

/* Calls `function` in a child, after user_become(). It returns 0 or a negative errno. */
int process_call_as(uid_t uid, int (*function)(void));

#endif
