/* SPDX-License-Identifier: MIT */
/* The facts of the Linux backend's samplers: their rings, and the events that write to them. */
#pragma once

#include "daemon/restart/recovery.h"

/* Returns whether records have been lost. */
bool linux_sampler_facts(struct facts *facts, struct sampler **sampler);
