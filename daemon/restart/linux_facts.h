/* SPDX-License-Identifier: MIT */
/* Implements machine_facts for the Linux backend, and has the facts of its cgroups and of BPF. */
#pragma once

#include "daemon/restart/recovery.h"

extern const struct machine_facts linux_facts;
