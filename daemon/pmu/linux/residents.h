/* SPDX-License-Identifier: MIT */
/* The tasks in a cgroup and below it. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Stores as many as a bounded search finds, and returns their number. */
size_t cgroup_list_threads(int directory, pid_t *tasks, size_t most);
