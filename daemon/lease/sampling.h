/* SPDX-License-Identifier: MIT */
/*
 * A sampling lease is admitted, switched and counted like any other, but shares no events. Its
 * records go from the kernel's ring buffers, through the sample filter, into its queue.
 *
 * These functions do nothing for a lease that only counts.
 */
#pragma once

#include "daemon/lease/lease.h"

/* Marks the events as sampled, and gives them the branch filter. */
int lease_describe_sampling(struct lease *lease, struct errmsg *errmsg);

/* Does the same for a hold's precise or branch-recording core events, which a tool will sample. */
void lease_describe_held_sampling(const struct lease *lease);

/* Checks the request against the owner's rights and sample rate. */
int lease_check_sampling(const struct lease *lease, struct errmsg *errmsg);

/* Returns the BPF counter if the lease must notice tasks that change cgroup, or else NULL. */
struct bpf_counter *lease_bpf_counter_for_moves(const struct lease *lease);

/* Returns the bytes that the queue and the rings will take. */
size_t lease_sampling_memory(const struct lease *lease);

/* lease_open_sampler() calls this. A restored lease has its sampler already. */
int lease_make_sample_filter(struct lease *lease);

/* The sampler is opened before the events, and closed after them. */
int lease_open_sampler(struct lease *lease, struct errmsg *errmsg);
void lease_close_sampler(struct lease *lease);

/* Moves the samples or the trace that the kernel has written into the queue. */
void lease_drain(struct lease *lease);
