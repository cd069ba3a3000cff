/* SPDX-License-Identifier: MIT */
#include "daemon/server/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/table.h"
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

void paranoid_group_find(struct paranoid_group *paranoid_group)
{
    const struct group *group = getgrnam(PARANOID_GROUP);

    paranoid_group->exists = group;
    paranoid_group->group = group ? group->gr_gid : 0;
}

/*
 * Returns the user who started a user namespace, or 0 for root. A user's uid_map has an entry of
 * length 1 for their own id, whereas root's containers get only longer ranges.
 */
static uid_t process_find_mapper(int dir, uid_t uid)
{
    char map[1024] = "", *next = map;

    if (proc_read_text(dir, "uid_map", map, sizeof map) < 0 || !*map)
        return uid;
    for (unsigned long fields[3]; strchr(next, '\n'); next = strchr(next, '\n') + 1) {
        for (size_t f = 0; f < 3; f++)
            fields[f] = strtoul(next, &next, 10);
        if (fields[2] == 1)
            return (uid_t)fields[1];
        if (!strchr(next, '\n'))
            break;
    }
    return 0;
}

void identity_find_account(struct identity *identity, struct cgroups *cgroups)
{
    const char *cgroup = identity_cgroup(identity);

    identity->account = 0;
    if (!identity_is_contained(identity))
        return;

    AUTO(close_fd) int dir = identity->user_ns ? proc_open(identity->pid) : -1;
    uid_t starter = identity->user_ns ? process_find_mapper(dir, identity->uid) : 0;
    if (!starter && cgroups)
        starter = cgroups->ops->delegated_uid(cgroups, cgroup);
    identity->account = starter || strlen(cgroup) <= 1
                            ? starter
                            : ACCOUNT_OF_CONTAINER | table_key(cgroup, strlen(cgroup)) >> 2;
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
        error = proc_user_namespace(dir, &identity->user_ns);
    if (!error)
        error = membership_read_cgroup(identity->membership, dir);
    if (error)
        return error;
    memcpy(identity->command, stat.command, sizeof identity->command);
    /* The current capabilities are used, even if an exec has raised them since the connect. */
    identity->capabilities = status.capabilities;
    identity->shares_pids = status.n_levels == 1;
    identity->is_root = identity->uid == 0 && identity->shares_pids && !identity->user_ns;
    return 0;
}

/* Opening a pidfd by pid is the last resort, because the pid could have been reused. */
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
                      struct errmsg *errmsg)
{
    if (identity->pid <= 0)
        return errmsg_set(errmsg, -EACCES,
                          "the broker cannot see this process: run it in the same pid namespace as "
                          "its clients, or an outer one");
    AUTO(close_fd) int own = peer_pidfd(identity->pid, socket_fd, sent_pidfd);
    int error = own < 0 ? own : identity_read_process(identity);

    /* If the process is still alive, its pid was not reused while /proc was read. */
    if (!error && pidfd_has_exited(own))
        error = -ESRCH;
    if (error)
        return errmsg_set(errmsg, error, "the broker cannot identify this process: %s",
                          strerror(-error));
    *pidfd = take_fd(&own);
    return 0;
}
