/* SPDX-License-Identifier: MIT */
/* Encodes the parts of a perf.data file as bytes: head, records and features. It does no I/O. */
#pragma once

#include "client/cli/record/blob.h"
#include "pmuclient.h"

enum {
    PERF_FEATURES = 16
};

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

/* Appends what precedes the `data_size` bytes of records. The head's size never changes. */
void perf_format_head(const struct perf_format *format, uint64_t data_size, struct blob *out);

/* Appends what follows the records, at `offset` in the file. The tail's size never changes. */
void perf_format_tail(const struct perf_format *format, uint64_t offset, struct blob *out);

/* Appends nothing for a type that perf.data lacks. A mapping may have the flag PMUC_IN_KERNEL. */
void perf_format_record(const struct perf_format *format, const struct pmuc_record *record,
                        struct blob *out);

/* Appends FINISHED_ROUND: no later record is older than those before the previous such mark. */
void perf_format_round(struct blob *out);

/* Returns the size of the encoded record at `bytes`. */
size_t perf_format_record_size(const uint8_t *bytes);
