/* SPDX-License-Identifier: MIT */
/* Explains why a lease's events could not be opened. */
#pragma once

#include "daemon/lease/lease.h"

/* Writes the message, and returns the client's errno. Sets `may_wait` if a retry may succeed. */
int lease_explain_open(const struct lease *lease, int error, bool *may_wait, struct errmsg *errmsg);
