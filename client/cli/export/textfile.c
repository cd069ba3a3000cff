/* SPDX-License-Identifier: MIT */
#include "client/cli/export/textfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"

/* `draft` is a template for mkostemp(). */
static int textfile_write(char *temp_path, const char *path, const char *text)
{
    const mode_t mask = umask(0);

    umask(mask);

    const int fd = mkostemp(temp_path, O_CLOEXEC);
    if (fd < 0)
        return -errno;

    int error = fchmod(fd, 0666 & ~mask) < 0 || dprintf(fd, "%s", text) < 0 ? -errno : 0;
    if (close(fd) < 0 && !error)
        error = -errno;
    if (!error && rename(temp_path, path) < 0)
        error = -errno;
    if (error)
        unlink(temp_path);
    return error;
}

int textfile_replace(const char *path, const char *text)
{
    struct stat old;
    char *temp_path;

    /* The rename would replace /dev/stdout itself. */
    if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode))
        return fail_with(
            -EINVAL, "%s is not a regular file; give --textfile one, or print with --once", path);
    /* The collector reads only *.prom, so it passes over the draft. */
    temp_path = exit_if_null(asprintf(&temp_path, "%s.XXXXXX", path) < 0 ? NULL : temp_path);

    const int error = textfile_write(temp_path, path, text);
    free(temp_path);
    if (error)
        print_error("cannot write %s: %s; its directory must be writable, and have room", path,
                    strerror(-error));
    return error;
}
