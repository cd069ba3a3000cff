/* SPDX-License-Identifier: MIT */
/* The optional sections of a perf.data header, which perf calls features. */
#pragma once

#include "client/cli/record/blob.h"

/* The numbers are those of the file format. */
enum feature {
    FEATURE_TRACING_DATA = 1,
    FEATURE_BUILD_ID,
    FEATURE_HOSTNAME,
    FEATURE_OS_RELEASE,
    FEATURE_VERSION,
    FEATURE_ARCH,
    FEATURE_CPU_COUNTS,
    FEATURE_CPU_DESCRIPTION,
    FEATURE_CPU_ID,
    FEATURE_MEMORY,
    FEATURE_COMMAND_LINE,
    FEATURE_EVENT_NAMES,
    FEATURE_CPU_TOPOLOGY,
    FEATURE_NUMA_TOPOLOGY,
    FEATURE_BRANCH_STACK,
    FEATURE_PMU_MAPPINGS,
    FEATURE_GROUPS,
    FEATURE_CACHES = 20,
    FEATURE_SAMPLE_TIME,
    FEATURE_MEMORY_TOPOLOGY,
    FEATURE_CLOCK_RESOLUTION,
    FEATURE_CPU_PMU_CAPS = 28,
    FEATURE_CLOCK_DATA,
    FEATURE_HYBRID_TOPOLOGY,
    FEATURE_PMU_CAPS,
    FEATURE_END,
};

struct features {
    uint64_t bits;
    struct blob sections[FEATURE_END];
};

/* Marks the feature as present, and returns its section. */
struct blob *features_begin(struct features *features, enum feature feature);

/* Adds the features that describe this machine, from /proc and /sys. */
void features_describe_machine(struct features *features);
