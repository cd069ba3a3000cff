/* SPDX-License-Identifier: MIT */
/*
 * Gives a lease's tracepoints their filters. A filtered encoding has a key that is unique to its
 * lease, so no other lease shares its counter. The counter layer finds the text by that key, each
 * time that it opens the event.
 */
#pragma once

#include "daemon/lease/lease.h"

/* Puts the keys in the encodings. Refuses a filter on anything but a tracepoint. */
int lease_describe_filters(struct lease *lease, struct errmsg *errmsg);

/* These add the lease's filters to the backend's table, and remove them if they are there. */
void lease_register_filters(struct lease *lease);
void lease_unregister_filters(struct lease *lease);

/* Has the kernel parse each filter, so that a bad one refuses the request. */
int lease_try_filters(const struct lease *lease, struct errmsg *errmsg);
