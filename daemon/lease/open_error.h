/* SPDX-License-Identifier: MIT */
/* Explains why a lease's events could not be opened. */
#pragma once

#include "daemon/lease/lease.h"

/*
 * Writes the message for an errno, and returns the errno for the client. Sets `may_wait` if the
 * open could succeed later.
 */
int lease_explain_open(const struct lease *lease, int error, bool *may_wait, struct errmsg *errmsg);
