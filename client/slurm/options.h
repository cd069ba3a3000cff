/* SPDX-License-Identifier: MIT */
/* What a job's user asks for with --pmu and --pmu-stat, and the site in plugstack.conf. */
#pragma once

#include <stdint.h>

#include "client/slurm/reason.h"

enum {
    JOB_STAT_MAX = 2048, /* bytes of --pmu-stat */
    JOB_HOLD_MAX = 64,
};

struct job_options {
    uint32_t hold;               /* how many counters, PMUC_HOLD_ALL, or 0 for no hold */
    char stat[JOB_STAT_MAX + 1]; /* events or metrics, or "" */
};

/* Each reads one option's value. Only the node's broker can tell whether a name exists. */
int job_options_read_hold(struct job_options *options, const char *value, struct reason *reason);
int job_options_read_stat(struct job_options *options, const char *value, struct reason *reason);

/* Checks that the two options go together. */
int job_options_check(const struct job_options *options, struct reason *reason);

struct site_options {
    const char *events, *metrics; /* counted in every job; NULL if not given */
    const char *socket;
    const char *pmuctl;
};

/* The options point into `argv`. After an error they still have every argument that was known. */
int site_options_read(struct site_options *options, int argc, char *const *argv,
                      struct reason *reason);
