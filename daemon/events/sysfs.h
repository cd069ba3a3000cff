/* SPDX-License-Identifier: MIT */
/* Reads a PMU's directory in sysfs. */
#pragma once

#include <dirent.h>

#include "daemon/events/source.h"

/* Reads a small file without its final newline. -EFBIG if it does not fit. */
int sysfs_read(int dir, const char *path, char *text, size_t size);

DIR *sysfs_open_directory(int parent, const char *path);

/* Opens the directory that lists the PMUs; a descriptor or a negative errno. */
int sysfs_open_devices(const char *sysfs);

int sysfs_read_type(int devices, const char *name, uint32_t *type, enum source_kind *kind);
int sysfs_read_cpus(int devices, const char *name, enum source_kind kind, struct cpuset *cpus);

/* Reads the PMU's rotation, and what a core PMU takes from the rest of `sysfs`. */
void sysfs_read_settings(const char *sysfs, int devices, struct source *source);

int sysfs_read_names(int devices, struct source *source);
