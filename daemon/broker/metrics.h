/* SPDX-License-Identifier: MIT */
/* Plans metrics for the broker's machine and settings: a client's, or a standing lease's. */
#pragma once

#include "daemon/broker/state.h"
#include "daemon/events/metric_plan.h"

struct metric_site broker_metric_site(const struct broker *broker);

/* `flags` is an enum pmuc_metric_flag. Call metric_plan_clear() in every case. */
int broker_plan_metrics(struct broker *broker, const char *names, uint32_t flags,
                        struct metric_plan *plan, struct errmsg *errmsg);

/* Returns the [lease] section of that name, or NULL. */
const struct standing *broker_find_standing(const struct broker *broker, const char *name);

/*
 * Gives a standing lease's whole event list, which is its `events` and then those of its `metrics`.
 * The caller frees `*events`, and calls metric_plan_clear() in every case.
 */
int broker_plan_standing(const struct broker *broker, const struct standing *standing,
                         struct metric_plan *plan, char **events, struct errmsg *errmsg);

/* Returns whether a standing lease must wait, because its metrics cannot be planned yet. */
bool broker_standing_awaits_metrics(const struct broker *broker, const char *name,
                                    struct errmsg *errmsg);
