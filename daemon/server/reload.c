/* SPDX-License-Identifier: MIT */
#include "daemon/server/reload.h"

#include "daemon/broker/reload.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/server/identity.h"
#include "daemon/server/reply.h"

static void group_lookup_run(struct background_job *job)
{
    paranoid_group_find(&CONTAINER_OF(job, struct server, group_lookup)->found);
}

static void group_lookup_done(struct background_job *job)
{
    struct server *server = CONTAINER_OF(job, struct server, group_lookup);

    server->is_looking_up = false;
    server->looked_up_at = time(NULL);
    server->context.broker->paranoid_group.exists = server->found.exists;
    server->context.broker->paranoid_group.group = server->found.group;
    broker_note_change(server->context.broker);
    list_each(peer, &server->peers, struct peer, link)
        peer_assign_rights(peer);
}

void server_update_paranoid_group(struct server *server)
{
    struct paranoid_group *paranoid_group = &server->context.broker->paranoid_group;

    if (server->context.broker->backend->pmu->machine || server->context.is_private)
        return;
    paranoid_group->is_required = perf_paranoid() >= 3;
    if (!paranoid_group->is_required || server->is_looking_up ||
        (server->looked_up_at && (paranoid_group->exists || server->looked_up_at == time(NULL))))
        return;
    server->is_looking_up = true;
    server->group_lookup =
        (struct background_job){.run = group_lookup_run, .done = group_lookup_done};
    background_start(&server->context.background, &server->group_lookup);
}

void server_start_reload(struct server *server)
{
    server->must_reload_again = server->is_reloading;
    if (server->is_reloading)
        return;
    server->is_reloading = true;
    list_each(peer, &server->peers, struct peer, link)
        peer->awaits_this_reload = peer->reload_id;
    server->reloader->start(server->reloader);
}

void server_end_reload(struct server *server, int error, const struct errmsg *errmsg)
{
    list_each_safe(peer, &server->peers, struct peer, link) {
        const uint32_t id = peer->awaits_this_reload ? peer->reload_id : 0;
        struct reply reply;

        if (!id)
            continue;
        peer_note_change(peer);
        peer->reload_id = peer->awaits_this_reload = false;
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
    server->looked_up_at = 0;
    server_update_paranoid_group(server);
    broker_reconfigure(server->context.broker, settings);
    list_each(peer, &server->peers, struct peer, link)
        peer_assign_rights(peer);
}
