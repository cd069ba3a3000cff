/* SPDX-License-Identifier: MIT */
#include "tests/unit/client-mock.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct mock mock;

int mock_listen(void)
{
    int ends[2];

    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    mock.fd = ends[0];
    return ends[1];
}

void mock_connect(void)
{
    int fd = mock_listen();

    mock_reply(RECORDS({RECORD_BROKER, .broker = {"9.9", "toy", PMUC_BROKER_SIMULATED}}));
    cr_assert_eq(pmuc_connect_fd(fd, &mock.conn), 0, "%s", pmuc_last_error());
    mock_receive(WIRE_HELLO);
}

void mock_hang_up(void)
{
    if (mock.fd >= 0)
        close(mock.fd);
    mock.fd = -1;
}

void mock_close(void)
{
    pmuc_disconnect(mock.conn);
    mock.conn = NULL;
    mock_hang_up();
}

void mock_send(enum wire_type type, uint32_t id, bool more, const struct record *records, size_t n)
{
    uint8_t packet[4096];
    struct wire_writer writer;

    wire_begin(&writer, packet, sizeof packet, type, id);
    for (size_t i = 0; i < n; i++)
        cr_assert_eq(wire_put(&writer, &records[i]), 0);
    if (more)
        wire_mark_more(&writer);
    cr_assert_eq(send(mock.fd, packet, writer.length, MSG_NOSIGNAL), (ssize_t)writer.length);
}

void mock_reply(const struct record *records, size_t n)
{
    mock_send(WIRE_REPLY, ++mock.last_id, false, records, n);
}

void mock_notify(uint64_t lease, enum pmuc_notice_type type)
{
    mock_send(WIRE_NOTICE, 0, false,
              RECORDS({RECORD_NOTICE, .notice = {lease, type, "0-1", "news"}}));
}

static pid_t pidfd_take(int pidfd)
{
    char line[128];
    pid_t pid = 0;

    snprintf(line, sizeof line, "/proc/self/fdinfo/%d", pidfd);
    FILE *info = fopen(line, "re");
    cr_assert_not_null(info);
    while (fgets(line, sizeof line, info))
        if (strncmp(line, "Pid:", 4) == 0)
            pid = (pid_t)strtol(line + 4, NULL, 10);
    fclose(info);
    close(pidfd);
    return pid;
}

void mock_receive(enum wire_type type)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec data = {mock.packet, sizeof mock.packet};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t length = recvmsg(mock.fd, &message, 0);
    struct wire_reader reader;
    int pidfd;

    cr_assert_gt(length, 0);
    cr_assert_eq(wire_open(&reader, mock.packet, (size_t)length, &mock.header), 0);
    cr_assert_eq(mock.header.type, type, "got a request of type %d", mock.header.type);
    mock.record = (struct record){0};
    cr_assert_geq(wire_next(&reader, &mock.record), 0);
    mock.pidfd_pid = 0;
    if (message.msg_controllen > 0) {
        memcpy(&pidfd, CMSG_DATA(&control.header), sizeof pidfd);
        mock.pidfd_pid = pidfd_take(pidfd);
    }
}

bool mock_is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

struct pmuc_lease *mock_grant(void)
{
    struct pmuc_lease *lease;

    mock_reply(RECORDS(HANDLE(7), COUNT(.name = "a", .unit = "msec", .scale = 1e-6, .cpu = -1),
                       COUNT(.name = "b", .note = "why", .scale = 1, .cpu = -1, .event = 1)));
    cr_assert_eq(pmuc_reserve(mock.conn, &PMUC_REQUEST(.events = "a,b"), &lease), 0);
    mock_receive(WIRE_RESERVE);
    return lease;
}
