/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's fields that the BPF programs read. libbpf finds their offsets at load (CO-RE). */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define KERNEL_TYPE __attribute__((preserve_access_index))

struct kernfs_node {
    __u64 id;
} KERNEL_TYPE;

struct cgroup_root {
    int hierarchy_id;
} KERNEL_TYPE;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
} KERNEL_TYPE;

struct cgroup {
    struct cgroup_subsys_state self;
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
    __u64 ancestor_ids[1];       /* before Linux 6.1 */
    struct cgroup *ancestors[1]; /* since Linux 6.1 */
} KERNEL_TYPE;

struct css_set {
    struct cgroup *dfl_cgrp;
} KERNEL_TYPE;

typedef struct {
    __u32 val;
} kuid_t;

struct user_namespace {
    struct user_namespace *parent;
    int level;
    kuid_t owner;
} KERNEL_TYPE;

struct cred {
    kuid_t uid, suid, euid;
    struct user_namespace *user_ns;
} KERNEL_TYPE;

/* Kernels keep the dumpable flag in one of these three places. */
struct mm_struct {
    unsigned long flags;
} KERNEL_TYPE;

struct mm_struct___bitmap {
    struct {
        unsigned long __mm_flags[1];
    } KERNEL_TYPE flags;
} KERNEL_TYPE;

struct task_exec_state {
    enum task_dumpable {
        TASK_DUMPABLE_OWNER = 1
    } dumpable;
} KERNEL_TYPE;

struct rq {
    struct task_struct *curr;
    __u64 nr_switches;
} KERNEL_TYPE;

struct cfs_rq {
    struct rq *rq;
} KERNEL_TYPE;

struct sched_entity {
    struct cfs_rq *cfs_rq; /* with CONFIG_FAIR_GROUP_SCHED */
} KERNEL_TYPE;

struct task_struct {
    unsigned flags;
    unsigned in_execve : 1;
    int pid, tgid;
    struct task_struct *real_parent, *group_leader;
    struct sched_entity se;
    struct mm_struct *mm, *active_mm;
    struct task_exec_state *exec_state;
    const struct cred *real_cred;
    struct css_set *cgroups;
} KERNEL_TYPE;

struct pmu {
    int type;
    void (*setup_aux)(void);
} KERNEL_TYPE;

struct hw_perf_event {
    struct task_struct *target;
} KERNEL_TYPE;

struct perf_cgroup {
    struct cgroup_subsys_state css;
} KERNEL_TYPE;

/* libbpf ignores a suffix that starts with three underscores. */
struct perf_event_attr___head {
    __u32 type;
} KERNEL_TYPE;

struct perf_event {
    struct pmu *pmu;
    struct perf_event_attr___head attr;
    struct hw_perf_event hw;
    struct perf_event *parent;
    int cpu;
    void (*overflow_handler)(void);
    struct perf_cgroup *cgrp;
    enum perf_event_state {
        PERF_EVENT_STATE_ACTIVE = 1
    } state;
    __u64 total_time_enabled, total_time_running;
} KERNEL_TYPE;

struct bpf_event_entry {
    struct perf_event *event;
} KERNEL_TYPE;

struct bpf_array {
    void *ptrs[1];
} KERNEL_TYPE;

static __always_inline __u64 ancestor_id(__u64 address, __u64 level)
{
    const struct cgroup *ancestor = NULL;
    __u64 id = 0;

    address += level * sizeof(__u64);
    if (bpf_core_field_exists(ancestor->ancestor_ids)) {
        address += bpf_core_field_offset(ancestor->ancestor_ids);
        bpf_probe_read_kernel(&id, sizeof id, (const void *)address);
        return id;
    }
    address += bpf_core_field_offset(ancestor->ancestors);
    bpf_probe_read_kernel(&ancestor, sizeof(__u64), (const void *)address);
    return BPF_CORE_READ(ancestor, kn, id);
}

static __always_inline __u64 task_ids(const struct task_struct *task)
{
    return (__u64)task->tgid << 32 | (__u32)task->pid;
}
