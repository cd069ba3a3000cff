/* SPDX-License-Identifier: MIT */
/* The limits of a request's fields, and the names that users see for their values. */
#pragma once

#include <string.h>

#include "pmuclient.h"

enum {
    REQUEST_EVENTS_TEXT_MAX = 32768, /* bytes */
    REQUEST_FILTERS_TEXT_MAX = 32768,
    REQUEST_FILTER_MAX = 4095, /* the kernel's limit, with pages of 4 KiB */
    REQUEST_WEIGHT_MAX = 10000,
    REQUEST_MIN_SHARE_MAX = 100, /* percent */
    REQUEST_BUFFER_MIN = 64 << 10,
    REQUEST_BUFFER_MAX = 1 << 30,
    REQUEST_RING_MIN = 16 << 10,
    REQUEST_RING_MAX = 1 << 30,
};

static const char *const mode_names[] = {
    [PMUC_FLEXIBLE] = "flexible", [PMUC_PINNED] = "pinned", [PMUC_HOLD] = "hold"};

static inline const char *mode_name(enum pmuc_mode mode)
{
    return (size_t)mode < sizeof mode_names / sizeof *mode_names ? mode_names[mode] : "unknown";
}

/* The names are those of `perf record -j`. Messages list them in this order. */
static const struct {
    uint16_t bit;
    const char *name;
} branch_filter_names[] = {
    {PMUC_BRANCH_ANY, "any"},
    {PMUC_BRANCH_ANY_CALL, "any_call"},
    {PMUC_BRANCH_ANY_RETURN, "any_ret"},
    {PMUC_BRANCH_INDIRECT_CALL, "ind_call"},
    {PMUC_BRANCH_CONDITIONAL, "cond"},
    {PMUC_BRANCH_CALL_STACK, "stack"},
    {PMUC_BRANCH_INDIRECT_JUMP, "ind_jmp"},
    {PMUC_BRANCH_CALL, "call"},
    {PMUC_BRANCH_USER, "u"},
    {PMUC_BRANCH_KERNEL, "k"},
};

static inline size_t filter_length(const char *line)
{
    return strcspn(line, "\n");
}

/* Skips `n` lines of a request's `filters`. Returns "" past the last. */
static inline const char *filters_skip(const char *filters, size_t n)
{
    for (; n > 0 && *filters; n--) {
        filters += filter_length(filters);
        filters += *filters != '\0';
    }
    return filters;
}
