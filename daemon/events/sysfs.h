/* SPDX-License-Identifier: MIT */
/* Reads a PMU's directory in sysfs. */
#pragma once

#include "daemon/events/source.h"

/* Reads a small file without its final newline. Returns -EFBIG if the file does not fit. */
int sysfs_read(int dir, const char *path, char *text, size_t size);

/*
 * Opens bus/event_source/devices, which the functions below take as `devices`. Returns the
 * descriptor or a negative errno.
 */
int sysfs_open_devices(const char *sysfs);

int sysfs_read_type(int devices, const char *name, uint32_t *type, enum source_kind *kind);
int sysfs_read_cpus(int devices, const char *name, enum source_kind kind, struct cpuset *cpus);

/* Reads the multiplexing interval and, for a core PMU, the state of SMT and of KVM's PMU. */
void sysfs_read_settings(const char *sysfs, int devices, struct source *source);

int sysfs_read_names(int devices, struct source *source);
