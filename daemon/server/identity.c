/* SPDX-License-Identifier: MIT */
#include "daemon/server/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/perf.h"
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

    length = 0;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &length) < 0 && errno != ERANGE)
        return -errno;
    struct membership *membership = malloc(sizeof *membership + length);
    if (!membership)
        return -ENOMEM;
    *membership = (struct membership){.references = 1, .n_groups = length / sizeof(gid_t)};
    identity->membership = membership;
    return length &&
                   getsockopt(socket_fd, SOL_SOCKET, SO_PEERGROUPS, membership->groups, &length) < 0
               ? -errno
               : 0;
}

void gate_update(struct gate *gate, bool afresh)
{
    gate->is_closed = perf_paranoid() >= 3;
    /* A lookup may go over the network, so a missing group is looked for only now and then. */
    const time_t now = time(NULL);
    if (!afresh && (!gate->is_closed || gate->has_group || now == gate->looked_at))
        return;
    const struct group *group = gate->is_closed ? getgrnam(GATE_GROUP) : NULL;
    gate->has_group = group;
    gate->group = group ? group->gr_gid : 0;
    gate->looked_at = gate->is_closed ? now : 0;
}

static int membership_read_cgroup(struct membership *membership, int dir)
{
    char text[8192] = "\n";
    const int error = proc_read_text(dir, "cgroup", text + 1, sizeof text - 1);
    /* The v2 hierarchy comes last, and the kernel allows no newline in a name. */
    const char *line = error ? NULL : strstr(text, "\n0::/");

    free(TAKE(membership->cgroup));
    if (!line)
        return error == -ESRCH ? 0 : error; /* a kernel without cgroups */
    line += strlen("\n0::");
    membership->cgroup = strndup(line, strcspn(line, "\n"));
    return membership->cgroup ? 0 : -ENOMEM;
}

static int identity_read_process(struct identity *identity)
{
    AUTO(close_fd) int dir = proc_open(identity->pid);
    struct proc_status status;
    struct proc_stat stat;
    int error = dir < 0 ? dir : proc_read_status(dir, &status);

    if (!error)
        error = proc_read_stat(dir, &stat);
    if (!error)
        error = proc_user_namespace(dir, &identity->users);
    if (!error)
        error = membership_read_cgroup(identity->membership, dir);
    if (error)
        return error;
    memcpy(identity->command, stat.command, sizeof identity->command);
    /* It may have run a program with more capabilities since it connected, but then it has them. */
    identity->capabilities = status.capabilities;
    identity->shares_pids = status.n_levels == 1;
    identity->is_root = identity->uid == 0 && identity->shares_pids && !identity->users;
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

void identity_guess(struct identity *identity)
{
    if (identity->pid > 0)
        identity_read_process(identity);
}

int identity_complete(struct identity *identity, int socket_fd, int sent_pidfd, int *pidfd,
                      struct fault *fault)
{
    if (identity->pid <= 0)
        return fault_set(fault, -EACCES,
                         "the broker cannot see this process: run it in the same pid namespace as "
                         "its clients, or an outer one");
    AUTO(close_fd) int own = peer_pidfd(identity->pid, socket_fd, sent_pidfd);
    int error = own < 0 ? own : identity_read_process(identity);

    /* Still alive, so what was read is this process's and not a later one's with its pid. */
    if (!error && pidfd_has_exited(own))
        error = -ESRCH;
    if (error)
        return fault_set(fault, error, "the broker cannot identify this process: %s",
                         strerror(-error));
    *pidfd = take_fd(&own);
    return 0;
}
