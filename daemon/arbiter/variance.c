/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/variance.h"

#include <math.h>

enum {
    COARSE_EVERY = 8, /* samples */
    SETTLE_EVERY = 128,
};

static const double decay = 1 - 1.0 / SETTLE_EVERY;

/* These were fitted on the benchmark's tuning seeds, for the narrowest 95% intervals. */
static const double step_weight = 1.9, coarse_weight = 1.2;
static const double blurred_weight = 1.5, sharp_weight = 0.5, sharpness = 10, spike_weight = 1;

/* Returns the squared step in the rate, and gives that step as a white-noise `level`. */
static double scale_add(struct variance_scale *scale, double count, double running, double *level)
{
    const double rate = count / running;
    const double step = scale->running > 0 ? (rate - scale->rate) * (rate - scale->rate) : 0;

    *level = step * running * scale->running / (running + scale->running);
    scale->noise = scale->noise * decay + *level;
    scale->n = scale->n * decay + (scale->running > 0);
    scale->rate = rate;
    scale->running = running;
    return step;
}

void variance_add(struct variance_model *variance, const struct variance_sample *sample)
{
    double level;
    const double step = scale_add(&variance->fine, sample->count, sample->running, &level);

    const double draw = level * sample->unseen * (1 + sample->unseen / sample->running);

    variance->steps += step_weight * step * sample->gap * sample->gap / 12;
    if (sample->gap < sample->unseen) {
        const double part = sample->gap / sample->unseen;

        variance->spikes += spike_weight * step *
                            (sample->unseen * sample->unseen - sample->gap * sample->gap) / 12;
        variance->inner_draws += draw;
        variance->draws += draw * sharp_weight * part * sqrt(part);
    } else {
        variance->draws += draw;
    }

    variance->count = variance->count * decay + sample->count;
    variance->running = variance->running * decay + sample->running;
    variance->squares = variance->squares * decay + sample->count * sample->count / sample->running;
    variance->n = variance->n * decay + 1;

    variance->coarse_count += sample->count;
    variance->coarse_running += sample->running;
    if (++variance->n_samples % COARSE_EVERY == 0) {
        scale_add(&variance->coarse, variance->coarse_count, variance->coarse_running, &level);
        variance->coarse_count = variance->coarse_running = 0;
    }
    if (variance->n_samples % SETTLE_EVERY == 0)
        variance_settle(variance);
}

/* Returns the scatter of the samples' rates about their mean, as a white-noise level. */
static double variance_scatter(const struct variance_model *variance)
{
    return (variance->squares - variance->count * variance->count / variance->running) /
           (variance->n - 1);
}

/* Returns 0 if neighbouring samples are alike, and up to 1 if each is an independent draw. */
static double variance_roughness(const struct variance_model *variance)
{
    const double noise = variance->fine.noise / variance->fine.n,
                 scatter = variance_scatter(variance);
    double roughness = pow(scatter > noise ? noise / scatter : 1, 3);

    /* A periodic workload's samples differ, but their errors cancel over longer spans. */
    if (variance->coarse.n > 2.5 && noise > 0)
        roughness *= fmin(1, coarse_weight * variance->coarse.noise / variance->coarse.n / noise);
    return roughness;
}

/* Returns the variance of the rates over their squared mean: `n` if one sample has all events. */
static double variance_relative(const struct variance_model *variance)
{
    return variance->count > 0 ? fmax(0, variance_scatter(variance)) * variance->n *
                                     variance->running / (variance->count * variance->count)
                               : 0;
}

/*
 * A sample that spans many gaps averages away the changes in the workload. If the sampled rate
 * varies little, the true changes may be as fast as the gaps, and all the visible variation is
 * error. If one or two samples have all the events, those are a burst whose steps are taller than
 * they look.
 */
static double variance_unsettled(const struct variance_model *variance)
{
    if (variance->n < 2.5)
        return variance->steps + variance->draws + variance->inner_draws;
    const double swing = variance_relative(variance), concentration = fmin(1, swing / variance->n);
    const double blur = blurred_weight / (1 + sharpness * swing);

    return variance->steps + concentration * concentration * variance->spikes +
           variance_roughness(variance) * (variance->draws + blur * variance->inner_draws);
}

double variance_settle(struct variance_model *variance)
{
    variance->settled += variance_unsettled(variance);
    variance->steps = variance->draws = variance->inner_draws = variance->spikes = 0;
    return variance->settled;
}
