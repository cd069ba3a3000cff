/* SPDX-License-Identifier: MIT */
#include "daemon/counter/bpf_slots.h"

#include <stdlib.h>

struct bpf_slots *bpf_slots_take(struct bpf_slots **shared, struct bpf_counter *bpf_counter,
                                 size_t n, bool is_scarce)
{
    if (*shared) {
        (*shared)->references++;
        return *shared;
    }
    struct bpf_slots *bpf_slots = malloc(sizeof *bpf_slots + n);
    if (!bpf_slots)
        return NULL;
    *bpf_slots = (struct bpf_slots){.bpf_counter = bpf_counter, .references = 1};
    while (bpf_slots->n_slots < n) {
        const int slot =
            bpf_counter->ops->take_slot(bpf_counter, is_scarce && bpf_slots->n_slots == 0);

        if (slot < 0) {
            bpf_slots_release(&bpf_slots);
            return NULL;
        }
        bpf_slots->slots[bpf_slots->n_slots++] = (uint8_t)slot;
        bpf_slots->mask |= UINT32_C(1) << slot;
    }
    *shared = bpf_slots;
    return bpf_slots;
}

void bpf_slots_release(struct bpf_slots **shared)
{
    struct bpf_slots *bpf_slots = *shared;

    if (--bpf_slots->references)
        return;
    while (bpf_slots->n_slots)
        bpf_slots->bpf_counter->ops->release_slot(bpf_slots->bpf_counter,
                                                  bpf_slots->slots[--bpf_slots->n_slots]);
    *shared = NULL;
    free(bpf_slots);
}

/*
 * Attaches all of the events or none. Missed time is taken from the first slot, so an empty slot
 * beside a working first one would read as an exact 0.
 */
static bool group_counter_attach(const struct group_counter *counter)
{
    const struct bpf_slots *bpf_slots = counter->bpf_slots;
    struct bpf_counter *bpf = bpf_slots->bpf_counter;
    struct perf_group *group = counter->perf_group;

    group->was_attached = true;
    for (size_t e = 0; e < bpf_slots->n_slots; e++) {
        if (bpf->ops->attach(bpf, bpf_slots->slots[e], group->spec.cpu,
                             group->fds->events[counter->offset + e].handle) == 0)
            continue;
        while (e > 0)
            bpf->ops->detach(bpf, bpf_slots->slots[--e], group->spec.cpu);
        return false;
    }
    return true;
}

void group_counter_start_bpf(struct group_counter *counter)
{
    const struct bpf_slots *bpf_slots = counter->bpf_slots;

    if (!bpf_slots || !counter->on || counter->is_started)
        return;
    /* If attaching fails, the BPF program reports the slots' time as missed. */
    if (!counter->is_attached && !group_counter_attach(counter))
        return;
    counter->is_attached = counter->is_started = true;
    bpf_slots->bpf_counter->ops->flush(bpf_slots->bpf_counter, counter->perf_group->spec.cpu,
                                       bpf_slots->mask, 0);
}

void group_counter_stop_bpf(struct group_counter *counter)
{
    const struct bpf_slots *bpf_slots = counter->bpf_slots;

    if (counter->is_started)
        bpf_slots->bpf_counter->ops->flush(bpf_slots->bpf_counter, counter->perf_group->spec.cpu, 0,
                                           bpf_slots->mask);
    counter->is_started = false;
}

static void group_counter_detach_bpf(struct group_counter *counter)
{
    const struct bpf_slots *bpf_slots = counter->bpf_slots;

    group_counter_stop_bpf(counter);
    for (size_t e = 0; counter->is_attached && e < bpf_slots->n_slots; e++)
        bpf_slots->bpf_counter->ops->detach(bpf_slots->bpf_counter, bpf_slots->slots[e],
                                            counter->perf_group->spec.cpu);
    counter->is_attached = false;
}

void perf_group_detach_bpf(const struct perf_group *group)
{
    for (size_t c = 0; c < group->n_counters; c++)
        group_counter_detach_bpf(group->counters[c]);
}

void group_counter_watch(struct group_counter *counter, struct bpf_slots *bpf_slots)
{
    counter->watchers++;
    counter->bpf_slots = bpf_slots;
    group_counter_start_bpf(counter);
}

void group_counter_unwatch(struct group_counter *counter)
{
    if (--counter->watchers)
        return;
    group_counter_detach_bpf(counter);
    counter->bpf_slots = NULL;
}
