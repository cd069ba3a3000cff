/* SPDX-License-Identifier: MIT */
#include "daemon/privilege.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/proc.h"

#define CAPABILITY(number) (UINT64_C(1) << (number))

static uint64_t capabilities_permitted(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[2] = {0};

    syscall(SYS_capget, &header, data);
    return (uint64_t)data[1].permitted << 32 | data[0].permitted;
}

static int capabilities_set(uint64_t permitted, uint64_t effective)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    const struct __user_cap_data_struct data[2] = {
        {.permitted = (uint32_t)permitted, .effective = (uint32_t)effective},
        {.permitted = (uint32_t)(permitted >> 32), .effective = (uint32_t)(effective >> 32)},
    };

    return syscall(SYS_capset, &header, data) < 0 ? -errno : 0;
}

/* The kernel checks rights before it finds that there is no such event, so nothing is opened. */
static bool perf_is_forbidden(void)
{
    const struct encoding nothing = {.type = PERF_TYPE_SOFTWARE, .config = UINT32_MAX};
    const struct perf_event_attr attr = perf_attr(&nothing, PMU_DISABLED);
    AUTO(close_fd) int fd = perf_open(&attr, 0, -1, -1);

    return fd == -EACCES || fd == -EPERM;
}

/* With hidepid, other users' processes are not there for us without the right to trace them. */
static bool processes_are_hidden(void)
{
    AUTO(close_fd) int dir = proc_open(1);
    struct proc_status status;

    return dir < 0 || proc_read_status(dir, &status) < 0;
}

/* Asks the kernel, since what paranoid level 3 wants differs between distributions. */
static uint64_t capabilities_needed(const struct settings *settings, uint64_t permitted)
{
    uint64_t needed = CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_IPC_LOCK);

    if (!settings->no_tracepoints)
        needed |= CAPABILITY(CAP_DAC_READ_SEARCH);
    /* Even with cgroup_method = kernel, which a reload can change. */
    if (bpf_is_built)
        needed |= CAPABILITY(CAP_BPF);
    capabilities_set(permitted, permitted & needed);
    if (settings->kernel_breakpoints || perf_is_forbidden() ||
        !(permitted & CAPABILITY(CAP_PERFMON)))
        needed |= CAPABILITY(CAP_SYS_ADMIN);
    if (processes_are_hidden())
        needed |= CAPABILITY(CAP_SYS_PTRACE);
    capabilities_set(permitted, permitted);
    return needed & permitted;
}

static int become_user(const struct settings *settings, const char *directory,
                       struct errmsg *errmsg)
{
    const char *name = settings->user ? settings->user : DEFAULT_USER;
    const struct passwd *user = getpwnam(name);

    if (!user && settings->user)
        return errmsg_set(errmsg, -EINVAL,
                          "there is no user '%.100s' to run as; create it, or change "
                          "'user' in the configuration",
                          name);
    if (!user) {
        log_warning("there is no user '" DEFAULT_USER "', so the broker stays uid 0, with few "
                    "capabilities; create it with: useradd --system " DEFAULT_USER);
        setgroups(0, NULL); /* a user namespace may forbid it, and then they mean nothing */
        return 0;
    }
    if ((directory && chown(directory, user->pw_uid, user->pw_gid) < 0) ||
        prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, NULL) < 0 ||
        setresgid(user->pw_gid, user->pw_gid, user->pw_gid) < 0 ||
        setresuid(user->pw_uid, user->pw_uid, user->pw_uid) < 0)
        return errmsg_set(errmsg, -EPERM, "cannot become the user '%.100s': %m", name);
    prctl(PR_SET_KEEPCAPS, 0);
    return 0;
}

/* Such as under the shipped unit, whose User= has chosen already. */
static void warn_of_other_user(const struct settings *settings)
{
    const struct passwd *user = settings->user ? getpwnam(settings->user) : NULL;

    if (settings->user && (!user || user->pw_uid != geteuid()))
        log_warning("'user = %.100s' has no effect, since the broker was started as uid %u and not "
                    "as root; under systemd, set User= instead",
                    settings->user, geteuid());
}

int privilege_drop(const struct settings *settings, const char *directory, struct errmsg *errmsg)
{
    const uint64_t permitted = capabilities_permitted();
    int death_signal = 0;

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (geteuid() != 0)
        warn_of_other_user(settings);
    if (!permitted)
        return 0;
    prctl(PR_GET_PDEATHSIG, &death_signal);
    int error = geteuid() == 0 ? become_user(settings, directory, errmsg) : 0;
    if (error)
        return error;

    const uint64_t needed = capabilities_needed(settings, permitted);
    /* Without CAP_SETPCAP the bounding set stays, but no_new_privs leaves no way to draw on it. */
    for (unsigned long number = 0; number < 64; number++)
        if (!(needed & CAPABILITY(number)))
            prctl(PR_CAPBSET_DROP, number, 0, 0, 0);
    error = capabilities_set(needed, needed);
    if (error)
        return errmsg_set(errmsg, error, "cannot drop capabilities: %s", strerror(-error));

    /*
     * A change of ids clears both of these. Before Linux 5.14 a process that is not dumpable cannot
     * read its own fdinfo; its capabilities keep the same user's other processes from tracing it.
     */
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, death_signal);
    return 0;
}
