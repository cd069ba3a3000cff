/* SPDX-License-Identifier: MIT */
/* Takes a new request through its checks, step by step, up to the first try at a grant. */
#pragma once

#include "daemon/broker/state.h"

/* The client's callback gets the answer. `fd` is a borrowed pidfd or cgroup directory, or -1. */
void broker_reserve(struct broker *broker, struct client *client,
                    const struct pmuc_request *request, int fd, uint32_t tag);

/* Returns a granted lease with an earlier broker's `id`, or NULL. The request must not wait. */
struct lease *broker_reserve_now(struct broker *broker, struct client *client,
                                 const struct pmuc_request *request, int fd, uint64_t id);

/* Takes up the restored requests that were waiting. Those are in LEASE_WARMING, with no job. */
void broker_resume_requests(struct broker *broker);

/* Returns whether the kernel lets the broker open CPU-wide events. */
bool broker_can_count_cpus(const struct broker *broker);
