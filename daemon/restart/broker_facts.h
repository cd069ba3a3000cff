/* SPDX-License-Identifier: MIT */
/* The facts that belong to no one lease: the totals, the last id, and the state of the machine. */
#pragma once

#include "daemon/restart/recovery.h"

void broker_facts(struct facts *facts);
