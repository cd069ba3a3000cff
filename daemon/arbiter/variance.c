/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/variance.h"

#include <math.h>

#include "daemon/base/time.h"

enum {
    MEMORY = 128, /* how many recent samples the model remembers */
};

/* Few readings are short enough to show the peak rate, so the peak decays more slowly. */
static const double decay = 1 - 1.0 / MEMORY, peak_decay = 1 - 1.0 / (8 * MEMORY);

/*
 * The variance that a step in the rate adds, in units of (step * gap)^2. A step at a random time
 * adds 1/12. A step within a sample shows as two smaller ones, which raises that to 1.5/12. A read
 * at a random point between two rotations adds 1/12 more.
 */
static const double step_weight = 2.5 / 12;

/* For white noise, the positive products of successive steps average 1.22 times its variance. */
static const double noise_weight = 1 / 1.22;

/* These two constants were fitted on the seeds that the accuracy benchmark keeps for tuning. */
static const double hidden_weight = 3.5;
static const double shortest_burst = 5 * MILLISECOND;

void variance_note_rate(struct variance_model *model, double rate)
{
    model->peak = fmax(model->peak, rate);
}

void variance_add(struct variance_model *model, const struct variance_sample *sample)
{
    const struct variance_sample *last = &model->last;
    const double step = model->n_samples ? sample->rate - last->rate : 0;
    const double count = sample->rate * (sample->running + sample->missed);
    /*
     * `swing` measures noise: noise puts a sample above or below both its neighbours, and a lasting
     * step does not.
     */
    const double swing = model->n_samples > 1 ? fmax(0, -model->last_step * step) : step * step;
    const double noise = noise_weight * swing * last->missed * (last->missed + last->running);

    model->settled += step_weight * step * step * sample->gap * sample->gap;
    /*
     * This is the variance if the sample was one burst. A burst has two steps, and the shorter it
     * is than the sample, the higher its rate is above the sample's.
     */
    if (sample->gap < sample->missed)
        model->new_burst += pow(count * sample->gap / fmax(shortest_burst, sample->gap), 2) / 6;
    if (last->gap < last->missed) {
        model->new_noise += noise;
    } else {
        /* A sample with a single gap averages nothing away, so all its noise is error. */
        model->settled += noise;
    }
    model->counts = model->counts * decay + count;
    model->squared_counts = model->squared_counts * decay + count * count;
    model->rates = model->rates * decay + sample->rate;
    model->squared_rates = model->squared_rates * decay + sample->rate * sample->rate;
    model->squared_steps = model->squared_steps * decay + step * step;
    model->squared_gaps = model->squared_gaps * decay + sample->gap * sample->gap;
    model->noise = model->noise * decay + noise;
    model->n = model->n * decay + 1;
    model->peak = fmax(model->peak * peak_decay, sample->rate);
    model->last = *sample;
    model->last_step = step;
    if (++model->n_samples % MEMORY == 0)
        variance_settle(model);
}

/*
 * Returns the fraction of the samples' noise that is error. Most noise is the workload's own
 * phases, which a fast rotation measures well. A rate that alternates between 0 and its peak has a
 * variance of `rate * (peak - rate)` within a sample. The less of that variance shows between
 * samples, the more phases each sample has.
 */
static double variance_error_in_noise(const struct variance_model *model)
{
    const double within = fmax(0, model->peak * model->rates - model->squared_rates);
    const double hidden =
        hidden_weight * within * within / model->squared_steps * model->squared_gaps / model->n;

    return hidden < model->noise ? hidden / model->noise : 1;
}

double variance_settle(struct variance_model *model)
{
    /*
     * If one or two samples have all the events, they are a burst, so the burst variance applies.
     */
    if (model->squared_counts > 0 && model->squared_steps > 0) {
        const double concentration = model->squared_counts / model->counts / model->counts;

        model->settled += variance_error_in_noise(model) * model->new_noise +
                          pow(fmin(concentration, 1), 2) * model->new_burst;
    }
    model->new_noise = model->new_burst = 0;
    return model->settled;
}
