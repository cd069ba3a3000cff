/* SPDX-License-Identifier: MIT */
#include "daemon/server/listener.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/base/cleanup.h"
#include "daemon/server/systemd.h"

static int listener_in_use(const struct listener *listener, struct errmsg *errmsg)
{
    return errmsg_set(
        errmsg, -EADDRINUSE,
        "another broker is already running on %s; stop it, or choose another --socket",
        listener->address.sun_path);
}

/* Without the lock, two brokers starting at once would each remove the other's socket. */
static int listener_lock(struct listener *listener, struct errmsg *errmsg)
{
    struct stat held, named;

    memcpy(listener->directory, listener->address.sun_path, sizeof listener->address.sun_path);
    listener->made_directory = mkdir(dirname(listener->directory), 0755) == 0;
    if (listener->made_directory)
        chmod(listener->directory, 0755);
    snprintf(listener->lock_path, sizeof listener->lock_path, "%s.lock",
             listener->address.sun_path);
    for (;;) {
        AUTO(close_fd)
        int fd = open(listener->lock_path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);

        if (fd < 0)
            return errmsg_set(errmsg, -EACCES, "cannot create %s: %m; choose another --socket",
                              listener->lock_path);
        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
            return listener_in_use(listener, errmsg);
        /* A broker that was stopping may have removed the file between the open and the lock. */
        if (fstat(fd, &held) == 0 && stat(listener->lock_path, &named) == 0 &&
            held.st_ino == named.st_ino) {
            listener->lock_fd = take_fd(&fd);
            return 0;
        }
    }
}

static int listener_remove_stale(const struct listener *listener, struct errmsg *errmsg)
{
    const char *path = listener->address.sun_path;
    struct stat status;

    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return errmsg_set(errmsg, -EEXIST, "%s exists and is not a socket; choose another --socket",
                          path);
    AUTO(close_fd) int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(probe, (const struct sockaddr *)&listener->address, sizeof listener->address) ==
            0 ||
        errno != ECONNREFUSED)
        return listener_in_use(listener, errmsg);
    unlink(path);
    return 0;
}

static int listener_bind(struct listener *listener, struct errmsg *errmsg)
{
    listener->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->fd < 0)
        return errmsg_set(errmsg, -EIO, "cannot make a socket: %m");

    /* Anyone may connect: policy decides what they may do. */
    const mode_t mask = umask(0111);
    listener->is_bound = bind(listener->fd, (const struct sockaddr *)&listener->address,
                              sizeof listener->address) == 0;
    umask(mask);
    return listener->is_bound
               ? 0
               : errmsg_set(errmsg, -EIO, "cannot listen on %s: %m", listener->address.sun_path);
}

static int listener_start(struct listener *listener, struct errmsg *errmsg)
{
    const int on = 1;

    if (setsockopt(listener->fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) < 0 ||
        (listener->is_bound && listen(listener->fd, SOMAXCONN) < 0))
        return errmsg_set(errmsg, -EIO, "cannot listen on %s: %m", listener->address.sun_path);
    return 0;
}

/* A socket that was passed in belongs to systemd, and stays when the broker stops. */
static int listener_find_socket(struct listener *listener, struct errmsg *errmsg)
{
    int error = systemd_take_socket(errmsg);

    if (error >= 0) {
        listener->fd = error;
        listener->address = (struct sockaddr_un){0};
        getsockname(listener->fd, (struct sockaddr *)&listener->address,
                    &(socklen_t){sizeof listener->address - 1});
        return 0;
    }
    if (error == -ENOENT)
        error = listener_lock(listener, errmsg);
    if (!error)
        error = listener_remove_stale(listener, errmsg);
    return error ? error : listener_bind(listener, errmsg);
}

int listener_open(struct listener *listener, const char *path, struct errmsg *errmsg)
{
    *listener = (struct listener){.address.sun_family = AF_UNIX, .fd = -1, .lock_fd = -1};
    if (!*path || strlen(path) >= sizeof listener->address.sun_path)
        return errmsg_set(errmsg, -ENAMETOOLONG, "a socket's path must have 1 to %zu bytes",
                          sizeof listener->address.sun_path - 1);
    snprintf(listener->address.sun_path, sizeof listener->address.sun_path, "%s", path);
    const int error = listener_find_socket(listener, errmsg);

    return error ? error : listener_start(listener, errmsg);
}

void listener_close(struct listener *listener)
{

    if (listener->is_bound)
        unlink(listener->address.sun_path);
    if (listener->lock_fd >= 0)
        unlink(listener->lock_path);
    close_fd(&listener->fd);
    close_fd(&listener->lock_fd);
}
