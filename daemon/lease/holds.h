/* SPDX-License-Identifier: MIT */
/* Creates the pool entries of a hold, and of a trace lease, which holds its whole PMU. */
#pragma once

#include "daemon/lease/lease.h"

int lease_add_hold_entries(struct lease *lease, struct lease_cgroup *cgrp, struct errmsg *errmsg);

/* Also holds the PMUs that the kernel lets nobody use while this one traces. */
int lease_add_trace_entries(struct lease *lease, struct lease_cgroup *cgrp, struct pool *pool,
                            struct errmsg *errmsg);
