/* SPDX-License-Identifier: MIT */
/* Splits a lease's events by PMU into pool entries, and finds the events that cannot be counted. */
#pragma once

#include "daemon/lease/lease.h"

/* Adds a queued entry for each pool: for one cgroup, or for the whole lease if `cgrp` is NULL. */
int lease_build_entries(struct lease *lease, struct lease_cgroup *cgrp, struct errmsg *errmsg);
bool event_is_counted(const struct event *event);

/* Returns whether the event is meant for every core type, and the PMU `core` cannot count it. */
bool event_is_missing_on(const struct event *event, const struct source *core);
