/* SPDX-License-Identifier: MIT */
/* Screens a tool's perf_event_attr, and puts the event into the words of an event list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The layout of Linux 6.3 and later. The system's header may be older, and has only bit fields. */
struct attr {
    uint32_t type, size;
    uint64_t config, sample_period, sample_type, read_format;
    uint64_t flags; /* ATTR_* */
    uint32_t wakeup_events, bp_type;
    uint64_t config1, config2, branch_sample_type, sample_regs_user;
    uint32_t sample_stack_user;
    int32_t clockid;
    uint64_t sample_regs_intr;
    uint32_t aux_watermark;
    uint16_t sample_max_stack, reserved;
    uint32_t aux_sample_size, aux_action;
    uint64_t sig_data, config3;
};

enum {
    ATTR_DISABLED = 1 << 0,
    ATTR_INHERIT = 1 << 1,
    ATTR_PINNED = 1 << 2,
    ATTR_EXCLUSIVE = 1 << 3,
    ATTR_EXCLUDE_USER = 1 << 4,
    ATTR_EXCLUDE_KERNEL = 1 << 5,
    ATTR_EXCLUDE_HV = 1 << 6,
    ATTR_EXCLUDE_IDLE = 1 << 7,
    ATTR_ENABLE_ON_EXEC = 1 << 12,
    ATTR_PRECISE_SHIFT = 15,
    ATTR_EXCLUDE_HOST = 1 << 19,
    ATTR_EXCLUDE_GUEST = 1 << 20,

    ATTR_SIZE_MIN = 64,
    ATTR_SIZE_MAX = 4096,
    READ_FORMAT_LOST = 1 << 4,
    PMU_NAME_MAX = 64,
    EVENT_TEXT_MAX = 192,
};

/* A directory of /sys/bus/event_source/devices. */
struct pmu_name {
    char name[PMU_NAME_MAX];
    uint32_t type;
    bool is_core;
};

struct pmu_names {
    struct pmu_name *list;
    size_t n;
};

/* Copies `size` bytes of a tool's attr. Returns -E2BIG or -EINVAL, with `*why`, if any is unknown.
 */
int attr_import(struct attr *attr, const uint8_t *bytes, size_t size, const char **why);

/* Returns whether only the kernel's own descriptor can serve the event, as when it samples. */
bool attr_is_native(const struct attr *attr, const struct pmu_names *pmus);

/* Returns the name of the event's PMU if that writes trace, or NULL. */
const char *attr_find_trace_pmu(const struct attr *attr, const struct pmu_names *pmus);

bool attr_needs_counter(const struct attr *attr, const struct pmu_names *pmus);

/* Returns whether the event's reads hold both times, so that its reader can tell an estimate. */
bool attr_shows_scaling(const struct attr *attr);

/*
 * Writes the event as one item of an event list, or returns the errno that the kernel has for it.
 * The modifiers are all spelled out, so that the broker refuses the event and never narrows it.
 */
int attr_describe(const struct attr *attr, const struct pmu_names *pmus, char text[EVENT_TEXT_MAX]);

/* Like attr_describe(), for a hold. The modes that a core event counts do not affect its counter.
 */
int attr_describe_counter(const struct attr *attr, const struct pmu_names *pmus,
                          char text[EVENT_TEXT_MAX]);
