/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/load.h"

#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <sys/param.h>

_Static_assert(sizeof(struct load) == offsetof(struct load, taken) + sizeof(struct taken),
               "loads are compared as bytes");

static uint8_t count_add(uint8_t a, unsigned b)
{
    return (uint8_t)MIN(a + b, UINT8_MAX);
}

void load_add_events(struct load *load, unsigned constraint, unsigned n)
{
    load->events[constraint] = count_add(load->events[constraint], n);
}

void load_add_value(struct load *load, unsigned register_set, uint64_t value)
{
    unsigned at = 0;

    if (load->n_values > LOAD_VALUES_MAX)
        return;
    while (at < load->n_values &&
           (load->value_sets[at] != register_set ? load->value_sets[at] < register_set
                                                 : load->values[at] < value))
        at++;
    if ((at < load->n_values && load->value_sets[at] == register_set &&
         load->values[at] == value) ||
        load->n_values++ == LOAD_VALUES_MAX)
        return;
    for (unsigned v = load->n_values - 1U; v > at; v--) {
        load->values[v] = load->values[v - 1];
        load->value_sets[v] = load->value_sets[v - 1];
    }
    load->values[at] = value;
    load->value_sets[at] = (uint8_t)register_set;
}

void load_add(struct load *load, const struct load *other)
{
    load->filter = filters_merge(load->filter, other->filter);
    load->held = (uint16_t)MIN(load->held + other->held, UINT16_MAX);
    load->holds_fixed |= other->holds_fixed;
    for (unsigned c = 0; c < CONSTRAINTS_MAX; c++) {
        load->events[c] = count_add(load->events[c], other->events[c]);
        load->taken.events[c] = count_add(load->taken.events[c], other->taken.events[c]);
    }
    for (unsigned r = 0; r < REGISTER_SETS_MAX; r++)
        load->taken.registers[r] = count_add(load->taken.registers[r], other->taken.registers[r]);
    if (other->n_values > LOAD_VALUES_MAX)
        load->n_values = other->n_values;
    for (unsigned v = 0; v < MIN(other->n_values, LOAD_VALUES_MAX); v++)
        load_add_value(load, other->value_sets[v], other->values[v]);
}

unsigned load_size(const struct load *load)
{
    unsigned size = load->held;

    for (unsigned c = 0; c < CONSTRAINTS_MAX; c++)
        size += load->events[c];
    return size;
}

bool load_equal(const struct load *a, const struct load *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool load_is_constrained(const struct load *load)
{
    return load->n_values || load_size(load) > load->held + (unsigned)load->events[UNCONSTRAINED];
}

/*
 * Returns how many counters of a set outsiders need and, with `leases`, leases need too. An event
 * that normally takes a pair needs only one if it has a fixed counter to itself, as 64-bit cycles
 * have on Arm.
 */
static int load_counters_needed(const struct load *load, bool leases, const struct counter_set *set,
                                const struct counter_model *model)
{
    uint64_t wanted_by_pairs = 0, wanted_by_others = 0;
    int demand = 0;

    for (unsigned left = set->confined; left; left &= left - 1) {
        const int c = __builtin_ctz(left);
        const int n = load->taken.events[c] + (leases ? load->events[c] : 0);
        const struct constraint *constraint = &model->constraints[c];

        demand += constraint->paired ? 2 * n : n;
        if (n)
            *(constraint->paired ? &wanted_by_pairs : &wanted_by_others) |= constraint->counters;
    }
    return demand - !!(wanted_by_pairs & ~wanted_by_others & FIXED_COUNTERS);
}

static int load_untaken(const struct load *load, const struct counter_set *set,
                        const struct counter_model *model)
{
    return set->size - load_counters_needed(load, false, set, model);
}

/*
 * Returns how many of a set's counters are held. A hold needs its full number of general counters.
 * In a smaller set it keeps only what outsiders have left, so that an outsider on one fixed counter
 * does not prevent every hold.
 */
static int load_held_counters(const struct load *load, const struct counter_set *set,
                              const struct counter_model *model)
{
    const int untaken = load_untaken(load, set, model);
    int general = untaken;

    if (!counter_set_confines(set, UNCONSTRAINED))
        return MIN(load->held, MAX(untaken, 0));
    for (unsigned s = 0; load->holds_fixed && s < model->n_sets; s++)
        if (counter_set_confines(&model->sets[s], UNCONSTRAINED))
            general = MIN(general, load_untaken(load, &model->sets[s], model));
    return load->held + untaken - general;
}

int load_counters_left(const struct load *load, const struct counter_set *set,
                       const struct counter_model *model)
{
    return set->size - load_counters_needed(load, true, set, model) -
           (load->held ? load_held_counters(load, set, model) : 0);
}

int load_registers_left(const struct load *load, unsigned set, const struct counter_model *model)
{
    int left = MAX(model->registers[set] - load->taken.registers[set] - load->held, 0);

    for (unsigned v = 0; v < MIN(load->n_values, LOAD_VALUES_MAX); v++)
        left -= load->value_sets[v] == set;
    return left;
}

/* Returns the free general counters, or a negative number if the load does not fit. */
static int load_general_left(const struct load *load, const struct counter_model *model)
{
    int least = INT_MAX;

    if (load->filter == FILTER_CLASH || load->n_values > LOAD_VALUES_MAX)
        return -1;
    for (unsigned r = 0; load->n_values && r < model->n_register_sets; r++)
        if (load_registers_left(load, r, model) < 0)
            return -1;
    for (unsigned s = 0; s < model->n_sets && least >= 0; s++) {
        const int left = load_counters_left(load, &model->sets[s], model);

        if (left < 0 || counter_set_confines(&model->sets[s], UNCONSTRAINED))
            least = MIN(least, left);
    }
    return least;
}

bool load_fits(const struct load *load, const struct counter_model *model)
{
    return load_general_left(load, model) >= 0;
}

bool load_fits_with(const struct load *load, const struct load *other,
                    const struct counter_model *model)
{
    struct load both = *load;

    load_add(&both, other);
    return load_fits(&both, model);
}

unsigned load_spare(const struct load *load, const struct counter_model *model)
{
    const int left = load_general_left(load, model);

    return left > 0 ? (unsigned)left : 0;
}

unsigned load_spare_for(const struct load *load, const struct load *event,
                        const struct counter_model *model)
{
    struct load more = *load;
    unsigned n = 0;

    for (load_add(&more, event); load_fits(&more, model); load_add(&more, event))
        n++;
    return n;
}
