/* SPDX-License-Identifier: MIT */
/*
 * `pmuctl names` gives containers' cgroups their labels. watcher.c sees each cgroup as it is made,
 * runtimes.c finds its container in the runtime's files, and labeller.c tells the broker.
 */
#pragma once

int names_main(const char *socket, int argc, char **argv);
