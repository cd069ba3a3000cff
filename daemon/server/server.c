/* SPDX-License-Identifier: MIT */
#include "daemon/server/server.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/timerfd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/server/identity.h"
#include "daemon/server/listener.h"
#include "daemon/server/peer.h"
#include "daemon/server/reply.h"

/*
 * A socket's end of file is no sign of an owner's death, since any fork defers it. A pidfd is
 * ready before the parent's waitpid can return, so a request made after that finds the dead here.
 */
static void server_collect_peers(struct server *server)
{
    struct epoll_event events[64];

    for (int n = COUNT_OF(events); n == COUNT_OF(events);) {
        n = epoll_wait(server->deaths_fd, events, COUNT_OF(events), 0);
        for (int i = 0; i < n; i++)
            peer_doom(events[i].data.ptr);
    }
    list_each(peer, &server->doomed, struct peer, link)
        client_abandon_leases(&peer->client);
}

void server_time_turn(struct server *server)
{
    if (!server->turn_started)
        server->turn_started = pmu_now(server->broker->pmu);
}

void server_begin_turn(struct server *server)
{
    server_time_turn(server);
    server_collect_peers(server);
    broker_collect(server->broker);
    broker_settle(server->broker);
}

static void search_run(struct errand *errand)
{
    gate_find_group(&errand->server->found);
}

static void search_done(struct errand *errand)
{
    struct server *server = errand->server;

    server->is_searching = false;
    server->searched_at = time(NULL);
    server->broker->gate.has_group = server->found.has_group;
    server->broker->gate.group = server->found.group;
    list_each(peer, &server->peers, struct peer, link)
        peer_assign_rights(peer);
}

void server_update_gate(struct server *server)
{
    struct gate *gate = &server->broker->gate;

    if (server->broker->pmu->machine || server->is_private)
        return;
    gate->is_closed = perf_paranoid() >= 3;
    if (!gate->is_closed || server->is_searching ||
        (server->searched_at && (gate->has_group || server->searched_at == time(NULL))))
        return;
    server->is_searching = true;
    server->search = (struct errand){.run = search_run, .done = search_done};
    errand_start(&server->search, server);
}

void server_start_reload(struct server *server)
{
    server->must_reload_again = server->is_reloading;
    if (server->is_reloading)
        return;
    server->is_reloading = true;
    list_each(peer, &server->peers, struct peer, link)
        peer->is_being_reloaded_for = peer->reload_id;
    server->reload(server);
}

void server_end_reload(struct server *server, int error, const struct errmsg *errmsg)
{
    list_each_safe(peer, &server->peers, struct peer, link) {
        const uint32_t id = peer->is_being_reloaded_for ? peer->reload_id : 0;
        struct reply reply;

        if (!id)
            continue;
        peer->reload_id = peer->is_being_reloaded_for = false;
        reply_begin(&reply, peer, id);
        if (error)
            reply_error(peer, WIRE_REPLY, id, error, errmsg);
        else
            reply_end(&reply);
    }
    server->is_reloading = false;
    if (server->must_reload_again)
        server_start_reload(server);
}

void server_reconfigure(struct server *server, const struct settings *settings)
{
    server->searched_at = 0;
    server_update_gate(server);
    broker_reconfigure(server->broker, settings);
    list_each(peer, &server->peers, struct peer, link)
        peer_assign_rights(peer);
}

/* Slices last milliseconds. libevent's own precise timers cost a system call in every turn. */
static void server_set_timer(struct server *server)
{
    const uint64_t deadline = broker_deadline(server->broker);
    struct itimerspec timer = {0};

    if (deadline == server->timer_deadline)
        return;
    server->timer_deadline = deadline;
    if (deadline != NEVER) {
        const uint64_t wait = time_since(pmu_now(server->broker->pmu), deadline) + 1;

        timer.it_value = (struct timespec){(time_t)(wait / SECOND), (long)(wait % SECOND)};
    }
    timerfd_settime(server->timer_fd, 0, &timer, NULL);
}

void server_end_turn(struct server *server)
{
    /* Settling sends notices, and a failed send dooms another peer. */
    do {
        for (struct peer *peer; (peer = list_first(&server->doomed, struct peer, link));)
            peer_free(peer);
        broker_settle(server->broker);
    } while (!list_is_empty(&server->doomed));
    server_set_timer(server);
    if (server->turn_started)
        server->longest_turn =
            MAX(server->longest_turn, pmu_now(server->broker->pmu) - server->turn_started);
    server->turn_started = 0;
    if (server->is_private && list_is_empty(&server->peers))
        event_base_loopbreak(server->base);
}

static void server_on_wake(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;
    const bool is_timer = fd == server->timer_fd;

    (void)what;
    server_time_turn(server);
    if (fd == server->errands_fd) {
        server_begin_turn(server);
        errands_collect(server, false);
    }
    if (is_timer)
        server->timer_deadline = 0; /* setting it again is what clears it */
    if (!is_timer || !broker_has_only_slices_due(server->broker))
        server_collect_peers(server);
    broker_advance(server->broker, !is_timer);
    server_end_turn(server);
}

static int server_watch(struct server *server, int fd, struct event **event)
{
    if (fd < 0)
        return 0;
    *event = event_new(server->base, fd, EV_READ | EV_PERSIST, server_on_wake, server);
    return *event && event_add(*event, NULL) == 0 ? 0 : -ENOMEM;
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
    made->broker = broker;
    made->start_time = time(NULL);
    made->timer_deadline = NEVER;
    list_init(&made->peers);
    list_init(&made->doomed);
    made->deaths_fd = epoll_create1(EPOLL_CLOEXEC);
    list_init(&made->errands);
    made->errands_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    made->base = base_new();
    made->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (made->deaths_fd < 0 || made->timer_fd < 0 || made->errands_fd < 0 || !made->base ||
        server_watch(made, made->timer_fd, &made->timer) ||
        server_watch(made, made->errands_fd, &made->errands_event) ||
        server_watch(made, made->deaths_fd, &made->deaths_event) ||
        server_watch(made, broker->pmu->fd, &made->pmu_event) ||
        server_watch(made, broker->tasks->fd, &made->tasks_event) ||
        server_watch(made, broker->cgroups ? broker->cgroups->fd : -1, &made->cgroups_event) ||
        server_watch(made, broker->bpf_counter ? broker->bpf_counter->fd : -1,
                     &made->bpf_counter_event) ||
        server_watch(made, broker->samplers ? broker->samplers->fd : -1, &made->samplers_event)) {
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
    listener_free(server->listener);
    server->must_reload_again = false;
    errands_collect(server, true);
    list_each_safe(peer, &server->peers, struct peer, link) {
        reply_farewell(peer);
        peer_doom(peer);
    }
    list_each_safe(peer, &server->doomed, struct peer, link)
        peer_free(peer);
    errands_collect(server, true);

    struct event *const events[] = {server->timer,          server->pmu_event,
                                    server->tasks_event,    server->deaths_event,
                                    server->cgroups_event,  server->bpf_counter_event,
                                    server->samplers_event, server->errands_event};
    for (size_t e = 0; e < COUNT_OF(events); e++)
        if (events[e])
            event_free(events[e]);
    if (server->base)
        event_base_free(server->base);
    close_fd(&server->errands_fd);
    close_fd(&server->deaths_fd);
    close_fd(&server->timer_fd);
    free(server);
}
