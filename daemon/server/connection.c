/* SPDX-License-Identifier: MIT */
#include "daemon/server/connection.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/server/deferred_close.h"
#include "daemon/server/identity.h"
#include "daemon/server/reload.h"
#include "daemon/server/reply.h"
#include "daemon/server/requests.h"

enum {
    PASSED_MAX = 253, /* the most descriptors that one packet can carry */
};

static struct server *peer_server(const struct peer *peer)
{
    return CONTAINER_OF(peer->context, struct server, context);
}

static void peer_on_writable(UNUSED evutil_socket_t fd, UNUSED short what, void *peer)
{
    peer_flush(peer);
    server_end_turn(peer_server(peer));
}

/* Stores the packet's SCM_RIGHTS descriptors in `fds`, and returns the sender's pid. */
static pid_t message_take_extras(struct msghdr *message, int *fds, size_t *n)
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
        *n = (extra->cmsg_len - CMSG_LEN(0)) / sizeof *fds;
        memcpy(fds, CMSG_DATA(extra), *n * sizeof *fds);
    }
    return sender;
}

static void server_serve_packet(struct server *server, struct peer *peer)
{
    const uint32_t reload_id = peer->reload_id;
    union {
        struct cmsghdr alignment;
        char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(PASSED_MAX * sizeof(int))];
    } extras;
    struct msghdr message = {
        .msg_iov = &(struct iovec){server->in, sizeof server->in},
        .msg_iovlen = 1,
        .msg_control = extras.bytes,
        .msg_controllen = sizeof extras.bytes,
    };
    const ssize_t length = recvmsg(peer->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int fds[sizeof extras / sizeof(int)];
    size_t n_fds = 0;

    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    const pid_t sender = length < 0 ? 0 : message_take_extras(&message, fds, &n_fds);
    if (length < 0 || (length == 0 && !sender))
        peer_close_later(peer);
    const struct packet packet = {
        .bytes = server->in,
        .length = (size_t)length,
        .sender = sender,
        .fd = n_fds ? fds[0] : -1,
        .too_long = message.msg_flags & MSG_TRUNC,
        .fd_lost = !n_fds && (message.msg_flags & MSG_CTRUNC),
    };
    if (peer->is_closing || !requests_is_quick(peer, &packet))
        server_begin_turn(server);
    if (!peer->is_closing)
        requests_dispatch(peer, &packet);
    if (peer->reload_id != reload_id)
        server_start_reload(server);
    peer_close_fds(peer, fds, n_fds);
    broker_settle(server->context.broker);
}

static void peer_on_throttle_end(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct peer *peer = argument;

    if (list_is_empty(&peer->outbox) && event_add(peer->readable, NULL) < 0)
        peer_close_later(peer);
    server_end_turn(peer_server(peer));
}

static void peer_on_readable(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct peer *peer = argument;
    struct server *server = peer_server(peer);
    const uint64_t start = server_now(server);
    const bool is_limited = peer->client.identity.is_limited;
    /* Also wait during a group lookup, because the peer's rights may depend on its result. */
    const bool must_wait =
        (peer->quota && peer->quota->deferred_closes >= DEFERRED_CLOSES_MAX) ||
        (server->is_looking_up && peer->client.identity.group_rights && is_limited);
    const uint64_t delay = must_wait    ? MILLISECOND
                           : is_limited ? user_quota_delay(peer->quota, start)
                                        : 0;

    if (delay && event_add(peer->throttle,
                           &(struct timeval){(time_t)(delay / SECOND),
                                             (suseconds_t)(delay % SECOND / MICROSECOND)}) == 0) {
        event_del(peer->readable);
        return;
    }
    server->turn_started = start;
    server_serve_packet(server, peer);
    if (peer->quota) {
        const uint64_t end = server_now(server);

        user_quota_spend_time(peer->quota, end - start, end);
    }
    server_end_turn(server);
}

void server_add_peer(struct server *server, int fd)
{
    struct peer *peer = malloc(sizeof *peer);
    struct epoll_event hung_up = {.data.ptr = peer};
    struct errmsg errmsg;
    const int on = 1;

    if (!peer) {
        close(fd);
        return;
    }
    *peer = (struct peer){
        .context = &server->context,
        .client = {.answer = reply_answer, .notify = reply_notify},
        .fd = fd,
        .pidfd = -1,
        .readable = event_new(server->base, fd, EV_READ | EV_PERSIST, peer_on_readable, peer),
        .writable = event_new(server->base, fd, EV_WRITE | EV_PERSIST, peer_on_writable, peer),
        .throttle = evtimer_new(server->base, peer_on_throttle_end, peer),
    };
    list_init(&peer->client.leases);
    list_init(&peer->outbox);
    list_append(&server->peers, &peer->link);

    int error = 0;
    if (!peer->readable || !peer->writable || !peer->throttle ||
        identity_read(&peer->client.identity, fd) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) < 0 ||
        epoll_ctl(server->context.exits_fd, EPOLL_CTL_ADD, fd, &hung_up) < 0 ||
        event_add(peer->readable, NULL) < 0)
        error = errmsg_no_memory(&errmsg);
    if (!error) {
        server_update_paranoid_group(server);
        identity_guess(&peer->client.identity);

        error = peer_open_account(peer, &errmsg);
    }
    if (error) {
        reply_and_disconnect(peer, "turned away", error, &errmsg);
        peer_free(peer);
    }
}
