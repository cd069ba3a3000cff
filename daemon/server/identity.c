/* SPDX-License-Identifier: MIT */
#include "daemon/server/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"
#include "daemon/lease/policy.h"
#include "daemon/pmu/linux/proc.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

int identity_read(struct identity *identity, int socket_fd)
{
    struct ucred credentials;
    socklen_t length = sizeof credentials;

    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length) < 0)
        return -errno;
    *identity =
        (struct identity){.uid = credentials.uid, .gid = credentials.gid, .pid = credentials.pid};
    return 0;
}

/* Looking a process up by its number comes last, since the number could have been reused. */
static int peer_pidfd(pid_t pid, int socket_fd, int sent_pidfd)
{
    int pidfd;
    socklen_t length = sizeof pidfd;

    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &length) == 0)
        return pidfd;
    if (errno != ENOPROTOOPT)
        return -errno;
    if (sent_pidfd < 0 || pidfd_pid(sent_pidfd) != pid)
        return pidfd_of(pid);
    pidfd = fcntl(sent_pidfd, F_DUPFD_CLOEXEC, 0);
    return pidfd < 0 ? -errno : pidfd;
}

int identity_complete(struct identity *identity, int socket_fd, int sent_pidfd, int *pidfd,
                      bool is_private, struct fault *fault)
{
    struct proc_status status;
    struct proc_stat stat;

    if (identity->pid <= 0)
        return fault_set(fault, -EACCES,
                         "the broker cannot see this process: run it in the same pid namespace as "
                         "its clients, or an outer one");
    AUTO(close_fd) int own = peer_pidfd(identity->pid, socket_fd, sent_pidfd);
    AUTO(close_fd) int dir = own < 0 ? own : proc_open(identity->pid);
    int error = dir < 0 ? dir : proc_read_status(dir, &status);

    if (!error)
        error = proc_read_stat(dir, &stat);
    if (!error)
        error = proc_user_namespace(dir, &identity->users);
    if (!error && pidfd_has_exited(own))
        error = -ESRCH;
    if (error)
        return fault_set(fault, error, "the broker cannot identify this process: %s",
                         strerror(-error));
    memcpy(identity->command, stat.command, sizeof identity->command);
    identity->capabilities = status.capabilities;
    identity->shares_pids = status.n_levels == 1;
    /* A private broker has its client's own rights, so the kernel's checks are the right ones. */
    policy_assign(identity,
                  is_private || (identity->uid == 0 && identity->shares_pids && !identity->users));
    *pidfd = take_fd(&own);
    return 0;
}
