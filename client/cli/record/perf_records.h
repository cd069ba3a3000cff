/* SPDX-License-Identifier: MIT */
/* Encodes the broker's records as those of a perf.data file. */
#pragma once

#include "client/cli/record/perf_format.h"

/* Besides PMUC_IN_KERNEL, a mapping that pmuctl makes may have this flag. */
enum {
    MAPPING_OF_DATA = 1 << 30
};

/*
 * Appends nothing for a type that perf.data lacks. In a sample's `counts`, `event` is the event's
 * id less 1, and `value` is the total of that id.
 */
void perf_records_add(const struct perf_format *format, const struct pmuc_record *record,
                      struct blob *out);

/* Appends FINISHED_ROUND: no later record is older than those before the previous such mark. */
void perf_records_add_round(struct blob *out);

/* Returns the size of the encoded record at `bytes`. */
size_t perf_records_size(const uint8_t *bytes);
