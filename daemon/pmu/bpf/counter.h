/* SPDX-License-Identifier: MIT */
/* The state that counter.c shares with counter_resume.c. */
#pragma once

#include <pthread.h>

#include "daemon/base/table.h"
#include "daemon/pmu/bpf/counter_maps.h"
#include "daemon/pmu/bpf/counter_programs.h"
#include "daemon/pmu/bpf/counter_totals.h"
#include "daemon/pmu/bpf_counter.h"

struct watched {
    struct list link;
    struct table_entry entry;
    size_t references;
};

struct queued_notice {
    struct list link;
    struct bpf_new_cgroup created;
    char path[];
};

struct counter {
    struct bpf_counter base;
    struct counter_programs programs;
    struct counter_totals totals;

    pthread_mutex_t lock; /* guards loading, attaching and detaching */
    _Atomic bool is_loaded;
    int error; /* why loading failed; it is not tried again */
    struct errmsg errmsg;

    struct ring_buffer *ring_buffers;
    struct counter_control *control;
    struct counter_cpu *cpus;
    int timer_fd; /* expires if no lease uses the programs after they were attached */

    struct list created, removed; /* notices that the caller has not taken yet */
    struct queued_notice *last_created;
    struct list all_watched;
    struct table watched;
    size_t watched_at[COUNTER_LEVELS];
};

static inline struct counter *counter_of(struct bpf_counter *base)
{
    return CONTAINER_OF(base, struct counter, base);
}

/* Maps the loaded programs' memory, and polls their ring buffers. */
int counter_connect(struct counter *self, struct errmsg *errmsg);

/* Starts to track a cgroup that already has its entry in counter_totals. */
int counter_add_watched(struct counter *self, const struct cgroup *cgroup);
