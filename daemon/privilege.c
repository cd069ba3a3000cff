/* SPDX-License-Identifier: MIT */
#include "daemon/privilege.h"

#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/proc.h"

#define CAPABILITY(number) (UINT64_C(1) << (number))

static int capabilities_get_permitted(uint64_t *permitted)
{
    cap_t caps = cap_get_proc();
    cap_flag_value_t value;

    if (!caps)
        return -errno;
    for (cap_value_t number = 0; number < cap_max_bits(); number++)
        if (cap_get_flag(caps, number, CAP_PERMITTED, &value) == 0 && value == CAP_SET)
            *permitted |= CAPABILITY(number);
    cap_free(caps);
    return 0;
}

/* The inheritable set is left empty, which makes the kernel empty the ambient set too. */
static int capabilities_set(uint64_t permitted, uint64_t effective)
{
    cap_t caps = cap_init();

    if (!caps)
        return -errno;
    for (cap_value_t number = 0; number < cap_max_bits(); number++) {
        cap_set_flag(caps, CAP_PERMITTED, 1, &number, permitted >> number & 1);
        cap_set_flag(caps, CAP_EFFECTIVE, 1, &number, effective >> number & 1);
    }
    const int error = cap_set_proc(caps) < 0 ? -errno : 0;
    cap_free(caps);
    return error;
}

/* The kernel checks permission before it looks the event up, so an invalid event is a safe test. */
static bool perf_is_forbidden(void)
{
    const struct encoding nothing = {.type = PERF_TYPE_SOFTWARE, .config = UINT32_MAX};
    const struct perf_event_attr attr = perf_attr(&nothing, PMU_DISABLED);
    AUTO(close_fd) int fd = perf_open(&attr, 0, -1, -1);

    return fd == -EACCES || fd == -EPERM;
}

/* If /proc is mounted with hidepid, only CAP_SYS_PTRACE shows other users' processes. */
static bool processes_are_hidden(void)
{
    AUTO(close_fd) int dir = proc_open(1);
    struct proc_status status;

    return dir < 0 || proc_read_status(dir, &status) < 0;
}

/* Distributions differ in what perf_event_paranoid 3 requires, so this function tries an open. */
static uint64_t capabilities_needed(const struct settings *settings, uint64_t permitted)
{
    uint64_t needed = CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_IPC_LOCK);

    if (!settings->no_tracepoints)
        needed |= CAPABILITY(CAP_DAC_READ_SEARCH);
    /* CAP_BPF stays even with cgroup_method = kernel, because a reload can change that key. */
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
        setgroups(0, NULL); /* this may fail in a user namespace, where groups do not matter */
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

/* Only root can change user. Under the systemd unit, User= has already chosen the user. */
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
    uint64_t permitted = 0;
    int death_signal = 0;
    int error = capabilities_get_permitted(&permitted);

    if (error)
        return errmsg_set(errmsg, error, "cannot drop capabilities: %s", strerror(-error));
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (geteuid() != 0)
        warn_of_other_user(settings);
    if (!permitted)
        return 0;
    prctl(PR_GET_PDEATHSIG, &death_signal);
    error = geteuid() == 0 ? become_user(settings, directory, errmsg) : 0;
    if (error)
        return error;

    const uint64_t needed = capabilities_needed(settings, permitted);
    /* Dropping needs CAP_SETPCAP. Without it, no_new_privs still makes the bounding set useless. */
    for (cap_value_t number = 0; number < cap_max_bits(); number++)
        if (!(needed & CAPABILITY(number)))
            cap_drop_bound(number);
    error = capabilities_set(needed, needed);
    if (error)
        return errmsg_set(errmsg, error, "cannot drop capabilities: %s", strerror(-error));

    /*
     * Changing uid clears the dumpable flag and the parent-death signal. Before Linux 5.14, only a
     * dumpable process can read its own fdinfo. The same user's other processes still cannot trace
     * the broker, because they lack its capabilities.
     */
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, death_signal);
    return 0;
}
