/* SPDX-License-Identifier: MIT */
/* Drives tests/programs/puppet, a target that works only when told to. */
#ifndef TESTS_SUPPORT_PUPPET_H
#define TESTS_SUPPORT_PUPPET_H

#include <sys/types.h>

struct puppet {
    pid_t pid;
    int fd;
};

/* Returns once the puppet is waiting for orders. */
struct puppet puppet_start(void);
struct puppet puppet_start_under(const char *wrapper);

/* Gives an order, waits until it has been carried out, and returns the answer. */
long puppet_do(struct puppet puppet, const char *order);

/* Gives an order without waiting. No further order may follow. */
void puppet_tell(struct puppet puppet, const char *order);

/* Tells the puppet to exit, and reaps it. */
void puppet_finish(struct puppet puppet);

/* Makes "./setuid-loop", at whose exec the kernel drops perf events even for root; or skips. */
void setuid_loop_make(void);

#endif
