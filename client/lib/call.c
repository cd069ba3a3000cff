/* SPDX-License-Identifier: MIT */
/*
 * The thread that holds the connection's lock reads the socket, and hands each packet to the call
 * that it answers. An ordinary call keeps the lock from its send to its reply. A call that may be
 * queued sleeps without the lock. It polls the socket, and an eventfd that another thread signals
 * after reading its reply.
 */
#include "client/lib/call.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/count.h"
#include "proto/deadline.h"

enum {
    ERRNO_MAX = 4095
};

union fd_control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static const char gone[] =
    "the broker has gone (it stopped, died or dropped this connection), "
    "and this connection's leases with it; check pmubrokerd and connect again";
static const char overdue[] =
    "the broker did not answer in time, so the connection was closed; see "
    "its log, and restart it if it is stuck";
static const char garbled[] = "the broker sent a packet that this library cannot read; check that "
                              "pmubrokerd and libpmuclient come from the same release";

/* A later failure never overwrites the first, which is the one that the caller sees. */
static void call_fail(struct call *call, int result, const char *why)
{
    if (call->result < 0)
        return;
    call->result = result;
    (void)snprintf(call->why, ERROR_MAX, "%s", why);
}

static void call_finish(struct pmuc_conn *conn, struct call *call)
{
    struct call **link = &conn->calls;

    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    call->answered = true;
    if (call->may_queue)
        eventfd_write(call->wake_fd, 1);
}

/* Ends the connection: the calls under way fail with `result`, and later ones with -ECONNRESET. */
static void calls_abandon(struct pmuc_conn *conn, int result, const char *why)
{
    if (!conn->broken)
        (void)snprintf(conn->why_broken, sizeof conn->why_broken, "%s", why);
    conn->broken = true;
    shutdown(conn->fd, SHUT_RDWR);
    while (conn->calls) {
        call_fail(conn->calls, result, why);
        call_finish(conn, conn->calls);
    }
}

static int refusal_result(const struct record_error *error)
{
    return error->code > 0 && error->code <= ERRNO_MAX ? -(int)error->code : -EPROTO;
}

static const char *refusal_message(const struct record_error *error)
{
    return *error->message ? error->message : "the broker refused, and gave no reason";
}

static void reply_deliver(struct pmuc_conn *conn, const struct wire_header *header,
                          struct wire_reader *reader)
{
    struct call *call = conn->calls;
    struct record record;
    int result;

    while (call && call->id != header->id)
        call = call->next;
    if (!call)
        return;
    while ((result = wire_next(reader, &record)) > 0) {
        if (record.kind == RECORD_ERROR)
            call_fail(call, refusal_result(&record.error), refusal_message(&record.error));
        else if (call->visit)
            call->visit(call, &record);
        else if (call->store && store_add(call->store, &record) < 0)
            /* The reply may grant a lease, and only a disconnect is sure to release it. */
            result = -ENOMEM;
        if (result < 0)
            break;
    }
    if (result == -ENOMEM)
        calls_abandon(conn, result, "the connection was closed for lack of memory for a reply");
    else if (result < 0)
        calls_abandon(conn, -EPROTO, garbled);
    else if (!(header->flags & WIRE_MORE))
        call_finish(conn, call);
}

static void notices_deliver(struct pmuc_conn *conn, struct wire_reader *reader)
{
    struct record record;
    int result;

    while ((result = wire_next(reader, &record)) > 0) {
        if (record.kind == RECORD_NOTICE && notice_queue_add(&conn->notices, &record) < 0) {
            calls_abandon(conn, -ENOMEM,
                          "the connection was closed for lack of memory for a notice");
            return;
        }
    }
    if (result < 0)
        calls_abandon(conn, -EPROTO, garbled);
}

/* Stores a stopping broker's final counts. After a failure the lease reads as after a crash. */
static void final_deliver(struct pmuc_conn *conn, const struct wire_header *header,
                          struct wire_reader *reader)
{
    struct pmuc_lease *lease = NULL;
    struct record record;
    int result;

    while ((result = wire_next(reader, &record)) > 0) {
        if (record.kind == RECORD_HANDLE)
            conn->finishing = record.handle.id;
        if (!lease || lease->id != conn->finishing)
            for (lease = conn->leases; lease && lease->id != conn->finishing;)
                lease = lease->next;
        if (lease && !lease->has_final && record.kind == RECORD_COUNT &&
            store_add(&lease->final, &record) < 0)
            break;
        if (lease && record.kind == RECORD_STREAM &&
            !batch_append(&lease->final_records, record.stream))
            break;
    }
    if (result != 0)
        conn->finishing = 0;
    else if (lease && !(header->flags & WIRE_MORE))
        lease->has_final = true;
}

/* Handles the error that a broker sends before hanging up, or a packet of another version. */
static void fatal_error_deliver(struct pmuc_conn *conn, const struct wire_header *header,
                                struct wire_reader *reader)
{
    struct record record;
    char why[160];

    if (wire_next(reader, &record) > 0 && record.kind == RECORD_ERROR) {
        calls_abandon(conn, refusal_result(&record.error), refusal_message(&record.error));
    } else if (header->version != WIRE_VERSION) {
        (void)snprintf(why, sizeof why,
                       "the broker speaks protocol version %u and this library version %d; upgrade "
                       "the older one",
                       header->version, WIRE_VERSION);
        calls_abandon(conn, -EPROTONOSUPPORT, why);
    } else {
        calls_abandon(conn, -EPROTO, garbled);
    }
}

static void packet_deliver(struct pmuc_conn *conn, size_t length)
{
    struct wire_reader reader;
    struct wire_header header;

    if (length > sizeof conn->packet ||
        wire_open(&reader, conn->packet, length, &header) == -EBADMSG)
        calls_abandon(conn, -EPROTO, garbled);
    else if (header.version != WIRE_VERSION || (header.type == WIRE_REPLY && header.id == 0))
        fatal_error_deliver(conn, &header, &reader);
    else if (header.type == WIRE_REPLY)
        reply_deliver(conn, &header, &reader);
    else if (header.type == WIRE_NOTICE)
        notices_deliver(conn, &reader);
    else if (header.type == WIRE_FINAL)
        final_deliver(conn, &header, &reader);
}

/* Delivers the packets that a stopping broker had no room for in the socket. */
static void file_deliver(struct pmuc_conn *conn, int fd)
{
    uint32_t length;

    for (off_t at = 0; !conn->broken && pread(fd, &length, sizeof length, at) == sizeof length;
         at += length) {
        at += (off_t)sizeof length;
        if (length > sizeof conn->packet || pread(fd, conn->packet, length, at) != length)
            break;
        packet_deliver(conn, length);
    }
    close(fd);
}

static bool packet_receive(struct pmuc_conn *conn, int flags)
{
    union fd_control control = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){conn->packet, sizeof conn->packet},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t length;
    int file;

    if (conn->broken)
        return false;
    /*
     * If the broker hangs up with our request unread, recvmsg() fails once with ECONNRESET before
     * it returns the packet that gives the broker's reason.
     */
    do
        length = recvmsg(conn->fd, &message, flags | MSG_TRUNC | MSG_CMSG_CLOEXEC);
    while (length < 0 && (errno == EINTR || errno == ECONNRESET));

    memcpy(&file, CMSG_DATA(&control.header), sizeof file);
    if (length > 0 && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof file))
        file_deliver(conn, file);
    else if (length > 0)
        packet_deliver(conn, (size_t)length);
    else if (length == 0 || errno != EAGAIN)
        calls_abandon(conn, -ECONNRESET, gone);
    return length > 0;
}

bool call_receive_ready(struct pmuc_conn *conn)
{
    return packet_receive(conn, MSG_DONTWAIT);
}

static int packet_send(const struct pmuc_conn *conn, const struct wire_writer *writer, int fd)
{
    union fd_control control = {.space = {0}};
    struct iovec data = {writer->buffer, writer->length};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};

    if (fd >= 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    while (sendmsg(conn->fd, &message, MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return -errno;
    return 0;
}

/* On success the call stays in conn->calls until it is answered. */
static int call_send(struct pmuc_conn *conn, struct call *call)
{
    struct wire_writer writer;

    if (conn->broken)
        return error_set(-ECONNRESET, "%s", conn->why_broken);
    if (++conn->last_id == 0)
        conn->last_id = 1;
    call->id = conn->last_id;
    wire_begin(&writer, conn->packet, sizeof conn->packet, call->type, call->id);
    if (call->request && wire_put(&writer, call->request) < 0)
        return error_set(-EMSGSIZE,
                         "the request is over the limit of %d bytes; shorten its "
                         "event list",
                         WIRE_PACKET_MAX);

    int result = packet_send(conn, &writer, call->fd ? *call->fd : -1);
    if (result < 0 && result != -EPIPE && result != -ECONNRESET && result != -EAGAIN)
        return error_from_errno("send to the broker");
    call->next = conn->calls;
    conn->calls = call;
    if (result == -EAGAIN) {
        calls_abandon(conn, -ETIMEDOUT, overdue);
    } else if (result < 0) {
        /* The broker may have sent its reason before it hung up. */
        while (call_receive_ready(conn))
            continue;
        calls_abandon(conn, -ECONNRESET, gone);
    }
    return 0;
}

/* A timeout ends the connection, because a late reply could grant a lease that nobody releases. */
static void packet_receive_in_time(struct pmuc_conn *conn)
{
    const uint64_t deadline = saturating_add(monotonic_ns(), conn->timeout_ns);

    while (!conn->broken) {
        /* Read the clock first, so that a SIGSTOP of this process causes no false timeout. */
        const struct timespec left = deadline_left(deadline);

        if (call_receive_ready(conn))
            return;
        if (left.tv_sec || left.tv_nsec)
            ppoll(&(struct pollfd){.fd = conn->fd, .events = POLLIN}, 1, &left, NULL);
        else
            calls_abandon(conn, -ETIMEDOUT, overdue);
    }
}

static void call_await(struct pmuc_conn *conn, const struct call *call)
{
    while (!call->answered) {
        if (conn->timeout_ns)
            packet_receive_in_time(conn);
        else
            packet_receive(conn, 0);
    }
}

static void call_with_handle_locked(struct pmuc_conn *conn, enum wire_type type, uint64_t id)
{
    struct call call = {.type = type, .request = HANDLE_RECORD(id)};

    if (call_send(conn, &call) == 0)
        call_await(conn, &call);
    if (!call.answered || (type == WIRE_CANCEL && call.result < 0))
        calls_abandon(conn, -ECONNRESET,
                      "the connection was closed because a queued request could not be withdrawn");
}

static void call_withdraw(struct pmuc_conn *conn, struct call *call)
{
    call_with_handle_locked(conn, WIRE_CANCEL, call->id);
    call_await(conn, call);

    const struct record *granted = store_get(call->store, RECORD_HANDLE, 0);
    if (call->result == 0 && granted)
        call_with_handle_locked(conn, WIRE_RELEASE, granted->handle.id);
    if (!conn->broken) {
        call->result = 0;
        call_fail(call, -EINTR, "a signal came while the request was queued, so it was withdrawn");
    } else {
        call_fail(call, -ECONNRESET, conn->why_broken);
    }
}

static void call_await_queued(struct pmuc_conn *conn, struct call *call, const sigset_t *mask)
{
    struct pollfd fds[] = {{.fd = conn->fd, .events = POLLIN},
                           {.fd = call->wake_fd, .events = POLLIN}};

    while (!call->answered) {
        int cancel_state = conn->cancel_state;

        /* conn_unlock() would allow cancellation, which would leave this call in conn->calls. */
        pthread_mutex_unlock(&conn->lock);
        int ready = ppoll(fds, 2, NULL, mask);
        pthread_mutex_lock(&conn->lock);
        conn->cancel_state = cancel_state;

        if (ready < 0)
            call_withdraw(conn, call);
        else
            call_receive_ready(conn);
    }
}

static int call_run_queued(struct pmuc_conn *conn, struct call *call)
{
    sigset_t all;
    sigset_t mask;

    call->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (call->wake_fd < 0)
        return error_from_errno("make a descriptor to wait on");
    /*
     * Signals are unblocked only inside ppoll(), so every handler interrupts the wait, with or
     * without SA_RESTART. sigprocmask() acts on one thread on Linux, and unlike pthread_sigmask()
     * it has always been in libc.
     */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &mask);
    int result = call_send(conn, call);
    if (result == 0)
        call_await_queued(conn, call, &mask);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    close(call->wake_fd);
    return result;
}

int call_run(struct pmuc_conn *conn, struct call *call)
{
    int result = conn_check(conn);

    if (result < 0)
        return result;
    conn_lock(conn);
    if (call->may_queue) {
        result = call_run_queued(conn, call);
    } else {
        result = call_send(conn, call);
        if (result == 0)
            call_await(conn, call);
    }
    conn_unlock(conn);
    return call->result < 0 ? error_set(call->result, "%s", call->why) : result;
}

int call_with_handle(struct pmuc_conn *conn, enum wire_type type, uint64_t id)
{
    return call_run(conn, &(struct call){.type = type, .request = HANDLE_RECORD(id)});
}
