/* SPDX-License-Identifier: MIT */
#include "daemon/broker/detach.h"

#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/broker/end.h"
#include "daemon/broker/labels.h"
#include "daemon/broker/metrics.h"
#include "daemon/broker/outcome.h"
#include "daemon/broker/read.h"
#include "daemon/broker/status.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/target.h"
#include "proto/wire.h"

enum {
    EXPORT_NAME_MAX = 64,
    NOTE_MAX = 16384, /* with the cgroup pattern, so that the lease's record fits in a packet */
};

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

/* An admin may evaluate another user's metrics, so they must agree on rows that the lease has. */
static bool lease_has_events_for(const struct lease *lease, struct bytes metrics)
{
    struct wire_header header;
    struct wire_reader reader;
    struct record record;
    uint32_t n_events = 0;
    int result;

    if (wire_open(&reader, metrics.start, metrics.size, &header) < 0)
        return false;
    while ((result = wire_next(&reader, &record)) == 1) {
        if (record.kind != RECORD_METRIC || !record.metric.n_events ||
            (n_events && record.metric.n_events != n_events))
            return false;
        n_events = record.metric.n_events;
    }
    return result == 0 && n_events <= lease->events.n_events;
}

static const char *lease_find_detach_flaw(const struct lease *lease,
                                          const struct record_detach *wanted)
{
    const struct pmuc_request *request = &lease->request;
    const char *name = wanted->export_name;

    if (request->mode == PMUC_HOLD || request_samples(request) || lease_traces(lease) ||
        request->refresh_ns)
        return "only a lease that counts, with no samples, trace or page, can be detached";
    if (lease_ends_with_target(lease))
        return "a lease on its own client needs PMUC_FAMILY to be detached";
    if (!lease->counting || lease->change != CHANGE_NONE)
        return "a lease that is stopped, or is changing its events, cannot be detached";
    if (strlen(wanted->note) + strlen(request->cgroup_pattern) > NOTE_MAX)
        return "its note and its cgroup pattern are together longer than 16384 bytes";
    if (wanted->metrics.size && !lease_has_events_for(lease, wanted->metrics))
        return "the metrics are not for the lease's events";
    if (strlen(name) > EXPORT_NAME_MAX || name[strspn(name, NAME_CHARACTERS)])
        return "the name to export under may have 64 letters, digits, '-', '_' and '.'";
    if (*name && (request->scope != PMUC_CGROUP || lease_has_pattern(lease)))
        return "only a lease on one cgroup can be exported; for others, use a standing lease";
    return NULL;
}

/* A standing lease that a reload adds takes its name over, so that no series appears twice. */
static bool broker_exports(const struct broker *broker, const struct lease *lease)
{
    return lease->detachment && lease_first_cgroup(lease) &&
           detachment_is_exported(lease->detachment, pmu_now(broker->backend->pmu)) &&
           !broker_find_standing(broker, lease->detachment->export_name);
}

/* Returns the lease that is exported under `name` for the same cgroup, or NULL. */
static struct lease *broker_find_export(const struct broker *broker, const struct lease *lease,
                                        const char *name)
{
    list_each(other, &broker->orphans, struct lease, client_link)
        if (broker_exports(broker, other) && strcmp(other->detachment->export_name, name) == 0 &&
            lease_first_cgroup(other)->id == lease_first_cgroup(lease)->id)
            return other;
    return NULL;
}

static int broker_check_export(const struct broker *broker, const struct lease *lease,
                               const char *name, struct errmsg *errmsg)
{
    const int error =
        policy_require(&lease->client->identity, RIGHT_ADMIN, "export a lease", "", errmsg);

    if (error)
        return error;
    if (broker_find_standing(broker, name))
        return errmsg_set(errmsg, -EEXIST,
                          "a standing lease is named '%s'; export under another name", name);

    const struct lease *other = broker_find_export(broker, lease, name);
    return other && other->state == LEASE_ACTIVE
               ? errmsg_set(errmsg, -EEXIST,
                            "lease %" PRIu64 " exports that cgroup as '%s' already; collect that "
                            "lease, or export under another name",
                            other->id, name)
               : 0;
}

/* The new lease takes the series over from one that has ended. */
static void broker_claim_export(const struct broker *broker, struct lease *lease)
{
    char *name = lease->detachment->export_name;
    struct lease *other = *name ? broker_find_export(broker, lease, name) : NULL;

    /* A lease that ended before it was detached has no path to label its series with. */
    if (lease->state == LEASE_ENDED) {
        *name = '\0';
    } else if (other) {
        *other->detachment->export_name = '\0';
        lease_note_change(other);
    }
}

int broker_detach(struct broker *broker, struct lease *lease, const struct record_detach *wanted,
                  struct errmsg *errmsg)
{
    const char *flaw = lease_find_detach_flaw(lease, wanted);
    int error = flaw ? errmsg_set(errmsg, -EINVAL, "bad request: %s", flaw) : 0;

    if (!error && *wanted->export_name)
        error = broker_check_export(broker, lease, wanted->export_name, errmsg);
    if (error)
        return error;
    lease->detachment = detachment_new(wanted, lease->cgroup_set ? lease->cgroup_set->path : "");
    if (!lease->detachment)
        return errmsg_no_memory(errmsg);
    error = lease_set_charge(lease, LIMIT_MEMORY, lease_memory(lease), errmsg);
    if (error) {
        detachment_free(TAKE(lease->detachment));
        return error;
    }
    lease->detachment->target = lease->target ? lease_target_id(lease) : lease->request.pid;
    if (lease->state == LEASE_ENDED)
        lease->detachment->ended_at = pmu_now(broker->backend->pmu);
    broker_claim_export(broker, lease);
    broker_record_detach(broker, lease);
    lease->request.lifetime = PMUC_DETACHED;
    broker_orphan(broker, lease);
    return 0;
}

/* Finds a lease that `client` may release. The owner's rights may have come from its cgroup. */
static int broker_find_detached(struct broker *broker, const struct identity *client, uint64_t id,
                                struct lease **found, struct errmsg *errmsg)
{
    struct lease *lease = *found = broker_find_lease(broker, id);

    if (!lease || !identity_may_see(client, &lease->owner) ||
        (lease->detachment && lease->detachment->is_released))
        return errmsg_set(errmsg, -ENOENT,
                          "there is no detached lease %" PRIu64 " of yours; if it has been "
                          "collected or dropped, or the broker has stopped since, 'pmuctl history' "
                          "has its totals",
                          id);
    if (!lease->detachment)
        return errmsg_set(errmsg, -EINVAL,
                          "lease %" PRIu64 " is not a detached lease that counts; 'pmuctl revoke' "
                          "ends any lease",
                          id);
    if (!(client->rights & RIGHT_ADMIN) && (lease->owner.rights & ~client->rights))
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: lease %" PRIu64
                          " was granted under rights that this client lacks",
                          id);
    return 0;
}

static bool broker_exports_to(const struct broker *broker, const struct lease *lease,
                              const struct identity *reader)
{
    return broker_exports(broker, lease) &&
           rules_allow_reading(broker->context.settings, reader, lease->detachment->export_name);
}

static void rows_report(const struct pmuc_count *rows, size_t n, const char *cgroup,
                        const char *labels, struct record_sink *sink)
{
    for (size_t r = 0; rows && r < n; r++) {
        struct record record = {.kind = RECORD_COUNT, .count = rows[r]};

        record.count.cgroup = cgroup;
        record.count.cgroup_labels = labels;
        sink->add(sink, &record);
    }
}

static void lease_report_metrics(const struct lease *lease, struct record_sink *sink)
{
    const struct detachment *detachment = lease->detachment;
    struct record record = {.kind = RECORD_REQUEST, .request.events = lease->request.events};
    struct wire_header header;
    struct wire_reader reader;

    if (!detachment->metrics ||
        wire_open(&reader, detachment->metrics, detachment->metrics_size, &header) < 0)
        return;
    do
        sink->add(sink, &record);
    while (wire_next(&reader, &record) == 1);
}

static void broker_report_totals(struct broker *broker, struct lease *lease,
                                 const struct identity *reader, struct record_sink *sink)
{
    /* A revoked lease would gain a gap at each read, for the sake of intervals. */
    if (lease->state == LEASE_ACTIVE)
        broker_read(broker, lease);
    lease_report(broker, lease, reader, sink);
    if (lease_has_pattern(lease)) {
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            rows_report(cgrp->rows, lease->n_rows, cgrp->name,
                        broker_cgroup_labels(broker, cgrp->id), sink);
    } else {
        rows_report(lease->rows, lease->n_rows, lease->detachment->cgroup,
                    broker_lease_labels(broker, lease), sink);
    }
    lease_report_metrics(lease, sink);
}

int broker_report_detached(struct broker *broker, const struct identity *reader, uint64_t id,
                           struct record_sink *sink, struct errmsg *errmsg)
{
    struct lease *lease;
    const int error = broker_find_detached(broker, reader, id, &lease, errmsg);

    if (!error)
        broker_report_totals(broker, lease, reader, sink);
    return error;
}

int broker_report_exported(struct broker *broker, const struct identity *reader, uint64_t id,
                           struct record_sink *sink, struct errmsg *errmsg)
{
    struct lease *lease = broker_find_lease(broker, id);

    if (!id) {
        list_each(each, &broker->orphans, const struct lease, client_link)
            if (broker_exports_to(broker, each, reader))
                lease_report(broker, each, reader, sink);
        return 0;
    }
    if (!lease || !broker_exports_to(broker, lease, reader))
        return errmsg_set(errmsg, -ENOENT,
                          "there is no exported lease %" PRIu64 " that uid %u may read", id,
                          reader->uid);
    broker_report_totals(broker, lease, reader, sink);
    return 0;
}

int broker_release_detached(struct broker *broker, const struct identity *client, uint64_t id,
                            struct errmsg *errmsg)
{
    struct lease *lease;
    const int error = broker_find_detached(broker, client, id, &lease, errmsg);
    char reason[64];

    if (error)
        return error;
    snprintf(reason, sizeof reason, "collected by uid %u", client->uid);
    broker_end_lease(broker, lease, RECLAIM_RELEASED, reason);
    lease = broker_find_lease(broker, id);
    if (lease)
        broker_drop_detached(broker, lease);
    return 0;
}

static struct lease *broker_next_detached(const struct broker *broker, const struct list *after)
{
    for (const struct list *link = after->next; link != &broker->orphans; link = link->next) {
        struct lease *lease = CONTAINER_OF(link, struct lease, client_link);

        if (lease->detachment && lease->state == LEASE_ACTIVE)
            return lease;
    }
    return NULL;
}

/* Ending a lease can free any ended lease, so the loop holds on only to one that is counting. */
void broker_stop_detached(struct broker *broker)
{
    for (struct lease *lease = broker_next_detached(broker, &broker->orphans), *next; lease;
         lease = next) {
        next = broker_next_detached(broker, &lease->client_link);
        broker_end_lease(broker, lease, RECLAIM_REVOKED, "the broker is stopping");
    }
}
