/* SPDX-License-Identifier: MIT */
/*
 * A sampling lease is admitted, switched and counted like any other, but has its events to itself.
 * Their records go from the kernel's rings, through the screen, into the lease's queue.
 */
#pragma once

#include "daemon/lease/lease.h"

static inline bool request_samples(const struct pmuc_request *request)
{
    return request->sample_period || request->sample_frequency;
}

/* NULL if its sampling fields make sense. */
const char *request_find_sampling_flaw(const struct pmuc_request *request);

/* Gives its events their role. */
int lease_describe_sampling(struct lease *lease, struct errmsg *errmsg);

/* Whether its owner may sample so. */
int lease_check_sampling(const struct lease *lease, struct errmsg *errmsg);

/* The meter, if the lease must know when a task may have run a setuid program outside its cgroup.
 */
struct bpf_counter *lease_bpf_counter_for_moves(const struct lease *lease);

size_t lease_queue_size(const struct lease *lease);

/* What its queue and its rings will take. */
size_t lease_sampling_memory(const struct lease *lease);

/* Before its events are opened, and after they are closed. Nothing for a lease that only counts. */
int lease_open_sampler(struct lease *lease, struct errmsg *errmsg);
void lease_close_sampler(struct lease *lease);

/* Brings its queue up to date, and announces it. */
void lease_drain(struct lease *lease);

/* Tells its client, once until the next fetch, if the queue is filling up. */
void lease_announce_records(struct lease *lease);

void broker_drain_samplers(struct broker *broker);
