/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/guarantee.h"

enum {
    SLOTS = 100, /* one for each percent of the time */
};

size_t guarantees_add(struct guarantee *list, size_t n, const struct claim *claim, unsigned percent)
{
    size_t at = n;

    for (size_t i = 0; claim->key && i < n; i++) {
        if (list[i].claim->key != claim->key)
            continue;
        if (list[i].percent < percent)
            list[i].percent = percent;
        return n;
    }
    for (; at > 0 && load_size(&list[at - 1].claim->load) < load_size(&claim->load); at--)
        list[at] = list[at - 1];
    list[at] = (struct guarantee){.claim = claim, .percent = percent};
    return n + 1;
}

/*
 * Books the emptiest slots that have room. For lone plain events that is optimal. Slots that have
 * its branch filter already come before all others, since there the recorder costs nothing.
 */
static bool timetable_book(struct load slots[SLOTS], const struct guarantee *guarantee,
                           const struct counter_model *model)
{
    const struct load *load = &guarantee->claim->load;
    bool tried[SLOTS] = {false};
    const unsigned most = model->counters + CONSTRAINTS_MAX; /* a constraint may add a fixed one */
    unsigned wanted = guarantee->percent;

    for (int shares = load->filter != 0; shares >= 0; shares--) {
        for (unsigned size = 0; wanted && size <= most; size++) {
            for (unsigned s = 0; wanted && s < SLOTS; s++) {
                if (tried[s] || load_size(&slots[s]) != size ||
                    (shares && slots[s].filter != load->filter))
                    continue;
                tried[s] = true;
                if (load_fits_with(&slots[s], load, model)) {
                    load_add(&slots[s], load);
                    wanted--;
                }
            }
        }
    }
    return wanted == 0;
}

bool guarantees_fit(const struct guarantee *list, size_t n, const struct load *firm,
                    const struct counter_model *model)
{
    struct load slots[SLOTS];

    for (unsigned s = 0; n && s < SLOTS; s++)
        slots[s] = *firm;
    for (size_t i = 0; i < n; i++)
        if (!timetable_book(slots, &list[i], model))
            return false;
    return true;
}
