/* SPDX-License-Identifier: MIT */
/* Answers a request for metrics with their event list and their formulas. */
#pragma once

#include "daemon/server/reply.h"

/* Adds the records to a reply that has been begun, or fails having added none. */
int metrics_reply(struct reply *reply, struct broker *broker, const struct pmuc_request *request,
                  struct errmsg *errmsg);
