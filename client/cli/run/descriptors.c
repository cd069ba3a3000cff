/* SPDX-License-Identifier: MIT */
#include "client/cli/run/descriptors.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

void stdio_silence(int last)
{
    const int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int fd = STDIN_FILENO; fd <= last; fd++)
        dup2(null, fd);
    close(null);
}

void descriptors_drop(const int *kept, size_t n)
{
    for (unsigned first = STDERR_FILENO + 1, next; first; first = next + 1) {
        next = UINT_MAX;
        for (size_t k = 0; k < n; k++)
            next = (unsigned)kept[k] >= first ? MIN(next, (unsigned)kept[k]) : next;
        if (first < next)
            syscall(SYS_close_range, first, next - 1, 0);
    }
    stdio_silence(STDOUT_FILENO);
}
