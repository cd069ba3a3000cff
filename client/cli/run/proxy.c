/* SPDX-License-Identifier: MIT */
#include "client/cli/run/proxy.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <search.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

static int compare_inodes(const void *left, const void *right)
{
    const struct proxy *a = left, *b = right;

    return (a->inode > b->inode) - (a->inode < b->inode);
}

struct proxy *proxies_find(const struct proxies *proxies, const struct call *call, int fd)
{
    const struct proxy key = {.inode = proxies->list ? call_find_inode(call, fd, S_IFIFO) : 0};
    struct proxy *const *found = tfind(&key, &proxies->by_inode, compare_inodes);

    return found ? *found : NULL;
}

/* When a leader is closed, the kernel makes each of its siblings a group of its own. */
static void proxy_leave_group(struct proxy_leases *leases, struct proxy *proxy)
{
    struct session *session = leases->session;
    struct proxy **link = &proxy->leader->next_sibling;

    if (proxy->leader != proxy) {
        while (*link != proxy)
            link = &(*link)->next_sibling;
        *link = proxy->next_sibling;
        return;
    }
    for (struct proxy *sibling; (sibling = *link);) {
        *link = sibling->next_sibling;
        sibling->leader = sibling;
        sibling->next_sibling = NULL;
        proxy_forget_read(sibling);
        if (proxy->waits && proxy->site.is_opener && !tool_is_gone(proxy->site.tool))
            proxy_leases_follow_waits(leases, &(struct call){0}, sibling);
        proxy_update(session, sibling);
    }
}

static void proxies_free(struct proxies *proxies, struct proxy *proxy)
{
    struct session *session = proxies->leases.session;

    if (proxy->was_read)
        summary_add(&session->summary, proxy->text, &proxy->last_read);
    proxies->awaits_shrink |= proxy->lease != NULL;
    proxy_leases_remove(&proxies->leases, proxy);
    proxy_leave_group(&proxies->leases, proxy);
    tdelete(proxy, &proxies->by_inode, compare_inodes);
    *(proxy->previous ? &proxy->previous->next : &proxies->list) = proxy->next;
    if (proxy->next)
        proxy->next->previous = proxy->previous;
    proxy->site.tool->references--;
    close(proxy->pipe);
    free(proxy);
}

void proxies_collect(struct proxies *proxies)
{
    struct epoll_event closed[64];

    for (int n; (n = epoll_wait(proxies->closes, closed, COUNT_OF(closed), 0)) > 0;)
        while (n-- > 0)
            proxies_free(proxies, closed[n].data.ptr);
}

/* A reader that cannot tell an estimate from a count must get a count. */
static void proxy_choose_site(struct proxy *proxy, struct session *session)
{
    const struct proxy *leader = proxy->leader;
    const uint64_t flags = proxy->attr.flags;
    const bool on_exec = proxy->site.task && flags & ATTR_DISABLED && flags & ATTR_ENABLE_ON_EXEC;
    const bool is_read_with_leader =
        leader != proxy && leader->attr.read_format & PERF_FORMAT_GROUP;
    /* A slice would enable this event in the opener too, and not only in children that ran exec. */
    const bool awaits_children =
        flags & ATTR_ENABLE_ON_EXEC && proxy->site.inherits && proxy->site.is_opener;

    proxy->is_enabled = on_exec || !(flags & ATTR_DISABLED);
    proxy->waits = on_exec;
    proxy->site.on_exec = on_exec || (leader->waits && proxy_awaits_exec(session, leader));
    proxy->site.pinned = session->request.mode == PMUC_PINNED || flags & ATTR_PINNED ||
                         leader->site.pinned || awaits_children ||
                         (!attr_shows_scaling(&proxy->attr) && !is_read_with_leader);
}

/* A small pipe uses less of the user's pipe-user-pages-soft. */
static struct proxy *proxies_new(struct proxies *proxies, const struct proxy *draft, int *tools_end)
{
    struct proxy *proxy = exit_if_null(malloc(sizeof *proxy));
    struct epoll_event hangup = {.data.ptr = proxy};
    struct stat file;
    int ends[2] = {-1, -1};

    if (pipe2(ends, O_CLOEXEC) < 0 || fstat(ends[0], &file) < 0 ||
        epoll_ctl(proxies->closes, EPOLL_CTL_ADD, ends[0], &hangup) < 0) {
        close(ends[0]);
        close(ends[1]);
        free(proxy);
        return NULL;
    }
    fcntl(ends[0], F_SETPIPE_SZ, 1);
    *proxy = *draft;
    proxy->pipe = ends[0];
    proxy->inode = file.st_ino;
    proxy->next = proxies->list;
    if (proxy->next)
        proxy->next->previous = proxy;
    proxies->list = proxy;
    proxy->site.tool->references++;
    exit_if_null(tsearch(proxy, &proxies->by_inode, compare_inodes));
    *tools_end = ends[1];
    return proxy;
}

static int session_lack_descriptors(struct session *session)
{
    session->summary.was_busy = true;
    summary_tell(&session->summary,
                 "no descriptor is free for another event; 'pmuctl run' has a quarter of the hard "
                 "limit, up to 16384, which 'ulimit -Hn' shows and the command must not lower");
    return -EMFILE;
}

int proxies_open(struct proxies *proxies, const struct call *call, const struct site *site,
                 const struct attr *attr, struct proxy *leader)
{
    struct session *session = proxies->leases.session;
    struct proxy draft = {.site = *site, .attr = *attr, .opener = call->tid};
    int result = attr_describe(attr, session_pmus(session), draft.text), tools_end;

    if (result < 0)
        return result;
    struct proxy *proxy = proxies_new(proxies, &draft, &tools_end), *last = leader;
    if (!proxy)
        return session_lack_descriptors(session);
    while (last && last->next_sibling)
        last = last->next_sibling;
    if (last)
        last->next_sibling = proxy;
    proxy->leader = leader ? leader : proxy;
    proxy_choose_site(proxy, session);

    result = proxy_leases_add(&proxies->leases, call, proxy);
    if (result < 0) {
        result = session_refuse(session, call, result);
    } else {
        proxy->is_counting = proxy->is_enabled && proxy->leader->is_enabled;
        summary_forgive(&session->summary);
        result = call_add_fd(call, tools_end, session->range, call->args[4] & PERF_FLAG_FD_CLOEXEC);
        result = result < 0 && call_is_waiting(call) ? session_lack_descriptors(session) : result;
    }
    close(tools_end);
    if (result < 0)
        proxies_free(proxies, proxy);
    return result;
}

int proxies_dup(const struct proxies *proxies, const struct call *call, const struct proxy *proxy,
                int least, bool close_on_exec)
{
    struct fd_range range = proxies->leases.session->range;
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", proxy->pipe);
    range.first = least > range.first ? least : range.first;

    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    const int result = fd < 0 ? -EMFILE : call_add_fd(call, fd, range, close_on_exec);
    if (fd >= 0)
        close(fd);
    return result;
}

void proxies_summarize(const struct proxies *proxies)
{
    const struct proxy *proxy = proxies->list;

    while (proxy && proxy->next)
        proxy = proxy->next;
    for (; proxy; proxy = proxy->previous)
        if (proxy->was_read)
            summary_add(&proxies->leases.session->summary, proxy->text, &proxy->last_read);
}
