/* SPDX-License-Identifier: MIT */
/* systemd's socket activation (see sd_listen_fds(3)), for pmubrokerd and `pmuctl export`. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    LISTEN_FDS_START = 3
};

/* Returns -1 unless `text` is all digits. `text` may be NULL. */
static inline long decimal_parse(const char *text)
{
    return text && *text && !text[strspn(text, "0123456789")] ? strtol(text, NULL, 10) : -1;
}

/* Returns 0 if the variables were meant for an ancestor, and -1 if LISTEN_FDS is not a number. */
static inline long listen_fds_count(void)
{
    if (decimal_parse(getenv("LISTEN_PID")) != getpid())
        return 0;
    return decimal_parse(getenv("LISTEN_FDS"));
}

static inline int socket_option(int fd, int name)
{
    int value;

    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) < 0 ? -1 : value;
}

/* Makes `fd` non-blocking. Returns false unless it is a listening socket of that `type`. */
static inline bool listen_fd_prepare(int fd, int type)
{
    return socket_option(fd, SO_TYPE) == type && socket_option(fd, SO_ACCEPTCONN) == 1 &&
           fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}
