/* SPDX-License-Identifier: MIT */
/* Reads a lease for its client, on request or to refresh its shared page. */
#pragma once

#include "daemon/broker/state.h"
#include "proto/page.h"

void broker_read(struct broker *broker, struct lease *lease);
void broker_set_counting(struct broker *broker, struct lease *lease, bool counting);

/* Takes over a mapping of page_size() bytes, its memfd and the charge for that; and fills it. */
void broker_start_refreshing(struct broker *broker, struct lease *lease, struct page *page, int fd);

/* Sets the next refresh of the lease's page, one interval after `now`. */
void broker_schedule_refresh(struct broker *broker, struct lease *lease, uint64_t now);

/* Returns NEVER if no lease has a page to refresh. */
uint64_t broker_next_refresh(const struct broker *broker);
void broker_refresh_pages(struct broker *broker);
