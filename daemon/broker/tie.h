/* SPDX-License-Identifier: MIT */
/* Ends leases when a chosen process exits. That process need not be their owner or target. */
#pragma once

#include "daemon/broker/state.h"

/* `pidfd` is borrowed. The lease ends at once if the process has exited. */
int broker_tie(struct broker *broker, struct lease *lease, int pidfd, struct errmsg *errmsg);

/* `gone` is a tie's target, which this closes. */
void broker_end_tied_leases(struct broker *broker, const struct target *gone);
