/* SPDX-License-Identifier: MIT */
/*
 * Implements samplers_ops on the simulated machine. Unlike counts, samples are generated as time
 * passes. They are spread evenly over each span of time in which nothing is rescheduled.
 */
#pragma once

#include "daemon/sim/state.h"

extern const struct samplers_ops sim_samplers_ops;

/* Generates the samples of the next `length` nanoseconds. Call it before advancing the clock. */
void sim_samples_take(struct sim *sim, uint64_t length);

/* Writes a fork or exit record for each sideband event that covers the acting task. */
void sim_samples_report_task(struct sim *sim, enum pmuc_record_type type,
                             const struct sim_task *task, const struct sim_task *parent);

/* Samplers outlive a crash of the broker, as targets do. The broker claims each by its number. */
uint64_t sim_sampler_number(struct sampler *sampler);
void sim_samplers_disown(struct sim *sim);
struct sampler *sim_samplers_claim(struct sim *sim, uint64_t number);
void sim_samplers_close_disowned(struct sim *sim);
