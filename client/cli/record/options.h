/* SPDX-License-Identifier: MIT */
/* The flags of `pmuctl record`. */
#pragma once

#include "client/cli/measure/target_options.h"
#include "client/cli/record/dsos.h"
#include "client/cli/record/refusals.h"

struct record_options {
    struct target_options target;
    struct dsos_options build_ids;
    struct refusals refusals;
    const char *output;
    const char *call_graph, *clock, *control, *frequency_text, *pages, *user_name;
    char *branch_names, *synth_names;
    int64_t period;
    int64_t buffer_kib;
    uint64_t delay_ns; /* FLAG_FOREVER for -D -1 */
    bool call_chains, kernel_chains, user_chains;
    bool any_branch;
    bool addresses, weights, raw, cgroups, switches;
    bool per_thread, thread_counts;
    bool strict_frequency;
    bool quiet;

    /* The fields below are derived from the flags. */
    uint32_t frequency; /* FREQUENCY_MAX for -F max */
    uint32_t sample_fields, branch_filter, stack_size, max_stack;
    uint64_t ring_size;
    unsigned synth; /* enum synth */
    uid_t user;     /* ANY_USER without -u */
};

#define FREQUENCY_MAX UINT32_MAX

/* Returns 1 to go on, FLAGS_HELPED or -EINVAL. Call record_options_clear() in every case. */
int record_options_parse(struct record_options *options, const char *socket, int argc, char **argv);
void record_options_clear(struct record_options *options);

/* Extends target_options_request(). Period and frequency stay 0 unless a flag gives one. */
struct pmuc_request record_options_request(const struct record_options *options);
