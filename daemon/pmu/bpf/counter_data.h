/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps and global variables of counter.bpf.c. counter_maps.h has their layouts. */
#pragma once

#include "daemon/pmu/bpf/counter_maps.h"
#include "daemon/pmu/bpf/kernel_types.h"

/* The daemon sets the missing sizes of these maps before it loads them. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct counter_cpu));
} counter_cpus SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct bpf_counter_reading));
} counter_totals SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(key_size, sizeof(struct owner_key));
    __uint(value_size, sizeof(struct bpf_counter_reading));
} owner_totals SEC(".maps");

/* Carries the numbers of the CPUs that the daemon should flush. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} flush_requests SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} cgroup_notices SEC(".maps");

const volatile struct counter_constants constants;
volatile struct counter_control control;

static __always_inline struct counter_cpu *cpu_state(__u32 cpu)
{
    return bpf_map_lookup_elem(&counter_cpus, &cpu);
}
