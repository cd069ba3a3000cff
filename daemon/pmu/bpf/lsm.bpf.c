/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The LSM hooks that enforce ownership: they see each new perf event, and may refuse it.
 *
 * A process is identified by a tag in its task storage, which the daemon reaches through a pidfd.
 * So neither pid namespaces nor pid reuse matter.
 */
#include <linux/errno.h>
#include <linux/perf_event.h>
#include <linux/sched.h>

#include "daemon/pmu/bpf/kernel_types.h"
#include "daemon/pmu/bpf/lsm_maps.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum {
    PF_KTHREAD = 0x00200000,
    MAX_ANCESTORS = 256,
    LOOP_CONTINUE = 0,
    LOOP_BREAK = 1,
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, LSM_MAX_ENTRIES);
    __type(key, struct entry);
    __type(value, __u64);
} entries SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct process_tag);
} process_tags SEC(".maps");

/* perf_event_open() gives an event one of two overflow handlers, for a forward or a backward ring,
 * while in-kernel users bring their own. The broker's self-test reveals the two addresses, which
 * the kernel may hide even from root. */
__u64 syscall_handlers[2];

/* This is not static, so that the verifier checks it once and not at every call. */
__noinline int entry_exists(__u64 kind, __u64 id)
{
    const struct entry entry = {kind, id};

    return bpf_map_lookup_elem(&entries, &entry) != NULL;
}

__noinline int token_is_exempt(__u64 token, int owners_too)
{
    return token &&
           (entry_exists(ENTRY_TARGET, token) || (owners_too && entry_exists(ENTRY_OWNER, token)));
}

static __always_inline struct process_tag *task_tag(struct task_struct *task)
{
    struct task_struct *leader = task->group_leader;

    return leader ? bpf_task_storage_get(&process_tags, leader, NULL, 0) : NULL;
}

static __always_inline bool tag_is_exempt(const struct process_tag *tag, bool owners_too)
{
    if (token_is_exempt(tag->token, owners_too))
        return true;
    for (int i = 0; i < LSM_MAX_INHERITED; i++)
        if (token_is_exempt(tag->inherited[i], owners_too))
            return true;
    return false;
}

/* The state of a bpf_loop() over ancestors. A plain loop would take the verifier much longer. */
struct walk {
    struct cgroup *cgroup;
    struct task_struct *task;
    bool owners_too;
    bool is_held;
};

static long walk_cgroups(__u32 depth, struct walk *walk)
{
    const struct cgroup_subsys_state *parent = walk->cgroup->self.parent;

    (void)depth;
    walk->is_held = entry_exists(ENTRY_CGROUP, walk->cgroup->kn->id);
    if (walk->is_held || !parent)
        return LOOP_BREAK;
    walk->cgroup = parent->cgroup;
    return LOOP_CONTINUE;
}

/*
 * Walks up a task's ancestors. This exempts a descendant that was forked before the hold began, and
 * so inherited no token.
 */
static long walk_tasks(__u32 depth, struct walk *walk)
{
    const struct process_tag *tag = task_tag(walk->task);
    struct task_struct *parent = walk->task->real_parent;

    (void)depth;
    walk->is_held = tag && tag_is_exempt(tag, walk->owners_too);
    if (walk->is_held || !parent || parent->pid == 0)
        return LOOP_BREAK;
    walk->task = parent;
    return LOOP_CONTINUE;
}

static __always_inline bool cgroup_is_held(struct cgroup *cgroup)
{
    struct walk walk = {.cgroup = cgroup};

    /* Only cgroup v2 is checked: a v1 hierarchy has its own ids, which could equal a held one. */
    if (cgroup && cgroup->root->hierarchy_id == 0)
        bpf_loop(MAX_ANCESTORS, walk_cgroups, &walk, 0);
    return walk.is_held;
}

static __always_inline bool task_is_held(struct task_struct *task, bool owners_too)
{
    const struct css_set *cgroups = task->cgroups;
    struct walk walk = {.task = task, .owners_too = owners_too};

    bpf_loop(MAX_ANCESTORS, walk_tasks, &walk, 0);
    return walk.is_held || (cgroups && cgroup_is_held(cgroups->dfl_cgrp));
}

static __always_inline bool event_target_is_held(const struct perf_event *event)
{
    struct task_struct *task = event->hw.target;

    if (task)
        return task_is_held(task, false);
    if (bpf_core_field_exists(event->cgrp) && event->cgrp &&
        cgroup_is_held(event->cgrp->css.cgroup))
        return true;
    return entry_exists(ENTRY_CPU, (__u64)event->cpu);
}

/* Trace PMUs are protected too. They are the only PMUs with setup_aux. */
static __always_inline bool event_is_protected(const struct perf_event *event)
{
    const __u32 type = event->attr.type;

    return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW ||
           event->pmu->setup_aux || entry_exists(ENTRY_PMU, (__u64)event->pmu->type);
}

/* An LSM hook's arguments arrive as an array of 64-bit words. */
struct event_arguments {
    const struct perf_event *event;
};

SEC("lsm/perf_event_alloc")
int lsm_event_alloc(const struct event_arguments *arguments)
{
    const struct perf_event *event = arguments->event;
    struct task_struct *opener = bpf_get_current_task_btf();
    const __u64 handler = (__u64)event->overflow_handler;

    if (event->parent || (opener->flags & PF_KTHREAD))
        return 0;

    const struct process_tag *tag = task_tag(opener);
    if (tag && tag->role == ROLE_SELF_TEST && opener->pid == opener->tgid) {
        syscall_handlers[1] = syscall_handlers[0];
        syscall_handlers[0] = handler;
    } else if ((tag && tag->role != ROLE_NONE) || !event_is_protected(event)) {
        return 0;
    }
    if (handler != syscall_handlers[0] && handler != syscall_handlers[1])
        return 0;
    return task_is_held(opener, true) || event_target_is_held(event) ? 0 : -EPERM;
}

struct fork_arguments {
    struct task_struct *child;
    __u64 flags;
};

/* Copies tokens to a new process, so that it stays exempt even after it is orphaned. */
SEC("lsm/task_alloc")
int lsm_task_alloc(const struct fork_arguments *arguments)
{
    if (arguments->flags & CLONE_THREAD)
        return 0;
    const struct process_tag *parent = task_tag(bpf_get_current_task_btf());
    if (!parent || !tag_is_exempt(parent, true))
        return 0;
    struct process_tag *child =
        bpf_task_storage_get(&process_tags, arguments->child, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!child)
        return 0;

    unsigned n = 0;
    if (token_is_exempt(parent->token, true))
        child->inherited[n++] = parent->token;
    for (int i = 0; i < LSM_MAX_INHERITED && n < LSM_MAX_INHERITED; i++)
        if (token_is_exempt(parent->inherited[i], true))
            child->inherited[n++] = parent->inherited[i];
    return 0;
}
