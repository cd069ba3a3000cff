/* SPDX-License-Identifier: MIT */
#include "tests/unit/client-fake.h"
#include "tests/support/deadline.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct fake fake;

int fake_listen(void)
{
    int ends[2];

    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    fake.fd = ends[0];
    return ends[1];
}

void fake_connect(void)
{
    int fd = fake_listen();

    deadline_start();
    fake_reply(RECORDS({RECORD_BROKER, .broker = {"9.9", "toy", PMUC_BROKER_SIMULATED}}));
    cr_assert_eq(pmuc_connect_fd(fd, &fake.conn), 0, "%s", pmuc_last_error());
    fake_receive(WIRE_HELLO);
}

void fake_hang_up(void)
{
    if (fake.fd >= 0)
        close(fake.fd);
    fake.fd = -1;
}

void fake_close(void)
{
    pmuc_disconnect(fake.conn);
    fake.conn = NULL;
    fake_hang_up();
}

void fake_send(enum wire_type type, uint32_t id, bool more, const struct record *records, size_t n)
{
    uint8_t packet[4096];
    struct wire_writer writer;

    wire_begin(&writer, packet, sizeof packet, type, id);
    for (size_t i = 0; i < n; i++)
        cr_assert_eq(wire_put(&writer, &records[i]), 0);
    if (more)
        wire_mark_more(&writer);
    cr_assert_eq(send(fake.fd, packet, writer.length, MSG_NOSIGNAL), (ssize_t)writer.length);
}

void fake_reply(const struct record *records, size_t n)
{
    fake_send(WIRE_REPLY, ++fake.last_id, false, records, n);
}

void fake_notify(uint64_t lease, enum pmuc_notice_type type)
{
    fake_send(WIRE_NOTICE, 0, false,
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

void fake_receive(enum wire_type type)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec data = {fake.packet, sizeof fake.packet};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t length = recvmsg(fake.fd, &message, 0);
    struct wire_reader reader;
    struct stat file;
    int pidfd;

    cr_assert_gt(length, 0);
    cr_assert_eq(wire_open(&reader, fake.packet, (size_t)length, &fake.header), 0);
    cr_assert_eq(fake.header.type, type, "got a request of type %d", fake.header.type);
    fake.record = (struct record){0};
    cr_assert_geq(wire_next(&reader, &fake.record), 0);
    fake.pidfd_pid = 0;
    fake.fd_inode = 0;
    if (message.msg_controllen > 0) {
        memcpy(&pidfd, CMSG_DATA(&control.header), sizeof pidfd);
        cr_assert_eq(fstat(pidfd, &file), 0);
        fake.fd_inode = file.st_ino;
        fake.pidfd_pid = pidfd_take(pidfd);
    }
}

bool fake_is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

struct pmuc_lease *fake_grant(void)
{
    struct pmuc_lease *lease;

    fake_reply(RECORDS(HANDLE(7), COUNT(.name = "a", .unit = "msec", .scale = 1e-6, .cpu = -1),
                       COUNT(.name = "b", .note = "why", .scale = 1, .cpu = -1, .event = 1)));
    cr_assert_eq(pmuc_reserve(fake.conn, &PMUC_REQUEST(.events = "a,b"), &lease), 0);
    fake_receive(WIRE_RESERVE);
    return lease;
}
