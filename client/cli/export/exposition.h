/* SPDX-License-Identifier: MIT */
/* Prometheus' text format, version 0.0.4, and the table of every metric. */
#pragma once

#include <stdint.h>

#include "client/cli/common/alloc.h"
#include "pmuclient.h"

enum family {
    FAMILY_UP,
    FAMILY_BUILD,
    FAMILY_START_TIME,
    FAMILY_RESTARTS,
    FAMILY_CRASHES,
    FAMILY_LONGEST_TURN,
    FAMILY_GRANTS,
    FAMILY_REFUSALS,
    FAMILY_RECLAIMS,
    FAMILY_PREEMPTIONS,
    FAMILY_LOSSES,
    FAMILY_STARVATIONS,
    FAMILY_LEASES,
    FAMILY_POOL_SIZE,
    FAMILY_POOL_OUTSIDE,
    FAMILY_POOL_CAPACITY,
    FAMILY_POOL_PINNED,
    FAMILY_POOL_FLEXIBLE,
    FAMILY_POOL_FREE,
    FAMILY_STANDING_LEASES,
    FAMILY_STANDING_STATE,
    FAMILY_STANDING_SHARE,
    FAMILY_LEASE_EVENTS,
    FAMILY_EVENTS,
    FAMILY_OBSERVED,
    FAMILY_ENABLED,
    FAMILY_RUNNING,
    FAMILY_LOST,
    FAMILY_GAPS,
    FAMILY_VARIANCE,
    FAMILY_ERROR,
    FAMILY_STATUS,
    FAMILY_REASON,
    FAMILY_METRIC,
    FAMILY_METRIC_ERROR,
    FAMILY_METRIC_STATUS,
    FAMILIES,
};

/* The format needs each family's samples together, so each family is collected separately. */
struct exposition {
    struct family_text {
        char *text; /* has no NUL */
        size_t length, capacity;
    } families[FAMILIES];
};

/* A label whose value is "" is left out. Prometheus treats the two alike. */
struct label {
    const char *name, *value;
};

/* Formats pairs such as {"cpu", "3"} as a sample's labels. The caller frees the result. */
#define LABELS(...) labels_render((const struct label[]){__VA_ARGS__, {0}})
char *labels_render(const struct label *labels);

/* Appends the labels of the row's CPU and cgroup to `labels`, and takes `labels` over. */
char *labels_add_place(char *labels, const struct pmuc_count *row);

/* Returns `value` as text_print() shows it, which is valid UTF-8. The caller frees the result. */
char *label_clean(const char *value);

void exposition_add_count(struct exposition *exposition, enum family family, const char *labels,
                          uint64_t value);
void exposition_add_real(struct exposition *exposition, enum family family, const char *labels,
                         double value);

/* Returns the whole text, which the caller frees, and clears the exposition. */
char *exposition_finish(struct exposition *exposition);
