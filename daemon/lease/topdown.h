/* SPDX-License-Identifier: MIT */
/*
 * Intel's top-down metric events. They take no counter, but count only in a group that `slots`
 * leads, and in the modes of that leader. People write them with or without the leader and the
 * braces, so the broker forms the group, as perf does.
 */
#pragma once

#include "daemon/lease/stake.h"

/* Gives the `slots` event that would lead `event`. False if the PMU has none. */
bool topdown_find_leader(const struct pool *pool, const struct encoding *event,
                         struct encoding *leader);

/* 0 if the kernel takes `event` under that leader; else its errno. */
int topdown_check_metric(struct pool *pool, const struct encoding *event);

/* Merges a stake's top-down groups where it can, and has `slots` lead each that has a metric. */
int stake_group_topdown(struct stake *stake, struct errmsg *errmsg);
