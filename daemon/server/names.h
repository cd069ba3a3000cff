/* SPDX-License-Identifier: MIT */
/* Answers the requests about event names, which involve no lease. */
#pragma once

#include "daemon/events/metric_index.h"
#include "daemon/server/reply.h"

/* Each adds its records to a reply that has been begun, or fails having added none. */
int names_encode(struct reply *reply, const struct catalog *catalog, const char *events,
                 struct errmsg *errmsg);
int names_list(struct reply *reply, const struct metric_site *site, const char *filter,
               struct errmsg *errmsg);

/* Adds the encodings of a sampling lease's events, with how each is sampled. */
int names_describe_sampling(struct reply *reply, const struct lease *lease, struct errmsg *errmsg);
