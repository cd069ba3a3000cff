/* SPDX-License-Identifier: MIT */
#include "tests/support/raw.h"

#include <endian.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/support/harness.h"

enum {
    COPIES_MAX = 253, /* the kernel's SCM_MAX_FD */
    ERROR_CODE_OFFSET = WIRE_HEADER_SIZE + 8,
};

struct raw_packet raw_bare(enum wire_type type)
{
    return (struct raw_packet){{WIRE_VERSION, 0, (uint8_t)type, 0, 0, 0, 0, 0, 1},
                               WIRE_HEADER_SIZE};
}

struct raw_packet raw_with_handle(enum wire_type type, uint64_t id)
{
    static const uint8_t keys[] = {RECORD_HANDLE, 0x80, 12, 0, 1, 0xa0, 8, 0};
    struct raw_packet packet = raw_bare(type);

    id = htole64(id);
    memcpy(packet.bytes + packet.length, keys, sizeof keys);
    memcpy(packet.bytes + packet.length + sizeof keys, &id, sizeof id);
    packet.length += sizeof keys + sizeof id;
    return packet;
}

int raw_connect(int flags)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);

    if (fd < 0)
        return -errno;
    snprintf(address.sun_path, sizeof address.sun_path, "%s", broker_socket());
    if (connect(fd, (const struct sockaddr *)&address, sizeof address) == 0)
        return fd;

    const int rc = -errno;
    close(fd);
    return rc;
}

int raw_connect_and_greet(void)
{
    const int fd = raw_connect(0);

    if (fd < 0)
        return fd;

    const int rc = raw_call(fd, raw_bare(WIRE_HELLO));
    if (rc < 0)
        close(fd);
    return rc < 0 ? rc : fd;
}

int raw_send(int fd, struct raw_packet packet, int passed, size_t copies)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(COPIES_MAX * sizeof(int))];
    } control = {.space = {0}};
    const struct msghdr message = {
        .msg_iov = &(struct iovec){packet.bytes, packet.length},
        .msg_iovlen = 1,
        .msg_control = copies ? &control : NULL,
        .msg_controllen = copies ? CMSG_SPACE(copies * sizeof(int)) : 0,
    };

    if (copies > COPIES_MAX)
        return -E2BIG;
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(copies * sizeof(int));
    for (size_t i = 0; i < copies; i++)
        memcpy(control.space + CMSG_LEN(i * sizeof passed), &passed, sizeof passed);
    return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int raw_receive(int fd)
{
    uint8_t reply[ERROR_CODE_OFFSET + 4] = {0};
    ssize_t length;

    /* If the broker hangs up with our packet unread, one ECONNRESET precedes its last packet. */
    do
        length = recv(fd, reply, sizeof reply, 0);
    while (length < 0 && (errno == EINTR || errno == ECONNRESET));
    if (length <= 0)
        return -ECONNRESET;
    return reply[WIRE_HEADER_SIZE] == RECORD_ERROR ? -reply[ERROR_CODE_OFFSET] : 0;
}

int raw_call(int fd, struct raw_packet packet)
{
    /* If the broker has hung up already, it may have said why. */
    raw_send(fd, packet, -1, 0);
    return raw_receive(fd);
}
