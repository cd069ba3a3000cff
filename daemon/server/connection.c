/* SPDX-License-Identifier: MIT */
#include "daemon/server/connection.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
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

static struct server *peer_server(const struct peer *peer)
{
    return CONTAINER_OF(peer->context, struct server, context);
}

static void peer_on_writable(UNUSED evutil_socket_t fd, UNUSED short what, void *peer)
{
    peer_flush(peer);
    server_end_turn(peer_server(peer));
}

pid_t exchange_read_extras(struct exchange *exchange, int fds[PASSED_MAX], size_t *n)
{
    struct msghdr *message = &exchange->received.msg_hdr;
    pid_t sender = 0;

    *n = 0;
    message->msg_control = exchange->extras;
    for (struct cmsghdr *extra = CMSG_FIRSTHDR(message); extra;
         extra = CMSG_NXTHDR(message, extra)) {
        if (extra->cmsg_level == SOL_SOCKET && extra->cmsg_type == SCM_CREDENTIALS) {
            struct ucred credentials;

            memcpy(&credentials, CMSG_DATA(extra), sizeof credentials);
            sender = credentials.pid;
        }
        if (extra->cmsg_level != SOL_SOCKET || extra->cmsg_type != SCM_RIGHTS)
            continue;
        *n = MIN((extra->cmsg_len - CMSG_LEN(0)) / sizeof *fds, (size_t)PASSED_MAX);
        memcpy(fds, CMSG_DATA(extra), *n * sizeof *fds);
    }
    return sender;
}

/* Serves a request, or parks it. Returns whether the parked request has taken the descriptor. */
static bool peer_serve(struct peer *peer, const struct packet *packet)
{
    if (peer->is_closing || requests_dispatch(peer, packet) != -EINPROGRESS)
        return false;

    uint8_t *bytes = malloc(packet->length);
    if (!bytes) {
        peer_close_later(peer);
        return false;
    }
    peer->parked = (struct parked_request){
        .bytes = memcpy(bytes, packet->bytes, packet->length),
        .length = packet->length,
        .fd = packet->fd,
    };
    peer_note_change(peer);
    return packet->fd >= 0;
}

/* The try is saved first, so that a request which crashes the broker is not served forever. */
static void server_serve_parked(struct server *server, struct peer *peer)
{
    peer->parked.tries++;
    peer_note_change(peer);
    peer_context_commit(&server->context, false);
    server_begin_turn(server);

    const struct parked_request parked = peer->parked;
    const struct packet packet = {.bytes = parked.bytes,
                                  .length = parked.length,
                                  .sender = peer->client.identity.pid,
                                  .fd = parked.fd,
                                  .is_fatal = parked.tries > 2};

    peer->parked.bytes = NULL;
    peer_note_change(peer);
    if (parked.tries > 3 || (list_is_empty(&peer->outbox) && event_add(peer->readable, NULL) < 0))
        peer_close_later(peer);

    const bool has_taken_fd = peer_serve(peer, &packet);
    peer_context_commit(&server->context, false);
    peer_close_fds(peer, &parked.fd, parked.fd >= 0 && !has_taken_fd);
    free(parked.bytes);
}

void server_serve_received(struct server *server, struct peer *peer)
{
    struct exchange *exchange = server->context.exchange;
    const int flags = exchange->received.msg_hdr.msg_flags;
    const uint32_t reload_id = peer->reload_id;
    int fds[PASSED_MAX];
    size_t n_fds;
    const pid_t sender = exchange_read_extras(exchange, fds, &n_fds);
    const struct packet packet = {
        .bytes = exchange->bytes,
        .length = exchange->received.msg_len,
        .sender = sender,
        .fd = n_fds ? fds[0] : -1,
        .too_long = flags & MSG_TRUNC,
        .is_fatal = exchange->faults > 1,
        .fd_lost = !n_fds && (flags & MSG_CTRUNC),
    };

    /* A packet that crashes the broker even as it is refused costs its sender the connection. */
    if ((!packet.length && !sender) || exchange->faults > 2)
        peer_close_later(peer);
    if (peer->is_closing || !requests_is_quick(peer, &packet))
        server_begin_turn(server);

    const size_t n_taken = peer_serve(peer, &packet);
    peer_context_commit(&server->context, true);
    if (peer->reload_id != reload_id)
        server_start_reload(server);
    peer_close_fds(peer, fds + n_taken, n_fds - n_taken);
    broker_settle(server->context.broker);
}

static void server_serve_packet(struct server *server, struct peer *peer)
{
    struct exchange *exchange = server->context.exchange;
    struct iovec bytes = {exchange->bytes, sizeof exchange->bytes};

    exchange->peer = peer->client.saved.key;
    exchange->serial++;
    exchange->faults = 0;
    exchange->received.msg_hdr = (struct msghdr){
        .msg_iov = &bytes,
        .msg_iovlen = 1,
        .msg_control = exchange->extras,
        .msg_controllen = sizeof exchange->extras,
    };

    const int n = recvmmsg(peer->fd, &exchange->received, 1, MSG_DONTWAIT | MSG_CMSG_CLOEXEC, NULL);
    exchange->received.msg_hdr.msg_iov = NULL;
    if (n > 0)
        server_serve_received(server, peer);
    else if (errno != EAGAIN && errno != EINTR)
        peer_close_later(peer);
}

static void peer_on_throttle_end(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct peer *peer = argument;

    if (list_is_empty(&peer->outbox) && event_add(peer->readable, NULL) < 0)
        peer_close_later(peer);
    if (peer->parked.is_ready)
        peer_resume(peer);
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

    if (peer->parked.bytes && !peer->parked.is_ready) {
        event_del(peer->readable);
        return;
    }
    if (delay && event_add(peer->throttle,
                           &(struct timeval){(time_t)(delay / SECOND),
                                             (suseconds_t)(delay % SECOND / MICROSECOND)}) == 0) {
        event_del(peer->readable);
        return;
    }
    server->turn_started = start;
    server_note_busy(server);
    (peer->parked.bytes ? server_serve_parked : server_serve_packet)(server, peer);
    if (peer->quota) {
        const uint64_t end = server_now(server);

        user_quota_spend_time(peer->quota, end - start, end);
    }
    server_end_turn(server);
}

struct peer *server_new_peer(struct server *server, int fd)
{
    struct peer *peer = malloc(sizeof *peer);
    struct epoll_event hung_up = {.data.ptr = peer};

    if (!peer) {
        close(fd);
        return NULL;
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
    if (peer->readable && peer->writable && peer->throttle &&
        epoll_ctl(server->context.exits_fd, EPOLL_CTL_ADD, fd, &hung_up) == 0 &&
        event_add(peer->readable, NULL) == 0)
        return peer;
    peer_close_later(peer);
    peer_free(peer);
    return NULL;
}

void server_add_peer(struct server *server, int fd)
{
    struct peer *peer = server_new_peer(server, fd);
    struct errmsg errmsg;
    const int on = 1;
    int error = 0;

    if (!peer)
        return;
    if (identity_read(&peer->client.identity, fd) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) < 0)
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
