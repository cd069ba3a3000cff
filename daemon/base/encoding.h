/* SPDX-License-Identifier: MIT */
/* An encoding says what to count. It is the only part of perf_event_attr that a name can set. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum exclusion {
    EXCLUDE_USER = 1 << 0,
    EXCLUDE_KERNEL = 1 << 1,
    EXCLUDE_HV = 1 << 2,
    EXCLUDE_IDLE = 1 << 3,
    EXCLUDE_HOST = 1 << 4,
    EXCLUDE_GUEST = 1 << 5,
    EXCLUDE_LEVELS = EXCLUDE_USER | EXCLUDE_KERNEL | EXCLUDE_HV,
};

enum encoding_role {
    ROLE_COUNTED,
    ROLE_SAMPLED,
    ROLE_SIDEBAND, /* a dummy event that reports tasks and their mappings for sampling */
    ROLE_SWITCHES, /* a dummy event that reports context switches */
    ROLE_MEMBER,   /* takes no samples, and is read in those of its group's leader */
};

/* This struct has no padding, so it can be compared and hashed as bytes. */
struct encoding {
    uint64_t config;
    uint64_t config1; /* a breakpoint's address */
    uint64_t config2; /* a breakpoint's length */
    uint64_t filter;  /* the key of a tracepoint's filter, or 0; see struct filters in backend.h */
    uint32_t type;
    uint16_t exclude; /* enum exclusion */
    uint8_t bp_type;  /* HW_BREAKPOINT_R, _W or _X */
    uint8_t precise;
    uint32_t role;     /* enum encoding_role; the lease sets this and `branches` */
    uint32_t branches; /* the branch filter, including its privilege levels */
};

/*
 * The dummy event takes no counter and needs the least privilege, but still reports time_enabled
 * and time_running.
 */
static const struct encoding encoding_dummy = {
    .type = PERF_TYPE_SOFTWARE,
    .config = PERF_COUNT_SW_DUMMY,
    .exclude = EXCLUDE_KERNEL | EXCLUDE_HV,
};

static inline bool encoding_equal(const struct encoding *a, const struct encoding *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Such an event has no timer or counter of its own. One hit goes to each listener in turn. */
static inline bool encoding_fires_in_software(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_TRACEPOINT ||
           (encoding->type == PERF_TYPE_SOFTWARE && encoding->config > PERF_COUNT_SW_TASK_CLOCK);
}
