/* SPDX-License-Identifier: MIT */
/* What meter.c and meter_ops.c share. */
#pragma once

#include <pthread.h>

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/meter_state.h"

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

struct bpf_meter {
    struct bpf_counter bpf_counter;
    struct cpuset possible;
    unsigned n_cpus; /* one more than the highest number */
    struct bpf_counter_reading *readings;

    pthread_mutex_t lock; /* over loading, and `links` */
    _Atomic bool is_loaded;
    int error; /* why it never will be */
    struct errmsg errmsg;

    struct bpf_object *object;
    struct ring_buffer *alarms;
    int events_fd, totals_fd, flush_fd;
    struct meter_orders *orders;
    struct meter_cpu *cpus;

    struct bpf_link *links[N_HOOKS];
    struct bpf_link **switch_links; /* by CPU: on its context-switches event */
    int timer_fd; /* for programs that were attached ahead of a lease that never came */
    struct list births, removals; /* not yet given */
    struct tiding *given;
    struct list all_watched;
    struct table watched;
    size_t watched_at[METER_LEVELS];
};

static inline struct bpf_meter *bpf_meter_of(struct bpf_counter *bpf_counter)
{
    return CONTAINER_OF(bpf_counter, struct bpf_meter, bpf_counter);
}

void bpf_meter_follow_cpus(struct bpf_counter *bpf_counter);

/* Takes a struct meter_news from the ring. */
void bpf_meter_take_news(struct bpf_meter *self, const struct meter_news *news);

int bpf_meter_prepare(struct bpf_counter *bpf_counter, struct errmsg *errmsg);
void bpf_meter_dispatch(struct bpf_counter *bpf_counter);
void bpf_meter_set_timer(struct bpf_meter *self, long delay);
void bpf_meter_detach_if_unused(struct bpf_meter *self);
void bpf_meter_unload(struct bpf_meter *self);
