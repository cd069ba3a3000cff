/* SPDX-License-Identifier: MIT */
/* Encodes what surrounds the records of a perf.data file: the events and the features. */
#pragma once

#include "client/cli/record/build_id.h"
#include "client/cli/record/features.h"
#include "pmuclient.h"

struct perf_format {
    /* The caller sets these, before perf_format_init(). */
    const struct pmuc_encoding *events; /* from pmuc_get_sampling(), one for each event, in order */
    size_t n_events;
    size_t n_leases;  /* an event has an id for each lease: lease * n_events + event + 1 */
    bool is_cpu_wide; /* the target is CPUs, and not tasks */

    uint32_t sample_fields; /* of all events together */
    struct blob attrs;
    struct features features;
};

/* `words` is the command line. */
void perf_format_init(struct perf_format *format, char *const *words);
void perf_format_clear(struct perf_format *format);

/* These make the tail longer, and change it. */
void perf_format_add_build_id(struct perf_format *format, const char *name, struct build_id id,
                              bool is_kernel);
void perf_format_note_sample_time(struct perf_format *format, uint64_t time);

/* Appends what precedes the `data_size` bytes of records. The head's size never changes. */
void perf_format_head(const struct perf_format *format, uint64_t data_size, struct blob *out);

/* Appends what follows the records, at `offset` in the file. */
void perf_format_tail(const struct perf_format *format, uint64_t offset, struct blob *out);

/* Appends what precedes the records in a pipe, which has no tail. */
void perf_format_pipe_head(const struct perf_format *format, struct blob *out);
