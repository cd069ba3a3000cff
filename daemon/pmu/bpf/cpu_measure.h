/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The part of counter.bpf.c that reads a CPU's slots. */
#pragma once

#include "daemon/pmu/bpf/counter_data.h"
#include "daemon/pmu/bpf/event_read.h"
#include "daemon/pmu/bpf/unroll.h"

static __always_inline __u64 smaller(__u64 a, __u64 b)
{
    return a < b ? a : b;
}

/* Returns whether the slot could be read. Sets its delta only if the delta is known. */
static __always_inline bool slot_read(struct counter_cpu_slot *slot, __u32 index, bool timed,
                                      bool has_baseline, __u64 interval)
{
    struct bpf_perf_event_value value;

    if (!timed) {
        const __u64 count = bpf_perf_event_read(&counter_events, index);

        if (count >= (__u64)-ERRNO_MAX)
            return false;
        if (has_baseline)
            slot->delta = (struct bpf_slot_reading){.count = count - slot->count};
        slot->count = count;
        return true;
    }
    if (constants.has_timed_read
            ? bpf_perf_event_read_value(&counter_events, index, &value, sizeof value)
            : event_read_fallback(index, &value))
        return false;

    const __s64 enabled = (__s64)(value.enabled - slot->enabled);
    const __s64 absent = enabled - (__s64)(value.running - slot->running);

    if (has_baseline && enabled > 0) {
        slot->delta.count = value.counter - slot->count;
        slot->delta.missed = absent > 0 ? smaller(interval, (__u64)absent) : 0;
    }
    slot->count = value.counter;
    slot->enabled = value.enabled;
    slot->running = value.running;
    return true;
}

/* Returns false past the last slot in use, which ends the caller's loop. */
static __always_inline bool slot_measure(__u64 number, struct counter_cpu *state, __u32 cpu,
                                         __u32 used)
{
    if (!(used >> number))
        return false;

    struct counter_cpu_slot *slot = &state->slots[number];
    const __u32 bit = 1U << number;
    const bool has_baseline = state->on & state->has_baseline & bit;

    slot->delta = (struct bpf_slot_reading){.missed = state->switching.interval};
    state->has_baseline &= ~bit;
    if (((state->on | state->switching.on) & bit) &&
        slot_read(slot, cpu * BPF_COUNTER_SLOTS + (__u32)number, control.timed & bit, has_baseline,
                  state->switching.interval))
        state->has_baseline |= bit;
    return true;
}

/* Measures a batch of four slots: enough to save calls, and few enough to be verified quickly. */
__noinline int batch_measure(__u64 batch, __u32 cpu, __u32 used)
{
    struct counter_cpu *state = cpu_state(cpu);

    return state && batch < BPF_COUNTER_SLOTS / 4 &&
           EACH_OF_4(slot_measure, batch * 4, state, cpu, used) && used >> batch * 4 >> 4;
}

/* Ends the CPU's current interval, and computes each slot's delta over it. */
__noinline int cpu_measure(__u32 cpu)
{
    struct counter_cpu *state = cpu_state(cpu);
    const __u64 now = bpf_ktime_get_ns();
    const __u32 used = control.used;

    if (!state)
        return 0;
    state->switching.measured = true;
    state->switching.used = used;
    state->switching.interval = now > state->since ? now - state->since : 0;
    state->since += state->switching.interval;
    /* Most leases use only the first batch, which is inlined to save a call. */
    if (EACH_OF_4(slot_measure, 0, state, cpu, used) && used >> 4)
        (void)EACH_OF_8(batch_measure, 1, cpu, used);
    return 0;
}
