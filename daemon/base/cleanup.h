/* SPDX-License-Identifier: MIT */
/* Helpers that own memory, descriptors and directories, and release them at the end of a scope. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define AUTO(release) __attribute__((cleanup(release)))
#define UNUSED __attribute__((unused))

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__(*(array))))

/* Moves a pointer or a descriptor out of its variable, to a new owner. */
#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken = (pointer);                                                     \
        (pointer) = NULL;                                                                          \
        taken;                                                                                     \
    })

static inline int take_fd(int *fd)
{
    const int taken = *fd;

    *fd = -1;
    return taken;
}

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(take_fd(fd));
}

/* `variable` is the address of any pointer from malloc. */
static inline void free_memory(void *variable)
{
    free(*(void **)variable);
}

static inline void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

/* Like opendir(), but `path` is relative to `parent`. */
static inline DIR *open_dir(int parent, const char *path)
{
    AUTO(close_fd) int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);

    if (dir)
        take_fd(&fd);
    return dir;
}

static inline void close_dir(DIR **dir)
{
    if (*dir)
        closedir(*dir);
}
