/* SPDX-License-Identifier: MIT */
#include "daemon/server/requests.h"

#include <inttypes.h>
#include <unistd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/open_error.h"
#include "daemon/broker/detach.h"
#include "daemon/broker/end.h"
#include "daemon/broker/labels.h"
#include "daemon/broker/metrics.h"
#include "daemon/broker/outcome.h"
#include "daemon/broker/read.h"
#include "daemon/broker/replace.h"
#include "daemon/broker/reserve.h"
#include "daemon/broker/standing.h"
#include "daemon/broker/status.h"
#include "daemon/broker/tie.h"
#include "daemon/lease/control.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/removed_cgroups.h"
#include "daemon/lease/sampling.h"
#include "daemon/server/history_reply.h"
#include "daemon/server/metrics.h"
#include "daemon/server/names.h"
#include "daemon/server/page.h"

struct call {
    struct peer *peer;
    struct broker *broker;
    uint32_t id;
    struct record record;
    int fd;
    struct lease *lease; /* the peer's own, if the request names one */
    struct reply reply;
    struct errmsg errmsg;
};

/* A handler returns this if the reply has been sent, or will be sent later. */
enum {
    ANSWERED = 1,
};

static uint32_t identity_max_sample_rate(const struct identity *identity)
{
    const int64_t limit = identity->limits[LIMIT_SAMPLE_RATE];

    return identity->is_limited && limit > 0 && limit <= UINT32_MAX ? (uint32_t)limit : 0;
}

static int handle_hello(struct call *call)
{
    const char *machine = call->broker->backend->pmu->machine;

    if (!call->peer->greeted) {
        const int error = peer_identify(call->peer, call->fd, &call->errmsg);

        if (error) {
            reply_and_disconnect(call->peer, "dropped", error, &call->errmsg);
            return ANSWERED;
        }
    }
    call->peer->greeted = true;

    const bool counts_cpus = call->peer->context->is_private
                                 ? broker_can_count_cpus(call->broker)
                                 : call->peer->client.identity.rights & RIGHT_SYSTEM;
    reply_add(&call->reply,
              &(struct record){
                  .kind = RECORD_BROKER,
                  .broker.version = PMUBROKER_VERSION,
                  .broker.machine = machine,
                  .broker.flags = (call->peer->context->is_private ? PMUC_BROKER_PRIVATE : 0U) |
                                  (machine ? PMUC_BROKER_SIMULATED : 0U) |
                                  (counts_cpus ? 0U : PMUC_BROKER_TASKS_ONLY),
                  .broker.max_sample_rate = identity_max_sample_rate(&call->peer->client.identity),
              });
    return 0;
}

static bool call_awaits_tables(struct call *call, const char *events)
{
    return event_list_await_tables(events, call->broker->context.catalog, &call->errmsg);
}

static int handle_reserve(struct call *call)
{
    if (call_awaits_tables(call, call->record.request.events))
        return -EINPROGRESS;
    broker_reserve(call->broker, &call->peer->client, &call->record.request, call->fd, call->id);
    return ANSWERED;
}

static int call_no_such_lease(struct call *call)
{
    return errmsg_set(&call->errmsg, -ENOENT,
                      "there is no lease %" PRIu64 " of yours; see pmuctl status",
                      call->record.handle.id);
}

static int handle_adopt(struct call *call)
{
    struct client *client = &call->peer->client;
    struct lease *lease = broker_find_lease(call->broker, call->record.handle.id);

    if (!lease || lease->owner.uid != client->identity.uid ||
        !identity_may_see(&client->identity, &lease->owner))
        return call_no_such_lease(call);
    /* Refuse a client with fewer rights than the owner, as when its cgroup or groups differ. */
    if (lease->owner.rights & ~client->identity.rights)
        return errmsg_set(&call->errmsg, -EACCES,
                          "permission denied: lease %" PRIu64
                          " was granted under rights that this client lacks",
                          lease->id);
    if (lease->detachment)
        return errmsg_set(&call->errmsg, -EINVAL,
                          "lease %" PRIu64 " is detached; read it with pmuc_read_detached()",
                          lease->id);
    if (lease->client)
        return errmsg_set(&call->errmsg, -EBUSY, "lease %" PRIu64 " still has its owner, pid %d",
                          lease->id, lease->owner.pid);
    reply_answer(client, call->id, lease, 0, NULL);
    lease_adopt(lease, client);
    return ANSWERED;
}

static int handle_attach(struct call *call)
{
    struct client *client = &call->peer->client;
    struct lease *lease;
    const int error = standing_find(call->broker, &client->identity, call->record.request.label,
                                    &lease, &call->errmsg);

    if (error)
        return error;
    call->peer->has_attached = true;
    peer_note_change(call->peer);
    broker_read(call->broker, lease);
    reply_answer(client, call->id, lease, 0, NULL);
    return ANSWERED;
}

static int handle_release(struct call *call)
{
    struct lease *lease = broker_find_lease(call->broker, call->record.handle.id);

    /* Releasing a handle on a standing lease, even one that has gone, changes no broker state. */
    if (call->peer->has_attached && (!lease || lease->request.lifetime == PMUC_STANDING))
        return 0;
    if (!lease || lease->client != &call->peer->client || lease->state < LEASE_ACTIVE)
        return call_no_such_lease(call);
    broker_release(call->broker, lease, RECLAIM_RELEASED, "released by its owner");
    return 0;
}

static int handle_detach(struct call *call)
{
    const struct record_detach wanted = call->record.detach;
    struct lease *lease = broker_find_lease(call->broker, wanted.id);

    if (!lease || lease->client != &call->peer->client || lease->state < LEASE_ACTIVE)
        return errmsg_set(&call->errmsg, -ENOENT,
                          "there is no lease %" PRIu64 " of this connection's", wanted.id);
    if (call->peer->context->is_private)
        return errmsg_set(&call->errmsg, -EOPNOTSUPP,
                          "a private broker ends with its client, so it detaches no lease; start "
                          "pmubrokerd");
    return broker_detach(call->broker, lease, &wanted, &call->errmsg);
}

static int handle_read_detached(struct call *call)
{
    return broker_report_detached(call->broker, &call->peer->client.identity,
                                  call->record.handle.id, &call->reply.sink, &call->errmsg);
}

static int handle_release_detached(struct call *call)
{
    return broker_release_detached(call->broker, &call->peer->client.identity,
                                   call->record.handle.id, &call->errmsg);
}

static int handle_read_exported(struct call *call)
{
    return broker_report_exported(call->broker, &call->peer->client.identity,
                                  call->record.handle.id, &call->reply.sink, &call->errmsg);
}

static int handle_set_events(struct call *call)
{
    struct lease *lease = broker_find_lease(call->broker, call->record.handle.id);

    if (lease && lease->request.lifetime == PMUC_STANDING && call->peer->has_attached)
        return errmsg_set(&call->errmsg, -EINVAL,
                          "bad request: a standing lease has its events from the configuration");
    if (!lease || lease->client != &call->peer->client || lease->state < LEASE_ACTIVE)
        return call_no_such_lease(call);
    if (call_awaits_tables(call, call->record.handle.events))
        return -EINPROGRESS;
    broker_set_events(call->broker, lease, call->record.handle.events, call->id);
    return ANSWERED;
}

static int handle_tie(struct call *call)
{
    return broker_tie(call->broker, call->lease, call->fd, &call->errmsg);
}

static int handle_start(struct call *call)
{
    broker_set_counting(call->broker, call->lease, true);
    return 0;
}

static int handle_stop(struct call *call)
{
    broker_set_counting(call->broker, call->lease, false);
    return 0;
}

static int handle_reset(struct call *call)
{
    lease_reset(call->lease);
    return 0;
}

static int handle_read(struct call *call)
{
    broker_read(call->broker, call->lease);
    reply_add_rows(&call->reply, call->lease);
    lease_note_read(call->lease, &call->peer->client);
    return 0;
}

/* A fetch sends about two packets, which fit in the socket and so are not queued again. */
static int handle_fetch(struct call *call)
{
    struct lease *lease = call->lease;

    if (!lease->queue.bytes)
        return errmsg_set(&call->errmsg, -EINVAL,
                          "the lease only counts; ask for one with a sample period or frequency");

    if (lease->queue.length < WIRE_PACKET_MAX)
        lease_drain(lease);
    lease->told_of_records = false;
    if (reply_add_records(&call->reply, lease))
        reply_add_records(&call->reply, lease);
    return 0;
}

static int handle_sampling(struct call *call)
{
    return names_describe_sampling(&call->reply, call->lease, &call->errmsg);
}

static int handle_share(struct call *call)
{
    return broker_share_page(call->broker, call->lease, call->fd, &call->errmsg);
}

static int handle_cancel(struct call *call)
{
    list_each(lease, &call->peer->client.leases, struct lease, client_link) {
        if (lease->state < LEASE_ACTIVE && lease->tag == call->record.handle.id) {
            broker_end_lease(call->broker, lease, RECLAIM_RELEASED, "the request was withdrawn");
            break;
        }
    }
    return 0;
}

static int handle_encode(struct call *call)
{
    return names_encode(&call->reply, call->broker->context.catalog, call->record.request.events,
                        &call->errmsg);
}

static int handle_list(struct call *call)
{
    const struct metric_site site = broker_metric_site(call->broker);

    return names_list(&call->reply, &site, call->record.request.events, &call->errmsg);
}

static int handle_metrics(struct call *call)
{
    return metrics_reply(&call->reply, call->broker, &call->record.request, &call->errmsg);
}

static void reply_add_total(struct reply *reply, const char *name, uint64_t value)
{
    reply_add(reply,
              &(struct record){.kind = RECORD_TOTAL, .total = {.name = name, .value = value}});
}

static int handle_status(struct call *call)
{
    const struct peer_context *context = call->peer->context;
    const int rotation_error = call->broker->context.settings->rotation_interval == ROTATION_AUTO
                                   ? call->broker->backend->pmu->rotation_error
                                   : 0;
    const int error =
        broker_report(call->broker, &call->peer->client.identity, &call->reply.sink, &call->errmsg);

    if (error)
        return error;
    reply_add_total(&call->reply, "start_time", (uint64_t)context->start_time);
    reply_add_total(&call->reply, "longest_turn", context->longest_turn);
    reply_add_total(&call->reply, "rotation_errno", (uint64_t)-rotation_error);
    reply_add_total(&call->reply, "pid", (uint64_t)getpid());
    reply_add_total(&call->reply, "restarts", context->restarts);
    reply_add_total(&call->reply, "crashes", context->crashes);
    return 0;
}

static int handle_history(struct call *call)
{
    return history_reply(&call->reply, &call->record.query, &call->errmsg);
}

static int call_require_admin(struct call *call, const char *what)
{
    return policy_require(&call->peer->client.identity, RIGHT_ADMIN, what, "", &call->errmsg);
}

static int handle_revoke(struct call *call)
{
    const struct identity *identity = &call->peer->client.identity;
    struct lease *lease = broker_find_lease(call->broker, call->record.handle.id);
    char reason[64];

    if (lease && lease->detachment && !lease->detachment->is_released &&
        lease->state == LEASE_ENDED && !lease->end_reason &&
        identity_may_see(identity, &lease->owner))
        return errmsg_set(&call->errmsg, -ENOENT,
                          "lease %" PRIu64 " has ended; 'pmuctl stat --collect' takes its totals",
                          lease->id);
    /* A lease whose end is still to be announced was being revoked when the broker crashed. */
    if (!lease || (lease->state == LEASE_ENDED && !lease->end_reason))
        return errmsg_set(&call->errmsg, -ENOENT,
                          "there is no lease %" PRIu64 "; see pmuctl status",
                          call->record.handle.id);
    if (!identity_may_see(identity, &lease->owner))
        return call_require_admin(call, "revoke another user's lease");
    snprintf(reason, sizeof reason, "the lease was revoked by uid %u", identity->uid);
    call->broker->outcomes.revoker = identity;
    broker_end_lease(call->broker, lease, RECLAIM_REVOKED, reason);
    call->broker->outcomes.revoker = NULL;
    return 0;
}

static int handle_reload(struct call *call)
{
    const int error = call_require_admin(call, "reload the configuration");

    if (error)
        return error;
    if (call->peer->reload_id)
        return errmsg_set(&call->errmsg, -EBUSY, "this connection is waiting for a reload already");
    call->peer->reload_id = call->id;
    peer_note_change(call->peer);
    return ANSWERED;
}

static int handle_restart(struct call *call)
{
    struct restarter *restarter = call->peer->context->restarter;
    int error = call_require_admin(call, "restart the broker");

    if (!error && !restarter)
        error = errmsg_set(&call->errmsg, -EOPNOTSUPP,
                           "a private or simulated broker cannot restart; stop it and start it");
    if (!error && call->peer->reload_id)
        error = errmsg_set(&call->errmsg, -EBUSY, "this connection is waiting for a reload");
    if (!error)
        error = restarter->start(restarter, &call->errmsg);
    if (error)
        return error;
    call->peer->restart_id = call->id;
    peer_note_change(call->peer);
    return ANSWERED;
}

static int handle_label(struct call *call)
{
    const struct record_labels *labels = &call->record.labels;
    int error = policy_require(&call->peer->client.identity, RIGHT_LABEL_CGROUPS, "label cgroups",
                               "", &call->errmsg);

    if (error)
        return error;
    error = broker_label_cgroup(call->broker, labels->cgroup_id, labels->text, &call->errmsg);
    broker_record_labels(call->broker, labels->cgroup_id, error ? "" : labels->text);
    return error;
}

static const struct handler {
    int (*handle)(struct call *call);
    enum record_kind takes; /* 0 if the request carries no record */
    bool names_own_lease;
} handlers[] = {
    [WIRE_HELLO] = {handle_hello, 0, false},
    [WIRE_RESERVE] = {handle_reserve, RECORD_REQUEST, false},
    [WIRE_ADOPT] = {handle_adopt, RECORD_HANDLE, false},
    [WIRE_RELEASE] = {handle_release, RECORD_HANDLE, false},
    [WIRE_START] = {handle_start, RECORD_HANDLE, true},
    [WIRE_STOP] = {handle_stop, RECORD_HANDLE, true},
    [WIRE_RESET] = {handle_reset, RECORD_HANDLE, true},
    [WIRE_READ] = {handle_read, RECORD_HANDLE, true},
    [WIRE_CANCEL] = {handle_cancel, RECORD_HANDLE, false},
    [WIRE_ENCODE] = {handle_encode, RECORD_REQUEST, false},
    [WIRE_STATUS] = {handle_status, 0, false},
    [WIRE_REVOKE] = {handle_revoke, RECORD_HANDLE, false},
    [WIRE_RELOAD] = {handle_reload, 0, false},
    [WIRE_ATTACH] = {handle_attach, RECORD_REQUEST, false},
    [WIRE_FETCH] = {handle_fetch, RECORD_HANDLE, true},
    [WIRE_SHARE] = {handle_share, RECORD_HANDLE, true},
    [WIRE_LIST] = {handle_list, RECORD_REQUEST, false},
    [WIRE_SET_EVENTS] = {handle_set_events, RECORD_HANDLE, false},
    [WIRE_TIE] = {handle_tie, RECORD_HANDLE, true},
    [WIRE_RESTART] = {handle_restart, 0, false},
    [WIRE_SAMPLING] = {handle_sampling, RECORD_HANDLE, true},
    [WIRE_METRICS] = {handle_metrics, RECORD_REQUEST, false},
    [WIRE_LABEL] = {handle_label, RECORD_LABELS, false},
    [WIRE_DETACH] = {handle_detach, RECORD_DETACH, false},
    [WIRE_READ_DETACHED] = {handle_read_detached, RECORD_HANDLE, false},
    [WIRE_RELEASE_DETACHED] = {handle_release_detached, RECORD_HANDLE, false},
    [WIRE_READ_EXPORTED] = {handle_read_exported, RECORD_HANDLE, false},
    [WIRE_HISTORY] = {handle_history, RECORD_QUERY, false},
};

/* Decodes the whole packet first, so that the broker never acts on a malformed packet. */
static int call_decode(struct call *call, struct wire_reader *reader, const struct handler *handler)
{
    struct record extra;
    int result = handler->takes ? wire_next(reader, &call->record) : 1;

    if (result == 1 && (!handler->takes || call->record.kind == handler->takes)) {
        result = wire_next(reader, &extra);
        if (result == 0)
            return 0;
    }
    if (result == -EOPNOTSUPP)
        return errmsg_set(
            &call->errmsg, result,
            "the request needs a feature that this broker (version %s) lacks; upgrade it",
            PMUBROKER_VERSION);
    return errmsg_set(&call->errmsg, -EBADMSG, "protocol error: a malformed request");
}

/*
 * Finds the peer's own lease or, for a read, a standing lease. The rules for a standing lease are
 * checked at each read.
 */
static int call_find_lease(struct call *call, bool only_reads)
{
    struct lease *lease = broker_find_lease(call->broker, call->record.handle.id);

    if (lease && lease->request.lifetime == PMUC_STANDING && call->peer->has_attached) {
        const struct identity *reader = &call->peer->client.identity;

        if (!rules_allow_reading(call->broker->context.settings, reader, lease->request.label))
            return errmsg_set(&call->errmsg, -EACCES,
                              "permission denied: uid %u may not read that standing lease",
                              reader->uid);
        if (!only_reads)
            return errmsg_set(&call->errmsg, -EACCES,
                              "permission denied: a standing lease can only be read");
    } else if (!lease || lease->client != &call->peer->client) {
        return call_no_such_lease(call);
    }
    call->lease = lease;
    return lease->state < LEASE_ACTIVE ? call_no_such_lease(call) : 0;
}

static int call_run(struct call *call, const struct packet *packet, const struct handler *handler)
{
    if (packet->is_fatal)
        return errmsg_set(&call->errmsg, -ECONNABORTED,
                          "the broker has crashed twice on this request, and has not carried it "
                          "out; please report that, with the broker's log");
    if (packet->fd_lost)
        return errmsg_explain_open(-EMFILE, &call->errmsg);
    const int error =
        handler->names_own_lease ? call_find_lease(call, handler->handle == handle_read) : 0;
    if (error)
        return error;
    reply_begin(&call->reply, call->peer, call->id);
    const int result = handler->handle(call);
    if (result == 0)
        reply_end(&call->reply);
    return result;
}

bool requests_is_quick(const struct peer *peer, const struct packet *packet)
{
    struct broker *broker = peer->context->broker;
    struct wire_header header;
    struct wire_reader reader;
    struct record record;

    if (wire_open(&reader, packet->bytes, packet->length, &header) < 0 ||
        header.type != WIRE_READ || wire_next(&reader, &record) != 1 ||
        record.kind != RECORD_HANDLE)
        return false;
    const struct lease *lease = broker_find_lease(broker, record.handle.id);
    return lease && !lease->cgroup_set && list_is_empty(&lease->timer_link) &&
           (!lease->target || broker->backend->tasks->sees_execs);
}

int requests_dispatch(struct peer *peer, const struct packet *packet)
{
    struct call call = {.peer = peer, .broker = peer->context->broker, .fd = packet->fd};
    struct wire_header header = {0};
    struct wire_reader reader;
    int error = wire_open(&reader, packet->bytes, packet->length, &header);

    call.id = header.id;
    /* Check the sender first, so that garbage from a forked child cannot end the connection. */
    if (packet->sender != peer->client.identity.pid) {
        error = errmsg_set(&call.errmsg, -EPERM,
                           "this connection belongs to another process; a child must make its own");
        if (list_is_empty(&peer->outbox))
            reply_error(peer, WIRE_STRANGER, header.id, error, &call.errmsg);
        return 0;
    }
    if (error == -EPROTONOSUPPORT)
        errmsg_write(&call.errmsg, "the client speaks version %u of the protocol and the broker %d",
                     header.version, WIRE_VERSION);
    else if (error || packet->too_long || !header.id)
        error = errmsg_set(&call.errmsg, -EBADMSG,
                           "protocol error: a packet is too short, too long or has no id");
    else if (!peer->greeted && header.type != WIRE_HELLO)
        error = errmsg_set(&call.errmsg, -EBADMSG, "protocol error: a request before the greeting");
    if (error) {
        reply_and_disconnect(peer, "dropped", error, &call.errmsg);
        return 0;
    }

    if (header.type >= COUNT_OF(handlers) || !handlers[header.type].handle)
        error = errmsg_set(&call.errmsg, -EOPNOTSUPP,
                           "this broker (version %s) does not know request %u; upgrade it",
                           PMUBROKER_VERSION, header.type);
    else
        error = call_decode(&call, &reader, &handlers[header.type]);
    if (error == -EBADMSG) {
        reply_and_disconnect(peer, "dropped", error, &call.errmsg);
        return 0;
    }
    if (!error)
        error = call_run(&call, packet, &handlers[header.type]);
    if (error == -EINPROGRESS)
        return error;
    if (error < 0)
        reply_error(peer, WIRE_REPLY, call.id, error, &call.errmsg);
    return 0;
}
