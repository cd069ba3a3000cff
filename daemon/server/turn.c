/* SPDX-License-Identifier: MIT */
#include "daemon/server/turn.h"

#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/end.h"
#include "daemon/history/history.h"

/*
 * End of file on a socket does not show that an owner has exited, because any forked child keeps
 * the socket open. A pidfd is readable before the parent's waitpid returns, so a request made after
 * that waitpid finds the owner gone.
 */
void server_collect_peers(struct server *server)
{
    struct broker *broker = server->context.broker;
    struct epoll_event events[64];

    for (int n = COUNT_OF(events); n == COUNT_OF(events);) {
        n = epoll_wait(server->context.exits_fd, events, COUNT_OF(events), 0);
        for (int i = 0; i < n; i++)
            peer_close_later(events[i].data.ptr);
    }
    list_each(peer, &server->context.closing, struct peer, link)
        broker_abandon_leases(broker, &peer->client);
}

void server_begin_turn(struct server *server)
{
    server_note_busy(server);
    if (!server->turn_started)
        server->turn_started = server_now(server);
    server_collect_peers(server);
    broker_collect(server->context.broker);
    broker_settle(server->context.broker);
}

/* Starts the history's write if that is due, and returns when to call again. */
static uint64_t server_tend_history(struct server *server, uint64_t now)
{
    struct history *history = server->context.broker->outcomes.history;

    if (!history)
        return NEVER;
    log_shares_report(&history->log_shares, now);

    const uint64_t next_write = history_writer_run(&history->writer, now);
    return MIN(next_write, history->log_shares.due_at);
}

/* Slices use a timerfd, because libevent's precise timers cost a system call per iteration. */
static void server_set_timer(struct server *server, uint64_t now)
{
    const uint64_t for_leases = broker_deadline(server->context.broker);
    const uint64_t for_history = server_tend_history(server, now);
    const uint64_t deadline = MIN(for_leases, for_history);
    struct itimerspec timer = {0};

    if (deadline == server->timer_deadline)
        return;
    server->timer_deadline = deadline;
    if (deadline != NEVER) {
        const uint64_t wait = time_since(server_now(server), deadline) + 1;

        timer.it_value = (struct timespec){(time_t)(wait / SECOND), (long)(wait % SECOND)};
    }
    timerfd_settime(server->timer_fd, 0, &timer, NULL);
}

void server_end_turn(struct server *server)
{
    server_note_busy(server);
    /* The loop repeats because broker_settle() sends notices, and a failed send closes a peer. */
    do {
        for (struct peer *peer; (peer = list_first(&server->context.closing, struct peer, link));)
            peer_free(peer);
        broker_settle(server->context.broker);
        if (!server->defers_commit || !list_is_empty(&server->context.unsent))
            peer_context_commit(&server->context, false);
    } while (!list_is_empty(&server->context.closing));
    server->defers_commit = false;
    server_set_timer(server, server_now(server));
    if (server->turn_started)
        server->context.longest_turn =
            MAX(server->context.longest_turn, server_now(server) - server->turn_started);
    server->turn_started = server->context.exchange->progress = 0;
    if (server->context.is_private && list_is_empty(&server->peers))
        event_base_loopbreak(server->base);
}
