/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/spread.h"

#include <math.h>

enum {
    COARSE_EVERY = 8, /* samples */
    SETTLE_EVERY = 128,
};

static const double fade = 1 - 1.0 / SETTLE_EVERY;

/* Fitted on the benchmark's tuning seeds, for 95% coverage with the narrowest intervals. */
static const double step_weight = 1.1, inner_reach = 0.55, coarse_weight = 1.25;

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
    /* Where the gaps are much shorter than a sample, the rate has less time to wander. */
    const double reach = sample->gap < sample->unseen ? inner_reach : 1;

    spread->steps += step_weight * step * sample->gap * sample->gap / 12;
    spread->draws += reach * level * sample->unseen * (1 + sample->unseen / sample->running);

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

/* From 0, when neighbouring samples are alike, to 1, when each is a fresh draw. */
static double spread_roughness(const struct spread *spread)
{
    if (spread->n < 2.5)
        return 1;
    const double noise = spread->fine.noise / spread->fine.n;
    const double scatter =
        (spread->squares - spread->count * spread->count / spread->running) / (spread->n - 1);
    double roughness = pow(scatter > noise ? noise / scatter : 1, 4);

    /* A regular beat is rough from sample to sample, but cancels itself over longer stretches. */
    if (spread->coarse.n > 2.5 && noise > 0)
        roughness *= fmin(1, coarse_weight * spread->coarse.noise / spread->coarse.n / noise);
    return roughness;
}

double spread_settle(struct spread *spread)
{
    spread->settled += spread->steps + spread->draws * spread_roughness(spread);
    spread->steps = spread->draws = 0;
    return spread->settled;
}
