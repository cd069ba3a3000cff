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

int config_check_events(const struct settings *settings, struct catalog *catalog,
                        struct errmsg *errmsg)
{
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
    /* An absent PMU is only a warning, since one file may serve machines with different PMUs. */
    for (size_t i = 0; i < settings->n_pools; i++)
        if (pmu_check(settings->pools[i].name, catalog, &cause))
            log_warning("[pool %s] has no effect for now: %s", settings->pools[i].name, cause.text);
    for (size_t i = 0; i < settings->n_standing; i++) {
        const struct standing *standing = &settings->standing[i];
        const int error = standing_check(&standing->request, catalog, &cause);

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
