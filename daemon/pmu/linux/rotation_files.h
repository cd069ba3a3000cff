/* SPDX-License-Identifier: MIT */
/*
 * Sets perf_event_mux_interval_ms of the core PMUs to 1, and puts the old values back.
 *
 * Each old value is written to a file in ROTATION_DIRECTORY before sysfs is changed, so any later
 * process can put it back. A lock on that directory gives the setting one owner at a time. All
 * files stay open, so the process can drop its privileges after rotation_files_claim().
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define ROTATION_DIRECTORY "/run/pmubroker-rotation"

struct rotation_file {
    char name[64]; /* the PMU's name */
    int setting_fd, saved_fd;
};

struct rotation_files {
    struct rotation_file *list;
    size_t n;
    int lock_fd;
    int error; /* why the setting cannot be changed, as a negative errno; else 0 */
};

#define ROTATION_FILES_NONE ((struct rotation_files){.lock_fd = -1})

/* Opens one PMU's setting. A failure is recorded in `files->error`. */
void rotation_files_add(struct rotation_files *files, const char *pmu_name);

/*
 * Becomes the owner of the added settings, and puts back what a crashed owner has left. Returns
 * `files->error`, which is -EBUSY if another process is the owner.
 */
int rotation_files_claim(struct rotation_files *files);

/* These return 0 or a negative errno. Restoring keeps a value that someone else has written. */
int rotation_files_shorten(const struct rotation_files *files);
int rotation_files_restore(const struct rotation_files *files);

/* Returns a PMU's interval in milliseconds, or 0 if it is unknown. This needs no ownership. */
uint32_t rotation_files_read(const struct rotation_files *files, const char *pmu_name);

/* Closes the files, and restores nothing. */
void rotation_files_clear(struct rotation_files *files);
