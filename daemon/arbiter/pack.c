/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/pack.h"

static size_t pack_to_size(const struct load *groups, size_t n, unsigned size, struct gauge *gauge,
                           size_t *pack_of)
{
    struct load pack = {0};
    size_t n_packs = 0;

    for (size_t i = 0; i < n; i++) {
        if (n_packs == 0 || !load_fits_with(&pack, &groups[i], gauge)) {
            pack = (struct load){.plain = (uint16_t)(gauge->counters - size)};
            n_packs++;
        }
        load_add(&pack, &groups[i]);
        pack_of[i] = n_packs - 1;
    }
    return n_packs;
}

size_t pack_groups(const struct load *groups, size_t n, unsigned room, struct gauge *gauge,
                   size_t *pack_of)
{
    size_t best_gap = n > room ? n - room : 0;
    unsigned best_size = 0, cost = 0;

    for (size_t i = 0; i < n; i++)
        cost += load_cost(&groups[i], gauge);
    /* Packs must tile the room, and be four-fifths full, or counters would sit idle. */
    for (unsigned size = 2; size <= room; size++) {
        if (room % size)
            continue;
        const size_t n_packs = pack_to_size(groups, n, size, gauge, pack_of);
        const size_t gap = n_packs > room / size ? n_packs - room / size : 0;

        if (gap < best_gap && 5 * (size_t)cost >= 4 * n_packs * size) {
            best_gap = gap;
            best_size = size;
        }
    }
    if (best_size)
        return pack_to_size(groups, n, best_size, gauge, pack_of);
    for (size_t i = 0; i < n; i++)
        pack_of[i] = i;
    return n;
}
