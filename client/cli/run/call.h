/* SPDX-License-Identifier: MIT */
/* One trapped system call, and access to the thread that waits for its answer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "client/cli/run/attr.h"
#include "client/cli/run/filter.h"

/* A handler returns the call's result, a negative errno, or one of these. */
enum {
    CALL_CONTINUES = -4096, /* the kernel serves the call */
    CALL_WAITS = -4097,     /* the call is handled again later */
};

struct call {
    int listener;
    uint64_t id;
    pid_t tid;
    int number;
    uint64_t args[6];
    uint64_t received_at;
};

/* Makes the kernel switch straight to the supervisor and back, from Linux 6.6. */
void listener_prepare(int listener);

/* Returns false if the caller has been interrupted since the listener became readable. */
bool call_receive(struct call *call, int listener);
void call_answer(const struct call *call, long result);

/* What was found by the caller's tid is the caller's only if this holds afterwards. */
bool call_is_waiting(const struct call *call);
bool call_has_signal(const struct call *call);

/* These return 0, -EFAULT, or -EPERM if the caller's memory is closed to us. */
int call_read_memory(const struct call *call, uint64_t address, void *buffer, size_t size);
int call_write_memory(const struct call *call, uint64_t address, const void *buffer, size_t size);

/* Copies and screens an attr. Returns as call_read_memory() or attr_import() does. */
int call_read_attr(const struct call *call, uint64_t address, struct attr *attr, const char **why);

/* Returns the inode of the caller's descriptor if it is of that S_IF* type (0 is any), or else 0.
 */
ino_t call_find_inode(const struct call *call, int fd, mode_t type);

/* Returns the id of the v2 cgroup that the caller's descriptor is for, or else 0. */
ino_t call_find_cgroup(const struct call *call, int fd);

/* Gives the caller a copy of `fd` at a free number of `range`, and returns the number. */
int call_add_fd(const struct call *call, int fd, struct fd_range range, bool close_on_exec);

/* Drops the caller's reference to a file now, and leaves /dev/null for its close to remove. */
void call_drop_fd(const struct call *call, int number);

/* Returns the caller's process, or 0 if the caller has gone or would have fewer rights than we do.
 */
pid_t call_find_process(const struct call *call);

/* Returns our number for a task that the caller has named, or 0 if there is none. */
pid_t call_find_task(const struct call *call, pid_t named);
