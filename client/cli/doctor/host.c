/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/host.h"

#include <fcntl.h>
#include <grp.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "client/cli/common/alloc.h"

char *host_read(const char *path, char *buffer, size_t size)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, buffer, size - 1);

    if (fd >= 0)
        close(fd);
    buffer[length > 0 ? length : 0] = '\0';
    return buffer;
}

static void host_find_hypervisor(struct host *host)
{
    static const struct {
        const char *path, *sign, *name;
    } signatures[] = {
        {"/sys/hypervisor/type", "xen", "Xen"},
        {"/sys/firmware/devicetree/base/compatible", "linux,dummy-virt", "QEMU or KVM"},
        {"/sys/class/dmi/id/sys_vendor", "QEMU", "QEMU"},
        {"/sys/class/dmi/id/sys_vendor", "VMware", "VMware"},
        {"/sys/class/dmi/id/product_name", "KVM", "KVM"},
        {"/sys/class/dmi/id/product_name", "Virtual Machine", "Hyper-V"},
        {"/sys/class/dmi/id/product_name", "Google Compute Engine", "Google Compute Engine"},
    };
    char text[256];

#if defined(__x86_64__)
    unsigned eax, words[3];

    __cpuid(1, eax, words[0], words[1], words[2]);
    if (words[1] >> 31) {
        __cpuid(0x40000000, eax, words[0], words[1], words[2]);
        memcpy(host->hypervisor, words, sizeof words);
        if (!*host->hypervisor || strcmp(host->hypervisor, "KVMKVMKVM") == 0)
            snprintf(host->hypervisor, sizeof host->hypervisor, words[0] ? "KVM" : "unnamed");
    }
#endif
    for (size_t i = 0; i < COUNT_OF(signatures) && !*host->hypervisor; i++)
        if (strstr(host_read(signatures[i].path, text, sizeof text), signatures[i].sign))
            snprintf(host->hypervisor, sizeof host->hypervisor, "%s", signatures[i].name);
}

static bool cgroup2_is_mounted(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    bool found = false;

    if (!mounts)
        return false;
    for (const struct mntent *mount; !found && (mount = getmntent(mounts));)
        found = strcmp(mount->mnt_type, "cgroup2") == 0;
    endmntent(mounts);
    return found;
}

void host_inspect(struct host *host)
{
    const struct group *group = getgrnam("pmu");
    char text[32];

    *host = (struct host){
        .has_pmu_group = group != NULL,
        .in_pmu_group = group && (getegid() == group->gr_gid || group_member(group->gr_gid)),
    };
    host->has_paranoid = *host_read("/proc/sys/kernel/perf_event_paranoid", text, sizeof text);
    host->paranoid = (int)strtol(text, NULL, 10);
    host->watchdog = *host_read("/proc/sys/kernel/nmi_watchdog", text, sizeof text) == '1';
    host->cgroup2 = cgroup2_is_mounted();
    host_find_hypervisor(host);
}
