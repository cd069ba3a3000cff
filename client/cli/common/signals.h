/* SPDX-License-Identifier: MIT */
/* The signals that end a run: SIGINT, SIGTERM, SIGHUP and SIGQUIT. */
#pragma once

#include <sys/types.h>

#include "proto/deadline.h"

/*
 * Catches them from now on, passing on to `command` (if not 0) those that the terminal did not
 * send it already. Call it after the fork, so that the command inherits the caller's settings.
 */
void signals_catch(pid_t command);

/* Stops passing them on. Call it before the command is reaped, and its pid is free for reuse. */
void signals_forget_command(void);

/* The last one caught, or 0. */
int signals_caught(void);

/*
 * Sleeps until `fd` (unless negative) is readable, the deadline passes, a child exits or a signal
 * is caught. A signal or an exit since the last call ends it at once.
 */
void signals_sleep(int fd, uint64_t deadline_ns);
