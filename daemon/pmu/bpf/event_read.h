/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The perf events of counter.bpf.c, and a read of their times that needs no helper for it. */
#pragma once

#include "daemon/pmu/bpf/kernel_types.h"

enum {
    ERRNO_MAX = 4095,
};

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32)); /* cpu * BPF_COUNTER_SLOTS + slot */
    __uint(value_size, sizeof(int));
} counter_events SEC(".maps");

/* Replaces bpf_perf_event_read_value() where the kernel lacks it, as Debian's 6.12 does. An event's
 * times are current only while it is on the PMU. Otherwise this fails, and the interval is
 * missed. */
static __noinline long event_read_fallback(__u32 index, struct bpf_perf_event_value *value)
{
    const struct bpf_array *array = NULL;
    const struct bpf_event_entry *entry = NULL;
    const void *map = &counter_events;
    __u64 address = 0;

    bpf_probe_read_kernel(&address, sizeof address, &map); /* turns the pointer into a scalar */
    address += bpf_core_field_offset(array->ptrs) + index * sizeof(__u64);
    bpf_probe_read_kernel(&entry, sizeof(__u64), (const void *)address);

    const struct perf_event *event = BPF_CORE_READ(entry, event);

    value->counter = bpf_perf_event_read(&counter_events, index);
    value->enabled = bpf_ktime_get_ns();
    value->running = value->enabled - BPF_CORE_READ(event, total_time_enabled) +
                     BPF_CORE_READ(event, total_time_running);
    return value->counter >= (__u64)-ERRNO_MAX ||
           BPF_CORE_READ(event, state) != PERF_EVENT_STATE_ACTIVE;
}
