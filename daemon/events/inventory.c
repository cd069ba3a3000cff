/* SPDX-License-Identifier: MIT */
#include "daemon/events/inventory.h"

#include "daemon/base/cleanup.h"
#include "daemon/events/event_list.h"
#include "daemon/events/generic.h"
#include "daemon/events/libpfm.h"
#include "daemon/events/tracepoint.h"
#include "daemon/events/vendor.h"

static void list_source(struct listing *listing, const struct source *source, int name_length)
{
    const char *pmu = strndupa(source->name, (size_t)name_length);

    for (size_t i = 0; i < source->names.n_aliases; i++) {
        const struct alias *alias = &source->names.aliases[i];
        char name[EVENT_NAME_MAX];
        char description[2 * EVENT_NAME_MAX];

        snprintf(name, sizeof name, "%s/%s/", pmu, alias->name);
        snprintf(description, sizeof description, "%s%s%s", alias->terms,
                 *alias->unit ? ", in " : "", alias->unit);
        listing_offer_entry(listing, NAME_PMU, alias->name,
                            (struct pmuc_event_info){.name = name,
                                                     .description = description,
                                                     .countable = PMUC_COUNTABLE_YES,
                                                     .pmu = pmu,
                                                     .definition = alias->terms});
    }
}

/* The boxes of an uncore family are listed once, under the name that sums them. */
static void list_sources(struct listing *listing, const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        if (source->kind == SOURCE_PROBE)
            continue;
        if (source->kind != SOURCE_UNCORE)
            list_source(listing, source, (int)strlen(source->name));
        else if (i == 0 || !source_same_family(catalog_at(catalog, i - 1), source))
            list_source(listing, source, (int)source_family_length(source));
    }
}

static enum pmuc_countable alias_countable(const struct event_alias *alias,
                                           const struct catalog *catalog)
{
    AUTO(event_list_clear) struct event_list list = {0};
    struct errmsg ignored;

    if (event_list_parse(&list, alias->name, catalog, &ignored) || !list.events->parts->source)
        return PMUC_COUNTABLE_NO;
    return list.events->parts->source->kind == SOURCE_SOFTWARE ? PMUC_COUNTABLE_YES
                                                               : PMUC_COUNTABLE_UNKNOWN;
}

static int list_tracepoints(struct listing *listing, const struct catalog *catalog,
                            struct errmsg *errmsg)
{
    AUTO(tracepoints_clear) struct tracepoints all = {0};
    const int err = tracepoints_load(&all, catalog, errmsg);

    for (size_t i = 0; i < all.count; i++)
        listing_offer(listing, NAME_TRACEPOINT, all.names[i], "", PMUC_COUNTABLE_YES);
    return listing->kinds == 1U << NAME_TRACEPOINT ? err : 0;
}

int inventory_list(struct listing *listing, const struct catalog *catalog, struct errmsg *errmsg)
{
    const unsigned from_tables = 1U << NAME_PMU | 1U << NAME_METRIC | 1U << NAME_METRIC_GROUP;
    const struct tables *tables = &tables_none;
    int err = listing->kinds & from_tables ? catalog_tables(catalog, &tables, errmsg) : 0;

    for (size_t i = 0; !err && listing_wants(listing, NAME_ALIAS) && catalog_alias_at(catalog, i);
         i++)
        err = event_list_await_tables(catalog_alias_at(catalog, i)->name, catalog, errmsg);
    if (err)
        return err;
    generic_list(listing, catalog);
    list_sources(listing, catalog);
    vendor_list(listing, tables, catalog);
    if (*tables->problem.text)
        listing_offer(listing, NAME_NOTE, "", tables->problem.text, PMUC_COUNTABLE_NO);
    for (size_t i = 0; listing_wants(listing, NAME_ALIAS) && catalog_alias_at(catalog, i); i++) {
        const struct event_alias *alias = catalog_alias_at(catalog, i);

        listing_offer(listing, NAME_ALIAS, alias->name, alias->text,
                      alias_countable(alias, catalog));
    }
    if (listing_wants(listing, NAME_LIBPFM))
        libpfm_list(listing, catalog);
    return listing_wants(listing, NAME_TRACEPOINT) ? list_tracepoints(listing, catalog, errmsg) : 0;
}
