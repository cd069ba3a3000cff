/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/uevent.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/pmu/linux/perf.h"

#define WORD(a, b, c, d) ((a) << 24 | (b) << 16 | (c) << 8 | (d))

enum {
    UEVENT_MAX = 2048,
};

int uevent_open(void)
{
    /* A uevent starts with ACTION@PATH. The filter drops the frequent ones, of virtual devices and
     * of /kernel/, so that they do not wake an idle broker. */
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('o', 'n', 'l', 'i'), 11, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('o', 'f', 'f', 'l'), 10, 0),
        BPF_STMT(BPF_LDX | BPF_IMM, sizeof "add@" - 1),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('a', 'd', 'd', '@'), 2, 0),
        BPF_STMT(BPF_LDX | BPF_IMM, sizeof "remove@" - 1),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('r', 'e', 'm', 'o'), 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('/', 'm', 'o', 'd'), 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('/', 'd', 'e', 'v'), 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, sizeof "/devices/" - 1),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WORD('v', 'i', 'r', 't'), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UEVENT_MAX),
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

static unsigned uevent_classify(const char *text, size_t length, struct cpuset *arrivals)
{
    static const char pmu[] = "SUBSYSTEM=event_source";
    const char *cpu = text_after(text, "online@/devices/system/cpu/cpu");

    if (cpu)
        cpuset_add(arrivals, (int)(strtoul(cpu, NULL, 10) % CPUSET_MAX));
    if (text[0] == 'o')
        return PMU_CPUS_CHANGED;
    return memmem(text, length, pmu, sizeof pmu) || strstr(text, "@/module/kvm_")
               ? PMU_DRIVERS_CHANGED
               : 0;
}

unsigned uevent_drain(int fd, struct cpuset *arrivals)
{
    char text[UEVENT_MAX + 1];
    unsigned changes = 0;

    for (ssize_t length; (length = recv(fd, text, UEVENT_MAX, 0)) >= 0 || errno == ENOBUFS;) {
        if (length < 0) {
            changes = PMU_CPUS_CHANGED | PMU_DRIVERS_CHANGED;
            cpus_read("possible", arrivals);
            continue;
        }
        text[length] = '\0';
        changes |= uevent_classify(text, (size_t)length, arrivals);
    }
    return changes;
}
