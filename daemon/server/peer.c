/* SPDX-License-Identifier: MIT */
#include "daemon/server/peer.h"

#include <endian.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/broker/end.h"
#include "daemon/broker/outcome.h"
#include "daemon/server/deferred_close.h"
#include "daemon/server/identity.h"

enum {
    OUTBOX_MAX = 64 << 20, /* this limit applies to root too */
    PEER_DESCRIPTORS = 3,  /* the socket, the pidfd, and the /proc directory for leases on itself */
};

void peer_close_later(struct peer *peer)
{
    if (peer->is_closing)
        return;
    peer->is_closing = true;
    saver_mark(peer_context_saver(peer->context), MARK_CLOSED, (uint64_t)peer->fd);
    epoll_ctl(peer->context->exits_fd, EPOLL_CTL_DEL, peer->fd, NULL);
    if (peer->pidfd >= 0)
        epoll_ctl(peer->context->exits_fd, EPOLL_CTL_DEL, peer->pidfd, NULL);
    list_remove(&peer->link);
    list_append(&peer->context->closing, &peer->link);
}

static void peer_close_account(struct peer *peer)
{
    if (!peer->quota)
        return;
    user_quota_refund(peer->quota, LIMIT_CONNECTIONS, 1);
    user_quota_refund(peer->quota, LIMIT_DESCRIPTORS, peer->descriptors);
    user_quota_refund(peer->quota, LIMIT_MEMORY, peer->outbox_bytes);
    user_quotas_release(&peer->context->broker->quotas, TAKE(peer->quota));
}

void peer_assign_rights(struct peer *peer)
{
    const struct broker *broker = peer->context->broker;

    /* A private broker treats its client as root, since the kernel checks that user's rights. */
    peer->client.identity.is_root |= peer->context->is_private;
    peer_note_change(peer);
    rules_assign(broker->context.settings, &broker->paranoid_group,
                 cpuset_count(&broker->backend->online_cpus), &peer->client.identity);
}

int peer_open_account(struct peer *peer, struct errmsg *errmsg)
{
    struct broker *broker = peer->context->broker;

    identity_find_account(&peer->client.identity, broker->backend->cgroups);
    peer_assign_rights(peer);
    peer_close_account(peer);

    struct user_quota *quota = user_quotas_take(&broker->quotas, &peer->client.identity);
    int error =
        quota ? user_quota_charge(quota, LIMIT_CONNECTIONS, 1, errmsg) : errmsg_no_memory(errmsg);
    if (error) {
        user_quotas_release(&broker->quotas, quota);
        return error;
    }
    peer->quota = quota;
    /* Root is charged no descriptors, so that root can connect when users have used them all. */
    const size_t descriptors = peer->client.identity.is_limited ? PEER_DESCRIPTORS : 0;
    error = user_quota_charge(quota, LIMIT_DESCRIPTORS, descriptors, errmsg);
    peer->descriptors = error ? 0 : descriptors;
    return error;
}

void peer_close_fds(struct peer *peer, const int *fds, size_t n)
{
    deferred_close_start(&peer->context->background, &peer->context->broker->quotas, peer->quota,
                         fds, n);
}

void peer_resume(struct peer *peer)
{
    if (!peer->parked.bytes)
        return;
    peer->parked.is_ready = true;
    event_active(peer->readable, EV_READ, 0);
}

void peer_free(struct peer *peer)
{
    if (!list_is_empty(&peer->context->unsent))
        peer_context_commit(peer->context, false);
    broker_abandon_leases(peer->context->broker, &peer->client);
    list_remove(&peer->link);
    list_each_safe(queued, &peer->outbox, struct queued_packet, link)
        free(queued);
    free_event(peer->readable);
    free_event(peer->writable);
    free_event(peer->throttle);
    if (peer->parked.bytes && peer->parked.fd >= 0)
        peer_close_fds(peer, &peer->parked.fd, 1);
    free(peer->parked.bytes);
    /* Unread packets can hold descriptors that close slowly, so defer the close if any remain. */
    int unread = 0;
    shutdown(peer->fd, SHUT_RDWR);
    if (ioctl(peer->fd, FIONREAD, &unread) == 0 && unread)
        peer_close_fds(peer, &peer->fd, 1);
    else
        close_fd(&peer->fd);
    peer_close_account(peer);
    membership_release(peer->client.identity.membership);
    close_fd(&peer->pidfd);
    saver_forget(peer_context_saver(peer->context), &peer->client.saved);
    free(peer);
}

/* Returns false if the socket is full. */
static bool peer_try_send(struct peer *peer, struct queued_packet *queued)
{
    struct exchange *exchange = peer->context->exchange;
    struct saver *saver = peer_context_saver(peer->context);
    struct iovec bytes = {queued->packet, queued->length};

    exchange->sent = (struct mmsghdr){.msg_hdr = {.msg_iov = &bytes, .msg_iovlen = 1}};
    atomic_signal_fence(memory_order_seq_cst);
    exchange->sending = queued->key;

    const bool is_sent = sendmmsg(peer->fd, &exchange->sent, 1, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
    exchange->sent.msg_hdr.msg_iov = NULL;
    if (!is_sent && errno == EAGAIN)
        return false;
    if (!is_sent)
        peer_close_later(peer);
    else if (saver)
        saver->ops->note_sent(saver, queued->key);
    return true;
}

/* Takes over a packet. Returns whether it has gone out. */
static bool peer_deliver(struct peer *peer, struct queued_packet *queued)
{
    const size_t size = sizeof *queued + queued->length;

    if ((list_is_empty(&peer->outbox) && peer_try_send(peer, queued)) || peer->is_closing) {
        free(queued);
        return !peer->is_closing;
    }
    if (!peer->quota || (!peer->is_final && peer->outbox_bytes + size > OUTBOX_MAX) ||
        event_add(peer->writable, NULL) < 0 ||
        user_quota_charge(peer->quota, LIMIT_MEMORY, peer->is_final ? 0 : size, NULL) < 0) {
        log_warning("dropped pid %d, which does not read its replies", peer->client.identity.pid);
        free(queued);
        peer_close_later(peer);
        return false;
    }
    list_append(&peer->outbox, &queued->link);
    peer->outbox_bytes += peer->is_final ? 0 : size;
    /* The server takes no more requests from the peer until it has read these replies. */
    event_del(peer->readable);
    return false;
}

void peer_send(struct peer *peer, const uint8_t *packet, size_t length)
{
    struct saver *saver = peer_context_saver(peer->context);
    struct queued_packet *queued = peer->is_closing ? NULL : malloc(sizeof *queued + length);

    if (!queued) {
        peer_close_later(peer);
        return;
    }
    *queued = (struct queued_packet){.peer = peer, .length = length};
    memcpy(queued->packet, packet, length);
    if (!saver) {
        peer_deliver(peer, queued);
        return;
    }
    queued->key = saved_key(SAVED_PACKET, ++saver->last_number);
    list_append(&peer->context->unsent, &queued->link);
}

void peer_context_commit(struct peer_context *context, bool answered)
{
    struct saver *saver = peer_context_saver(context);
    bool all_sent = true;

    if (saver)
        saver->ops->commit(saver, answered ? context->exchange->serial : 0);
    broker_commit_history(context->broker);
    if (answered)
        context->exchange->received.msg_len = 0;
    list_each_safe(queued, &context->unsent, struct queued_packet, link) {
        list_remove(&queued->link);
        all_sent &= peer_deliver(queued->peer, queued);
    }
    if (saver)
        saver->ops->end_commit(saver, all_sent);
}

void peer_send_rest(struct peer *peer)
{
    if (peer->is_closing || list_is_empty(&peer->outbox))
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

    list_each(queued, &peer->outbox, struct queued_packet, link) {
        uint32_t length = htole32((uint32_t)queued->length);

        if (writev(file,
                   (struct iovec[]){{&length, sizeof length}, {queued->packet, queued->length}},
                   2) < 0)
            return;
    }
    wire_begin(&writer, packet, sizeof packet, WIRE_REST, 0);
    memcpy(CMSG_DATA(&extra.header), &file, sizeof file);
    /* Enlarge the full socket's buffer. The kernel caps the size at twice the default. */
    setsockopt(peer->fd, SOL_SOCKET, SO_SNDBUF, &(int){1 << 24}, sizeof(int));
    sendmsg(peer->fd,
            &(struct msghdr){.msg_iov = &(struct iovec){packet, writer.length},
                             .msg_iovlen = 1,
                             .msg_control = &extra,
                             .msg_controllen = sizeof extra},
            MSG_NOSIGNAL | MSG_DONTWAIT);
}

void peer_flush(struct peer *peer)
{
    list_each_safe(queued, &peer->outbox, struct queued_packet, link) {
        if (!peer_try_send(peer, queued))
            break;
        peer->outbox_bytes -= sizeof *queued + queued->length;
        user_quota_refund(peer->quota, LIMIT_MEMORY, sizeof *queued + queued->length);
        list_remove(&queued->link);
        free(queued);
    }
    if (list_is_empty(&peer->outbox)) {
        event_del(peer->writable);
        if (event_add(peer->readable, NULL) < 0)
            peer_close_later(peer);
    }
}

int peer_identify(struct peer *peer, int pidfd, struct errmsg *errmsg)
{
    struct epoll_event exited = {.events = EPOLLIN, .data.ptr = peer};
    int error = identity_complete(&peer->client.identity, peer->fd, pidfd, &peer->pidfd, errmsg);

    if (error)
        return error;
    if (epoll_ctl(peer->context->exits_fd, EPOLL_CTL_ADD, peer->pidfd, &exited) < 0)
        return errmsg_no_memory(errmsg);
    /* The account is chosen again, because the first choice relied on the pid alone. */
    return peer_open_account(peer, errmsg);
}
