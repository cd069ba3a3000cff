/* SPDX-License-Identifier: MIT */
/*
 * Validates a request by itself, before anything is done about it. A new field or flag of struct
 * pmuc_request is first checked here.
 */
#pragma once

#include "daemon/events/catalog.h"
#include "pmuclient.h"

/*
 * Validates the request, and gives `copy` its own strings. `is_standing` allows PMUC_STANDING. Call
 * request_clear() even on failure.
 */
int request_copy(struct pmuc_request *copy, const struct pmuc_request *request, bool is_standing,
                 struct errmsg *errmsg);
void request_clear(struct pmuc_request *request);

bool request_has_task(const struct pmuc_request *request);

/* Returns whether the request names a PMU that has no driver yet. `errmsg` then says which. */
bool request_awaits_pmu(const struct pmuc_request *request, const struct catalog *catalog,
                        struct errmsg *errmsg);

/* Returns whether some lease could have the request. */
bool request_is_valid(const struct pmuc_request *request);
