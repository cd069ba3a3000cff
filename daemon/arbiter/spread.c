/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/spread.h"

#include <math.h>

enum {
    COARSE_EVERY = 8, /* samples */
    SETTLE_EVERY = 128,
};

static const double fade = 1 - 1.0 / SETTLE_EVERY;

/* Fitted on the benchmark's tuning seeds, for 95% coverage with the narrowest intervals. */
static const double step_weight = 1.9, coarse_weight = 1.2;
static const double blurred_weight = 1.5, sharp_weight = 0.5, sharpness = 10, spike_weight = 1;

/* Returns the squared step in rate, and gives its size as white noise for each unit of time. */
static double scale_add(struct spread_scale *scale, double count, double running, double *level)
{
    const double rate = count / running;
    const double step = scale->running > 0 ? (rate - scale->rate) * (rate - scale->rate) : 0;

    *level = step * running * scale->running / (running + scale->running);
    scale->noise = scale->noise * fade + *level;
    scale->n = scale->n * fade + (scale->running > 0);
    scale->rate = rate;
    scale->running = running;
    return step;
}

void spread_add(struct spread *spread, const struct spread_sample *sample)
{
    double level;
    const double step = scale_add(&spread->fine, sample->count, sample->running, &level);

    const double draw = level * sample->unseen * (1 + sample->unseen / sample->running);

    spread->steps += step_weight * step * sample->gap * sample->gap / 12;
    if (sample->gap < sample->unseen) {
        const double part = sample->gap / sample->unseen;

        spread->spikes += spike_weight * step *
                          (sample->unseen * sample->unseen - sample->gap * sample->gap) / 12;
        spread->inner_draws += draw;
        spread->draws += draw * sharp_weight * part * sqrt(part);
    } else {
        spread->draws += draw;
    }

    spread->count = spread->count * fade + sample->count;
    spread->running = spread->running * fade + sample->running;
    spread->squares = spread->squares * fade + sample->count * sample->count / sample->running;
    spread->n = spread->n * fade + 1;

    spread->coarse_count += sample->count;
    spread->coarse_running += sample->running;
    if (++spread->n_samples % COARSE_EVERY == 0) {
        scale_add(&spread->coarse, spread->coarse_count, spread->coarse_running, &level);
        spread->coarse_count = spread->coarse_running = 0;
    }
    if (spread->n_samples % SETTLE_EVERY == 0)
        spread_settle(spread);
}

/* How the samples' rates scatter about their mean, as white noise for each unit of time. */
static double spread_scatter(const struct spread *spread)
{
    return (spread->squares - spread->count * spread->count / spread->running) / (spread->n - 1);
}

/* From 0, when neighbouring samples are alike, to 1, when each is a fresh draw. */
static double spread_roughness(const struct spread *spread)
{
    const double noise = spread->fine.noise / spread->fine.n, scatter = spread_scatter(spread);
    double roughness = pow(scatter > noise ? noise / scatter : 1, 3);

    /* A regular beat is rough from sample to sample, but cancels itself over longer stretches. */
    if (spread->coarse.n > 2.5 && noise > 0)
        roughness *= fmin(1, coarse_weight * spread->coarse.noise / spread->coarse.n / noise);
    return roughness;
}

/* The variance of the samples' rates over their mean squared: up to `n`, if one has every event. */
static double spread_swing(const struct spread *spread)
{
    return spread->count > 0 ? fmax(0, spread_scatter(spread)) * spread->n * spread->running /
                                   (spread->count * spread->count)
                             : 0;
}

/*
 * A sample that spans many gaps hides the workload's swings by averaging them. If its rate swings
 * only a little, they may be as quick as the gaps, and the little that shows is all error. If all
 * the events are in a sample or two, they are a burst whose steps are taller than they look.
 */
static double spread_unsettled(const struct spread *spread)
{
    if (spread->n < 2.5)
        return spread->steps + spread->draws + spread->inner_draws;
    const double swing = spread_swing(spread), concentration = fmin(1, swing / spread->n);
    const double blur = blurred_weight / (1 + sharpness * swing);

    return spread->steps + concentration * concentration * spread->spikes +
           spread_roughness(spread) * (spread->draws + blur * spread->inner_draws);
}

double spread_settle(struct spread *spread)
{
    spread->settled += spread_unsettled(spread);
    spread->steps = spread->draws = spread->inner_draws = spread->spikes = 0;
    return spread->settled;
}
