/* SPDX-License-Identifier: MIT */
/* Names a CPU model as perf does: "GenuineIntel-6-8F-8" on x86, or the MIDR register on Arm. */
#pragma once

#include <stdbool.h>

struct cpuid {
    char text[64]; /* "" if the model is unknown */
};

struct cpuid cpuid_read(const char *sysfs, int cpu);

static inline bool cpuid_is_arm(const char *cpuid)
{
    return cpuid[0] == '0';
}

/*
 * `pattern` is as in mapfile.csv. On x86 it is a regular expression, which may leave out the
 * stepping. On Arm it is a MIDR, which also matches later variants and revisions.
 */
bool cpuid_matches(const char *pattern, const char *cpuid);

/* Returns whether an extended regular expression matches all of `text`, in any letter case. */
bool regex_matches(const char *pattern, const char *text);
