/* SPDX-License-Identifier: MIT */
/* A listing receives event names, and passes on those that match a client's filter. */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"
#include "pmuclient.h"

enum name_kind {
    NAME_HARDWARE,
    NAME_SOFTWARE,
    NAME_CACHE,
    NAME_PMU,
    NAME_ALIAS,
    NAME_LIBPFM,
    NAME_TRACEPOINT,
    NAME_METRIC, /* this kind and the later ones are not events */
    NAME_METRIC_GROUP,
    NAME_NOTE,
    NAME_KINDS,
};

struct listing {
    void (*add)(struct listing *listing, const struct pmuc_event_info *info);
    unsigned kinds;      /* a bit for each enum name_kind that is wanted */
    const char *pattern; /* borrowed; "" matches all */
};

/* `filter` is as for pmuc_list_events(). */
int listing_set_filter(struct listing *listing, const char *filter, struct errmsg *errmsg);
bool listing_wants(const struct listing *listing, enum name_kind kind);

/* Calls `listing->add` if the name matches the filter. */
void listing_offer(struct listing *listing, enum name_kind kind, const char *name,
                   const char *description, enum pmuc_countable countable);

/* This is the same for a whole entry, whose kind it sets. The filter may also match `bare`. */
void listing_offer_entry(struct listing *listing, enum name_kind kind, const char *bare,
                         struct pmuc_event_info info);
