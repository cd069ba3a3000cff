/* SPDX-License-Identifier: MIT */
/* Takes over the BPF counter of an earlier process, whose programs have kept running. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/counter.h"

struct counter_programs *bpf_counter_programs(struct bpf_counter *bpf_counter)
{
    return &counter_of(bpf_counter)->programs;
}

bool bpf_counter_has_notices(struct bpf_counter *bpf_counter)
{
    return !list_is_empty(&counter_of(bpf_counter)->created);
}

int bpf_counter_resume(struct bpf_counter *bpf_counter, bool has_lost_notices)
{
    struct counter *self = counter_of(bpf_counter);
    const int error = counter_connect(self, &self->errmsg);

    if (error)
        return error;
    self->is_loaded = true;
    bpf_counter->is_cold = self->programs.links[0] < 0;
    self->control->lost_notifications += has_lost_notices;
    return 0;
}

bool bpf_counter_watch_again(struct bpf_counter *bpf_counter, const struct cgroup *cgroup)
{
    struct counter *self = counter_of(bpf_counter);
    struct watched *known = TABLE_FIND(&self->watched, cgroup->id, struct watched, entry);

    if (known)
        known->references++;
    return known ||
           (bpf_counter->ops->read(bpf_counter, cgroup) && counter_add_watched(self, cgroup) == 0);
}

/* The notices are read after the keys, so a cgroup that counter_mkdir() has added is known. */
static void counter_drop_unwatched(struct counter *self)
{
    const int totals = self->programs.objects[MAP_TOTALS];
    AUTO(free_memory) uint64_t *ids = NULL;
    size_t n = 0;

    while (ARRAY_GROW(ids, n) && bpf_map_get_next_key(totals, n ? &ids[n - 1] : NULL, &ids[n]) == 0)
        n++;
    ring_buffer__consume(self->ring_buffers);
    for (size_t i = 0; i < n; i++)
        if (!table_find(&self->watched, ids[i]))
            counter_totals_delete_cgroup(&self->totals, ids[i]);
}

static void counter_empty_slots(struct counter *self, const struct bpf_counter_users *users)
{
    struct bpf_counter *base = &self->base;

    cpuset_each(cpu, &self->programs.possible) {
        const uint32_t stale = self->control->used & ~users->attached[cpu];

        if (stale)
            base->ops->flush(base, cpu, 0, stale);
        for (unsigned slot = 0; slot < BPF_COUNTER_SLOTS; slot++)
            if (stale >> slot & 1)
                base->ops->detach(base, slot, cpu);
    }
}

void bpf_counter_end_resume(struct bpf_counter *bpf_counter, const struct bpf_counter_users *users)
{
    struct counter *self = counter_of(bpf_counter);
    uint64_t levels = 0;

    if (!self->is_loaded)
        return;
    counter_empty_slots(self, users);
    self->control->used = users->slots;
    counter_drop_unwatched(self);
    counter_totals_drop_old_owners(&self->totals);
    for (unsigned depth = 0; depth < COUNTER_LEVELS; depth++)
        levels |= (uint64_t)(self->watched_at[depth] > 0) << depth;
    self->control->levels = levels;
    for (enum bpf_feature feature = 0; feature < BPF_FEATURES; feature++)
        self->control->subscribers[feature] = users->subscribers[feature];
    bpf_counter->ops->prepare(bpf_counter, &(struct errmsg){0});
    /* This detaches the programs if no lease is left that uses them. */
    bpf_counter->ops->subscribe(bpf_counter, BPF_FEATURE_OWNERS, 0);
}
