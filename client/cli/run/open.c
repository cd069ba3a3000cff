/* SPDX-License-Identifier: MIT */
#include "client/cli/run/open.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <signal.h>

enum {
    KNOWN_OPEN_FLAGS =
        PERF_FLAG_FD_NO_GROUP | PERF_FLAG_FD_OUTPUT | PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC,
};

static int open_find_site(const struct call *call, const struct attr *attr, struct site *site)
{
    const pid_t pid = (pid_t)call->args[1];

    site->cpu = (int)call->args[2];
    if (site->cpu < -1 || (site->cpu == -1 && (pid == -1 || call->args[4] & PERF_FLAG_PID_CGROUP)))
        return -EINVAL;
    if (call->args[4] & PERF_FLAG_PID_CGROUP) {
        site->cgroup = call_find_cgroup(call, pid);
        return site->cgroup ? 0 : pid == -1 ? -EINVAL : -EBADF;
    }
    if (pid == -1)
        return 0;
    site->task = pid < 0 ? 0 : call_find_task(call, pid);
    site->is_opener = site->task == call->tid;
    site->inherits = attr->flags & ATTR_INHERIT;
    return site->task && (!pid || kill(site->task, 0) == 0 || errno != ESRCH) ? 0 : -ESRCH;
}

static bool open_may_join(const struct proxy *leader, const struct site *site,
                          const struct attr *attr)
{
    return leader->leader == leader && leader->site.task == site->task &&
           leader->site.cpu == site->cpu && !(attr->flags & (ATTR_PINNED | ATTR_EXCLUSIVE)) &&
           !(site->task && (leader->attr.flags ^ attr->flags) & ATTR_INHERIT);
}

/* A process that is not ours to inspect must not borrow our rights either. */
static int open_pass_by(struct session *session, const struct call *call)
{
    if (!call_is_waiting(call))
        return -EINTR;
    session->summary.is_doubtful = true;
    summary_tell(&session->summary,
                 "a process under 'pmuctl run' opens events without the broker, since it runs as "
                 "another user, as root in a container, or may not be traced (see "
                 "kernel.yama.ptrace_scope)");
    return CALL_CONTINUES;
}

static int open_route(struct proxies *proxies, struct natives *natives, const struct call *call,
                      const struct site *site, const struct attr *attr)
{
    struct session *session = natives->session;
    const int group_fd = (int)call->args[3];
    struct proxy *leader = group_fd == -1 ? NULL : proxies_find(proxies, call, group_fd);
    const bool is_native = session->is_native || attr_is_native(attr, session_pmus(session));

    if (group_fd != -1 && !leader)
        return call_find_inode(call, group_fd, 0) ? natives_open(natives, call, *site, attr)
                                                  : -EBADF;
    if (call->args[4] & PERF_FLAG_FD_NO_GROUP)
        leader = NULL;
    if (leader && !open_may_join(leader, site, attr))
        return -EINVAL;
    if (!is_native)
        return proxies_open(proxies, call, site, attr, leader);
    if (group_fd == -1)
        return natives_open(natives, call, *site, attr);
    summary_tell(&session->summary,
                 "an event that samples cannot join a group that only counts, which is served by "
                 "proxy; use 'pmuctl run --native'");
    return -EOPNOTSUPP;
}

int open_serve(struct proxies *proxies, struct natives *natives, const struct call *call)
{
    struct session *session = natives->session;
    const pid_t process = call_find_process(call);
    const char *why = NULL;
    struct site site = {0};
    struct attr attr;

    session->summary.saw_open = true;
    if (call->args[4] & ~(uint64_t)KNOWN_OPEN_FLAGS)
        return -EINVAL;
    int error = process ? call_read_attr(call, call->args[0], &attr, &why) : -EPERM;
    if (error == -EPERM)
        return open_pass_by(session, call);
    if (error == -E2BIG || error == -EINVAL)
        summary_tell(&session->summary,
                     "an event was refused because %s; upgrade pmubroker, or run the tool under "
                     "'pmuctl hold'",
                     why);
    if (!error)
        error = open_find_site(call, &attr, &site);
    if (error)
        return error;
    session->summary.present_event = attr.config ^ attr.config1 ^ (uint64_t)attr.type << 56;
    proxies_collect(proxies);
    proxy_leases_shrink(&proxies->leases, call->tid);
    site.tool = session_find_tool(session, process);
    if (!site.tool || !call_is_waiting(call))
        return -EMFILE;
    return open_route(proxies, natives, call, &site, &attr);
}
