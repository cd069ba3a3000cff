/* SPDX-License-Identifier: MIT */
#include "daemon/sim/hw_events.h"

#define GENERAL ((UINT64_C(1) << FIRST_FIXED) - 1)
#define EVEN (UINT64_C(0x5555555555555555) & GENERAL)

/* The state of a search for an assignment of counters to all events. */
struct search {
    const struct event_constraint *const *constraints;
    size_t n;
    uint64_t usable;
    uint64_t held[HW_EVENTS_MAX];
};

static uint64_t mask_lowest(uint64_t mask)
{
    return mask & -mask;
}

/* Returns the even counter of each aligned pair that lies wholly in `mask`. */
static uint64_t mask_pairs(uint64_t mask)
{
    return mask & mask >> 1 & EVEN;
}

static uint64_t constraint_first_fit(const struct event_constraint *constraint, uint64_t vacant)
{
    const uint64_t choices = constraint->counters & vacant;

    if (choices & ~GENERAL)
        return mask_lowest(choices & ~GENERAL);
    return constraint->pair ? 3 * mask_lowest(mask_pairs(choices)) : mask_lowest(choices);
}

/*
 * Finds an augmenting path: event `e` takes a counter, and the event that held the counter looks
 * for another in the same way.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than there are counters */
static bool search_augment(struct search *search, size_t e, uint64_t *untried)
{
    for (uint64_t counter; (counter = mask_lowest(search->constraints[e]->counters & *untried));) {
        size_t holder = 0;

        *untried &= ~counter;
        while (holder < search->n && search->held[holder] != counter)
            holder++;
        if (holder == search->n || search_augment(search, holder, untried)) {
            search->held[e] = counter;
            return true;
        }
    }
    return false;
}

static bool search_match_singles(struct search *search, uint64_t vacant)
{
    for (size_t e = 0; e < search->n; e++)
        if (!search->constraints[e]->pair)
            search->held[e] = 0;
    for (size_t e = 0; e < search->n; e++) {
        uint64_t untried = vacant;

        if (!search->constraints[e]->pair && !search_augment(search, e, &untried))
            return false;
    }
    return true;
}

/*
 * Tries every assignment of the events from `e` on that take a pair, then matches the other events.
 * Such events are interchangeable on general counters, so they take pairs in rising order. `pairs`
 * is the mask of the pairs that are still allowed.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than there are counters */
static bool search_place(struct search *search, size_t e, uint64_t vacant, uint64_t pairs)
{
    while (e < search->n && !search->constraints[e]->pair)
        e++;
    if (e == search->n)
        return search_match_singles(search, vacant);
    for (uint64_t left = search->constraints[e]->counters & (pairs | (vacant & ~GENERAL)); left;) {
        const uint64_t first = mask_lowest(left);

        left &= ~first;
        search->held[e] = first & GENERAL ? 3 * first : first;
        if (search_place(search, e + 1, vacant & ~search->held[e],
                         first & GENERAL ? left & GENERAL : pairs))
            return true;
    }
    return false;
}

/* Reassigns all counters, to make room for the new event at index `n`. */
static bool hw_events_rematch(struct hw_events *hw_events)
{
    struct search search = {.constraints = hw_events->constraints, .n = hw_events->n + 1};

    for (size_t e = 0; e < search.n; e++)
        search.usable |= hw_events->constraints[e]->counters & ~hw_events->broken;
    if ((size_t)__builtin_popcountll(search.usable) < search.n ||
        !search_place(&search, 0, search.usable, mask_pairs(search.usable)))
        return false;
    hw_events->used = 0;
    for (size_t e = 0; e < search.n; e++) {
        hw_events->held[e] = search.held[e];
        hw_events->used |= search.held[e];
    }
    return true;
}

/* Whether the extra register `index` is unused, or already holds the value that the event needs. */
static bool hw_events_register_suits(const struct hw_events *hw_events,
                                     const struct event_constraint *constraint, unsigned index)
{
    for (size_t e = 0; e < hw_events->n; e++) {
        const struct event_constraint *other = hw_events->constraints[e];

        if (other->uses_register && other->own_register == constraint->own_register &&
            other->register_index == index && other->register_value != constraint->register_value)
            return false;
    }
    return true;
}

static bool hw_events_find_register(const struct hw_events *hw_events,
                                    struct event_constraint *constraint)
{
    const unsigned registers = constraint->own_register ? 1 : hw_events->pmu->registers;

    for (unsigned tries = 0; constraint->uses_register && tries < registers; tries++) {
        const unsigned index = (constraint->register_index + tries) % registers;

        if (hw_events_register_suits(hw_events, constraint, index)) {
            constraint->register_index = index;
            return true;
        }
    }
    return !constraint->uses_register;
}

/*
 * Intel's driver treats the branch filter as a shared register, so running events must agree on it.
 */
static bool hw_events_has_other_filter(const struct hw_events *hw_events, uint32_t filter)
{
    for (size_t e = 0; filter && hw_events->pmu->recorder == RECORDER_INTEL && e < hw_events->n;
         e++)
        if (hw_events->constraints[e]->branches && hw_events->constraints[e]->branches != filter)
            return true;
    return false;
}

bool hw_events_add(struct hw_events *hw_events, struct event_constraint *constraint)
{
    if (!constraint->counters)
        return true;
    if (hw_events_has_other_filter(hw_events, constraint->branches))
        return false;
    if (!hw_events_find_register(hw_events, constraint))
        return false;
    const uint64_t held = constraint_first_fit(constraint, ~(hw_events->used | hw_events->broken));

    hw_events->constraints[hw_events->n] = constraint;
    hw_events->held[hw_events->n] = held;
    hw_events->used |= held;
    if (!held && (hw_events->pmu->first_fit || !hw_events_rematch(hw_events)))
        return false;
    hw_events->n++;
    return true;
}

void hw_events_remove(struct hw_events *hw_events, const struct event_constraint *constraint)
{
    for (size_t e = hw_events->n; constraint->counters && e-- > 0;) {
        if (hw_events->constraints[e] != constraint)
            continue;
        hw_events->used &= ~hw_events->held[e];
        hw_events->n--;
        hw_events->constraints[e] = hw_events->constraints[hw_events->n];
        hw_events->held[e] = hw_events->held[hw_events->n];
        return;
    }
}
