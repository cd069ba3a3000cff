/* SPDX-License-Identifier: MIT */
/* The signals that end a run: SIGINT, SIGTERM, SIGHUP and SIGQUIT. */
#pragma once

#include <poll.h>
#include <pthread.h>
#include <sys/types.h>

#include "proto/deadline.h"

/*
 * Catches these signals, and forwards to `command` (unless 0) any that the terminal has not sent it
 * already. Call it after the fork, so that the command inherits pmuctl's original dispositions.
 */
void signals_catch(pid_t command);

/* Stops forwarding signals. Call it before reaping the command, whose pid may then be reused. */
void signals_forget_command(void);

/* Returns the last signal caught, or 0. */
int signals_caught(void);

/*
 * Sleeps until `fd` (unless negative) is readable, the deadline passes, a child exits or a signal
 * is caught. Returns at once after a signal or an exit since the last call, and may return early.
 */
void signals_sleep(int fd, uint64_t deadline_ns);

/* Like signals_sleep(), for several descriptors. */
void signals_poll(struct pollfd *fds, size_t n, uint64_t deadline_ns);

/* Like pthread_create(), but the new thread blocks every signal. */
int signals_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);
