/* SPDX-License-Identifier: MIT */
/* The kernel's names for the optional fields of a sample. */
#pragma once

#include <linux/perf_event.h>

#include "pmuclient.h"

/* Returns the PERF_SAMPLE_* bits for a mask of enum pmuc_sample_field. */
static inline uint64_t sample_type_of_fields(uint32_t fields)
{
    static const struct {
        enum pmuc_sample_field field;
        uint64_t type;
    } types[] = {
        {PMUC_SAMPLE_CALLCHAIN, PERF_SAMPLE_CALLCHAIN},
        {PMUC_SAMPLE_ADDRESS, PERF_SAMPLE_ADDR},
        {PMUC_SAMPLE_USER_STACK, PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER},
        {PMUC_SAMPLE_RAW, PERF_SAMPLE_RAW},
        {PMUC_SAMPLE_CGROUP, PERF_SAMPLE_CGROUP},
        {PMUC_SAMPLE_WEIGHT, PERF_SAMPLE_WEIGHT},
        {PMUC_SAMPLE_DATA_SOURCE, PERF_SAMPLE_DATA_SRC},
        {PMUC_SAMPLE_COUNTS, PERF_SAMPLE_READ},
    };
    uint64_t type = 0;

    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (fields & types[i].field)
            type |= types[i].type;
    return type;
}
