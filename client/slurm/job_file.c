/* SPDX-License-Identifier: MIT */
#include "client/slurm/job_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIRECTORY "/run/pmubroker-slurm"

struct job_path {
    char text[sizeof DIRECTORY + 16];
};

static struct job_path job_path_of(uint32_t job)
{
    struct job_path path;

    snprintf(path.text, sizeof path.text, DIRECTORY "/%u", job);
    return path;
}

int job_file_open(struct job_file *file, uint32_t job, struct reason *reason)
{
    const struct job_path path = job_path_of(job);

    mkdir(DIRECTORY, 0700);
    *file = (struct job_file){.fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600)};
    if (file->fd < 0)
        return reason_set(reason, -EIO, "cannot open %s: %s", path.text, strerror(errno));
    if (TEMP_FAILURE_RETRY(flock(file->fd, LOCK_EX)) < 0 ||
        read(file->fd, &file->facts, sizeof file->facts) < 0) {
        reason_set(reason, -EIO, "cannot read %s: %s", path.text, strerror(errno));
        close(file->fd);
        return -EIO;
    }
    return 0;
}

void job_file_close(struct job_file *file)
{
    /* Part of the facts would be worse than none. */
    if (pwrite(file->fd, &file->facts, sizeof file->facts, 0) != (ssize_t)sizeof file->facts)
        (void)!ftruncate(file->fd, 0);
    close(file->fd);
}

void job_file_remove(uint32_t job)
{
    const struct job_path path = job_path_of(job);

    unlink(path.text);
}
