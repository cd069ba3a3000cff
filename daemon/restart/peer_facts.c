/* SPDX-License-Identifier: MIT */
#include "daemon/restart/peer_facts.h"

#include <string.h>
#include <sys/epoll.h>

#include "daemon/base/log.h"
#include "daemon/restart/request_facts.h"
#include "daemon/server/connection.h"

static void parked_request_facts(struct facts *facts, struct parked_request *parked)
{
    if (!facts_if(facts, parked->bytes))
        return;
    facts_fd(facts, &parked->fd);
    FACT(facts, parked->tries);
    FACTS_ARRAY(facts, parked->bytes, parked->length, WIRE_PACKET_MAX);
    for (size_t i = 0; i < parked->length; i++)
        FACT(facts, parked->bytes[i]);
}

static void peer_facts(struct facts *facts, struct peer *peer)
{
    FACTS(facts, peer, greeted, has_attached, reload_id, restart_id, descriptors);
    facts_require(facts, facts_fd(facts, &peer->pidfd) || !peer->greeted);
    identity_facts(facts, &peer->client.identity);
    parked_request_facts(facts, &peer->parked);
}

void peer_save(struct facts *facts, struct peer *peer)
{
    facts_fd(facts, &peer->fd);
    peer_facts(facts, peer);
}

/* A damaged record costs only its own connection. */
static void peer_load(struct facts *facts, struct server *server)
{
    int fd = -1;
    struct peer *peer = facts_fd(facts, &fd) ? server_new_peer(server, fd) : NULL;
    struct epoll_event exited = {.events = EPOLLIN, .data.ptr = peer};

    if (!peer)
        return;
    peer->client.saved.key = facts->record->key;
    peer_facts(facts, peer);
    if (facts_require(facts, peer->client.identity.membership) &&
        (peer->pidfd < 0 ||
         epoll_ctl(server->context.exits_fd, EPOLL_CTL_ADD, peer->pidfd, &exited) == 0))
        peer->quota = user_quotas_take(&facts->broker->quotas, &peer->client.identity);
    if (!peer->quota) {
        log_error("a connection cannot be restored, and has been dropped");
        peer_close_later(peer);
        return;
    }
    budget_force(&peer->quota->budgets[LIMIT_CONNECTIONS], 1);
    budget_force(&peer->quota->budgets[LIMIT_DESCRIPTORS], peer->descriptors);
    facts->record->client = &peer->client;
    peer_resume(peer);
}

void packet_save(struct facts *facts, struct queued_packet *packet)
{
    facts_refer(facts, &packet->peer->client.saved, SAVED_PEER);
    if (!facts_require(facts, packet->length <= facts->left))
        return;
    facts->out = mempcpy(facts->out, packet->packet, packet->length);
    facts->left -= packet->length;
}

static void packet_load(struct facts *facts, struct server *server)
{
    const struct exchange *exchange = server->context.exchange;
    const struct journal_entry *record = facts_refer(facts, NULL, SAVED_PEER);

    if (!record || !record->client ||
        (facts->record->key == exchange->sending && exchange->sent.msg_len))
        return;

    struct peer *peer = CONTAINER_OF(record->client, struct peer, client);
    struct queued_packet *packet = malloc(sizeof *packet + facts->left);
    if (!packet) {
        peer_close_later(peer);
        return;
    }
    *packet =
        (struct queued_packet){.peer = peer, .key = facts->record->key, .length = facts->left};
    memcpy(packet->packet, facts->in, facts->left);
    list_append(&server->context.unsent, &packet->link);
}

void peers_load(struct facts *facts, struct server *server)
{
    journal_index_each(record, &facts->recovery->index, SAVED_PEER)
    {
        struct facts inner = facts_of_record(facts, record);

        peer_load(&inner, server);
    }
    journal_index_each(record, &facts->recovery->index, SAVED_PACKET)
    {
        struct facts inner = facts_of_record(facts, record);

        packet_load(&inner, server);
    }
}
