/* SPDX-License-Identifier: MIT */
/*
 * Estimates the variance of a scaled count from how the event's rate changes between samples.
 *
 * Scaling is exact while the rate is constant, and each step in the rate adds an error of up to
 * half a gap. Steps between samples are visible. Steps within a sample are not, so their number is
 * inferred. The manual's page on accuracy has the formulas.
 */
#pragma once

#include <stdint.h>

struct variance_sample {
    double rate;
    double running;
    double missed; /* the uncounted time that this sample is scaled to */
    double gap;    /* the length of one uncounted span */
};

/* A zeroed struct is ready for use. */
struct variance_model {
    uint64_t n_samples;
    struct variance_sample last;
    double last_step;
    double peak; /* the highest recent rate, however briefly it was measured */

    /* Sums over the recent samples, in which old samples decay. */
    double counts, squared_counts;
    double rates, squared_rates, squared_steps, squared_gaps, noise, n;

    /* The variance of the samples since variance_settle(), if they were all noise or a burst. */
    double new_noise, new_burst;
    double settled;
};

void variance_add(struct variance_model *model, const struct variance_sample *sample);

/* Notes the rate over a span that may be too short for a sample. */
void variance_note_rate(struct variance_model *model, double rate);

/* Adds the variance of the samples since the last call. Returns the total, which never falls. */
double variance_settle(struct variance_model *model);
