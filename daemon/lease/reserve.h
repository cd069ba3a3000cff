/* SPDX-License-Identifier: MIT */
/* Keeping standing leases their fair share, against what a user could otherwise set aside. */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"

struct stake;

/* For a stake that the arbiter has admitted. -EBUSY if it would leave them less. */
int stake_spare_standing_leases(const struct stake *stake, bool *may_wait, struct errmsg *errmsg);
