/* SPDX-License-Identifier: MIT */
/* A scrape reads the broker's status and standing leases, and formats them for Prometheus. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/export/metric_series.h"

struct scraper {
    const char *socket; /* may be NULL */
    uint64_t timeout_ns;
    bool is_up;             /* the broker answered the last scrape */
    bool has_seen_exported; /* exported leases come and go, so their absence is no problem */
    char last_message[512]; /* so that a lasting problem is printed only once */
    struct metric_series metrics;
};

/* The caller frees the text. If the broker does not answer, it has only `pmubroker_up 0`. */
char *scraper_scrape(struct scraper *scraper);
