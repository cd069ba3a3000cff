/* SPDX-License-Identifier: MIT */
#include "daemon/sim/bank.h"

#define GENERAL ((UINT64_C(1) << FIRST_FIXED) - 1)
#define EVEN (UINT64_C(0x5555555555555555) & GENERAL)

/* A search for a counter for each of a bank's events. */
struct search {
    const struct need *const *needs;
    size_t n;
    uint64_t usable;
    uint64_t held[BANK_MAX];
};

static uint64_t mask_lowest(uint64_t mask)
{
    return mask & -mask;
}

/* The first halves of the aligned pairs in `mask`. */
static uint64_t mask_pairs(uint64_t mask)
{
    return mask & mask >> 1 & EVEN;
}

static uint64_t need_first_fit(const struct need *need, uint64_t vacant)
{
    const uint64_t choices = need->counters & vacant;

    if (choices & ~GENERAL)
        return mask_lowest(choices & ~GENERAL);
    return need->pair ? 3 * mask_lowest(mask_pairs(choices)) : mask_lowest(choices);
}

/* Finds an augmenting path: event `e` takes a counter, whose holder moves on in the same way. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than there are counters */
static bool search_augment(struct search *search, size_t e, uint64_t *untried)
{
    for (uint64_t counter; (counter = mask_lowest(search->needs[e]->counters & *untried));) {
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
        if (!search->needs[e]->pair)
            search->held[e] = 0;
    for (size_t e = 0; e < search->n; e++) {
        uint64_t untried = vacant;

        if (!search->needs[e]->pair && !search_augment(search, e, &untried))
            return false;
    }
    return true;
}

/*
 * Tries every placing of the pairs from event `e` on. They are alike on general counters, so they
 * take those in rising order: `pairs` holds the ones still open to them.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than there are counters */
static bool search_place(struct search *search, size_t e, uint64_t vacant, uint64_t pairs)
{
    while (e < search->n && !search->needs[e]->pair)
        e++;
    if (e == search->n)
        return search_match_singles(search, vacant);
    for (uint64_t left = search->needs[e]->counters & (pairs | (vacant & ~GENERAL)); left;) {
        const uint64_t first = mask_lowest(left);

        left &= ~first;
        search->held[e] = first & GENERAL ? 3 * first : first;
        if (search_place(search, e + 1, vacant & ~search->held[e],
                         first & GENERAL ? left & GENERAL : pairs))
            return true;
    }
    return false;
}

/* Deals the counters out afresh, to the bank's events and the one just past them. */
static bool bank_rematch(struct bank *bank)
{
    struct search search = {.needs = bank->needs, .n = bank->n + 1};

    for (size_t e = 0; e < search.n; e++)
        search.usable |= bank->needs[e]->counters & ~bank->broken;
    if ((size_t)__builtin_popcountll(search.usable) < search.n ||
        !search_place(&search, 0, search.usable, mask_pairs(search.usable)))
        return false;
    bank->used = 0;
    for (size_t e = 0; e < search.n; e++) {
        bank->held[e] = search.held[e];
        bank->used |= search.held[e];
    }
    return true;
}

/* Whether register `index` of the need's set is empty, or has its value already. */
static bool bank_register_suits(const struct bank *bank, const struct need *need, unsigned index)
{
    for (size_t e = 0; e < bank->n; e++) {
        const struct need *other = bank->needs[e];

        if (other->uses_register && other->own_register == need->own_register &&
            other->register_index == index && other->register_value != need->register_value)
            return false;
    }
    return true;
}

static bool bank_find_register(const struct bank *bank, struct need *need)
{
    const unsigned registers = need->own_register ? 1 : bank->unit->registers;

    for (unsigned tries = 0; need->uses_register && tries < registers; tries++) {
        const unsigned index = (need->register_index + tries) % registers;

        if (bank_register_suits(bank, need, index)) {
            need->register_index = index;
            return true;
        }
    }
    return !need->uses_register;
}

/* Intel's filter is one more shared register. */
static bool bank_has_other_filter(const struct bank *bank, uint32_t filter)
{
    for (size_t e = 0; filter && bank->unit->recorder == RECORDER_INTEL && e < bank->n; e++)
        if (bank->needs[e]->branches && bank->needs[e]->branches != filter)
            return true;
    return false;
}

bool bank_add(struct bank *bank, struct need *need)
{
    if (!need->counters)
        return true;
    if (bank_has_other_filter(bank, need->branches))
        return false;
    if (!bank_find_register(bank, need))
        return false;
    const uint64_t held = need_first_fit(need, ~(bank->used | bank->broken));

    bank->needs[bank->n] = need;
    bank->held[bank->n] = held;
    bank->used |= held;
    if (!held && (bank->unit->first_fit || !bank_rematch(bank)))
        return false;
    bank->n++;
    return true;
}

void bank_remove(struct bank *bank, const struct need *need)
{
    for (size_t e = bank->n; need->counters && e-- > 0;) {
        if (bank->needs[e] != need)
            continue;
        bank->used &= ~bank->held[e];
        bank->n--;
        bank->needs[e] = bank->needs[bank->n];
        bank->held[e] = bank->held[bank->n];
        return;
    }
}
