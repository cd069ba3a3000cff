/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The fence's half in the kernel: an LSM hook that sees each new event, and may refuse it.
 *
 * No pid appears here. A process is known by a badge in its task storage, which the broker reaches
 * through a pidfd, so neither pid namespaces nor the reuse of pids matter.
 */
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/perf_event.h>
#include <linux/sched.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "daemon/pmu/bpf/fence_maps.h"

char fence_license[] SEC("license") = "Dual MIT/GPL";

enum {
    PF_KTHREAD = 0x00200000,
    MAX_ANCESTORS = 256,
    CLIMB_ON = 0,
    CLIMB_STOP = 1,
};

/* libbpf finds each of these fields, by name, in the kernel that is running. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node {
    __u64 id;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct task_struct {
    unsigned flags;
    int pid, tgid;
    struct task_struct *real_parent, *group_leader;
    struct css_set *cgroups;
};

struct pmu {
    int type;
    void (*setup_aux)(void);
};

struct hw_perf_event {
    struct task_struct *target;
};

struct perf_cgroup {
    struct cgroup_subsys_state css;
};

/* libbpf ignores a suffix that starts with three underscores. */
struct perf_event_attr___head {
    __u32 type;
};

struct perf_event {
    struct pmu *pmu;
    struct perf_event_attr___head attr;
    struct hw_perf_event hw;
    struct perf_event *parent;
    int cpu;
    void (*overflow_handler)(void);
    struct perf_cgroup *cgrp;
};

#pragma clang attribute pop

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, FENCE_MAX_ENTRIES);
    __type(key, struct entry);
    __type(value, __u64);
} entries SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct badge);
} badges SEC(".maps");

/*
 * perf_event_open() gives an event one of two overflow handlers, for a ring that is written
 * forwards or backwards, and the kernel's users of counters bring their own. The two are learnt
 * from the broker's trial, as their addresses may be hidden even from root.
 */
__u64 syscall_handlers[2];

/* Not static, so that the verifier goes through it once, and not at every call. */
__noinline int entry_exists(__u64 kind, __u64 id)
{
    const struct entry entry = {kind, id};

    return bpf_map_lookup_elem(&entries, &entry) != NULL;
}

__noinline int token_passes(__u64 token, int owners_too)
{
    return token &&
           (entry_exists(ENTRY_TARGET, token) || (owners_too && entry_exists(ENTRY_OWNER, token)));
}

static __always_inline struct badge *task_badge(struct task_struct *task)
{
    struct task_struct *leader = task->group_leader;

    return leader ? bpf_task_storage_get(&badges, leader, NULL, 0) : NULL;
}

static __always_inline bool badge_passes(const struct badge *badge, bool owners_too)
{
    if (token_passes(badge->token, owners_too))
        return true;
    for (int i = 0; i < FENCE_MAX_INHERITED; i++)
        if (token_passes(badge->inherited[i], owners_too))
            return true;
    return false;
}

/* A climb through ancestors. The verifier would unroll a plain loop, which slows the start. */
struct climb {
    struct cgroup *cgroup;
    struct task_struct *task;
    bool owners_too;
    bool is_held;
};

static long climb_cgroups(__u32 depth, struct climb *climb)
{
    const struct cgroup_subsys_state *parent = climb->cgroup->self.parent;

    (void)depth;
    climb->is_held = entry_exists(ENTRY_CGROUP, climb->cgroup->kn->id);
    if (climb->is_held || !parent)
        return CLIMB_STOP;
    climb->cgroup = parent->cgroup;
    return CLIMB_ON;
}

/* Finds those that were forked before the hold began, and so inherited nothing. */
static long climb_tasks(__u32 depth, struct climb *climb)
{
    const struct badge *badge = task_badge(climb->task);
    struct task_struct *parent = climb->task->real_parent;

    (void)depth;
    climb->is_held = badge && badge_passes(badge, climb->owners_too);
    if (climb->is_held || !parent || parent->pid == 0)
        return CLIMB_STOP;
    climb->task = parent;
    return CLIMB_ON;
}

static __always_inline bool cgroup_is_held(struct cgroup *cgroup)
{
    struct climb climb = {.cgroup = cgroup};

    /* A version 1 hierarchy numbers its cgroups by itself. */
    if (cgroup && cgroup->root->hierarchy_id == 0)
        bpf_loop(MAX_ANCESTORS, climb_cgroups, &climb, 0);
    return climb.is_held;
}

static __always_inline bool task_is_held(struct task_struct *task, bool owners_too)
{
    const struct css_set *cgroups = task->cgroups;
    struct climb climb = {.task = task, .owners_too = owners_too};

    bpf_loop(MAX_ANCESTORS, climb_tasks, &climb, 0);
    return climb.is_held || (cgroups && cgroup_is_held(cgroups->dfl_cgrp));
}

static __always_inline bool event_is_on_held(const struct perf_event *event)
{
    struct task_struct *task = event->hw.target;

    if (task)
        return task_is_held(task, false);
    if (bpf_core_field_exists(event->cgrp) && event->cgrp &&
        cgroup_is_held(event->cgrp->css.cgroup))
        return true;
    return entry_exists(ENTRY_CPU, (__u64)event->cpu);
}

/* Only a trace PMU has an AUX buffer. */
static __always_inline bool event_is_scarce(const struct perf_event *event)
{
    const __u32 type = event->attr.type;

    return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW ||
           event->pmu->setup_aux || entry_exists(ENTRY_SCARCE, (__u64)event->pmu->type);
}

/* A hook's arguments come as an array of words. */
struct event_arguments {
    const struct perf_event *event;
};

SEC("lsm/perf_event_alloc")
int fence_check(const struct event_arguments *arguments)
{
    const struct perf_event *event = arguments->event;
    struct task_struct *opener = bpf_get_current_task_btf();
    const __u64 handler = (__u64)event->overflow_handler;

    if (event->parent || (opener->flags & PF_KTHREAD))
        return 0;

    const struct badge *badge = task_badge(opener);
    if (badge && badge->role == ROLE_ON_TRIAL && opener->pid == opener->tgid) {
        syscall_handlers[1] = syscall_handlers[0];
        syscall_handlers[0] = handler;
    } else if ((badge && badge->role != ROLE_NONE) || !event_is_scarce(event)) {
        return 0;
    }
    if (handler != syscall_handlers[0] && handler != syscall_handlers[1])
        return 0;
    return task_is_held(opener, true) || event_is_on_held(event) ? 0 : -EPERM;
}

struct fork_arguments {
    struct task_struct *child;
    __u64 flags;
};

/* Hands tokens down, so that a descendant still passes once it has been orphaned. */
SEC("lsm/task_alloc")
int fence_bequeath(const struct fork_arguments *arguments)
{
    if (arguments->flags & CLONE_THREAD)
        return 0;
    const struct badge *parent = task_badge(bpf_get_current_task_btf());
    if (!parent || !badge_passes(parent, true))
        return 0;
    struct badge *child =
        bpf_task_storage_get(&badges, arguments->child, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!child)
        return 0;

    unsigned n = 0;
    if (token_passes(parent->token, true))
        child->inherited[n++] = parent->token;
    for (int i = 0; i < FENCE_MAX_INHERITED && n < FENCE_MAX_INHERITED; i++)
        if (token_passes(parent->inherited[i], true))
            child->inherited[n++] = parent->inherited[i];
    return 0;
}
