/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The fields of the kernel's types that the meter reads. libbpf finds their offsets at load. */
#pragma once

#include <linux/types.h>

#define KERNEL_TYPE __attribute__((preserve_access_index))

struct kernfs_node {
    __u64 id;
} KERNEL_TYPE;

struct cgroup_root {
    int hierarchy_id;
} KERNEL_TYPE;

struct cgroup {
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
    __u64 ancestor_ids[1];       /* before Linux 6.1 */
    struct cgroup *ancestors[1]; /* since */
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

/* Whether a task is dumpable has had three homes. */
struct mm_struct {
    unsigned long flags;
} KERNEL_TYPE;

struct mm_struct___bitmap {
    struct {
        unsigned long
            __mm_flags[1]; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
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
    int pid, tgid;
    struct sched_entity se;
    struct mm_struct *mm;
    struct task_exec_state *exec_state;
    const struct cred *real_cred;
    struct css_set *cgroups;
} KERNEL_TYPE;

struct perf_event {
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
