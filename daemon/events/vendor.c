/* SPDX-License-Identifier: MIT */
#include "daemon/events/vendor.h"

#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/libpfm.h"

enum model {
    ZEN1 = 1 << 0,
    ZEN2 = 1 << 1,
    ZEN3 = 1 << 2,
    HSW = 1 << 3,
    HSX = 1 << 4,
    BDW = 1 << 5,
    BDX = 1 << 6,
    SKL = 1 << 7,
    SKX = 1 << 8,
    CLX = 1 << 9,
    ICL = 1 << 10,
    ICX = 1 << 11,
    SPR = 1 << 12,
};

static const struct {
    const char *name; /* libpfm4's name for the model */
    enum model model;
} models[] = {
    {"amd64_fam17h_zen1", ZEN1},
    {"amd64_fam17h_zen2", ZEN2},
    {"amd64_fam19h_zen3", ZEN3},
    {"hsw", HSW},
    {"hsw_ep", HSX},
    {"bdw", BDW},
    {"bdw_ep", BDX},
    {"skl", SKL},
    {"skx", SKX},
    {"clx", CLX},
    {"icl", ICL},
    {"icx", ICX},
    {"spr", SPR},
};

static const struct vendor_event {
    const char *name;
    unsigned models;
    uint64_t config, config1;
    const char *pmu; /* NULL for the core PMU */
} events[] = {
#include "daemon/events/vendor_events.inc"
};

/* Returns this machine's enum model, or 0 if the table does not cover its CPU. */
static unsigned model_find(const struct catalog *catalog)
{
    const char *name = libpfm_core_model(catalog);

    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (strcmp(models[i].name, name) == 0)
            return models[i].model;
    return 0;
}

static const struct source *vendor_event_source(const struct vendor_event *known,
                                                const struct catalog *catalog)
{
    return known->pmu ? catalog_find(catalog, known->pmu) : catalog_find_kind(catalog, SOURCE_CORE);
}

int vendor_resolve(struct event *event, const char *name, const struct catalog *catalog,
                   struct errmsg *errmsg)
{
    for (const struct vendor_event *known = events; known < events + COUNT_OF(events); known++) {
        if (strcasecmp(known->name, name) != 0 || !(known->models & model_find(catalog)))
            continue;

        const struct source *source = vendor_event_source(known, catalog);
        const uint32_t absent = known->pmu ? PMUC_TYPE_ABSENT : PERF_TYPE_RAW;
        const struct encoding encoding = {.type = source ? source->type : absent,
                                          .config = known->config,
                                          .config1 = known->config1};

        event->bare_length = strlen(name);
        return event_add_part(event, source, encoding, errmsg);
    }
    return -ENOENT;
}

void vendor_list(struct listing *listing, const struct catalog *catalog)
{
    const unsigned model = model_find(catalog);

    for (const struct vendor_event *known = events; known < events + COUNT_OF(events); known++) {
        char description[64];

        if (!(known->models & model))
            continue;
        snprintf(description, sizeof description, "perf's name for code 0x%" PRIx64, known->config);
        listing_offer(listing, NAME_LIBPFM, known->name, description,
                      vendor_event_source(known, catalog) ? PMUC_COUNTABLE_UNKNOWN
                                                          : PMUC_COUNTABLE_NO);
    }
}
