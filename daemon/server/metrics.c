/* SPDX-License-Identifier: MIT */
#include "daemon/server/metrics.h"

#include "daemon/base/cleanup.h"
#include "daemon/broker/metrics.h"
#include "daemon/broker/standing.h"

enum {
    KNOWN_FLAGS = PMUC_METRIC_NO_GROUP | PMUC_METRIC_NO_MERGE | PMUC_METRIC_WHOLE_CORES |
                  PMUC_METRIC_STANDING,
};

/* The plan is made afresh, so it must be checked against the events that the lease counts. */
static int standing_plan_for(struct broker *broker, const struct identity *reader, const char *name,
                             struct metric_plan *plan, struct errmsg *errmsg)
{
    const struct standing *standing = broker_find_standing(broker, name);
    AUTO(free_memory) char *events = NULL;
    struct lease *lease;
    int error = standing_find(broker, reader, name, &lease, errmsg);

    if (error || !standing || !standing->metrics)
        return error;
    error = broker_plan_standing(broker, standing, plan, &events, errmsg);
    if (!error && strcmp(events, lease->request.events) != 0)
        return errmsg_set(errmsg, -ESTALE,
                          "the metrics of the standing lease '%.100s' now need other events; run "
                          "'pmuctl reload'",
                          name);
    return error;
}

int metrics_reply(struct reply *reply, struct broker *broker, const struct pmuc_request *request,
                  struct errmsg *errmsg)
{
    AUTO(metric_plan_clear) struct metric_plan plan = {0};

    if (request->flags & ~(uint32_t)KNOWN_FLAGS)
        return errmsg_set(errmsg, -EINVAL, "bad request: unknown flags for metrics");

    const int error =
        request->flags & PMUC_METRIC_STANDING
            ? standing_plan_for(broker, &reply->peer->client.identity, request->events, &plan,
                                errmsg)
            : broker_plan_metrics(broker, request->events, request->flags, &plan, errmsg);
    if (error || !plan.n_metrics)
        return error;
    reply_add(reply, &(struct record){.kind = RECORD_REQUEST, .request.events = plan.events});
    for (const struct planned_metric *m = plan.metrics; m < plan.metrics + plan.n_metrics; m++) {
        const struct bytes formula = {(const uint8_t *)m->steps, m->n_steps * sizeof *m->steps};

        reply_add(reply, &(struct record){.kind = RECORD_METRIC,
                                          .metric = {m->name, m->core_type, m->unit, m->note,
                                                     (uint32_t)plan.n_events, formula}});
    }
    return 0;
}
