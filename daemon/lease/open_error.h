/* SPDX-License-Identifier: MIT */
/* Explains why a lease's events could not be opened. */
#pragma once

#include "daemon/lease/lease.h"

/* The broker uses this errno for an EBUSY that could end, so that the request may be queued. */
#define EBUSY_FOR_NOW ELNRNG

/* Writes the message for an errno from the backend, and returns the errno for the broker. */
int lease_explain_open(const struct lease *lease, int error, struct errmsg *errmsg);
