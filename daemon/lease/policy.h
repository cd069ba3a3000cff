/* SPDX-License-Identifier: MIT */
/* What a client may ask for. The kernel checks nothing on a privileged broker's behalf. */
#pragma once

#include "daemon/lease/lease.h"

/* Fills in an identity's rights. `is_root`: uid 0, in the broker's own user and pid namespaces. */
void policy_assign(struct identity *identity, bool is_root);

int policy_check_request(const struct identity *identity, const struct pmuc_request *request,
                         struct fault *fault);

/* Also narrows to user mode the events that chose no level, where that is all that is allowed. */
int policy_check_events(struct lease *lease, struct fault *fault);
