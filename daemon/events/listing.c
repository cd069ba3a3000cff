/* SPDX-License-Identifier: MIT */
#include "daemon/events/listing.h"

#include <fnmatch.h>
#include <string.h>

#include "daemon/base/text.h"
#include "daemon/events/syntax.h"

static const struct {
    const char *name;
    const char *in_perf;
} kinds[NAME_KINDS] = {
    [NAME_HARDWARE] = {"hardware", "hw"},
    [NAME_SOFTWARE] = {"software", "sw"},
    [NAME_CACHE] = {"cache", "hwcache"},
    [NAME_PMU] = {"pmu", "pmu"},
    [NAME_ALIAS] = {"alias", "alias"},
    [NAME_LIBPFM] = {"libpfm", "pfm"},
    [NAME_TRACEPOINT] = {"tracepoint", "tracepoint"},
    [NAME_METRIC] = {"metric", "metrics"},
    [NAME_METRIC_GROUP] = {"metricgroup", "metricgroups"},
    [NAME_NOTE] = {"note", ""},
};

int listing_set_filter(struct listing *listing, const char *filter, struct errmsg *errmsg)
{
    if (strlen(filter) > EVENT_NAME_MAX)
        return errmsg_set(errmsg, -E2BIG, "a pattern is at most %d bytes long", EVENT_NAME_MAX);

    const char *after_all = text_after(filter, "all ");
    const unsigned notes = after_all ? 1U << NAME_NOTE : 0;
    listing->kinds = (1U << (after_all ? NAME_KINDS : NAME_METRIC)) - 1;
    listing->pattern = filter = after_all ? after_all : filter;
    for (unsigned kind = 0; kind < NAME_NOTE; kind++) {
        if (strcasecmp(filter, kinds[kind].name) == 0 ||
            strcasecmp(filter, kinds[kind].in_perf) == 0) {
            listing->kinds = 1U << kind | (kind == NAME_PMU || kind >= NAME_METRIC ? notes : 0);
            listing->pattern = "";
        }
    }
    return 0;
}

bool listing_wants(const struct listing *listing, enum name_kind kind)
{
    return listing->kinds & 1U << kind;
}

static bool listing_matches(const struct listing *listing, const char *name)
{
    return strpbrk(listing->pattern, EVENT_WILDCARDS)
               ? fnmatch(listing->pattern, name, FNM_CASEFOLD) == 0
               : strcasestr(name, listing->pattern) != NULL;
}

void listing_offer_entry(struct listing *listing, enum name_kind kind, const char *bare,
                         struct pmuc_event_info info)
{
    info.kind = kinds[kind].name;
    if (listing_wants(listing, kind) && (kind == NAME_NOTE || listing_matches(listing, info.name) ||
                                         (bare != info.name && listing_matches(listing, bare))))
        listing->add(listing, &info);
}

void listing_offer(struct listing *listing, enum name_kind kind, const char *name,
                   const char *description, enum pmuc_countable countable)
{
    listing_offer_entry(
        listing, kind, name,
        (struct pmuc_event_info){.name = name, .description = description, .countable = countable});
}
