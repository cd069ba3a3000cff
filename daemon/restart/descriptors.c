/* SPDX-License-Identifier: MIT */
#include "daemon/restart/descriptors.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

int descriptors_add(struct descriptors *descriptors, int fd)
{
    while (descriptors->n <= (size_t)fd) {
        if (!ARRAY_GROW(descriptors->is_unclaimed, descriptors->n))
            return -ENOMEM;
        descriptors->is_unclaimed[descriptors->n++] = false;
    }
    descriptors->is_unclaimed[fd] = true;
    return 0;
}

int descriptors_add_open(struct descriptors *descriptors)
{
    AUTO(close_dir) DIR *dir = opendir("/proc/self/fd");

    if (!dir)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd > STDERR_FILENO && fd != dirfd(dir) && descriptors_add(descriptors, fd) < 0)
            return -ENOMEM;
    }
    return 0;
}

void descriptors_clear(struct descriptors *descriptors)
{
    free(TAKE(descriptors->is_unclaimed));
    descriptors->n = 0;
}

/* An ioctl cannot be the test, because one on a file that a client has passed could block. */
static bool fd_is_perf_event(int fd)
{
    static const char name[] = "anon_inode:[perf_event]";
    char path[32], link[sizeof name];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return readlink(path, link, sizeof link) == sizeof name - 1 &&
           memcmp(link, name, sizeof name - 1) == 0;
}

size_t descriptors_close_events(struct descriptors *descriptors, int **rest)
{
    size_t n = 0;

    *rest = NULL;
    for (int fd = (int)descriptors->n; fd-- > 0;) {
        if (!descriptors_claim(descriptors, fd))
            continue;

        const bool is_event = fd_is_perf_event(fd);
        /* A BPF map or a mapping can keep the event beyond its close. */
        if (is_event)
            ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
        if (!is_event && ARRAY_GROW(*rest, n))
            (*rest)[n++] = fd;
        else
            close(fd);
    }
    return n;
}
