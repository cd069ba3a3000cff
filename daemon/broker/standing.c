/* SPDX-License-Identifier: MIT */
#include "daemon/broker/standing.h"

#include <unistd.h>

#include "daemon/base/cleanup.h"
#include "daemon/broker/end.h"
#include "daemon/broker/metrics.h"
#include "daemon/broker/reserve.h"
#include "daemon/lease/request.h"
#include "daemon/lease/target.h"

/* Standing leases need no answers or notices, because the log and the status show the same. */
static void standing_owner_answer(UNUSED struct client *client, UNUSED uint32_t tag,
                                  UNUSED struct lease *lease, UNUSED int error,
                                  UNUSED const struct errmsg *errmsg)
{
}

static void standing_owner_notify(UNUSED struct client *client,
                                  UNUSED const struct pmuc_notice *notice)
{
}

void standing_init(struct broker *broker)
{
    broker->standing_owner = (struct client){
        .identity = {.pid = getpid(),
                     .command = "pmubrokerd",
                     .shares_pids = true,
                     .is_root = true,
                     .rights = RIGHTS_ALL,
                     .weight = 1,
                     .max_priority = INT32_MAX},
        .answer = standing_owner_answer,
        .notify = standing_owner_notify,
    };
    list_init(&broker->standing_owner.leases);
}

static struct lease *standing_owner_find(const struct broker *broker, const char *name)
{
    list_each(lease, &broker->standing_owner.leases, struct lease, client_link)
        if (strcmp(lease->request.label, name) == 0)
            return lease;
    return NULL;
}

static struct pmuc_request standing_request(const struct standing *standing)
{
    struct pmuc_request request = standing->request;

    request.lifetime = PMUC_STANDING;
    request.flags |= PMUC_WAIT;
    return request;
}

/* The lease's event names may now mean other events, because an alias or a PMU has changed. */
static bool lease_events_still_resolve(const struct lease *lease)
{
    AUTO(event_list_clear) struct event_list list = {0};
    struct errmsg errmsg;

    if (lease->awaits_pmu)
        return request_awaits_pmu(&lease->request, lease->context->catalog, &errmsg);
    if (!lease->events.n_events)
        return true;

    const int error =
        event_list_parse(&list, lease->request.events, lease->context->catalog, &errmsg);
    /* The lease goes on counting, and is checked again when the tables have been read. */
    if (error == -EINPROGRESS)
        return true;
    bool same = !error && list.n_events == lease->events.n_events;
    for (size_t e = 0; same && e < list.n_events; e++) {
        struct encoding now = list.events[e].parts[0].encoding;
        const struct encoding *then = &lease->events.events[e].parts[0].encoding;

        /* Ignore the exclusion of kernel mode or guests, which the broker may have added itself. */
        now.exclude = lease->backend->counts_kernel ? now.exclude : then->exclude;
        now.exclude |= lease->events.events[e].parts[0].needs_no_guests ? EXCLUDE_GUEST : 0;
        same =
            list.events[e].n_parts == lease->events.events[e].n_parts && encoding_equal(&now, then);
    }
    return same;
}

/* While the tables are being read, a lease is kept. It is checked again once they have been. */
static bool lease_has_its_events(const struct broker *broker, const struct lease *lease,
                                 const struct standing *standing)
{
    AUTO(metric_plan_clear) struct metric_plan plan = {0};
    AUTO(free_memory) char *events = NULL;
    struct errmsg errmsg;
    const int error =
        standing ? broker_plan_standing(broker, standing, &plan, &events, &errmsg) : 0;

    if (error)
        return lease->awaits_pmu || error == -EINPROGRESS || error == -ENOMEM;
    return (!events || strcmp(events, lease->request.events) == 0) &&
           lease_events_still_resolve(lease);
}

static bool lease_matches_standing(const struct broker *broker, const struct lease *lease,
                                   const struct standing *standing)
{
    const struct pmuc_request wanted = standing_request(standing), *has = &lease->request;

    return strcmp(has->label, wanted.label) == 0 && strcmp(has->cpus, wanted.cpus) == 0 &&
           strcmp(has->hold_pmu, wanted.hold_pmu) == 0 &&
           strcmp(has->cgroup_pattern, wanted.cgroup_pattern ? wanted.cgroup_pattern : "") == 0 &&
           has->mode == wanted.mode && has->flags == wanted.flags &&
           has->priority == wanted.priority &&
           (has->weight == wanted.weight || (has->weight == 1 && !wanted.weight)) &&
           has->min_share == wanted.min_share && has->hold_counters == wanted.hold_counters &&
           lease->state != LEASE_ENDED && !lease_lacks_a_cpu(lease) &&
           lease_has_its_events(broker, lease, standing);
}

void standing_follow_settings(struct broker *broker)
{
    const struct settings *settings = broker->context.settings;

    list_each_safe(lease, &broker->standing_owner.leases, struct lease, client_link) {
        bool kept = false;

        for (size_t s = 0; !kept && s < settings->n_standing; s++)
            kept = lease_matches_standing(broker, lease, &settings->standing[s]);
        if (!kept)
            broker_release(broker, lease, RECLAIM_RELEASED, "the configuration no longer has it");
    }
    standing_start_missing(broker);
}

void standing_follow_drivers(struct broker *broker)
{
    list_each_safe(lease, &broker->standing_owner.leases, struct lease, client_link)
        if (lease->state != LEASE_ENDED &&
            !lease_has_its_events(broker, lease,
                                  broker_find_standing(broker, lease->request.label)))
            broker_release(broker, lease, RECLAIM_RELEASED, "its PMUs have changed");
    standing_start_missing(broker);
}

void standing_follow_cpus(struct broker *broker)
{
    list_each_safe(lease, &broker->standing_owner.leases, struct lease, client_link)
        if (lease->state != LEASE_ENDED && (lease->request.flags & PMUC_PER_CPU) &&
            lease_lacks_a_cpu(lease))
            broker_release(broker, lease, RECLAIM_RELEASED, "a CPU has come online");
}

/* A lease that waits for its metrics shows their names in place of its events. */
static void standing_start(struct broker *broker, const struct standing *standing)
{
    AUTO(metric_plan_clear) struct metric_plan plan = {0};
    AUTO(free_memory) char *events = NULL;
    struct pmuc_request request = standing_request(standing);
    struct errmsg errmsg;

    if (standing->metrics)
        request.events = broker_plan_standing(broker, standing, &plan, &events, &errmsg) < 0
                             ? standing->metrics
                             : events;
    broker_reserve(broker, &broker->standing_owner, &request, -1, 0);
}

void standing_start_missing(struct broker *broker)
{
    const struct settings *settings = broker->context.settings;

    for (size_t s = 0; s < settings->n_standing; s++)
        if (!standing_owner_find(broker, settings->standing[s].request.label))
            standing_start(broker, &settings->standing[s]);
}

int standing_find(struct broker *broker, const struct identity *reader, const char *name,
                  struct lease **lease, struct errmsg *errmsg)
{
    if (!rules_allow_reading(broker->context.settings, reader, name))
        return errmsg_set(
            errmsg, -EACCES,
            "permission denied: uid %u may not read the standing lease '%.100s'; that "
            "needs root, or a rule with read_standing",
            reader->uid, name);
    *lease = standing_owner_find(broker, name);
    if (!*lease)
        return errmsg_set(
            errmsg, -ENOENT,
            "there is no standing lease '%.100s'; see the broker's configuration and log", name);
    if ((*lease)->state == LEASE_ENDED)
        return errmsg_set(errmsg, -ENOENT,
                          "the standing lease '%.100s' was revoked; a reload restores it", name);
    if ((*lease)->state < LEASE_ACTIVE)
        return errmsg_set(errmsg, -EBUSY, "the standing lease '%.100s' is still waiting for %s",
                          name,
                          (*lease)->awaits_pmu ? "its PMU's driver or the event tables" : "room");
    return 0;
}
