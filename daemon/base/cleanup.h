/* SPDX-License-Identifier: MIT */
/* Helpers that release a local variable when it goes out of scope. */
#pragma once

#include <dirent.h>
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

static inline void close_dir(DIR **dir)
{
    if (*dir)
        closedir(*dir);
}
