/* SPDX-License-Identifier: MIT */
/* In this file -ENXIO means an absent PMU or absent tables. That is no error: they may yet come. */
#include "daemon/config/check.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/events/event_list.h"
#include "daemon/events/term_list.h"
#include "daemon/events/unknown.h"

/* The text is a list or a group if it has a comma or a brace outside a PMU's slashes. */
static bool text_is_list(const char *text)
{
    const char *stop = text + strcspn(text, ",{}/");

    if (*stop != '/')
        return *stop != '\0';
    const char *end = term_list_end(stop + 1);
    return end && strpbrk(end, ",{}");
}

/*
 * The check resolves the alias's name, not its text. Only that way does the x on the right of "x =
 * x:u" mean the built-in event, as it will in use.
 */
static int alias_check(const struct event_alias *alias, const struct catalog *catalog,
                       struct errmsg *errmsg)
{
    AUTO(event_list_clear) struct event_list list = {0};

    if (text_is_list(alias->text))
        return errmsg_set(errmsg, -EINVAL,
                          "the alias '%s' must be one event, not a list or a group", alias->name);
    const int error = event_list_parse(&list, alias->name, catalog, errmsg);
    return list.awaits_pmu ? -ENXIO : error;
}

static int pmu_check(const char *name, const struct catalog *catalog, struct errmsg *errmsg)
{
    /* These three are names of pools, though no PMU in sysfs has them. */
    if (strcmp(name, "core") == 0 || strcmp(name, "breakpoint_exec") == 0 ||
        strcmp(name, "branch") == 0)
        return 0;
    if (!*name || catalog_find(catalog, name))
        return 0;
    return unknown_explain_pmu(name, catalog, errmsg);
}

static int standing_check(const struct pmuc_request *request, const struct catalog *catalog,
                          struct errmsg *errmsg)
{
    AUTO(event_list_clear) struct event_list list = {0};

    if (request->mode == PMUC_HOLD)
        return pmu_check(request->hold_pmu, catalog, errmsg);
    const int error = event_list_parse(&list, request->events, catalog, errmsg);
    if (list.awaits_pmu)
        return -ENXIO;
    for (size_t i = 0; !error && i < list.n_events; i++)
        if (list.events[i].parts->source && list.events[i].parts->source->kind == SOURCE_TRACE)
            return errmsg_set(errmsg, -EINVAL,
                              "'%s' gives a trace, which nobody could fetch from a standing lease; "
                              "to keep the PMU, use mode = hold",
                              list.events[i].name);
    for (size_t i = 0; !error && i < list.n_events; i++)
        if (list.events[i].pinned && request->mode != PMUC_PINNED)
            return errmsg_set(errmsg, -EINVAL, "'%s' is pinned by :D, which needs mode = pinned",
                              list.events[i].name);
    return error;
}

/* A metric that this machine cannot compute is only a warning, as an absent PMU is. */
static int metrics_check(const struct metric_site *site, const struct metric_request *request,
                         const char *origin, struct errmsg *errmsg)
{
    AUTO(metric_plan_clear) struct metric_plan plan = {0};
    const int error = metric_plan_make(&plan, site, request, errmsg);

    for (size_t m = 0; !error && m < plan.n_metrics; m++)
        if (plan.metrics[m].note)
            log_warning("%s: the metric '%s' has no value for now: %s", origin,
                        plan.metrics[m].name, plan.metrics[m].note);
    return plan.awaits_tables ? -ENXIO : error;
}

static int own_metrics_check(const struct metric_site *site, struct errmsg *errmsg)
{
    AUTO(metric_index_clear) struct metric_index index = {0};
    int error = metric_index_init(&index, site, errmsg);

    for (size_t m = 0; !error && m < index.n_own; m++)
        error = metrics_check(site, &(struct metric_request){.names = index.own[m].name},
                              index.own[m].file, errmsg);
    return error;
}

int config_check_events(const struct settings *settings, struct catalog *catalog,
                        struct errmsg *errmsg)
{
    const struct metric_site site = {catalog, settings->metrics, settings->n_metrics, 1};
    struct errmsg cause;

    catalog_set_aliases(catalog, settings->aliases, settings->n_aliases);
    for (size_t i = 0; i < settings->n_aliases; i++) {
        const int error = alias_check(&settings->aliases[i], catalog, &cause);

        if (error == -ENXIO)
            log_warning(
                "%s: %s; the alias works once that PMU has a driver, or the tables have the name",
                settings->aliases[i].origin, cause.text);
        else if (error)
            return errmsg_set(errmsg, error, "%s: %s", settings->aliases[i].origin, cause.text);
    }
    const int own_error = own_metrics_check(&site, errmsg);
    if (own_error)
        return own_error;
    /* An absent PMU is only a warning, since one file may serve machines with different PMUs. */
    for (size_t i = 0; i < settings->n_pools; i++)
        if (pmu_check(settings->pools[i].name, catalog, &cause))
            log_warning("[pool %s] has no effect for now: %s", settings->pools[i].name, cause.text);
    for (size_t i = 0; i < settings->n_standing; i++) {
        const struct standing *standing = &settings->standing[i];
        const struct metric_request metrics = standing_metric_request(standing);
        int error = metrics.names && !*standing->request.events
                        ? 0
                        : standing_check(&standing->request, catalog, &cause);

        if (!error && metrics.names)
            error = metrics_check(&site, &metrics, standing->origin, &cause);
        if (error == -ENXIO)
            log_warning(
                "%s: [lease %s] waits until its PMU has a driver, or the tables have the name: %s",
                standing->origin, standing->request.label, cause.text);
        else if (error)
            return errmsg_set(errmsg, error, "%s: [lease %s]: %s", standing->origin,
                              standing->request.label, cause.text);
    }
    return 0;
}

int config_check_reloadable(const struct settings *new, const struct settings *old,
                            struct errmsg *errmsg)
{
    const char *key = strcmp(new->user ? new->user : "", old->user ? old->user : "") != 0 ? "user"
                      : new->no_tracepoints != old->no_tracepoints         ? "tracepoints"
                      : new->kernel_breakpoints != old->kernel_breakpoints ? "kernel_breakpoints"
                      : new->enforces_ownership != old->enforces_ownership ? "ownership"
                                                                           : NULL;

    return key ? errmsg_set(errmsg, -EINVAL,
                            "'%s' takes effect only at the start; stop and start the broker, or "
                            "put it back",
                            key)
               : 0;
}
