/* SPDX-License-Identifier: MIT */
/* Keeping leases' shared pages up to date. */
#pragma once

#include "daemon/lease/lease.h"

/* NULL if its refresh interval makes sense. */
const char *request_find_refresh_flaw(const struct pmuc_request *request);

/* Takes a mapping of page_size() bytes, and fills it. */
void lease_start_refreshing(struct lease *lease, struct page *page);

/* Copies its rows, as they are, to its page if it has one. */
void lease_write_page(struct lease *lease);

/* Unmaps its page; the client's mapping keeps the last rows. */
void lease_stop_refreshing(struct lease *lease);

/* NEVER if no lease has a page to refresh. */
uint64_t broker_next_refresh(const struct broker *broker);
void broker_refresh_pages(struct broker *broker);
