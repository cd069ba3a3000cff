/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The ptrace rule, for counter.bpf.c. */
#pragma once

#include "daemon/pmu/bpf/kernel_types.h"
#include "daemon/pmu/bpf_counter_reading.h"

/*
 * A task without an mm is exiting or is a kernel thread, and has no memory to protect. If the task
 * `had_mm` earlier in this time slice, that mm is still its active_mm.
 */
static __always_inline bool task_is_dumpable(const struct task_struct *task, bool had_mm)
{
    const struct mm_struct *mm = had_mm ? BPF_CORE_READ(task, active_mm) : BPF_CORE_READ(task, mm);
    const struct mm_struct___bitmap *newer = (const struct mm_struct___bitmap *)mm;

    if (!mm)
        return true;
    if (bpf_core_field_exists(task->exec_state))
        return BPF_CORE_READ(task, exec_state, dumpable) == TASK_DUMPABLE_OWNER;
    if (bpf_core_field_exists(mm->flags))
        return (BPF_CORE_READ(mm, flags) & 3) == 1;
    return bpf_core_field_exists(newer->flags.__mm_flags) &&
           (BPF_CORE_READ(newer, flags.__mm_flags[0]) & 3) == 1;
}

/* Finds who may trace a task, as the kernel does. A user namespace's owner may trace its tasks. */
__noinline int task_find_owner(__u64 address, __u32 had_mm)
{
    const struct task_struct *task = (const struct task_struct *)address;
    const struct cred *cred = BPF_CORE_READ(task, real_cred);
    const struct user_namespace *user_ns = BPF_CORE_READ(cred, user_ns);
    const __u32 uid = BPF_CORE_READ(cred, uid.val);

    if (!task_is_dumpable(task, had_mm))
        return BPF_TASK_OWNER(0);
    if (BPF_CORE_READ(user_ns, level) == 2)
        user_ns = BPF_CORE_READ(user_ns, parent);
    if (BPF_CORE_READ(user_ns, level) == 1 && BPF_CORE_READ(user_ns, owner.val))
        return (int)BPF_TASK_OWNER(BPF_CORE_READ(user_ns, owner.val));
    return (int)BPF_TASK_OWNER(
        uid == BPF_CORE_READ(cred, euid.val) && uid == BPF_CORE_READ(cred, suid.val) ? uid : 0);
}
