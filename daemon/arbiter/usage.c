/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/usage.h"

#include <math.h>

static unsigned model_count_sets(const struct counter_model *model)
{
    return model->n_sets + model->n_register_sets;
}

static int load_left(const struct load *load, unsigned set, const struct counter_model *model)
{
    return set < model->n_sets ? load_counters_left(load, &model->sets[set], model)
                               : load_registers_left(load, set - model->n_sets, model);
}

static int load_used(const struct load *load, unsigned set, const struct counter_model *model)
{
    const int size =
        set < model->n_sets ? model->sets[set].size : model->registers[set - model->n_sets];

    return size - load_left(load, set, model);
}

void usage_add(struct usage *usage, const struct load *load, double share,
               const struct counter_model *model)
{
    for (unsigned set = 0; set < model_count_sets(model); set++)
        usage->of[set] += share * load_used(load, set, model);
}

void usage_raise(struct usage *usage, const struct usage *other, const struct counter_model *model)
{
    for (unsigned set = 0; set < model_count_sets(model); set++)
        usage->of[set] = fmax(usage->of[set], other->of[set]);
}

void usage_raise_to_load(struct usage *usage, const struct load *load,
                         const struct counter_model *model)
{
    for (unsigned set = 0; set < model_count_sets(model); set++)
        usage->of[set] = fmax(usage->of[set], load_used(load, set, model));
}

/* Returns the constraint within the set that allows the most counters. */
static unsigned counter_set_widest(const struct counter_set *set, const struct counter_model *model)
{
    unsigned widest = UNCONSTRAINED;
    int most = -1;

    for (unsigned c = 0; c < model->n_constraints; c++) {
        const struct constraint *constraint = &model->constraints[c];
        const int width = constraint->paired ? 0 : __builtin_popcountll(constraint->counters);

        if (counter_set_confines(set, c) && width > most) {
            widest = c;
            most = width;
        }
    }
    return widest;
}

/* The sets come smallest first, so an event added for one set also counts in the larger ones. */
struct load usage_to_load(const struct usage *usage, double dropped,
                          const struct counter_model *model)
{
    struct load load = {0};

    for (unsigned set = 0; set < model_count_sets(model); set++) {
        const int wanted = (int)ceil(usage->of[set] - dropped);

        for (int i = 0; i < wanted && load_used(&load, set, model) < wanted; i++) {
            /*
             * The register values are made up, so that no real event appears to share their
             * registers.
             */
            if (set >= model->n_sets)
                load_add_value(&load, set - model->n_sets, UINT64_MAX - (uint64_t)i);
            else
                load_add_events(&load, counter_set_widest(&model->sets[set], model), 1);
        }
    }
    return load;
}

static double usage_part(const struct usage *usage, const struct load *load,
                         int (*available)(const struct load *load, unsigned set,
                                          const struct counter_model *model),
                         const struct counter_model *model)
{
    double part = 1;

    for (unsigned set = 0; set < model_count_sets(model); set++)
        if (usage->of[set] > 0)
            part = fmin(part, available(load, set, model) / usage->of[set]);
    return part;
}

double usage_part_within(const struct usage *usage, const struct load *load,
                         const struct counter_model *model)
{
    return usage_part(usage, load, load_used, model);
}

double usage_part_beside(const struct usage *usage, const struct load *load,
                         const struct counter_model *model)
{
    return usage_part(usage, load, load_left, model);
}

bool load_is_within(const struct load *load, const struct load *bound,
                    const struct counter_model *model)
{
    for (unsigned set = 0; set < model_count_sets(model); set++)
        if (load_used(load, set, model) > load_used(bound, set, model))
            return false;
    return true;
}
