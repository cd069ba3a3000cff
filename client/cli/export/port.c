/* SPDX-License-Identifier: MIT */
#include "client/cli/export/port.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/complain.h"

enum {
    BACKLOG = 128,
    PORT_MAX = 65535,
    PASSED_MAX = 64,
};

/* -1 unless it is all digits, and at most `max`. */
static long number_parse(const char *text, long max)
{
    if (!text || !*text || text[strspn(text, "0123456789")])
        return -1;

    const long number = strtol(text, NULL, 10);
    return number <= max ? number : -1;
}

/* Names are not looked up: which interface is exposed should not be up to a name server. */
static struct addrinfo *address_parse(const char *address)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    const size_t length = colon ? (size_t)(colon - address) : 0;
    const bool has_brackets = length > 2 && address[0] == '[' && address[length - 1] == ']';
    struct addrinfo *found;
    char host[128];

    if (length >= sizeof host || number_parse(port, PORT_MAX) < 0)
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
        return complain_and(-EINVAL,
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
    return complain_and(-error, "cannot listen on %s: %s; choose another address with --listen",
                        address, strerror(error));
}

static int socket_option(int fd, int name)
{
    int value;

    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) < 0 ? -1 : value;
}

int port_count_passed(void)
{
    /* The variables may have been meant for an ancestor. */
    if (number_parse(getenv("LISTEN_PID"), getpid()) != getpid())
        return 0;

    const int count = (int)number_parse(getenv("LISTEN_FDS"), PASSED_MAX);
    if (count < 0)
        return complain_and(-EINVAL, "LISTEN_FDS must be a number up to %d", PASSED_MAX);
    for (int fd = PORT_FIRST_PASSED; fd < PORT_FIRST_PASSED + count; fd++)
        if (socket_option(fd, SO_TYPE) != SOCK_STREAM || socket_option(fd, SO_ACCEPTCONN) != 1 ||
            fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
            return complain_and(-ENOTSOCK,
                                "descriptor %d of LISTEN_FDS is not a listening stream socket; the "
                                "socket unit needs ListenStream= and Accept=no",
                                fd);
    return count;
}

void port_announce(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];

    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 || address.ss_family == AF_UNIX ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        complain("serving /metrics on descriptor %d", fd);
    else if (address.ss_family == AF_INET6)
        complain("serving http://[%s]:%s/metrics", host, port);
    else
        complain("serving http://%s:%s/metrics", host, port);
}
