/* SPDX-License-Identifier: MIT */
#include "daemon/broker/metrics.h"

#include <limits.h>
#include <sys/param.h>

#include "daemon/arbiter/admit.h"
#include "daemon/base/cleanup.h"
#include "daemon/pool/capacity.h"

struct metric_site broker_metric_site(const struct broker *broker)
{
    const struct settings *settings = broker->context.settings;

    return (struct metric_site){broker->context.catalog, settings->metrics, settings->n_metrics,
                                cpuset_count(&broker->backend->usable_cpus)};
}

/* Returns how many general counters are free on every core, or 0 if that is not known. */
static unsigned broker_count_free_counters(struct broker *broker)
{
    unsigned fewest = UINT_MAX;

    for (size_t p = 0; p < broker->pools.n; p++) {
        struct pool *pool = broker->pools.list[p];
        AUTO(free_memory) struct class_usage *usages = NULL;
        struct errmsg unmeasurable;
        size_t n;

        if (pool->kind != POOL_CORE || pool_measure(pool, &unmeasurable) < 0 || !pool->measured)
            continue;
        const struct pool_demand *input = pool_arbiter_input(pool);
        if (!input || admit_survey(input, &usages, &n) < 0)
            return 0;
        for (size_t u = 0; u < n; u++)
            fewest = MIN(fewest, usages[u].free);
    }
    return fewest == UINT_MAX ? 0 : fewest;
}

int broker_plan_metrics(struct broker *broker, const char *names, uint32_t flags,
                        struct metric_plan *plan, struct errmsg *errmsg)
{
    const struct metric_site site = broker_metric_site(broker);
    const struct metric_request request = {names, flags, broker_count_free_counters(broker)};

    return metric_plan_make(plan, &site, &request, errmsg);
}

const struct standing *broker_find_standing(const struct broker *broker, const char *name)
{
    const struct settings *settings = broker->context.settings;

    for (size_t s = 0; s < settings->n_standing; s++)
        if (strcmp(settings->standing[s].request.label, name) == 0)
            return &settings->standing[s];
    return NULL;
}

int broker_plan_standing(const struct broker *broker, const struct standing *standing,
                         struct metric_plan *plan, char **events, struct errmsg *errmsg)
{
    const struct metric_site site = broker_metric_site(broker);
    const struct metric_request request = standing_metric_request(standing);
    const char *own = standing->request.events;
    const int error = standing->metrics ? metric_plan_make(plan, &site, &request, errmsg) : 0;

    if (error)
        return error;
    if (asprintf(events, "%s%s%s", own, *own && standing->metrics ? "," : "",
                 standing->metrics ? plan->events : "") >= 0)
        return 0;
    *events = NULL;
    return errmsg_no_memory(errmsg);
}

bool broker_standing_awaits_metrics(const struct broker *broker, const char *name,
                                    struct errmsg *errmsg)
{
    const struct standing *standing = broker_find_standing(broker, name);
    AUTO(metric_plan_clear) struct metric_plan plan = {0};
    AUTO(free_memory) char *events = NULL;

    return standing && standing->metrics &&
           broker_plan_standing(broker, standing, &plan, &events, errmsg) < 0;
}
