/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/rotation_files.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

/* Returns 0 for a file that is empty or unreadable. */
static uint32_t milliseconds_read(int fd)
{
    char text[16] = "";

    return pread(fd, text, sizeof text - 1, 0) > 0 ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

static int milliseconds_write(int fd, uint32_t milliseconds)
{
    char text[16];
    const int length = snprintf(text, sizeof text, "%" PRIu32 "\n", milliseconds);

    return pwrite(fd, text, (size_t)length, 0) < 0 ? -errno : 0;
}

void rotation_files_add(struct rotation_files *files, const char *pmu_name)
{
    char path[PATH_MAX];

    if (!ARRAY_GROW(files->list, files->n)) {
        files->error = -ENOMEM;
        return;
    }
    struct rotation_file *file = &files->list[files->n++];

    snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/perf_event_mux_interval_ms",
             pmu_name);
    *file = (struct rotation_file){.setting_fd = open(path, O_RDWR | O_CLOEXEC), .saved_fd = -1};
    if (file->setting_fd < 0) {
        files->error = -errno;
        file->setting_fd = open(path, O_RDONLY | O_CLOEXEC);
    }
    snprintf(file->name, sizeof file->name, "%s", pmu_name);
}

static int rotation_files_open_saved(struct rotation_files *files)
{
    if (mkdir(ROTATION_DIRECTORY, 0700) < 0 && errno != EEXIST)
        return -errno;
    files->lock_fd = open(ROTATION_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (files->lock_fd < 0)
        return -errno;
    if (flock(files->lock_fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    for (struct rotation_file *file = files->list; file < files->list + files->n; file++) {
        file->saved_fd =
            openat(files->lock_fd, file->name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (file->saved_fd < 0)
            return -errno;
    }
    return 0;
}

int rotation_files_claim(struct rotation_files *files)
{
    if (files->n && !files->error)
        files->error = rotation_files_open_saved(files);
    files->error = rotation_files_restore(files);
    if (files->error)
        close_fd(&files->lock_fd);
    return files->error;
}

/* A file that reads 0 is left alone, because the kernel would refuse to have the 0 restored. */
int rotation_files_shorten(const struct rotation_files *files)
{
    int error = files->error;

    for (size_t f = 0; !error && f < files->n; f++) {
        const struct rotation_file *file = &files->list[f];
        const uint32_t old = milliseconds_read(file->setting_fd);

        if (old <= 1)
            continue;
        error = milliseconds_write(file->saved_fd, old);
        if (!error)
            error = milliseconds_write(file->setting_fd, 1);
    }
    return error;
}

int rotation_files_restore(const struct rotation_files *files)
{
    int error = files->error;

    for (size_t f = 0; !error && f < files->n; f++) {
        const struct rotation_file *file = &files->list[f];
        const uint32_t old = milliseconds_read(file->saved_fd);

        if (!old)
            continue;
        if (milliseconds_read(file->setting_fd) == 1)
            error = milliseconds_write(file->setting_fd, old);
        if (!error && ftruncate(file->saved_fd, 0) < 0)
            error = -errno;
    }
    return error;
}

/* Before Linux 6.2 all core PMUs share one timer, and all but one of their files read 0. */
uint32_t rotation_files_read(const struct rotation_files *files, const char *pmu_name)
{
    uint32_t shared = 0;

    for (size_t f = 0; f < files->n; f++) {
        const uint32_t milliseconds = milliseconds_read(files->list[f].setting_fd);

        if (milliseconds && strcmp(files->list[f].name, pmu_name) == 0)
            return milliseconds;
        shared = milliseconds ? milliseconds : shared;
    }
    return shared;
}

void rotation_files_clear(struct rotation_files *files)
{
    for (size_t f = 0; f < files->n; f++) {
        close_fd(&files->list[f].setting_fd);
        close_fd(&files->list[f].saved_fd);
    }
    close_fd(&files->lock_fd);
    free(files->list);
    *files = ROTATION_FILES_NONE;
}
