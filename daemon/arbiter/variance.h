/* SPDX-License-Identifier: MIT */
/*
 * Estimates the variance of a scaled count from how the event's rate changes between samples.
 *
 * Two models bracket real workloads. If the rate holds for longer than a sample, all error comes
 * from steps in the rate, each of which falls somewhere in one gap. If the rate changes faster,
 * every gap is an independent draw. The likeness of neighbouring samples shows which model applies.
 * The manual's page on accuracy has the formulas.
 */
#pragma once

#include <stdint.h>

struct variance_sample {
    double count, running;
    double unseen; /* the uncounted time that this sample is scaled to */
    double gap;    /* the length of one uncounted span */
};

/* Differences between neighbouring samples, at one time scale. Old differences decay. */
struct variance_scale {
    double rate, running; /* the last sample */
    double noise, n;      /* the sum of the differences as white-noise levels, and their number */
};

/* A zeroed struct is ready for use. */
struct variance_model {
    uint64_t n_samples;
    struct variance_scale fine, coarse;
    double coarse_count, coarse_running; /* the coarse sample so far */
    double count, running, squares, n;   /* decaying sums, for the variance of the rate */

    double steps, draws; /* the variance by each model, since variance_settle() */
    double inner_draws;  /* as `draws`, for samples that span many gaps */
    double spikes;       /* as `steps`, for bursts that are shorter than a gap */
    double settled;
};

void variance_add(struct variance_model *variance, const struct variance_sample *sample);

/* Adds the variance of the samples since the last call. Returns the total, which never falls. */
double variance_settle(struct variance_model *variance);
