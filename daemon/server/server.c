/* SPDX-License-Identifier: MIT */
#include "daemon/server/server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/server/connection.h"
#include "daemon/server/reply.h"

enum {
    ACCEPTS_PER_TURN = 16,
};

static void server_on_accept_retry(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    const struct server *server = argument;

    event_add(server->accept, NULL);
}

static void server_on_accept(evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct server *server = argument;

    /* Reap ended connections first, so that they do not count against the new one's quota. */
    server_begin_turn(server);
    server_end_turn(server);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        const int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (client >= 0) {
            server_add_peer(server, client);
            server_end_turn(server);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            /* The socket stays readable, so without a pause the loop would spin. */
            log_warning("cannot accept a connection: %m");
            event_del(server->accept);
            event_add(server->accept_retry, &(struct timeval){.tv_usec = 100000});
            return;
        }
    }
}

int server_listen(struct server *server, const struct listener *listener, struct errmsg *errmsg)
{
    server->listener = *listener;
    server->accept = event_new(server->base, server->listener.fd, EV_READ | EV_PERSIST,
                               server_on_accept, server);
    server->accept_retry = evtimer_new(server->base, server_on_accept_retry, server);
    return server->accept && server->accept_retry && event_add(server->accept, NULL) == 0
               ? 0
               : errmsg_no_memory(errmsg);
}

void server_wake(struct server *server, bool is_timer)
{
    server_note_busy(server);
    if (!server->turn_started)
        server->turn_started = server_now(server);
    if (is_timer)
        server->timer_deadline = 0; /* the timerfd stays readable until it is set again */
    if (!is_timer || !broker_has_only_slices_due(server->context.broker))
        server_collect_peers(server);
    /*
     * Saving a slice costs more than switching it, and tells no client anything. It waits for the
     * next housekeeping. After a crash, the marks on the descriptors turn those slices into a gap.
     */
    server->defers_commit = broker_advance(server->context.broker, !is_timer);
    server_end_turn(server);
}

static void server_on_wake(evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct server *server = argument;

    if (fd == server->context.background.fd) {
        server_begin_turn(server);
        background_collect(&server->context.background, false);
    }
    server_wake(server, fd == server->timer_fd);
}

static bool server_watch_descriptors(struct server *server)
{
    const struct backend *backend = server->context.broker->backend;
    const int fds[COUNT_OF(server->wakeups)] = {
        server->timer_fd,
        server->context.background.fd,
        server->context.exits_fd,
        backend->pmu->fd,
        backend->tasks->fd,
        backend->cgroups ? backend->cgroups->fd : -1,
        backend->bpf_counter ? backend->bpf_counter->fd : -1,
        backend->samplers ? backend->samplers->fd : -1,
    };

    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (fds[i] < 0)
            continue;
        server->wakeups[i] =
            event_new(server->base, fds[i], EV_READ | EV_PERSIST, server_on_wake, server);
        if (!server->wakeups[i] || event_add(server->wakeups[i], NULL) < 0)
            return false;
    }
    return true;
}

static struct event_base *base_new(void)
{
    struct event_config *config = event_config_new();

    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_NOLOCK |
                                      EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

int server_new(struct server **server, struct broker *broker, struct errmsg *errmsg)
{
    struct server *made = calloc(1, sizeof *made);

    if (!made)
        return errmsg_no_memory(errmsg);
    made->context.broker = broker;
    made->context.start_time = time(NULL);
    made->timer_deadline = NEVER;
    made->listener.fd = made->listener.lock_fd = -1;
    list_init(&made->peers);
    list_init(&made->context.closing);
    list_init(&made->context.unsent);
    made->context.exchange = &made->own_exchange;
    made->context.exits_fd = epoll_create1(EPOLL_CLOEXEC);
    list_init(&made->context.background.jobs);
    made->context.background.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    made->base = base_new();
    made->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (made->context.exits_fd < 0 || made->timer_fd < 0 || made->context.background.fd < 0 ||
        !made->base || !server_watch_descriptors(made)) {
        server_free(made);
        return errmsg_set(errmsg, -ENOMEM,
                          "cannot start the event loop: out of memory or descriptors");
    }
    *server = made;
    return 0;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    free_event(server->accept);
    free_event(server->accept_retry);
    listener_close(&server->listener);
    server->must_reload_again = false;
    background_collect(&server->context.background, true);
    list_each_safe(peer, &server->peers, struct peer, link) {
        reply_final_counts(peer);
        peer_close_later(peer);
    }
    list_each_safe(peer, &server->context.closing, struct peer, link)
        peer_free(peer);
    background_collect(&server->context.background, true);
    for (size_t i = 0; i < COUNT_OF(server->wakeups); i++)
        free_event(server->wakeups[i]);
    if (server->base)
        event_base_free(server->base);
    close_fd(&server->context.background.fd);
    close_fd(&server->context.exits_fd);
    close_fd(&server->timer_fd);
    free(server);
}
