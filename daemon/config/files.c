/* SPDX-License-Identifier: MIT */
#include "daemon/config/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static bool path_is_absent(const char *path)
{
    struct stat status;

    return lstat(path, &status) < 0 && errno == ENOENT;
}

static int path_error(const char *path, int code, struct errmsg *errmsg)
{
    if (code == ENOENT && !path_is_absent(path))
        return errmsg_set(errmsg, -ENOENT, "cannot read %s: it is a link to nothing", path);
    return errmsg_set(errmsg, code > 0 ? -code : -EIO, "cannot read %s: %s", path, strerror(code));
}

/*
 * Only a file or /dev/null is accepted. A pipe would block the read, and be empty at the next
 * reload.
 */
static int path_check_kind(const char *path, struct errmsg *errmsg)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return path_error(path, errno, errmsg);
    if (S_ISREG(status.st_mode) || (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)))
        return 0;
    return errmsg_set(errmsg, -EINVAL, "cannot read %s: it is %s, not a regular file", path,
                      S_ISDIR(status.st_mode)    ? "a directory"
                      : S_ISFIFO(status.st_mode) ? "a pipe"
                                                 : "a device or a socket");
}

static int file_list_add(struct file_list *list, const char *path, struct errmsg *errmsg)
{
    const int error = path_check_kind(path, errmsg);
    size_t length = 0;

    if (error)
        return error;
    AUTO(close_fd) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return path_error(path, errno, errmsg);
    AUTO(free_memory) char *buffer = malloc(CONFIG_FILE_MAX + 1);
    if (!buffer)
        return errmsg_no_memory(errmsg);
    for (ssize_t got; (got = read(fd, buffer + length, CONFIG_FILE_MAX + 1 - length)) != 0;) {
        if (got < 0)
            return path_error(path, errno, errmsg);
        length += (size_t)got;
        if (length > CONFIG_FILE_MAX)
            return errmsg_set(errmsg, -EFBIG, "%s is larger than 1 MiB; split it into conf.d",
                              path);
    }

    AUTO(free_memory) char *name = strdup(path);
    AUTO(free_memory) char *text = malloc(length + 1);
    if (!name || !text || !ARRAY_GROW(list->files, list->n))
        return errmsg_no_memory(errmsg);
    memcpy(text, buffer, length);
    list->files[list->n++] = (struct config_file){TAKE(name), TAKE(text), length};
    return 0;
}

static int entry_is_config(const struct dirent *entry)
{
    return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

static int file_list_add_directory(struct file_list *list, const char *directory,
                                   struct errmsg *errmsg)
{
    struct dirent **entries;
    const int n = scandir(directory, &entries, entry_is_config, alphasort);
    int error = 0;

    if (n < 0)
        return path_error(directory, errno, errmsg);
    for (int i = 0; i < n; i++) {
        char path[PATH_MAX + NAME_MAX + 2];

        snprintf(path, sizeof path, "%s/%s", directory, entries[i]->d_name);
        if (!error)
            error = file_list_add(list, path, errmsg);
        free(entries[i]);
    }
    free(entries);
    return error;
}

/*
 * The owner of conf.d is checked because, with --config /tmp/try.conf, any user could have made
 * /tmp/conf.d to add rules of their own.
 */
static bool owner_is_untrusted(uid_t owner, const char *parent, const char *path)
{
    struct stat status;

    if (owner == 0 || owner == geteuid() || (stat(path, &status) == 0 && status.st_uid == owner))
        return false;
    return stat(parent, &status) < 0 || (status.st_mode & S_IWOTH);
}

int file_list_read(struct file_list *list, const char *path, bool optional, struct errmsg *errmsg)
{
    const char *slash = strrchr(path, '/');
    const int prefix = slash ? (int)(slash + 1 - path) : 0;
    const int error = optional && path_is_absent(path) ? 0 : file_list_add(list, path, errmsg);
    char parent[PATH_MAX], directory[PATH_MAX];
    struct stat status;

    if (error)
        return error;
    if (snprintf(directory, sizeof directory, "%.*sconf.d", prefix, path) >= PATH_MAX)
        return path_error(path, ENAMETOOLONG, errmsg);
    snprintf(parent, sizeof parent, "%.*s.", prefix, path);
    if (lstat(directory, &status) < 0)
        return errno == ENOENT ? 0 : path_error(directory, errno, errmsg);
    if (owner_is_untrusted(status.st_uid, parent, path))
        return errmsg_set(errmsg, -EACCES,
                          "%s belongs to uid %u, in a directory that anyone can write to; keep the "
                          "configuration in a directory of its own",
                          directory, status.st_uid);
    return file_list_add_directory(list, directory, errmsg);
}

void file_list_clear(struct file_list *list)
{
    for (size_t i = 0; i < list->n; i++) {
        free((char *)list->files[i].path);
        free((char *)list->files[i].text);
    }
    free(list->files);
    *list = (struct file_list){0};
}
