/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/uevent.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"

#define WORD(a, b, c, d) ((a) << 24 | (b) << 16 | (c) << 8 | (d))

int uevent_open(void)
{
    /* A uevent starts with its action. The filter keeps all others from waking an idle broker. */
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('o', 'n', 'l', 'i'), 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('o', 'f', 'f', 'l'), 1, 0),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, 8),
    };
    const struct sock_fprog filter = {.len = COUNT_OF(code), .filter = code};
    const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    AUTO(close_fd)
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0 ||
        bind(fd, (const struct sockaddr *)&kernel, sizeof kernel) < 0)
        return -errno;
    return take_fd(&fd);
}

bool uevent_drain(int fd)
{
    char action[8];
    bool any = false;

    while (recv(fd, action, sizeof action, 0) >= 0 || errno == ENOBUFS)
        any = true;
    return any;
}
