/* SPDX-License-Identifier: MIT */
#include "daemon/server/peer.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"
#include "daemon/server/disposal.h"
#include "daemon/server/identity.h"
#include "daemon/server/reply.h"
#include "daemon/server/requests.h"

enum {
    OUTBOX_MAX = 64 << 20, /* even for root */
    PEER_DESCRIPTORS = 3, /* its socket, its pidfd and, for leases on itself, its /proc directory */
    PASSED_MAX = 253,     /* descriptors that one packet can carry */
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

static void peer_close_account(struct peer *peer)
{
    if (!peer->ledger)
        return;
    ledger_refund(peer->ledger, LIMIT_CONNECTIONS, 1);
    ledger_refund(peer->ledger, LIMIT_DESCRIPTORS, peer->descriptors);
    ledger_refund(peer->ledger, LIMIT_MEMORY, peer->outbox_bytes);
    ledgers_release(&peer->server->broker->ledgers, TAKE(peer->ledger));
}

/* Root is charged no descriptors, so that it can connect when the rest are spent. */
static int peer_open_account(struct peer *peer, struct errmsg *errmsg)
{
    struct ledgers *ledgers = &peer->server->broker->ledgers;
    struct ledger *ledger = ledgers_take(ledgers, &peer->client.identity);
    const size_t descriptors = peer->client.identity.is_limited ? PEER_DESCRIPTORS : 0;
    int error =
        ledger ? ledger_charge(ledger, LIMIT_CONNECTIONS, 1, errmsg) : errmsg_no_memory(errmsg);

    if (error) {
        ledgers_release(ledgers, ledger);
        return error;
    }
    peer->ledger = ledger;
    error = ledger_charge(ledger, LIMIT_DESCRIPTORS, descriptors, errmsg);
    peer->descriptors = error ? 0 : descriptors;
    return error;
}

void peer_assign_rights(struct peer *peer)
{
    const struct broker *broker = peer->server->broker;

    /* A private broker has its client's own rights, so the kernel's checks are the right ones. */
    peer->client.identity.is_root |= peer->server->is_private;
    rules_assign(broker->settings, &broker->gate, cpuset_count(&broker->online_cpus),
                 &peer->client.identity);
}

void peer_free(struct peer *peer)
{
    client_abandon_leases(&peer->client);
    if (peer->has_attached)
        broker_forget_reader(peer->server->broker, &peer->client);
    list_remove(&peer->link);
    list_each_safe(letter, &peer->outbox, struct letter, link)
        free(letter);
    if (peer->readable)
        event_free(peer->readable);
    if (peer->writable)
        event_free(peer->writable);
    if (peer->rested)
        event_free(peer->rested);
    /* Packets that were never read can hold descriptors too. */
    int unread = 0;
    shutdown(peer->fd, SHUT_RDWR);
    if (ioctl(peer->fd, FIONREAD, &unread) == 0 && unread)
        peer_dispose(peer, &peer->fd, 1);
    else
        close_fd(&peer->fd);
    peer_close_account(peer);
    membership_release(peer->client.identity.membership);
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
    const size_t size = sizeof(struct letter) + length;
    struct letter *letter =
        peer->ledger && (peer->is_parting || peer->outbox_bytes + size <= OUTBOX_MAX) ? malloc(size)
                                                                                      : NULL;
    if (!letter || event_add(peer->writable, NULL) < 0 ||
        ledger_charge(peer->ledger, LIMIT_MEMORY, peer->is_parting ? 0 : size, NULL) < 0) {
        log_warning("dropped pid %d, which does not read its replies", peer->client.identity.pid);
        free(letter);
        peer_doom(peer);
        return;
    }
    letter->length = length;
    memcpy(letter->packet, packet, length);
    list_append(&peer->outbox, &letter->link);
    peer->outbox_bytes += peer->is_parting ? 0 : size;
    /* It gets no more answers until it has read these. */
    event_del(peer->readable);
}

void peer_send_rest(struct peer *peer)
{
    if (peer->doomed || list_is_empty(&peer->outbox))
        return;

    AUTO(close_fd) int file = memfd_create("pmubroker", MFD_CLOEXEC);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof file)];
    } extra = {.header = {.cmsg_len = CMSG_LEN(sizeof file),
                          .cmsg_level = SOL_SOCKET,
                          .cmsg_type = SCM_RIGHTS}};
    uint8_t packet[WIRE_HEADER_SIZE];
    struct wire_writer writer;

    list_each(letter, &peer->outbox, struct letter, link) {
        uint32_t length = htole32((uint32_t)letter->length);

        if (writev(file,
                   (struct iovec[]){{&length, sizeof length}, {letter->packet, letter->length}},
                   2) < 0)
            return;
    }
    wire_begin(&writer, packet, sizeof packet, WIRE_REST, 0);
    memcpy(CMSG_DATA(&extra.header), &file, sizeof file);
    /* The socket is full. The kernel doubles this, up to twice its default. */
    setsockopt(peer->fd, SOL_SOCKET, SO_SNDBUF, &(int){1 << 24}, sizeof(int));
    sendmsg(peer->fd,
            &(struct msghdr){.msg_iov = &(struct iovec){packet, writer.length},
                             .msg_iovlen = 1,
                             .msg_control = &extra,
                             .msg_controllen = sizeof extra},
            MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void peer_on_writable(evutil_socket_t fd, short what, void *argument)
{
    struct peer *peer = argument;

    (void)fd;
    (void)what;
    list_each_safe(letter, &peer->outbox, struct letter, link) {
        if (!peer_try_send(peer, letter->packet, letter->length))
            break;
        peer->outbox_bytes -= sizeof *letter + letter->length;
        ledger_refund(peer->ledger, LIMIT_MEMORY, sizeof *letter + letter->length);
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

/* Gives the descriptors that came with a packet, and returns the sender's pid. */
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

static void peer_serve_packet(struct peer *peer)
{
    struct server *server = peer->server;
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
        peer_doom(peer);
    const struct packet packet = {
        .bytes = server->in,
        .length = (size_t)length,
        .sender = sender,
        .fd = n_fds ? fds[0] : -1,
        .too_long = message.msg_flags & MSG_TRUNC,
        .fd_lost = !n_fds && (message.msg_flags & MSG_CTRUNC),
    };
    if (peer->doomed || !requests_is_quick(peer, &packet))
        server_begin_turn(server);
    if (!peer->doomed)
        requests_dispatch(peer, &packet);
    peer_dispose(peer, fds, n_fds);
    broker_settle(server->broker);
}

static void peer_on_rested(evutil_socket_t fd, short what, void *argument)
{
    struct peer *peer = argument;

    (void)fd;
    (void)what;
    if (list_is_empty(&peer->outbox) && event_add(peer->readable, NULL) < 0)
        peer_doom(peer);
    server_end_turn(peer->server);
}

static void peer_on_readable(evutil_socket_t fd, short what, void *argument)
{
    struct peer *peer = argument;
    struct pmu *pmu = peer->server->broker->pmu;
    const uint64_t start = pmu_now(pmu);
    const bool is_limited = peer->client.identity.is_limited;
    /* Its rights may depend on the group that is being looked for. */
    const bool must_wait =
        peer_awaits_disposal(peer) ||
        (peer->server->is_searching && peer->client.identity.gated && is_limited);
    const uint64_t delay = must_wait    ? MILLISECOND
                           : is_limited ? ledger_delay(peer->ledger, start)
                                        : 0;

    (void)fd;
    (void)what;
    if (delay && event_add(peer->rested,
                           &(struct timeval){(time_t)(delay / SECOND),
                                             (suseconds_t)(delay % SECOND / MICROSECOND)}) == 0) {
        event_del(peer->readable);
        return;
    }
    peer->server->turn_started = start;
    peer_serve_packet(peer);
    if (peer->ledger) {
        const uint64_t end = pmu_now(pmu);

        ledger_spend_time(peer->ledger, end - start, end);
    }
    server_end_turn(peer->server);
}

int peer_identify(struct peer *peer, int pidfd, struct errmsg *errmsg)
{
    struct epoll_event exited = {.events = EPOLLIN, .data.ptr = peer};
    int error = identity_complete(&peer->client.identity, peer->fd, pidfd, &peer->pidfd, errmsg);

    if (error)
        return error;
    if (epoll_ctl(peer->server->deaths_fd, EPOLL_CTL_ADD, peer->pidfd, &exited) < 0)
        return errmsg_no_memory(errmsg);
    /* What it was charged to at first was a guess. */
    identity_find_account(&peer->client.identity, peer->server->broker->cgroups);
    peer_assign_rights(peer);
    peer_close_account(peer);
    return peer_open_account(peer, errmsg);
}

static void peer_turn_away(struct peer *peer, int error, const struct errmsg *errmsg)
{
    log_warning("turned away pid %d (uid %u): %s", peer->client.identity.pid,
                peer->client.identity.uid, errmsg->text);
    reply_error(peer, WIRE_REPLY, 0, error, errmsg);
    peer_doom(peer);
    peer_free(peer);
}

void peer_start(struct server *server, int fd)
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
        .server = server,
        .client = {.answer = reply_answer, .notify = reply_notify},
        .fd = fd,
        .pidfd = -1,
        .readable = event_new(server->base, fd, EV_READ | EV_PERSIST, peer_on_readable, peer),
        .writable = event_new(server->base, fd, EV_WRITE | EV_PERSIST, peer_on_writable, peer),
        .rested = evtimer_new(server->base, peer_on_rested, peer),
    };
    list_init(&peer->client.leases);
    list_init(&peer->outbox);
    list_append(&server->peers, &peer->link);

    int error = 0;
    if (!peer->readable || !peer->writable || !peer->rested ||
        identity_read(&peer->client.identity, fd) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) < 0 ||
        epoll_ctl(server->deaths_fd, EPOLL_CTL_ADD, fd, &hung_up) < 0 ||
        event_add(peer->readable, NULL) < 0)
        error = errmsg_no_memory(&errmsg);
    if (!error) {
        server_update_gate(server);
        identity_guess(&peer->client.identity);
        identity_find_account(&peer->client.identity, server->broker->cgroups);
        peer_assign_rights(peer);
        error = peer_open_account(peer, &errmsg);
    }
    if (error)
        peer_turn_away(peer, error, &errmsg);
}
