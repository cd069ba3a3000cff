/* SPDX-License-Identifier: MIT */
/* One look at the broker, as Prometheus' text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct scraper {
    const char *socket; /* may be NULL */
    uint64_t timeout_ns;
    bool is_up;             /* at the last scrape */
    char last_message[512]; /* so that a lasting trouble is told once */
};

/* The caller frees the text. With no broker it has only `pmubroker_up 0`. */
char *scraper_scrape(struct scraper *scraper);
