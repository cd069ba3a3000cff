/* SPDX-License-Identifier: MIT */
/* Small reads from /proc and /sys. */
#pragma once

#include <sys/types.h>

#include "client/cli/common/alloc.h"

/* Fills and returns `buffer` with the start of the file at the formatted path, or "" on failure. */
#define file_read(buffer, size, ...) file_read_owned(buffer, size, xasprintf(__VA_ARGS__))
char *file_read_owned(char *buffer, size_t size, char *path);

/*
 * Returns the number after `key` in /proc/PID/status, or -1. Start `key` with a newline: the kernel
 * escapes newlines in the command's name, so a name cannot pass for a key.
 */
long proc_status_number(pid_t pid, const char *key);

/* Fills and returns `name` with a thread's name, or with "" if the thread has gone. */
char *proc_read_name(pid_t tid, char *name, size_t size);

/* These append to an array on the heap the id of every process, or of each thread of one. */
void proc_add_processes(pid_t **ids, size_t *n);
void proc_add_threads(pid_t pid, pid_t **ids, size_t *n);

/* Returns the first cgroup2 mount point, which the caller frees, or NULL. */
char *cgroup2_find_mount(void);
