/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/pack.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

/* Packs must keep this much of the running time that the groups would have by themselves. */
static const double coverage_kept = 0.98;

/* A group of several events is wanted for their ratio, which gains more from short gaps. */
static const double coverage_kept_for_ratios = 0.9;

struct rotation {
    double events; /* how many events run at once, on average */
    double gap;    /* how many rotations a group waits, on average */
};

/*
 * Returns how many groups run until the next rotation. The kernel schedules groups in order, from
 * `first`, until one does not fit.
 */
static size_t turn_count_groups(const struct load *groups, size_t n, size_t first,
                                struct load running, const struct counter_model *model)
{
    size_t i = 0;

    for (; i < n; i++) {
        load_add(&running, &groups[(first + i) % n]);
        if (!load_fits(&running, model))
            break;
    }
    return i;
}

static struct rotation rotation_predict(const struct load *groups, size_t n,
                                        const struct load *guaranteed,
                                        const struct counter_model *model)
{
    size_t events = 0, waiting = n * n;

    for (size_t first = 0; first < n; first++) {
        for (size_t i = turn_count_groups(groups, n, first, *guaranteed, model); i-- > 0; waiting--)
            events += load_size(&groups[(first + i) % n]);
    }
    return (struct rotation){(double)events / (double)n, (double)waiting / (double)n};
}

void pack_predict_coverage(const struct load *packs, size_t n, const struct load *guaranteed,
                           const struct counter_model *model, double *coverage)
{
    for (size_t p = 0; p < n; p++)
        coverage[p] = 0;
    for (size_t first = 0; first < n; first++)
        for (size_t i = turn_count_groups(packs, n, first, *guaranteed, model); i-- > 0;)
            coverage[(first + i) % n] += 1 / (double)n;
}

/* Makes packs that each fit beside `guaranteed` and leave `unused` general counters free. */
static size_t pack_beside(const struct load *groups, size_t n, struct load guaranteed,
                          unsigned unused, const struct counter_model *model, struct load *packs,
                          size_t *pack_of)
{
    struct load full = guaranteed;
    size_t n_packs = 0;

    load_add_events(&guaranteed, UNCONSTRAINED, unused);
    for (size_t i = 0; i < n; i++) {
        if (n_packs == 0 || !load_fits_with(&full, &groups[i], model)) {
            full = guaranteed;
            packs[n_packs++] = (struct load){0};
        }
        load_add(&full, &groups[i]);
        load_add(&packs[n_packs - 1], &groups[i]);
        pack_of[i] = n_packs - 1;
    }
    return n_packs;
}

int pack_groups(const struct load *groups, size_t n, const struct load *guaranteed,
                const struct counter_model *model, size_t *pack_of)
{
    const struct rotation unpacked = rotation_predict(groups, n, guaranteed, model);
    const unsigned room = load_spare(guaranteed, model);
    AUTO(free_memory) struct load *packs = NULL;
    double best_gap = unpacked.gap;
    double kept = coverage_kept;
    unsigned best_size = 0;

    if (!ARRAY_NEW(packs, n))
        return -ENOMEM;
    for (size_t i = 0; i < n; i++)
        if (load_size(&groups[i]) > 1)
            kept = coverage_kept_for_ratios;
    /* Only sizes that divide the room are tried, because other sizes would leave counters idle. */
    for (unsigned size = 2; size <= room; size++) {
        if (room % size)
            continue;
        const size_t n_packs =
            pack_beside(groups, n, *guaranteed, room - size, model, packs, pack_of);
        const struct rotation packed = rotation_predict(packs, n_packs, guaranteed, model);

        if (packed.gap < best_gap && packed.events >= kept * unpacked.events) {
            best_gap = packed.gap;
            best_size = size;
        }
    }
    if (best_size)
        return (int)pack_beside(groups, n, *guaranteed, room - best_size, model, packs, pack_of);
    for (size_t i = 0; i < n; i++)
        pack_of[i] = i;
    return (int)n;
}

void pack_evenly(const struct load *groups, size_t n, struct load *packs, size_t n_packs,
                 size_t *pack_of)
{
    size_t next = 0;

    for (size_t p = 0; p < n_packs; p++)
        packs[p] = (struct load){0};
    for (size_t g = 0; g < n; g++) {
        size_t smallest = next;

        for (size_t p = 0; p < n_packs; p++)
            if (load_size(&packs[p]) < load_size(&packs[smallest]))
                smallest = p;
        load_add(&packs[smallest], &groups[g]);
        pack_of[g] = smallest;
        next = smallest + 1 < n_packs ? smallest + 1 : 0;
    }
}

unsigned pack_count_pads(const struct load *pack, unsigned pad, const struct load *guaranteed,
                         const struct counter_model *model)
{
    const struct counter_set *set = model->sets;

    while (!counter_set_confines(set, pad))
        set++;
    const int used = set->size - load_counters_left(pack, set, model);
    const int needed = load_counters_left(guaranteed, set, model) / 2 + 1;
    return used < needed ? (unsigned)(needed - used) : 0;
}
