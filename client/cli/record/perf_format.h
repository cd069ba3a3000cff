/* SPDX-License-Identifier: MIT */
/* The parts of a perf.data file, as bytes: head, records, features. No file is touched here. */
#pragma once

#include "client/cli/record/blob.h"
#include "pmuclient.h"

enum {
    PERF_FEATURES = 16
};

/* All zero is empty. */
struct perf_format {
    uint32_t sample_fields;
    uint32_t branch_filter;
    size_t n_events;
    struct blob attrs;
    uint64_t feature_bits;
    struct blob features[PERF_FEATURES];
};

/* `events` has an encoding for each event, in order. `words` is the command line. */
void perf_format_init(struct perf_format *format, const struct pmuc_request *request,
                      const struct pmuc_encoding *events, size_t n_events, char *const *words);
void perf_format_clear(struct perf_format *format);

/* What comes before `data_size` bytes of records. Its own size is always the same. */
void perf_format_head(const struct perf_format *format, uint64_t data_size, struct blob *out);

/* What comes after the records, at `offset` in the file. Likewise. */
void perf_format_tail(const struct perf_format *format, uint64_t offset, struct blob *out);

/* Adds nothing for a type that has no counterpart. A mapping may be PMUC_IN_KERNEL. */
void perf_format_record(const struct perf_format *format, const struct pmuc_record *record,
                        struct blob *out);

/* Tells perf that no later record is older than those before the previous such mark. */
void perf_format_round(struct blob *out);

/* Of the record that starts there. */
size_t perf_format_record_size(const uint8_t *bytes);
