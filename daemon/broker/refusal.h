/* SPDX-License-Identifier: MIT */
/* Explains why a lease does not fit: what is short, on which CPUs, and who has it. */
#pragma once

#include "daemon/arbiter/admit.h"
#include "daemon/broker/state.h"

/* Returns -EBUSY. */
int broker_explain_refusal(struct broker *broker, const struct pool_entry *entry,
                           const struct verdict *verdict, struct errmsg *errmsg);
