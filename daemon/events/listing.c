/* SPDX-License-Identifier: MIT */
#include "daemon/events/listing.h"

#include <fnmatch.h>
#include <string.h>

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
};

int listing_set_filter(struct listing *listing, const char *filter, struct errmsg *errmsg)
{
    if (strlen(filter) > EVENT_NAME_MAX)
        return errmsg_set(errmsg, -E2BIG, "a pattern is at most %d bytes long", EVENT_NAME_MAX);
    listing->kinds = (1U << NAME_KINDS) - 1;
    listing->pattern = filter;
    for (unsigned kind = 0; kind < NAME_KINDS; kind++) {
        if (strcasecmp(filter, kinds[kind].name) == 0 ||
            strcasecmp(filter, kinds[kind].in_perf) == 0) {
            listing->kinds = 1U << kind;
            listing->pattern = "";
        }
    }
    return 0;
}

bool listing_wants(const struct listing *listing, enum name_kind kind)
{
    return listing->kinds & 1U << kind;
}

void listing_offer(struct listing *listing, enum name_kind kind, const char *name,
                   const char *description, enum pmuc_countable countable)
{
    const bool matches = strpbrk(listing->pattern, EVENT_WILDCARDS)
                             ? fnmatch(listing->pattern, name, FNM_CASEFOLD) == 0
                             : strcasestr(name, listing->pattern) != NULL;

    if (matches && listing_wants(listing, kind))
        listing->add(listing,
                     &(struct pmuc_event_info){name, kinds[kind].name, description, countable});
}
