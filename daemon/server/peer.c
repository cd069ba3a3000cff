/* SPDX-License-Identifier: MIT */
#include "daemon/server/peer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/server/identity.h"
#include "daemon/server/reply.h"
#include "daemon/server/requests.h"

enum {
    OUTBOX_MAX = 64 << 20,
};

struct letter {
    struct list link;
    size_t length;
    uint8_t packet[];
};

void peer_doom(struct peer *peer)
{
    if (peer->doomed)
        return;
    peer->doomed = true;
    epoll_ctl(peer->server->deaths_fd, EPOLL_CTL_DEL, peer->fd, NULL);
    if (peer->pidfd >= 0)
        epoll_ctl(peer->server->deaths_fd, EPOLL_CTL_DEL, peer->pidfd, NULL);
    list_remove(&peer->link);
    list_append(&peer->server->doomed, &peer->link);
}

void peer_free(struct peer *peer)
{
    client_abandon_leases(&peer->client);
    list_remove(&peer->link);
    list_each_safe(letter, &peer->outbox, struct letter, link)
        free(letter);
    if (peer->readable)
        event_free(peer->readable);
    if (peer->writable)
        event_free(peer->writable);
    close_fd(&peer->fd);
    close_fd(&peer->pidfd);
    free(peer);
}

/* False if it must wait. */
static bool peer_try_send(struct peer *peer, const uint8_t *packet, size_t length)
{
    if (send(peer->fd, packet, length, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0)
        return true;
    if (errno == EAGAIN)
        return false;
    peer_doom(peer);
    return true;
}

void peer_send(struct peer *peer, const uint8_t *packet, size_t length)
{
    if (peer->doomed || (list_is_empty(&peer->outbox) && peer_try_send(peer, packet, length)))
        return;
    struct letter *letter =
        peer->outbox_bytes + length <= OUTBOX_MAX ? malloc(sizeof *letter + length) : NULL;
    if (!letter || event_add(peer->writable, NULL) < 0) {
        log_warning("dropped pid %d, which does not read its replies", peer->client.identity.pid);
        free(letter);
        peer_doom(peer);
        return;
    }
    letter->length = length;
    memcpy(letter->packet, packet, length);
    list_append(&peer->outbox, &letter->link);
    peer->outbox_bytes += length;
    /* It gets no more answers until it has read these. */
    event_del(peer->readable);
}

static void peer_on_writable(evutil_socket_t fd, short what, void *argument)
{
    struct peer *peer = argument;

    (void)fd;
    (void)what;
    list_each_safe(letter, &peer->outbox, struct letter, link) {
        if (!peer_try_send(peer, letter->packet, letter->length))
            break;
        peer->outbox_bytes -= letter->length;
        list_remove(&letter->link);
        free(letter);
    }
    if (list_is_empty(&peer->outbox)) {
        event_del(peer->writable);
        if (event_add(peer->readable, NULL) < 0)
            peer_doom(peer);
    }
    server_end_turn(peer->server);
}

/* Keeps the first descriptor that came with a packet, and returns the sender's pid. */
static pid_t message_take_extras(struct msghdr *message, int *fd)
{
    pid_t sender = 0;

    for (struct cmsghdr *extra = CMSG_FIRSTHDR(message); extra;
         extra = CMSG_NXTHDR(message, extra)) {
        if (extra->cmsg_level == SOL_SOCKET && extra->cmsg_type == SCM_CREDENTIALS) {
            struct ucred credentials;

            memcpy(&credentials, CMSG_DATA(extra), sizeof credentials);
            sender = credentials.pid;
        }
        if (extra->cmsg_level != SOL_SOCKET || extra->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= extra->cmsg_len; at += sizeof(int)) {
            int passed;

            memcpy(&passed, CMSG_DATA(extra) + at, sizeof passed);
            if (*fd < 0)
                *fd = passed;
            else
                close(passed);
        }
    }
    return sender;
}

static void peer_on_readable(evutil_socket_t socket_fd, short what, void *argument)
{
    struct peer *peer = argument;
    struct server *server = peer->server;
    union {
        struct cmsghdr alignment;
        char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
    } extras;
    struct msghdr message = {
        .msg_iov = &(struct iovec){server->in, sizeof server->in},
        .msg_iovlen = 1,
        .msg_control = extras.bytes,
        .msg_controllen = sizeof extras.bytes,
    };
    const ssize_t length = recvmsg(socket_fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    AUTO(close_fd) int fd = -1;

    (void)what;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    const pid_t sender = length < 0 ? 0 : message_take_extras(&message, &fd);
    if (length < 0 || (length == 0 && !sender))
        peer_doom(peer);
    server_begin_turn(server);
    if (!peer->doomed)
        requests_dispatch(peer, &(struct packet){
                                    .bytes = server->in,
                                    .length = (size_t)length,
                                    .sender = sender,
                                    .fd = fd,
                                    .too_long = message.msg_flags & MSG_TRUNC,
                                    .fd_lost = fd < 0 && (message.msg_flags & MSG_CTRUNC),
                                });
    server_end_turn(server);
}

int peer_identify(struct peer *peer, int pidfd, struct fault *fault)
{
    struct epoll_event exited = {.events = EPOLLIN, .data.ptr = peer};
    const int error = identity_complete(&peer->client.identity, peer->fd, pidfd, &peer->pidfd,
                                        peer->server->is_private, fault);

    if (error)
        return error;
    return epoll_ctl(peer->server->deaths_fd, EPOLL_CTL_ADD, peer->pidfd, &exited) < 0
               ? fault_no_memory(fault)
               : 0;
}

void peer_start(struct server *server, int fd)
{
    struct peer *peer = malloc(sizeof *peer);
    struct epoll_event hung_up = {.data.ptr = peer};
    const int on = 1;

    if (!peer) {
        close(fd);
        return;
    }
    *peer = (struct peer){
        .server = server,
        .client = {.answer = reply_answer, .notify = reply_notify},
        .fd = fd,
        .pidfd = -1,
        .readable = event_new(server->base, fd, EV_READ | EV_PERSIST, peer_on_readable, peer),
        .writable = event_new(server->base, fd, EV_WRITE | EV_PERSIST, peer_on_writable, peer),
    };
    list_init(&peer->client.leases);
    list_init(&peer->outbox);
    list_append(&server->peers, &peer->link);
    if (!peer->readable || !peer->writable || identity_read(&peer->client.identity, fd) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) < 0 ||
        epoll_ctl(server->deaths_fd, EPOLL_CTL_ADD, fd, &hung_up) < 0 ||
        event_add(peer->readable, NULL) < 0) {
        peer_doom(peer);
        peer_free(peer);
    }
}
