/* SPDX-License-Identifier: MIT */
/* Ends leases when a process exits that need be neither their owner nor their target. */
#pragma once

#include "daemon/broker/state.h"

/* `pidfd` is borrowed. The lease ends at once if the process has exited. */
int broker_tie(struct broker *broker, struct lease *lease, int pidfd, struct errmsg *errmsg);

/* `gone` is a tie's target, which this closes. */
void broker_end_tied_leases(struct broker *broker, const struct target *gone);
