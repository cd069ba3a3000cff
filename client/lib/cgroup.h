/* SPDX-License-Identifier: MIT */
/* A cgroup's directory, which names it to a broker in another mount or cgroup namespace. */
#pragma once

/* Opens what a request's `cgroup` names. Gives the descriptor, or a negative errno. */
int cgroup_open(const char *name);
