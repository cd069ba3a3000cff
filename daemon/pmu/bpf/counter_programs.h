/* SPDX-License-Identifier: MIT */
/* What meter.c and meter_ops.c share. */
#pragma once

#include <pthread.h>

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/counter_maps.h"

enum hook {
    HOOK_SWITCH,
    HOOK_ATTACH,
    HOOK_MKDIR,
    HOOK_RMDIR,
    HOOK_EXEC, /* this and the rest share one program, since each takes long to verify */
    HOOK_MOVED,
    HOOK_SWITCH_IN,
    N_HOOKS,
};

struct counter {
    struct bpf_counter base;
    struct cpuset possible;
    unsigned n_cpus; /* one more than the highest number */
    struct bpf_counter_reading *readings;

    pthread_mutex_t lock; /* over loading, and `links` */
    _Atomic bool is_loaded;
    int error; /* why it never will be */
    struct errmsg errmsg;

    struct bpf_object *object;
    struct ring_buffer *ring_buffers;
    int events_fd, totals_fd, flush_fd;
    struct counter_control *control;
    struct counter_cpu *cpus;

    struct bpf_link *links[N_HOOKS];
    struct bpf_link **switch_links; /* by CPU: on its context-switches event */
    int timer_fd; /* for programs that were attached ahead of a lease that never came */
    struct list created, removed; /* not yet given */
    struct queued_notice *last_created;
    struct list all_watched;
    struct table watched;
    size_t watched_at[COUNTER_LEVELS];
};

static inline struct counter *counter_of(struct bpf_counter *base)
{
    return CONTAINER_OF(base, struct counter, base);
}

void counter_follow_cpus(struct bpf_counter *base);

/* Takes a struct meter_news from the ring. */
void counter_on_notice(struct counter *self, const struct cgroup_notice *notice);

int counter_prepare(struct bpf_counter *base, struct errmsg *errmsg);
void counter_dispatch(struct bpf_counter *base);
void counter_set_timer(struct counter *self, long delay);
void counter_detach_if_unused(struct counter *self);
void counter_unload(struct counter *self);
