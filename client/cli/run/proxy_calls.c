/* SPDX-License-Identifier: MIT */
#include "client/cli/run/proxy_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "proto/count.h"

static void group_forget_reads(struct proxy *leader)
{
    group_each(member, leader)
        proxy_forget_read(member);
}

/*
 * The kernel gives the raw count, and the tool multiplies it by enabled over running time. The
 * broker's estimate is better than that, so the count grows by what scales to the estimate's
 * growth.
 */
static uint64_t proxy_take_count(struct session *session, struct proxy *proxy,
                                 const struct pmuc_count *times)
{
    proxy->last_read = proxy_total(session, proxy);

    uint64_t growth = count_increase(proxy->taken_value, proxy->last_read.value);
    if (times) {
        const uint64_t enabled = count_increase(proxy->taken_enabled, times->enabled_ns);
        const uint64_t running = count_increase(proxy->taken_running, times->running_ns);

        /* A late estimate for a span with no running time waits for the next span. */
        if (running < enabled && !running)
            return proxy->given;
        if (running < enabled)
            growth = (uint64_t)((double)growth * (double)running / (double)enabled + 0.5);
        proxy->taken_enabled = times->enabled_ns;
        proxy->taken_running = times->running_ns;
    }
    proxy->taken_value = MAX(proxy->taken_value, proxy->last_read.value);
    return proxy->given += growth;
}

/* A fork may go on reading an event whose lease has ended with the tool that opened it. */
static bool proxy_has_stopped(struct session *session, const struct proxy *proxy,
                              const struct call *call)
{
    const struct site *site = &proxy->site;

    if (call->tid == proxy->opener || !proxy->is_counting || (site->is_opener && !site->inherits) ||
        !tool_is_gone(site->tool))
        return false;
    session->summary.is_doubtful = true;
    summary_tell(&session->summary,
                 "%s cannot be read: it stopped when process %d, which opened it, exited",
                 proxy->text, site->tool->pid);
    return true;
}

static size_t format_put_times(uint64_t format, const struct pmuc_count *times, uint64_t *words)
{
    size_t n = 0;

    if (format & PERF_FORMAT_TOTAL_TIME_ENABLED)
        words[n++] = times->enabled_ns;
    if (format & PERF_FORMAT_TOTAL_TIME_RUNNING)
        words[n++] = times->running_ns;
    return n;
}

static long proxy_read(struct session *session, const struct call *call, struct proxy *proxy)
{
    const uint64_t format = proxy->attr.read_format;
    const bool is_group = format & PERF_FORMAT_GROUP;
    struct proxy *first = is_group ? proxy->leader : proxy;
    size_t n_members = 0, n = is_group;

    group_each(member, first)
        n_members += is_group || member == proxy;
    const size_t n_times = format_put_times(format, &proxy->total, (uint64_t[2]){0});
    const size_t per_member = 1U + !!(format & PERF_FORMAT_ID) + !!(format & READ_FORMAT_LOST);
    const size_t size = sizeof(uint64_t) * (n + n_times + n_members * per_member);
    if (call->args[2] < size)
        return -ENOSPC;
    group_forget_reads(proxy->leader);
    if (proxy_has_stopped(session, proxy, call))
        return -EIO;

    const struct pmuc_count times = proxy_total(session, first);
    uint64_t *words = exit_if_null(calloc(1, size));

    words[0] = n_members;
    n += is_group ? format_put_times(format, &times, words + n) : 0;
    for (struct proxy *member = first; n_members-- > 0; member = member->next_sibling) {
        member->was_read = true;
        words[n++] =
            proxy_take_count(session, member, attr_shows_scaling(&proxy->attr) ? &times : NULL);
        n += is_group ? 0 : format_put_times(format, &times, words + n);
        if (format & PERF_FORMAT_ID)
            words[n++] = member->inode;
        n += !!(format & READ_FORMAT_LOST);
    }
    /* Counts that have stopped with the broker must not pass for an idle target's. */
    const int error = times.reasons & PMUC_GAP_BROKER_GONE
                          ? -EIO
                          : call_write_memory(call, call->args[1], words, size);
    free(words);
    return error ? error : (long)size;
}

static int proxies_place(struct proxies *proxies, const struct call *call, struct proxy *proxy)
{
    const int error = proxy_leases_add(&proxies->leases, call, proxy);

    return error ? session_refuse(proxies->leases.session, call, error) : 0;
}

/* The exec enables an event with enable_on_exec even if the tool has disabled it before. */
static int proxies_switch(struct proxies *proxies, const struct call *call, struct proxy *proxy,
                          bool on)
{
    if (!proxy_awaits_exec(proxies->leases.session, proxy)) {
        proxy->is_enabled = on;
        return 0;
    }
    proxy->waits = !on;
    return proxy_leases_follow_waits(&proxies->leases, call, proxy->leader);
}

static int group_control(struct proxies *proxies, const struct call *call, struct proxy *proxy,
                         unsigned command)
{
    struct session *session = proxies->leases.session;
    int error = 0;

    group_forget_reads(proxy->leader);
    group_each(member, proxy->leader) {
        if (member != proxy && !(call->args[2] & PERF_IOC_FLAG_GROUP))
            continue;
        if (command == PERF_EVENT_IOC_RESET) {
            const struct pmuc_count times = proxy_total(session, member->leader);

            proxy_take_count(session, member, &times);
            member->taken_value = member->last_read.value;
            member->given = 0;
        } else if (!error) {
            error = proxies_switch(proxies, call, member, command == PERF_EVENT_IOC_ENABLE);
        }
    }
    group_each(member, proxy->leader)
        proxy_update(session, member);
    return error;
}

/* The kernel lets only a breakpoint's address, length, access and `disabled` bit change. */
static int proxies_modify(struct proxies *proxies, const struct call *call, struct proxy *proxy)
{
    struct session *session = proxies->leases.session;
    const struct proxy before = *proxy;
    const char *why;
    struct attr given, changed = proxy->attr;
    int error = call_read_attr(call, call->args[2], &given, &why);

    if (error || given.type != changed.type || changed.type != PERF_TYPE_BREAKPOINT)
        return error ? error : given.type != changed.type ? -EINVAL : -EOPNOTSUPP;
    changed.size = given.size;
    changed.bp_type = given.bp_type;
    changed.config1 = given.config1;
    changed.config2 = given.config2;
    changed.flags = (changed.flags & ~(uint64_t)ATTR_DISABLED) | (given.flags & ATTR_DISABLED);
    if (memcmp(&changed, &given, sizeof given) != 0 ||
        attr_describe(&changed, session_pmus(session), proxy->text) < 0)
        return -EINVAL;
    group_forget_reads(proxy->leader);
    proxy_leases_unplace(&proxies->leases, proxy);
    proxy_leases_shrink(&proxies->leases, call->tid);
    error = proxies_place(proxies, call, proxy);
    if (error) {
        memcpy(proxy->text, before.text, sizeof proxy->text);
        proxies_place(proxies, call, proxy);
        return error;
    }
    proxy->attr = changed;
    proxy->is_enabled = !(given.flags & ATTR_DISABLED);
    group_each(member, proxy->leader)
        proxy_update(session, member);
    return 0;
}

static int proxies_ioctl(struct proxies *proxies, const struct call *call, struct proxy *proxy)
{
    const unsigned command = (unsigned)call->args[1];

    switch (command) {
    case PERF_EVENT_IOC_ENABLE:
    case PERF_EVENT_IOC_DISABLE:
    case PERF_EVENT_IOC_RESET:
        return group_control(proxies, call, proxy, command);
    case PERF_EVENT_IOC_ID:
        return call_write_memory(call, call->args[2], &(uint64_t){proxy->inode}, sizeof(uint64_t));
    case PERF_EVENT_IOC_MODIFY_ATTRIBUTES:
        return proxies_modify(proxies, call, proxy);
    case PERF_EVENT_IOC_SET_OUTPUT:
        return (int)call->args[2] == -1 ? 0 : -EINVAL;
    case PERF_EVENT_IOC_SET_FILTER:
    case PERF_EVENT_IOC_SET_BPF:
    case PERF_EVENT_IOC_QUERY_BPF:
        summary_tell(&proxies->leases.session->summary,
                     "%s cannot have a filter or a BPF program by proxy; use 'pmuctl run --native'",
                     proxy->text);
        return -EINVAL;
    case PERF_EVENT_IOC_REFRESH:
    case PERF_EVENT_IOC_PERIOD:
    case PERF_EVENT_IOC_PAUSE_OUTPUT:
        return -EINVAL;
    default:
        return -ENOTTY;
    }
}

/* The call acts on the events that this thread has opened, and then on the kernel's own. */
static int proxies_prctl(struct proxies *proxies, const struct call *call)
{
    for (struct proxy *proxy = proxies->list; proxy; proxy = proxy->next)
        proxy_forget_read(proxy);
    for (struct proxy *proxy = proxies->list; proxy; proxy = proxy->next)
        if (proxy->opener == call->tid && !tool_is_gone(proxy->site.tool))
            proxies_switch(proxies, call, proxy, (int)call->args[0] == PR_TASK_PERF_EVENTS_ENABLE);
    for (struct proxy *proxy = proxies->list; proxy; proxy = proxy->next)
        proxy_update(proxies->leases.session, proxy);
    return CALL_CONTINUES;
}

/* The last close of a pinned event frees its counter before the call returns. */
static int proxies_close(struct proxies *proxies, const struct call *call,
                         const struct proxy *proxy)
{
    const bool is_pinned = proxy->site.pinned;

    call_drop_fd(call, (int)call->args[0]);
    proxies_collect(proxies);
    if (is_pinned)
        proxy_leases_shrink(&proxies->leases, call->tid);
    return CALL_CONTINUES;
}

long proxies_serve(struct proxies *proxies, const struct call *call)
{
    if (call->number == SYS_prctl)
        return proxies_prctl(proxies, call);

    struct proxy *proxy = proxies_find(proxies, call, (int)call->args[0]);
    if (!proxy)
        return CALL_CONTINUES;
    if (proxy->lease && proxy->lease->n_left && !proxy->lease->is_stale &&
        call->number != SYS_close)
        proxy_leases_shrink(&proxies->leases, call->tid);
    switch (call->number) {
    case SYS_read:
        return proxy_read(proxies->leases.session, call, proxy);
    case SYS_ioctl:
        return proxies_ioctl(proxies, call, proxy);
    case SYS_close:
        return proxies_close(proxies, call, proxy);
    case SYS_dup:
        return proxies_dup(proxies, call, proxy, 0, false);
    default:
        return proxies_dup(proxies, call, proxy, (int)call->args[2],
                           call->args[1] == F_DUPFD_CLOEXEC);
    }
}
