/* SPDX-License-Identifier: MIT */
#include "daemon/server/reply.h"

#include <sys/param.h>

#include "daemon/base/log.h"
#include "daemon/broker/end.h"
#include "daemon/broker/labels.h"
#include "daemon/broker/rotation.h"
#include "daemon/lease/removed_cgroups.h"
#include "proto/stream.h"

static void reply_sink_add(struct record_sink *sink, const struct record *record)
{
    reply_add(CONTAINER_OF(sink, struct reply, sink), record);
}

static void reply_begin_as(struct reply *reply, struct peer *peer, enum wire_type type, uint32_t id)
{
    *reply = (struct reply){.sink.add = reply_sink_add, .peer = peer, .type = type, .id = id};
    wire_begin(&reply->writer, peer->context->out, sizeof peer->context->out, type, id);
}

void reply_begin(struct reply *reply, struct peer *peer, uint32_t id)
{
    reply_begin_as(reply, peer, WIRE_REPLY, id);
}

void reply_end(struct reply *reply)
{
    peer_send(reply->peer, reply->writer.buffer, reply->writer.length);
}

void reply_add(struct reply *reply, const struct record *record)
{
    if (wire_put(&reply->writer, record) == 0)
        return;
    wire_mark_more(&reply->writer);
    reply_end(reply);
    reply_begin_as(reply, reply->peer, reply->type, reply->id);
    /* The limits on requests keep every record smaller than a packet. */
    if (wire_put(&reply->writer, record) < 0)
        peer_close_later(reply->peer);
}

static void reply_add_counts(struct reply *reply, const struct pmuc_count *rows, size_t n,
                             const char *labels)
{
    for (size_t r = 0; rows && r < n; r++) {
        struct record record = {.kind = RECORD_COUNT, .count = rows[r]};

        record.count.name = record.count.unit = record.count.note = NULL;
        record.count.cgroup_labels = r == 0 ? labels : NULL;
        reply_add(reply, &record);
    }
}

void reply_add_rows(struct reply *reply, const struct lease *lease)
{
    struct broker *broker = reply->peer->context->broker;

    if (!lease_has_pattern(lease)) {
        reply_add_counts(reply, lease->rows, lease->n_rows, broker_lease_labels(broker, lease));
        return;
    }
    const uint64_t had = lease_removals_read(lease, &reply->peer->client);

    list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
        if (!cgrp->removal || cgrp->removal > had)
            reply_add_counts(reply, cgrp->rows, lease->n_rows,
                             broker_cgroup_labels(broker, cgrp->id));
}

/* Only a record that is larger than a packet is split between two. */
bool reply_add_records(struct reply *reply, struct lease *lease)
{
    enum {
        PACKET_ROOM = WIRE_PACKET_MAX - 64
    };
    uint8_t bytes[STREAM_RECORD_MAX];
    size_t size = lease->queue.bytes ? queue_take(&lease->queue, bytes, PACKET_ROOM) : 0;

    if (!size && lease->queue.length)
        size = queue_take(&lease->queue, bytes, sizeof bytes);
    lease_note_change(lease);
    for (size_t at = 0; at < size; at += PACKET_ROOM)
        reply_add(reply, &(struct record){.kind = RECORD_STREAM,
                                          .stream = {bytes + at, MIN(size - at, PACKET_ROOM)}});
    return size;
}

void reply_final_counts(struct peer *peer)
{
    struct broker *broker = peer->context->broker;

    peer->is_final = true;
    list_each_safe(lease, &peer->client.leases, struct lease, client_link) {
        const bool was_granted = lease->state >= LEASE_ACTIVE;
        struct reply reply;

        broker_end_lease(broker, lease, RECLAIM_REVOKED,
                         "the broker is stopping; connect again once it is back");
        if (!was_granted)
            continue;
        reply_begin_as(&reply, peer, WIRE_FINAL, 0);
        reply_add(&reply, &(struct record){.kind = RECORD_HANDLE, .handle.id = lease->id});
        while (reply_add_records(&reply, lease))
            continue;
        reply_add_rows(&reply, lease);
        reply_end(&reply);
    }
    peer_send_rest(peer);
}

/* This has a buffer of its own, so a notice can be sent in the middle of a reply. */
static void peer_send_record(struct peer *peer, enum wire_type type, uint32_t id,
                             const struct record *record)
{
    uint8_t packet[sizeof(struct cpuset_text) + sizeof(struct errmsg) + 256];
    struct wire_writer writer;

    wire_begin(&writer, packet, sizeof packet, type, id);
    if (wire_put(&writer, record) == 0)
        peer_send(peer, packet, writer.length);
}

void reply_error(struct peer *peer, enum wire_type type, uint32_t id, int error,
                 const struct errmsg *errmsg)
{
    peer_send_record(
        peer, type, id,
        &(struct record){.kind = RECORD_ERROR, .error = {(uint32_t)-error, errmsg->text}});
}

void reply_and_disconnect(struct peer *peer, const char *verb, int error,
                          const struct errmsg *errmsg)
{
    log_warning("%s pid %d (uid %u): %s", verb, peer->client.identity.pid,
                peer->client.identity.uid, errmsg->text);
    reply_error(peer, WIRE_REPLY, 0, error, errmsg);
    peer_close_later(peer);
}

void reply_answer(struct client *client, uint32_t tag, struct lease *lease, int error,
                  const struct errmsg *errmsg)
{
    struct peer *peer = CONTAINER_OF(client, struct peer, client);
    struct reply reply;

    if (error) {
        reply_error(peer, WIRE_REPLY, tag, error, errmsg);
        return;
    }
    /* Adjust the rotation first, because the client may exec its command right after the grant. */
    broker_adjust_rotation(peer->context->broker);
    reply_begin(&reply, peer, tag);
    reply_add(&reply, &(struct record){.kind = RECORD_HANDLE, .handle.id = lease->id});
    for (size_t r = 0; r < lease->n_rows; r++)
        reply_add(&reply, &(struct record){.kind = RECORD_COUNT, .count = lease->rows[r]});
    reply_end(&reply);
}

void reply_notify(struct client *client, const struct pmuc_notice *notice)
{
    peer_send_record(CONTAINER_OF(client, struct peer, client), WIRE_NOTICE, 0,
                     &(struct record){.kind = RECORD_NOTICE, .notice = *notice});
}
