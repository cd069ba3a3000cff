/* SPDX-License-Identifier: MIT */
/*
 * How far an estimate may be off, judged from how its rate moves between samples.
 *
 * Two kinds of workload bracket the rest. If the rate holds for longer than a sample, all error
 * comes from the steps, each of which falls somewhere in one gap. If it changes faster, every gap
 * is a fresh draw. Which one this is shows in whether neighbouring samples are alike.
 * docs/internals/accuracy.md has the formulas.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct spread_sample {
    double count, running;
    double unseen; /* the time that it stands for */
    double gap;    /* the length of one unseen stretch */
};

/* Differences between neighbouring samples, at one scale of time. Old ones fade. */
struct spread_scale {
    double rate, running; /* the last sample */
    double noise, n;      /* the sum of each difference's white-noise level, and how many */
};

/* All zero is a fresh one. */
struct spread {
    uint64_t n_samples;
    struct spread_scale fine, coarse;
    double coarse_count, coarse_running; /* the coarse sample so far */
    double count, running, squares, n;   /* for the variance of the rate; these fade too */

    double steps, draws; /* the variance by each model, since it was last settled */
    double inner_draws;  /* as `draws`, for samples that span many gaps */
    double spikes;       /* as `steps`, if those in such samples took no longer than a gap */
    double settled;
};

void spread_add(struct spread *spread, const struct spread_sample *sample);

/* Judges the samples since the last call, and returns the variance so far, which never falls. */
double spread_settle(struct spread *spread);
