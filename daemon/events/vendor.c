/* SPDX-License-Identifier: MIT */
#include "daemon/events/vendor.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/events/pmu_event.h"
#include "daemon/events/usual_format.h"

/* Another model's code would count something else here, so no PMU serves foreign tables. */
static bool source_serves(const struct source *source, const struct tables *tables,
                          const struct table_event *known)
{
    if (tables->is_foreign)
        return false;
    if (!*known->pmu)
        return source->kind == SOURCE_CORE;
    if (source->kind != SOURCE_CORE)
        return table_pmu_matches(known->pmu, source->name);
    /* The kernel says "cpu" where a hybrid model is sold with only its large cores. */
    return strcmp(known->pmu, source->name) == 0 ||
           (strcmp(known->pmu, "cpu_core") == 0 && strcmp(source->name, "cpu") == 0);
}

static bool table_event_is_core(const struct table_event *known, const struct catalog *catalog)
{
    const struct source *source = catalog_find(catalog, known->pmu);

    return !*known->pmu || text_after(known->pmu, "cpu_") ||
           (source && source->kind == SOURCE_CORE);
}

/* As in perf, "cpu" is every core PMU, and an uncore PMU's name may leave out "uncore_". */
static bool absent_pmu_is_named(const char *own, bool is_core, const char *pmu)
{
    const char *short_name = text_after(own, "uncore_");
    const char *bare = strndupa(pmu, strcspn(pmu, EVENT_WILDCARDS));

    if (is_core)
        return strcasecmp(pmu, "cpu") == 0 || strcasecmp(pmu, own) == 0;
    if (*bare && bare[strlen(bare) - 1] == '_')
        bare = strndupa(bare, strlen(bare) - 1);
    return table_pmu_matches(own, bare) || (short_name && table_pmu_matches(short_name, bare));
}

static bool table_event_has_pmu(const struct table_event *known, const struct tables *tables,
                                const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog_size(catalog); i++)
        if (source_serves(catalog_at(catalog, i), tables, known))
            return true;
    return false;
}

/* One call of vendor_resolve(). */
struct vendor_query {
    struct event *event;
    const char *pmu;
    const struct term_list *terms;
    const struct catalog *catalog;
    const struct tables *tables;
    struct errmsg *errmsg;
};

/* Adds the parts on the entry's PMUs or, if `absent`, one part for a PMU that the machine lacks. */
static int query_add_entry(const struct vendor_query *query, const struct table_event *known,
                           bool absent)
{
    const struct catalog *catalog = query->catalog;
    const char *pmu = query->pmu;
    const bool is_core = table_event_is_core(known, catalog);
    const struct alias alias = {(char *)known->name, (char *)known->terms, (char *)known->unit,
                                known->scale, false};
    const struct source *usual =
        is_core ? usual_core_format(query->tables->cpuid) : &usual_uncore_format;
    /* A simulated core PMU defines only the few fields that the simulator acts on. */
    const bool needs_usual = is_core && usual && !catalog_sysfs(catalog);
    int err = 0;

    if (absent && !table_event_has_pmu(known, query->tables, catalog) &&
        (!pmu || absent_pmu_is_named(known->pmu, is_core, pmu)))
        return pmu_event_add_alias(query->event, NULL, usual, &alias, query->terms, query->errmsg);
    for (size_t i = 0; !absent && !err && i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        if (source_serves(source, query->tables, known) &&
            (!pmu || source_is_named(source, pmu) || strcasecmp(pmu, known->pmu) == 0))
            err = pmu_event_add_alias(query->event, source, needs_usual ? usual : source, &alias,
                                      query->terms, query->errmsg);
    }
    return err;
}

static int query_add_entries(const struct vendor_query *query, const char *name, bool absent)
{
    struct event *event = query->event;
    const struct table_event *known;

    for (size_t n = tables_find_event(query->tables, name, &known); n > 0; n--, known++) {
        const size_t n_before = event->n_parts;
        const int err = query_add_entry(query, known, absent);

        if (err)
            return err;
        if (event->n_parts == n_before)
            continue;
        if (n_before && !table_event_is_core(known, query->catalog))
            return errmsg_set(query->errmsg, -EINVAL, "unlike PMUs have this event; write PMU/%s/",
                              name);
    }
    return event->n_parts ? 0 : -ENOENT;
}

/* Intel's uncore files are read only for a name that the others lack. */
static int find_event(const char *name, const struct catalog *catalog, const struct tables **tables,
                      struct errmsg *errmsg)
{
    const struct table_event *known;

    if (strncasecmp(name, "unc_", 4) != 0) {
        const int err = catalog_core_tables(catalog, tables, errmsg);

        if (err || tables_find_event(*tables, name, &known))
            return err;
    }
    return catalog_tables(catalog, tables, errmsg);
}

int vendor_resolve(struct event *event, const char *pmu, const char *name,
                   const struct term_list *terms, const struct catalog *catalog,
                   struct errmsg *errmsg)
{
    struct vendor_query query = {event, pmu, terms, catalog, NULL, errmsg};
    int err = find_event(name, catalog, &query.tables, errmsg);

    if (!err)
        err = query_add_entries(&query, name, false);
    if (err == -ENOENT)
        err = query_add_entries(&query, name, true);
    event->names_pmu = pmu && strcasecmp(pmu, "cpu") != 0;
    return err;
}

/* An event of one core type is listed with its PMU, because the types' codes differ. */
void vendor_list(struct listing *listing, const struct tables *tables,
                 const struct catalog *catalog)
{
    const struct source *core = catalog_find_kind(catalog, SOURCE_CORE);
    bool has_pmu = false, is_core_type = false;

    for (size_t i = 0; listing_wants(listing, NAME_PMU) && i < tables->n_events; i++) {
        const struct table_event *known = &tables->events[i];
        char name[EVENT_NAME_MAX];

        if (i == 0 || strcmp(known->pmu, known[-1].pmu) != 0) {
            has_pmu = table_event_has_pmu(known, tables, catalog);
            is_core_type = *known->pmu && table_event_is_core(known, catalog);
        }
        if (is_core_type)
            snprintf(name, sizeof name, "%s/%s/", known->pmu, known->name);
        listing_offer_entry(listing, NAME_PMU, known->name,
                            (struct pmuc_event_info){
                                .name = is_core_type ? name : known->name,
                                .description = known->description,
                                .long_description = known->long_description,
                                .countable = has_pmu ? PMUC_COUNTABLE_UNKNOWN : PMUC_COUNTABLE_NO,
                                .pmu = *known->pmu       ? known->pmu
                                       : core && has_pmu ? core->name
                                                         : "cpu",
                                .definition = known->terms,
                                .deprecated = known->is_deprecated,
                            });
    }
}
