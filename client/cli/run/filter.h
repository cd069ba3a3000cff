/* SPDX-License-Identifier: MIT */
/*
 * The seccomp filter that sends a command's perf_event_open calls to the supervisor.
 *
 * A filter sees only a call's arguments. Proxied events therefore get descriptors from a fixed
 * range of numbers, and the filter also traps the calls on that range. The range lies as high as
 * the hard limit allows, where the command's own files seldom reach.
 */
#pragma once

struct fd_range {
    int first, end; /* equal if nothing is proxied */
};

struct fd_range fd_range_choose(void);

/* Installs the filter in this process. Returns the listener, or a negative errno after a message.
 */
int filter_install(struct fd_range range);
