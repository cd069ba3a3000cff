/* SPDX-License-Identifier: MIT */
#include "client/cli/run/proxy_lease.h"

#include <errno.h>
#include <string.h>

#include "client/cli/common/procfs.h"

/* Reads the lease, at most once in each call. The rows say so if the broker has gone. */
static const struct pmuc_count *lease_rows(struct session *session, struct proxy_lease *lease)
{
    if (!lease->is_fresh && pmuc_read(lease->handle, lease->rows, lease->n_rows) < 0) {
        session->summary.has_failed = true;
        summary_tell(&session->summary, "%s", pmuc_last_error());
    }
    lease->is_fresh = true;
    return lease->rows;
}

void proxy_forget_read(const struct proxy *proxy)
{
    if (proxy->lease)
        proxy->lease->is_fresh = false;
}

/* A span can be too short for a flexible event to get a turn. It then has the other span's rate. */
static void span_estimate_from(struct pmuc_count *span, const struct pmuc_count *other)
{
    if (span->status != PMUC_NOT_COUNTED || span->lost_ns || !other->running_ns)
        return;
    const double estimate =
        (double)other->value * (double)span->enabled_ns / (double)other->enabled_ns;

    span->value = (uint64_t)estimate;
    span->variance = estimate * estimate;
    span->error = 0;
    span->status = PMUC_SCALED;
}

struct pmuc_count proxy_total(struct session *session, const struct proxy *proxy)
{
    struct pmuc_count total = proxy->total, span;

    if (!proxy->is_counting)
        return total;
    if (!proxy->lease ||
        pmuc_interval(&proxy->base, &lease_rows(session, proxy->lease)[proxy->row], &span) < 0)
        span = (struct pmuc_count){.status = PMUC_PARTIAL, .gaps = 1, .reasons = PMUC_GAP_NO_ROOM};
    span_estimate_from(&span, &total);
    span_estimate_from(&total, &span);
    pmuc_add(&total, &span);
    return total;
}

void proxy_update(struct session *session, struct proxy *proxy)
{
    const bool counts = proxy->is_enabled && proxy->leader->is_enabled;

    if (counts == proxy->is_counting)
        return;
    proxy->total = proxy_total(session, proxy);
    if (counts && proxy->lease)
        proxy->base = lease_rows(session, proxy->lease)[proxy->row];
    proxy->is_counting = counts;
}

/* A thread that counts itself has not run exec, and each of its children has its own exec to come.
 */
bool proxy_awaits_exec(struct session *session, const struct proxy *proxy)
{
    if (!(proxy->attr.flags & ATTR_ENABLE_ON_EXEC) || !proxy->site.task)
        return false;
    return proxy->site.is_opener || (proxy->waits && proxy->lease &&
                                     !lease_rows(session, proxy->lease)[proxy->row].enabled_ns);
}

/* The broker itself refuses to reopen a lease whose exec has come, or that has been inherited. */
static bool lease_may_reopen(const struct proxy_lease *lease, pid_t caller)
{
    bool counts = false;

    if (lease->site.is_opener)
        return lease->site.task == caller;
    for (size_t r = 0; r < lease->n_rows; r++)
        counts |= lease->events[r] && lease->events[r]->is_counting;
    return !counts || lease->site.on_exec;
}

/* A list of events in the order of a request, in which each group is adjacent. */
struct event_order {
    struct proxy **events;
    size_t n;
    char *text;
};

static void event_order_add_group(struct event_order *order, struct proxy *leader,
                                  const struct proxy_lease *lease, const struct proxy *added)
{
    const size_t first = order->n;
    char *members = NULL;

    for (size_t e = 0; e < order->n; e++)
        if (order->events[e]->leader == leader)
            return;
    group_each(member, leader) {
        if (member != added && (!lease || member->lease != lease))
            continue;
        ARRAY_APPEND(order->events, order->n, member);
        comma_append(&members, "%s", member->text);
    }
    comma_append(&order->text, order->n - first > 1 ? "{%s}" : "%s", members);
    free(members);
}

/* Either `lease` or `added` may be NULL. */
static struct event_order event_order_of(const struct proxy_lease *lease, struct proxy *added)
{
    struct event_order order = {0};

    for (size_t r = 0; lease && r < lease->n_rows; r++)
        if (lease->events[r])
            event_order_add_group(&order, lease->events[r]->leader, lease, added);
    if (added)
        event_order_add_group(&order, added->leader, lease, added);
    return order;
}

/* Takes over the order of a lease whose rows have just started from zero. */
static void lease_adopt(struct proxy_lease *lease, const struct event_order *order)
{
    free(lease->events);
    free(lease->rows);
    lease->events = order->events;
    lease->rows = exit_if_null(calloc(order->n, sizeof *lease->rows));
    lease->n_rows = order->n;
    lease->n_left = 0;
    lease->is_fresh = false;
    for (size_t r = 0; r < order->n; r++) {
        order->events[r]->lease = lease;
        order->events[r]->row = r;
        order->events[r]->base = (struct pmuc_count){0};
    }
}

static int lease_reopen(struct session *session, struct proxy_lease *lease, struct proxy *added)
{
    const struct event_order order = event_order_of(lease, added);

    lease->is_fresh = false;
    for (size_t r = 0; r < lease->n_rows; r++) {
        struct proxy *proxy = lease->events[r];

        /* The broker reopens another task's lease only before its exec, while the rows are zero. */
        if (proxy && proxy->is_counting && (!lease->site.on_exec || lease->site.is_opener)) {
            proxy->total = proxy_total(session, proxy);
            proxy->base = lease->rows[r];
        }
    }
    const int error = session_set_events(session, lease->handle, order.text);

    lease->is_stale = error == -ESTALE || error == -ESRCH;
    if (error)
        free(order.events);
    else
        lease_adopt(lease, &order);
    free(order.text);
    return error;
}

/* A sibling can join only its leader's lease. Any other event joins the newest of its site. */
static struct proxy_lease *proxy_leases_find(const struct proxy_leases *leases,
                                             const struct proxy *proxy)
{
    struct proxy_lease *lease = proxy->leader->lease;

    if (lease && site_equal(&lease->site, &proxy->site))
        return lease;
    for (lease = leases->list; lease && !site_equal(&lease->site, &proxy->site);)
        lease = lease->next;
    return lease;
}

int proxy_leases_add(struct proxy_leases *leases, const struct call *call, struct proxy *proxy)
{
    struct proxy_lease *lease = proxy_leases_find(leases, proxy);
    struct pmuc_lease *handle;

    if (lease && lease_may_reopen(lease, call->tid)) {
        const int error = lease_reopen(leases->session, lease, proxy);

        if (!lease->is_stale)
            return error;
    }
    const int error =
        session_reserve(leases->session, call, &proxy->site,
                        proxy->site.pinned ? PMUC_PINNED : PMUC_FLEXIBLE, proxy->text, &handle);
    if (error)
        return error;

    const struct event_order order = event_order_of(NULL, proxy);
    lease = exit_if_null(malloc(sizeof *lease));
    *lease = (struct proxy_lease){.site = proxy->site, .handle = handle, .next = leases->list};
    leases->list = lease;
    lease_adopt(lease, &order);
    free(order.text);
    return 0;
}

void proxy_leases_remove(struct proxy_leases *leases, struct proxy *proxy)
{
    struct proxy_lease *lease = proxy->lease, **link = &leases->list;

    if (!lease)
        return;
    proxy->lease = NULL;
    lease->events[proxy->row] = NULL;
    if (++lease->n_left < lease->n_rows)
        return;
    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    session_release(&lease->site, lease->handle);
    free(lease->events);
    free(lease->rows);
    free(lease);
}

void proxy_leases_shrink(struct proxy_leases *leases, pid_t caller)
{
    for (struct proxy_lease *lease = leases->list; lease; lease = lease->next)
        if (lease->n_left && lease_may_reopen(lease, caller))
            lease_reopen(leases->session, lease, NULL);
}

static bool task_may_have_descendants(pid_t tid)
{
    char children[8];

    return *file_read(children, sizeof children, "/proc/%d/task/%d/children", tid, tid) ||
           proc_status_number(tid, "\nThreads:") > 1;
}

void proxy_leases_unplace(struct proxy_leases *leases, struct proxy *proxy)
{
    struct summary *summary = &leases->session->summary;

    /* A child or a thread that has inherited the event does not get it from the next lease. */
    if (proxy->site.inherits && task_may_have_descendants(proxy->site.task)) {
        summary->is_doubtful = true;
        summary_tell(
            summary,
            "%s may be partial: it was opened again, without the threads and children that "
            "had inherited it; use 'pmuctl run --native'",
            proxy->text);
    }
    proxy->total = proxy_total(leases->session, proxy);
    proxy_leases_remove(leases, proxy);
}

int proxy_leases_follow_waits(struct proxy_leases *leases, const struct call *call,
                              struct proxy *leader)
{
    bool has_moved = false;
    int error = 0;

    group_each(member, leader) {
        if (member->site.on_exec == (member->waits || leader->waits))
            continue;
        proxy_leases_unplace(leases, member);
        member->site.on_exec ^= true;
        has_moved = true;
    }
    if (has_moved)
        proxy_leases_shrink(leases, call->tid);
    group_each(member, leader)
        if (has_moved && !member->lease && !error)
            error = proxy_leases_add(leases, call, member);
    return error ? session_refuse(leases->session, call, error) : 0;
}
