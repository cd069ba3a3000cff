/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/load.h"

#include <string.h>

void load_add_plain(struct load *load, unsigned n)
{
    load->plain =
        n > (unsigned)(UINT16_MAX - load->plain) ? UINT16_MAX : (uint16_t)(load->plain + n);
}

void load_add_kind(struct load *load, uint16_t kind)
{
    if (kind == KIND_PLAIN || load->n_kinds == LOAD_KINDS_MAX) {
        load_add_plain(load, 1);
        return;
    }
    unsigned at = load->n_kinds++;
    for (; at > 0 && load->kinds[at - 1] > kind; at--)
        load->kinds[at] = load->kinds[at - 1];
    load->kinds[at] = kind;
}

void load_add(struct load *load, const struct load *other)
{
    load->filter = filters_merge(load->filter, other->filter);
    load_add_plain(load, other->plain);
    for (unsigned i = 0; i < other->n_kinds; i++)
        load_add_kind(load, other->kinds[i]);
}

unsigned load_size(const struct load *load)
{
    return (unsigned)load->plain + load->n_kinds;
}

bool load_equal(const struct load *a, const struct load *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool load_fits(const struct load *load, struct gauge *gauge)
{
    if (load->plain > gauge->counters || load->n_kinds == LOAD_KINDS_MAX ||
        load->filter == FILTER_CLASH)
        return false;
    return load->n_kinds == 0 || gauge->matches(gauge, load);
}

bool load_fits_with(const struct load *load, const struct load *other, struct gauge *gauge)
{
    struct load both = *load;

    load_add(&both, other);
    return load_fits(&both, gauge);
}

unsigned load_spare(const struct load *load, struct gauge *gauge)
{
    struct load full = *load;

    if (!load_fits(load, gauge))
        return 0;
    full.plain = (uint16_t)gauge->counters;
    while (!load_fits(&full, gauge))
        full.plain--;
    return (unsigned)(full.plain - load->plain);
}

unsigned load_cost(const struct load *load, struct gauge *gauge)
{
    return load_fits(load, gauge) ? gauge->counters - load_spare(load, gauge) : load_size(load);
}
