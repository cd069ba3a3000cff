/* SPDX-License-Identifier: MIT */
#include "client/cli/export/textfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/complain.h"

/* `draft` is a template for mkostemp(). */
static int draft_publish(char *draft, const char *path, const char *text)
{
    const mode_t mask = umask(0);

    umask(mask);

    const int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return -errno;

    int error = fchmod(fd, 0666 & ~mask) < 0 || dprintf(fd, "%s", text) < 0 ? -errno : 0;
    if (close(fd) < 0 && !error)
        error = -errno;
    if (!error && rename(draft, path) < 0)
        error = -errno;
    if (error)
        unlink(draft);
    return error;
}

int textfile_replace(const char *path, const char *text)
{
    struct stat old;
    char *draft;

    /* The rename would replace /dev/stdout itself. */
    if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode))
        return complain_and(
            -EINVAL, "%s is not a regular file; give --textfile one, or print with --once", path);
    /* The collector reads only *.prom, so it passes over the draft. */
    draft = complain_if_null(asprintf(&draft, "%s.XXXXXX", path) < 0 ? NULL : draft);

    const int error = draft_publish(draft, path, text);
    free(draft);
    if (error)
        complain("cannot write %s: %s; its directory must be writable, and have room", path,
                 strerror(-error));
    return error;
}
