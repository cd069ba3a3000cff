/* SPDX-License-Identifier: MIT */
/* What a client may ask for. The kernel checks nothing on a privileged broker's behalf. */
#pragma once

#include "daemon/lease/lease.h"

/* -EACCES unless it has the right. The sentence says that it may not `what` `subject`. */
int policy_require(const struct identity *identity, enum right right, const char *what,
                   const char *subject, struct errmsg *errmsg);

int policy_check_request(const struct identity *identity, const struct pmuc_request *request,
                         struct errmsg *errmsg);

/* Also narrows to user mode the events that chose no level, where that is all that is allowed. */
int policy_check_events(struct lease *lease, struct errmsg *errmsg);

/* For a lease that has been granted, under new rights. */
int policy_recheck(const struct lease *lease, struct errmsg *errmsg);

/* Whether it counts the sibling hyperthread too, whoever runs there. */
bool part_counts_any_thread(const struct event_part *part);
bool encoding_watches_kernel(const struct encoding *encoding);
