/* SPDX-License-Identifier: MIT */
/* Chooses the events and their rate, reserves the leases, and learns what their samples hold. */
#pragma once

#include "client/cli/measure/job.h"
#include "client/cli/record/options.h"

struct sampled_events {
    struct pmuc_encoding *items; /* in the order of the user's list */
    size_t count;
    struct pmuc_snapshot **snapshots; /* these own the strings, except for the names */
    size_t n_snapshots;
};

/* Call sampled_events_clear() whatever the result. */
int sampled_events_reserve(struct sampled_events *events, struct job *job,
                           const struct record_options *options);
void sampled_events_clear(struct sampled_events *events);
