/* SPDX-License-Identifier: MIT */
#include "client/cli/export/port.h"

#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "proto/listen_fds.h"

enum {
    BACKLOG = 128,
    PORT_MAX = 65535,
    PASSED_MAX = 64,
};

/* Host names are not resolved, so that a name server cannot choose the exposed interface. */
static struct addrinfo *address_parse(const char *address)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    const size_t length = colon ? (size_t)(colon - address) : 0;
    const bool has_brackets = length > 2 && address[0] == '[' && address[length - 1] == ']';
    struct addrinfo *found;
    char host[128];

    if (length >= sizeof host || decimal_parse(port) < 0 || decimal_parse(port) > PORT_MAX)
        return NULL;
    snprintf(host, sizeof host, "%.*s", (int)length - 2 * has_brackets, address + has_brackets);
    if (!has_brackets && strchr(host, ':'))
        return NULL;

    const bool is_loopback = !*host || strcmp(host, "localhost") == 0;
    return getaddrinfo(is_loopback ? "127.0.0.1" : host, port, &hints, &found) == 0 ? found : NULL;
}

int port_open(const char *address)
{
    struct addrinfo *where = address_parse(address);

    if (!where)
        return fail_with(-EINVAL,
                         "--listen takes a numeric address and a port, such as " PORT_DEFAULT
                         " or [::1]:9786, not '%s'",
                         address);

    const int fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    const bool failed = fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
                        bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, BACKLOG) < 0;
    const int error = errno;

    freeaddrinfo(where);
    if (!failed)
        return fd;
    if (fd >= 0)
        close(fd);
    return fail_with(-error, "cannot listen on %s: %s; choose another address with --listen",
                     address, strerror(error));
}

int port_count_passed(void)
{
    const long count = listen_fds_count();

    if (count < 0 || count > PASSED_MAX)
        return fail_with(-EINVAL, "LISTEN_FDS must be a number up to %d", PASSED_MAX);
    for (int fd = LISTEN_FDS_START; fd < LISTEN_FDS_START + count; fd++)
        if (!listen_fd_prepare(fd, SOCK_STREAM))
            return fail_with(-ENOTSOCK,
                             "descriptor %d of LISTEN_FDS is not a listening stream socket; the "
                             "socket unit needs ListenStream= and Accept=no",
                             fd);
    return (int)count;
}

void port_announce(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];

    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 || address.ss_family == AF_UNIX ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        print_error("serving /metrics on descriptor %d", fd);
    else if (address.ss_family == AF_INET6)
        print_error("serving http://[%s]:%s/metrics", host, port);
    else
        print_error("serving http://%s:%s/metrics", host, port);
}
