/* SPDX-License-Identifier: MIT */
/* Applies new settings. Leases that are still allowed go on, and the others end with a reason. */
#pragma once

#include "daemon/broker/state.h"

/* Also starts the standing leases. The old settings may be freed once this returns. */
void broker_reconfigure(struct broker *broker, const struct settings *settings);
