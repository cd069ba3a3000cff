/* SPDX-License-Identifier: MIT */
/* Finds the entries that a client asks for and may see, a page at a time. */
#pragma once

#include "daemon/history/history.h"

enum {
    PAGE_BYTES_MAX = 48 << 10, /* of the entries that one page reads, matching or not */
};

struct history_page {
    const struct record_query *query;
    const struct identity *viewer;
    void (*add)(struct history_page *page, const struct record *record);
};

/*
 * Adds each entry's summary, leases and counts. Returns the cursor of the next page, or 0. Active
 * entries come first, so a lease that ends between two pages is listed twice rather than missed.
 */
uint64_t history_fill_page(struct history *history, struct history_page *page, uint64_t now);
