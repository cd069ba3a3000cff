/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/host.h"

#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "client/cli/common/alloc.h"
#include "client/cli/common/procfs.h"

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
        if (strstr(file_read(text, sizeof text, "%s", signatures[i].path), signatures[i].sign))
            snprintf(host->hypervisor, sizeof host->hypervisor, "%s", signatures[i].name);
}

void host_inspect(struct host *host)
{
    const struct group *group = getgrnam("pmu");
    char *cgroup2 = cgroup2_find_mount();
    char text[32];

    *host = (struct host){
        .has_pmu_group = group != NULL,
        .in_pmu_group = group && (getegid() == group->gr_gid || group_member(group->gr_gid)),
        .cgroup2 = cgroup2 != NULL,
    };
    free(cgroup2);
    host->has_paranoid = *file_read(text, sizeof text, "/proc/sys/kernel/perf_event_paranoid");
    host->paranoid = (int)strtol(text, NULL, 10);
    host->watchdog = *file_read(text, sizeof text, "/proc/sys/kernel/nmi_watchdog") == '1';
    host_find_hypervisor(host);
}
