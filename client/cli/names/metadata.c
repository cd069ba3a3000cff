/* SPDX-License-Identifier: MIT */
#include "client/cli/names/metadata.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"

enum {
    FILE_SIZE_MAX = 4 << 20,
    /* An unlimited rlimit is written as 2^64 - 1, which jansson's integers cannot hold. */
    PARSE_FLAGS = JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL,
};

/* A refusal would otherwise look like a host without containers. It is reported once. */
static void metadata_report_denial(const char *root)
{
    static bool has_reported;

    if (!has_reported)
        print_error("cannot read the containers' files in %s; run as root, or with "
                    "CAP_DAC_READ_SEARCH",
                    root);
    has_reported = true;
}

/* O_NONBLOCK keeps a FIFO from blocking the open. */
static int metadata_open(const char *root, const char *below, int flags)
{
    char *path = xasprintf("%s", below);
    int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC), code = errno;

    for (char *rest = path; fd >= 0 && rest;) {
        const char *name = strsep(&rest, "/");
        const int parent = fd;

        fd = openat(parent, name,
                    O_NOFOLLOW | O_CLOEXEC |
                        (rest ? O_PATH | O_DIRECTORY : O_RDONLY | O_NONBLOCK | O_NOCTTY | flags));
        code = errno;
        close(parent);
    }
    if (fd < 0 && code == EACCES)
        metadata_report_denial(root);
    free(path);
    return fd;
}

DIR *metadata_open_directory(const char *root, const char *below)
{
    const int fd = metadata_open(root, below, O_DIRECTORY);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);

    if (fd >= 0 && !directory)
        close(fd);
    return directory;
}

const char *metadata_next_entry(DIR *directory)
{
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            return entry->d_name;
    return NULL;
}

json_t *metadata_load_owned(const char *root, char *below)
{
    const int fd = metadata_open(root, below, 0);
    struct stat status;
    json_t *value = NULL;

    free(below);
    if (fd < 0)
        return NULL;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= FILE_SIZE_MAX) {
        char *text = exit_if_null(malloc((size_t)status.st_size + 1));
        const ssize_t size = read(fd, text, (size_t)status.st_size);

        value = size > 0 ? json_loadb(text, (size_t)size, PARSE_FLAGS, NULL) : NULL;
        free(text);
    }
    close(fd);
    return value;
}

const char *metadata_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

json_t *metadata_embedded(const json_t *object, const char *key)
{
    return json_loads(metadata_text(object, key), PARSE_FLAGS, NULL);
}
