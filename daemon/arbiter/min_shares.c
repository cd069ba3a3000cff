/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/min_shares.h"

enum {
    SLOTS = 100, /* one time slot for each percent */
};

size_t guarantees_add(struct guarantee *list, size_t n, const struct group_demand *group,
                      unsigned percent)
{
    size_t at = n;

    for (size_t i = 0; group->key && i < n; i++) {
        if (list[i].group->key != group->key)
            continue;
        if (list[i].percent < percent)
            list[i].percent = percent;
        return n;
    }
    for (; at > 0 && load_size(&list[at - 1].group->load) < load_size(&group->load); at--)
        list[at] = list[at - 1];
    list[at] = (struct guarantee){.group = group, .percent = percent};
    return n + 1;
}

/*
 * Books the emptiest time slots that have room, which is optimal for single unconstrained events.
 * Slots that already have the group's branch filter come first, because the group can share the
 * recorder there.
 */
static bool timetable_book(struct load slots[SLOTS], const struct guarantee *guarantee,
                           const struct counter_model *model)
{
    const struct load *load = &guarantee->group->load;
    bool tried[SLOTS] = {false};
    /* Beyond the general counters, each constraint may add one fixed counter. */
    const unsigned most = model->counters + CONSTRAINTS_MAX;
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

bool guarantees_fit(const struct guarantee *list, size_t n, const struct load *guaranteed,
                    const struct counter_model *model)
{
    struct load slots[SLOTS];

    for (unsigned s = 0; n && s < SLOTS; s++)
        slots[s] = *guaranteed;
    for (size_t i = 0; i < n; i++)
        if (!timetable_book(slots, &list[i], model))
            return false;
    return true;
}
