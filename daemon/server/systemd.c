/* SPDX-License-Identifier: MIT */
#include "daemon/server/systemd.h"

#include <inttypes.h>
#include <stddef.h>
#include <sys/un.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/events/event.h"
#include "proto/listen_fds.h"

struct systemd {
    int fd;
    struct sockaddr_un address;
    socklen_t address_length;
    struct event *watchdog;
};

static uint64_t variable_number(const char *name)
{
    const char *text = getenv(name);

    return text ? strtoull(text, NULL, 10) : 0;
}

int systemd_take_socket(struct errmsg *errmsg)
{
    const int fd = LISTEN_FDS_START;
    const long count = listen_fds_count();

    if (count <= 0)
        return -ENOENT;
    if (count != 1 || socket_option(fd, SO_DOMAIN) != AF_UNIX ||
        !listen_fd_prepare(fd, SOCK_SEQPACKET) || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        return errmsg_set(errmsg, -EINVAL,
                          "the service manager must pass exactly one listening socket; give the "
                          "socket unit one ListenSequentialPacket= with a path, and Accept=no");
    return fd;
}

void systemd_tell(const struct systemd *systemd, enum systemd_news news)
{
    static const char *const texts[] = {
        [NEWS_READY] = "READY=1", [NEWS_STOPPING] = "STOPPING=1", [NEWS_ALIVE] = "WATCHDOG=1"};
    char reloading[64];

    if (!systemd || news > NEWS_RELOADING)
        return;
    snprintf(reloading, sizeof reloading, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64,
             clock_read(CLOCK_MONOTONIC) / MICROSECOND);

    const char *text = news == NEWS_RELOADING ? reloading : texts[news];
    sendto(systemd->fd, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT,
           (const struct sockaddr *)&systemd->address, systemd->address_length);
}

static void systemd_on_watchdog(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    systemd_tell(argument, NEWS_ALIVE);
}

uint64_t systemd_watchdog_interval(void)
{
    const uint64_t watched = variable_number("WATCHDOG_PID");

    return watched && watched != (uint64_t)getpid()
               ? 0
               : variable_number("WATCHDOG_USEC") / 2 * MICROSECOND;
}

int systemd_fd(const struct systemd *systemd)
{
    return systemd ? systemd->fd : -1;
}

static bool systemd_start_watchdog(struct systemd *systemd, struct event_base *base)
{
    const uint64_t every = systemd_watchdog_interval() / MICROSECOND;

    if (!every || !base)
        return true;
    systemd->watchdog = event_new(base, -1, EV_PERSIST, systemd_on_watchdog, systemd);
    return systemd->watchdog &&
           event_add(systemd->watchdog, &(struct timeval){(time_t)(every / 1000000),
                                                          (suseconds_t)(every % 1000000)}) == 0;
}

int systemd_new(struct systemd **systemd, struct event_base *base, struct errmsg *errmsg)
{
    const char *path = getenv("NOTIFY_SOCKET");

    *systemd = NULL;
    if (!path)
        return 0;
    const size_t length = strlen(path);
    if ((*path != '/' && *path != '@') || length >= sizeof(*systemd)->address.sun_path)
        return errmsg_set(errmsg, -EINVAL, "$NOTIFY_SOCKET is not the path of a socket; unset it");
    struct systemd *made = malloc(sizeof *made);
    if (!made)
        return errmsg_no_memory(errmsg);
    *made = (struct systemd){
        .fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0),
        .address.sun_family = AF_UNIX,
        .address_length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length),
    };
    memcpy(made->address.sun_path, path, length);
    if (*path == '@')
        made->address.sun_path[0] = '\0';
    if (made->fd < 0 || !systemd_start_watchdog(made, base)) {
        systemd_free(made);
        return errmsg_set(errmsg, -ENOMEM,
                          "cannot reach the service manager: out of memory or descriptors");
    }
    *systemd = made;
    return 0;
}

void systemd_free(struct systemd *systemd)
{
    if (!systemd)
        return;
    if (systemd->watchdog)
        event_free(systemd->watchdog);
    close_fd(&systemd->fd);
    free(systemd);
}
