/* SPDX-License-Identifier: MIT */
/* Reports the pools, the leases that a viewer may see, and the totals. */
#pragma once

#include "daemon/broker/state.h"

int broker_report(struct broker *broker, const struct identity *viewer, struct record_sink *sink,
                  struct errmsg *errmsg);

/* Reports one lease. The caller has checked that the viewer may see it. */
void lease_report(struct broker *broker, const struct lease *lease, const struct identity *viewer,
                  struct record_sink *sink);
