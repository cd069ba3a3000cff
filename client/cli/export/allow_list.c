/* SPDX-License-Identifier: MIT */
#include "client/cli/export/allow_list.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <pwd.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

int allow_list_init(struct allow_list *list, char *names)
{
    *list = (struct allow_list){0};
    ARRAY_APPEND(list->uids, list->n_uids, 0);
    ARRAY_APPEND(list->uids, list->n_uids, geteuid());
    for (const char *name; (name = strsep(&names, ","));) {
        const struct passwd *user = getpwnam(name);

        if (strcmp(name, "all") == 0)
            list->is_everyone = true;
        else if (user || (*name && !name[strspn(name, "0123456789")]))
            ARRAY_APPEND(list->uids, list->n_uids,
                         user ? user->pw_uid : (uid_t)strtoul(name, NULL, 10));
        else
            return fail_with(-EINVAL, "--allow takes users or 'all', and there is no user '%s'",
                             name);
    }
    return 0;
}

/* Names are looked up at each scrape, since Prometheus may be installed after we start. */
static bool uid_is_a_scraper(uid_t uid)
{
    static const char *const names[] = {"prometheus", "vmagent",        "_victoria-metrics",
                                        "alloy",      "grafana-agent",  "telegraf",
                                        "otelcol",    "otelcol-contrib"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct passwd *user = getpwnam(names[i]);

        if (user && user->pw_uid == uid)
            return true;
    }
    return false;
}

static void address_store(const union address *address, uint32_t words[4], uint16_t *port)
{
    if (address->any.sa_family == AF_INET)
        words[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(words, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
    *port = address->v4.sin_port;
}

/* Sends a netlink request, and receives the first `size` bytes of its answer. */
static int netlink_ask(int protocol, const struct nlmsghdr *question, struct nlmsghdr *answer,
                       size_t size)
{
    const int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, protocol);

    if (fd < 0)
        return -EIO;

    const bool was_answered =
        send(fd, question, question->nlmsg_len, 0) > 0 && recv(fd, answer, size, 0) > 0;
    close(fd);
    if (!was_answered)
        return -EIO;
    return answer->nlmsg_type == NLMSG_ERROR ? ((struct nlmsgerr *)NLMSG_DATA(answer))->error : 0;
}

/* Asks sock_diag who owns the TCP socket at `source`. Returns -ENOENT if it finds none. */
static int socket_find_owner(const union address *source, const union address *destination,
                             uint32_t interface, uid_t *uid)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        {.nlmsg_len = sizeof question,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = (uint8_t)source->any.sa_family,
         .sdiag_protocol = IPPROTO_TCP,
         .idiag_states = UINT32_MAX,
         .id.idiag_if = interface,
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg found;
    } answer = {0};

    address_store(source, question.body.id.idiag_src, &question.body.id.idiag_sport);
    address_store(destination, question.body.id.idiag_dst, &question.body.id.idiag_dport);

    const int error =
        netlink_ask(NETLINK_SOCK_DIAG, &question.header, &answer.header, sizeof answer);
    if (error)
        return error;
    /* If no connection matches, the kernel returns a listener on that port, if there is one. */
    if (!answer.found.id.idiag_dport)
        return -ENOENT;
    *uid = answer.found.idiag_uid;
    /* A closed socket has no inode, and the kernel shows uid 0 for it. */
    return answer.found.idiag_inode ? 0 : -ENOTCONN;
}

/* Asks the routing table whether `address` is another machine's. Returns false if in doubt. */
static bool address_is_remote(const union address *address, uint32_t interface)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    const bool is_v6 = address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(v6);
    const unsigned short size = is_v6 ? sizeof *v6 : sizeof address->v4.sin_addr;
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr interface_header;
        uint32_t interface;
        struct rtattr address_header;
        uint32_t address[4];
    } question = {
        .header = {.nlmsg_len = (uint32_t)(sizeof question - sizeof question.address + size),
                   .nlmsg_type = RTM_GETROUTE,
                   .nlmsg_flags = NLM_F_REQUEST},
        .route = {.rtm_family = is_v6 ? AF_INET6 : AF_INET},
        .interface_header = {RTA_LENGTH(sizeof interface), RTA_OIF},
        .interface = interface,
        .address_header = {(unsigned short)RTA_LENGTH(size), RTA_DST},
    };
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
    } answer = {0};

    if (address->any.sa_family == AF_INET)
        question.address[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(question.address, v6->s6_addr + sizeof *v6 - size, size);

    const int error = netlink_ask(NETLINK_ROUTE, &question.header, &answer.header, sizeof answer);
    /* A local address always has a route. Under policy routing, a remote one may have none. */
    return error ? error == -ENETUNREACH || error == -EHOSTUNREACH
                 : answer.route.rtm_type == RTN_UNICAST;
}

/*
 * Returns -EREMOTE if the peer of `fd` is on another machine. A kernel without tcp_diag answers
 * ENOENT for every socket, so our own end is looked up first. -EOPNOTSUPP: that lookup failed.
 */
static int connection_find_owner(int fd, const union address *ours, const union address *theirs,
                                 uid_t *uid)
{
    uint32_t interface = 0; /* a link-local connection is found only with its interface */

    getsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &interface, &(socklen_t){sizeof interface});
    if (socket_find_owner(ours, theirs, interface, &(uid_t){0}) < 0)
        return -EOPNOTSUPP;

    /* sock_diag also misses a local socket bound to a device, so check that the peer is remote. */
    const int error = socket_find_owner(theirs, ours, interface, uid);
    return error == -ENOENT && address_is_remote(theirs, interface) ? -EREMOTE : error;
}

int allow_list_check_caller(const struct allow_list *list, int fd)
{
    union address ours = {0}, theirs = {0};
    struct ucred caller = {0};

    if (list->is_everyone)
        return 0;
    if (getsockname(fd, &ours.any, &(socklen_t){sizeof ours}) < 0 ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof theirs}) < 0)
        return -EACCES;

    const int error =
        ours.any.sa_family == AF_UNIX
            ? getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller})
            : connection_find_owner(fd, &ours, &theirs, &caller.uid);
    if (error == -EOPNOTSUPP)
        return error;
    if (error)
        return error == -EREMOTE ? 0 : -EACCES;
    for (size_t i = 0; i < list->n_uids; i++)
        if (list->uids[i] == caller.uid)
            return 0;
    return uid_is_a_scraper(caller.uid) ? 0 : -EACCES;
}
