/* SPDX-License-Identifier: MIT */
#include "daemon/lease/wiring.h"

#include <stdlib.h>

#include "daemon/lease/kgroup_private.h"

struct wiring *wiring_take(struct bpf_counter *bpf_counter, struct twin *twin, bool is_scarce)
{
    if (twin->wiring) {
        twin->wiring->references++;
        return twin->wiring;
    }
    struct wiring *wiring = malloc(sizeof *wiring + twin->n_events);
    if (!wiring)
        return NULL;
    *wiring = (struct wiring){.bpf_counter = bpf_counter, .twin = twin, .references = 1};
    while (wiring->n_slots < twin->n_events) {
        const int slot =
            bpf_counter->ops->take_slot(bpf_counter, is_scarce && wiring->n_slots == 0);

        if (slot < 0) {
            wiring_release(wiring);
            return NULL;
        }
        wiring->slots[wiring->n_slots++] = (uint8_t)slot;
        wiring->mask |= UINT32_C(1) << slot;
    }
    twin->wiring = wiring;
    return wiring;
}

void wiring_release(struct wiring *wiring)
{
    if (!wiring || --wiring->references)
        return;
    while (wiring->n_slots)
        wiring->bpf_counter->ops->release_slot(wiring->bpf_counter,
                                               wiring->slots[--wiring->n_slots]);
    wiring->twin->wiring = NULL;
    free(wiring);
}

void member_go_live(struct member *member)
{
    const struct wiring *wiring = member->wiring;
    struct kgroup *group = member->group;

    if (!wiring || !member->on || member->is_live)
        return;
    /* A slot that could not be plugged shows as missed time. */
    for (size_t e = 0; !member->is_plugged && e < wiring->n_slots; e++)
        wiring->bpf_counter->ops->attach(wiring->bpf_counter, wiring->slots[e], group->spec.cpu,
                                         group->copies->events[member->offset + e].handle);
    member->is_plugged = member->is_live = group->was_plugged = true;
    wiring->bpf_counter->ops->flush(wiring->bpf_counter, group->spec.cpu, wiring->mask, 0);
}

static void member_mute_on(struct member *member, int cpu)
{
    if (member->is_live)
        member->wiring->bpf_counter->ops->flush(member->wiring->bpf_counter, cpu, 0,
                                                member->wiring->mask);
    member->is_live = false;
}

void member_mute(struct member *member)
{
    member_mute_on(member, member->group->spec.cpu);
}

static void member_unplug(struct member *member, int cpu)
{
    const struct wiring *wiring = member->wiring;

    member_mute_on(member, cpu);
    for (size_t e = 0; member->is_plugged && e < wiring->n_slots; e++)
        wiring->bpf_counter->ops->detach(wiring->bpf_counter, wiring->slots[e], cpu);
    member->is_plugged = false;
}

void kgroup_unplug(const struct kgroup *group)
{
    for (size_t m = 0; m < group->n_members; m++)
        member_unplug(group->members[m], group->spec.cpu);
}

void member_watch(struct member *member, struct wiring *wiring)
{
    member->watchers++;
    member->wiring = wiring;
    member_go_live(member);
}

void member_unwatch(struct member *member)
{
    if (--member->watchers)
        return;
    if (member->is_plugged)
        member_unplug(member, member->group->spec.cpu);
    member->wiring = NULL;
}
