/* SPDX-License-Identifier: MIT */
/*
 * Sends labels to the broker from a thread, so that a broker that pauses cannot make the watcher
 * miss a brief container. Each new connection gets the labels of all the cgroups that still exist.
 */
#pragma once

#include <stdint.h>

/* The thread is never stopped, since a call to a hung broker cannot be cancelled. */
int labeller_start(const char *socket);

/* Copies the labels. Call it once for a cgroup. */
void labeller_set(uint64_t id, const char *labels);

/* Notes that the cgroup has been removed. Its labels are still sent if they have not been yet. */
void labeller_forget(uint64_t id);
