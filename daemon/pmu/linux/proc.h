/* SPDX-License-Identifier: MIT */
/* Reads /proc. A `dir` is an open /proc/PID, which never refers to a later user of the pid. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

enum {
    PID_LEVELS_MAX = 33,
};

struct proc_stat {
    char command[64];
    pid_t parent;
    char state;
    bool exiting;
    uint64_t born; /* nanoseconds since boot, rounded up */
};

struct proc_status {
    pid_t process;
    uid_t uids[3]; /* real, effective, saved */
    gid_t gids[3];
    bool dumpable;
    uint64_t capabilities;      /* the permitted set */
    pid_t pids[PID_LEVELS_MAX]; /* the task's id in each namespace, from the broker's inwards */
    pid_t process_ids[PID_LEVELS_MAX];
    size_t n_levels;
};

/* A growing array of pids. A zeroed list is empty. */
struct pid_list {
    pid_t *pids;
    size_t n;
};

int pid_list_add(struct pid_list *list, pid_t pid);
void pid_list_sort(struct pid_list *list);
bool pid_list_covers(const struct pid_list *sorted, const struct pid_list *other);
void pid_list_clear(struct pid_list *list);

/* These return -ESRCH if the task has gone. */
int proc_open(pid_t pid);
int proc_open_thread(int dir, pid_t thread);
int proc_read_stat(int dir, struct proc_stat *stat);
int proc_read_status(int dir, struct proc_status *status);

/* Gets a number that identifies the task's user namespace; 0 is the broker's own. */
int proc_user_namespace(int dir, uint64_t *user_ns);

/* Reads the start of a file under `dir` as a string. */
int proc_read_text(int dir, const char *name, char *text, size_t size);
int proc_fopen(int dir, const char *name, FILE **file);

/* Returns the number that a file under `dir` starts with, or `fallback` if it cannot be read. */
long long proc_read_number(int dir, const char *name, long long fallback);

/* This is much quicker than a list. A process's only thread has the id of the process. */
bool proc_has_one_thread(int dir);

/* These add to `list`. A kernel without CONFIG_PROC_CHILDREN shows no children. */
int proc_list_threads(int dir, struct pid_list *list);
int proc_list_children(int dir, pid_t thread, struct pid_list *list);

int pidfd_of(pid_t pid);

/* Returns -EBADF for another kind of file, and -ESRCH if the process is reaped or not visible. */
pid_t pidfd_pid(int pidfd);
bool pidfd_has_exited(int pidfd);
