/* SPDX-License-Identifier: MIT */
/* The flags of `pmuctl record`. */
#pragma once

#include "client/cli/measure/target_options.h"

struct record_options {
    struct target_options target;
    const char *output;
    const char *call_graph;
    char *branch_names;
    int64_t frequency;
    int64_t period;
    int64_t buffer_kib;
    bool call_chains;
    bool any_branch;
    bool addresses;
    bool quiet;

    uint32_t branch_filter; /* derived from the flags */
};

/* Returns 1 to go on, FLAGS_HELPED or -EINVAL. Call record_options_clear() in every case. */
int record_options_parse(struct record_options *options, const char *socket, int argc, char **argv);
void record_options_clear(struct record_options *options);

/* Extends target_options_request(). Period and frequency stay 0 unless a flag gives one. */
struct pmuc_request record_options_request(const struct record_options *options);
