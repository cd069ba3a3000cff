/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/counter_model.h"

#include <errno.h>

static bool model_add_set(struct counter_model *model, uint64_t counters)
{
    const uint8_t size = (uint8_t)__builtin_popcountll(counters);
    unsigned at = model->n_sets;

    for (unsigned s = 0; s < model->n_sets; s++)
        if (model->sets[s].counters == counters)
            return true;
    if (model->n_sets == COUNTER_SETS_MAX)
        return false;
    for (model->n_sets++; at > 0 && model->sets[at - 1].size > size; at--)
        model->sets[at] = model->sets[at - 1];
    model->sets[at] = (struct counter_set){.counters = counters, .size = size};
    return true;
}

/*
 * Lists the unions of overlapping constraints. A union sorts after both of its parts, so one pass
 * also finds the unions of unions.
 */
static bool model_find_sets(struct counter_model *model)
{
    for (unsigned s = 0; s < model->n_sets; s++) {
        struct counter_set *set = &model->sets[s];

        for (unsigned c = 0; c < model->n_constraints; c++) {
            const uint64_t counters = model->constraints[c].counters;

            if (!(counters & ~set->counters))
                set->confined |= (uint16_t)(1U << c);
            else if ((counters & set->counters) && !model_add_set(model, counters | set->counters))
                return false;
        }
    }
    return true;
}

int counter_model_add(struct counter_model *model, struct constraint constraint)
{
    for (unsigned c = 0; c < model->n_constraints; c++)
        if (model->constraints[c].counters == constraint.counters &&
            model->constraints[c].paired == constraint.paired)
            return (int)c;
    if (model->n_constraints == CONSTRAINTS_MAX)
        return -ENOSPC;

    struct counter_model grown = *model;
    grown.constraints[grown.n_constraints++] = constraint;
    if (!model_add_set(&grown, constraint.counters) || !model_find_sets(&grown))
        return -ENOSPC;
    *model = grown;
    return (int)model->n_constraints - 1;
}

void counter_model_init(struct counter_model *model, unsigned counters)
{
    *model = (struct counter_model){.counters = counters};
    counter_model_add(model, (struct constraint){.counters = (UINT64_C(1) << counters) - 1});
}
