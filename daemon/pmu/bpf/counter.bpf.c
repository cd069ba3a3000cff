/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The BPF programs that count by cgroup.
 *
 * Each CPU remembers its current cgroup. A switch to another cgroup reads the slots (one perf event
 * each), and credits their deltas to the watched cgroups that were running. A switch reads nothing
 * unless the old or the new cgroup is watched, and visits only the depths of the hierarchy that
 * have a watched cgroup.
 *
 * A task's move between cgroups takes effect at some instant of the write that asks for it. The
 * task may be running on another CPU that has not noticed the move by the end of that write. The
 * writer then stores the time for that CPU, and wakes the broker. No counter was read at that time,
 * so the counts before and after it are estimates, and are marked with missed time.
 *
 * Some kernels skip the sched_switch tracepoint. The sched_exit_tp tracepoint, or else the
 * context-switches event, comes just after it and makes up for that. If the task that leaves a CPU
 * is not the last one seen to arrive, no cgroup gets the counts, and `unseen_switches` grows.
 *
 * A user's own totals get an interval only if that user may trace the task at both of its ends.
 * If that holds at one end, they get only its length, as `mixed`.
 *
 * Functions that are not static are verified once, rather than at each call.
 */
#include "daemon/pmu/bpf/counter_data.h"
#include "daemon/pmu/bpf/cpu_measure.h"
#include "daemon/pmu/bpf/kernel_types.h"
#include "daemon/pmu/bpf/task_owner.h"
#include "daemon/pmu/bpf/unroll.h"

#define barrier_compiler() __asm__ volatile("" ::: "memory")

_Static_assert(BPF_COUNTER_SLOTS == 32 && COUNTER_LEVELS == 1 + 32, "the loops are written out");

enum {
    SHARE_BITS = 16,
    SHARE_WHOLE = 1 << SHARE_BITS,
};

/* Scales by share / SHARE_WHOLE, without overflow and without a branch for the verifier. */
static __always_inline __u64 part_of(__u64 whole, __u64 share)
{
    return (whole >> SHARE_BITS) * share + ((whole & (SHARE_WHOLE - 1)) * share >> SHARE_BITS);
}

static __always_inline bool slot_credit(__u32 slot, struct bpf_counter_reading *total,
                                        const struct counter_cpu *state, __u32 used, __u64 time,
                                        __u64 share)
{
    if (!(used >> slot))
        return false;

    const struct bpf_slot_reading delta = state->slots[slot].delta;

    total->slots[slot].count += part_of(delta.count, share);
    total->slots[slot].missed += time - part_of(state->switching.interval - delta.missed, share);
    return true;
}

static __always_inline void totals_add(struct bpf_counter_reading *total,
                                       const struct counter_cpu *state, __u64 time, __u64 share)
{
    const __u32 used = state->switching.used;

    (void)EACH_OF_32(slot_credit, 0, total, state, used, time, share);
    barrier_compiler();
    total->time += time;
}

/* A task can run in a new cgroup before the daemon has added its owner's totals. */
static __always_inline struct bpf_counter_reading *owner_totals_find(__u64 id, __u32 owner)
{
    const struct owner_key key = {id, owner}, wanted = {0, owner};
    struct bpf_counter_reading *own = bpf_map_lookup_elem(&owner_totals, &key);

    if (own || !control.subscribers[BPF_FEATURE_NEW_CGROUPS] ||
        !bpf_map_lookup_elem(&owner_totals, &wanted))
        return own;
    bpf_map_update_elem(&owner_totals, &key, (const void *)&constants.zero, BPF_NOEXIST);
    return bpf_map_lookup_elem(&owner_totals, &key);
}

/* Credits one owner's totals of a cgroup, or with an `owner` of 0 the totals of all its tasks. */
__noinline int totals_credit(__u32 cpu, __u64 id, __u64 time, __u64 share, __u32 owner)
{
    const struct counter_cpu *state = cpu_state(cpu);
    struct bpf_counter_reading *total = bpf_map_lookup_elem(&counter_totals, &id);

    if (!state || !total)
        return 0;
    if (owner) {
        const __u64 time_of_all = total->time;

        total = owner_totals_find(id, owner);
        if (!total)
            return 0;
        total->withheld = time_of_all - smaller(time_of_all, total->time);
    }
    totals_add(total, state, time, share);
    return 0;
}

__noinline int totals_add_mixed(__u64 id, __u64 time, __u32 owner)
{
    struct bpf_counter_reading *own =
        owner > BPF_TASK_OWNER(0) && bpf_map_lookup_elem(&counter_totals, &id)
            ? owner_totals_find(id, owner)
            : NULL;

    if (own)
        own->mixed += time;
    return 0;
}

/* Call this first, so that a reader never takes the owner's time for another task's. */
static __always_inline void owners_credit(const struct counter_cpu *state, __u32 cpu, __u64 id,
                                          __u64 time, __u64 share)
{
    if (state->switching.owner)
        totals_credit(cpu, id, time, share, state->switching.owner);
    if (state->switching.changed_from) {
        totals_add_mixed(id, time, state->switching.changed_from);
        totals_add_mixed(id, time, state->switching.changed_to);
    }
}

/* Credits a cgroup with `time`, and with the fraction `share` of the interval's deltas. */
static __always_inline void cgroup_credit(const struct counter_cpu *state, __u32 cpu, __u64 id,
                                          __u64 time, __u64 share)
{
    owners_credit(state, cpu, id, time, share);
    totals_credit(cpu, id, time, share, 0);
}

/*
 * Divides an interval in which a task moved between cgroups. For the cgroup that the task entered,
 * all the time since the move is missed time. The cgroup that it left gets counts in proportion to
 * time, except that a span as long as the time since the move is marked as missed there too.
 */
__noinline int cgroups_split(__u32 cpu, __u64 left, __u64 entered)
{
    const struct counter_cpu *state = cpu_state(cpu);

    if (!state || !state->switching.interval || state->since < state->switching.moved_at)
        return 0;

    const __u64 interval = state->switching.interval;
    const __u64 after = smaller(state->since - state->switching.moved_at, interval);
    const __u64 before = interval - after;
    const __u64 trusted = before - smaller(before, after);

    cgroup_credit(state, cpu, left, before, (trusted << SHARE_BITS) / interval);
    cgroup_credit(state, cpu, entered, after, 0);
    return 0;
}

__noinline int level_switch(__u32 cpu, __u64 level)
{
    struct counter_cpu *state = cpu_state(cpu);

    if (!state || level >= COUNTER_LEVELS)
        return 0;

    const struct cgroup_switch *switching = &state->switching;
    const __u64 old = state->watched[level];
    struct bpf_counter_reading *total = old ? bpf_map_lookup_elem(&counter_totals, &old) : NULL;
    __u64 new = 0;

    if (level <= switching->depth) {
        new = level == switching->depth ? state->cgroup : ancestor_id(switching->address, level);
        /* If the slots are read for the old cgroup anyway, the lookup waits for the next switch. */
        if (!total && !bpf_map_lookup_elem(&counter_totals, &new))
            new = 0;
    }
    state->watched[level] = new;
    state->levels = (state->levels & ~(1ULL << level)) | (new ? 1ULL << level : 0);
    if (!total && !new)
        return 0;
    if (!switching->measured)
        cpu_measure(cpu);
    if (switching->moved_at && (old != new || switching->split_all))
        return cgroups_split(cpu, old, new);
    if (!total)
        return 0;
    owners_credit(state, cpu, old, switching->interval, SHARE_WHOLE);
    totals_add(total, state, switching->interval, SHARE_WHOLE);
    return 0;
}

/*
 * Switches cgroups at depth `n` + 1 of the hierarchy if bit `n` of `levels` is set, so bit 0 stands
 * for the root's children. Returns true if `levels` has a bit set for a greater depth.
 */
static __always_inline bool level_visit(__u64 n, __u32 cpu, __u64 levels)
{
    if (levels >> n & 1)
        level_switch(cpu, n + 1);
    return levels >> n > 1;
}

/* Switches to the cgroup that the caller stored in the CPU's state, at each watched depth of the
 * cgroup hierarchy. */
static __always_inline void levels_switch(const struct counter_cpu *state, __u32 cpu)
{
    const __u64 levels = control.levels | control.new_levels | state->levels;

    if (levels & 1)
        level_switch(cpu, 0);
    (void)EACH_OF_32(level_visit, 0, cpu, levels >> 1);
}

/* cpu_update() has many paths, and the verifier would follow each into an inlined copy. */
__noinline int cpu_switch_cgroup(__u32 cpu)
{
    const struct counter_cpu *state = cpu_state(cpu);

    if (state)
        levels_switch(state, cpu);
    return 0;
}

/*
 * Finds the owner of the interval that the running task ends, and of the one that `next` begins.
 * No tracepoint reports a setuid() or a PR_SET_DUMPABLE, so the running task is checked again.
 * Returns whether either task is a user's, whose interval must then be its own.
 */
__noinline int cpu_switch_owner(__u64 next)
{
    struct counter_cpu *state = cpu_state(bpf_get_smp_processor_id());

    if (!state)
        return 0;

    const __u32 old = state->owner;

    state->owner = state->switching.owner = state->switching.changed_from = 0;
    if (!control.subscribers[BPF_FEATURE_OWNERS])
        return 0;
    if (old && state->levels) {
        const struct task_struct *task = (const struct task_struct *)bpf_get_current_task();
        const __u32 now = (__u32)task_find_owner((__u64)task, state->had_mm);

        if (now != old) {
            state->switching.changed_from = old;
            /* A task that an exec gives to a user is theirs from then on, and loses nothing. */
            state->switching.changed_to = BPF_CORE_READ_BITFIELD_PROBED(task, in_execve) ? 0 : now;
        } else if (old > BPF_TASK_OWNER(0)) {
            state->switching.owner = old;
        }
    }
    state->owner = (__u32)task_find_owner(next, false);
    state->had_mm = BPF_CORE_READ((const struct task_struct *)next, mm) != NULL;
    return old > BPF_TASK_OWNER(0) || state->owner > BPF_TASK_OWNER(0) ||
           state->switching.changed_from;
}

/* Switches this CPU to its running task's cgroup, starts the slots `on`, and stops those `off`. */
__noinline int cpu_update(__u32 on, __u32 off)
{
    const __u32 cpu = bpf_get_smp_processor_id();
    struct counter_cpu *state = cpu_state(cpu);

    /* A move can interrupt a flush on the broker's own CPU. It is then left to cpu_note_move(). */
    if (!state || state->switching.busy)
        return 0;
    state->switching.busy = true;
    barrier_compiler();

    const struct task_struct *task = (const struct task_struct *)bpf_get_current_task();
    const struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    const __u64 moved_at = state->move.at;

    /*
     * The move that another CPU noted is ignored if the task has left, or was already seen to move.
     */
    if (moved_at) {
        if (state->move.task == state->task && state->move.from == state->cgroup)
            state->switching.moved_at = moved_at;
        state->switching.split_all = state->move.repeated;
        state->move.at = 0;
    }
    if (state->address != (__u64)task) {
        state->unseen_switches++;
        state->has_baseline = 0;
    }
    state->address = (__u64)task;
    cpu_switch_owner((__u64)task);
    state->task = bpf_get_current_pid_tgid();
    state->cgroup = BPF_CORE_READ(cgroup, kn, id);
    state->switching.address = (__u64)cgroup;
    state->switching.depth = (__u64)BPF_CORE_READ(cgroup, level);
    state->switching.on = on;
    cpu_measure(cpu);
    cpu_switch_cgroup(cpu);
    if (on | off)
        state->on = (state->on | on) & ~off;
    state->switching.on = 0;
    state->switching.moved_at = 0;
    barrier_compiler();
    state->switching.busy = false;
    return 0;
}

/* Tells another CPU, if it is running a task that matches under `mask`, that the task has moved. */
__noinline int cpu_note_move(__u32 cpu, __u64 task, __u64 mask, __u64 destination)
{
    struct counter_cpu *state = cpu_state(cpu);

    if (!state)
        return 0;

    const __u64 running = state->task, from = state->cgroup;

    if ((running ^ task) & mask)
        return 0;
    if (state->move.at) {
        state->move.repeated = true;
    } else if (from != destination) {
        state->move = (struct task_move){.task = running, .from = from};
        barrier_compiler();
        state->move.at = bpf_ktime_get_ns();
        bpf_ringbuf_output(&flush_requests, &cpu, sizeof cpu, 0);
    }
    return 0;
}

static __always_inline int cpu_switch_to(struct counter_cpu *state, __u64 task, __u64 cgroup,
                                         __u64 id, __u64 depth)
{
    const bool has_owner =
        (control.subscribers[BPF_FEATURE_OWNERS] | state->owner) && cpu_switch_owner(task);

    state->address = task;
    if (id == state->cgroup && !has_owner)
        return 0;
    state->cgroup = id;
    state->switching.address = cgroup;
    state->switching.depth = depth;
    state->switching.measured = false;
    levels_switch(state, bpf_get_smp_processor_id());
    return 0;
}

/* An exiting task keeps its cgroup until after its last switch. */
SEC("tp_btf/sched_switch")
int counter_switch(const __u64 *arguments)
{
    const struct task_struct *next = (const struct task_struct *)arguments[2];
    struct counter_cpu *state = cpu_state(bpf_get_smp_processor_id());

    if (!state)
        return 0;
    if (state->move.at || state->address != bpf_get_current_task())
        cpu_update(0, 0);

    const struct cgroup *cgroup = next->cgroups->dfl_cgrp;
    state->task = task_ids(next);
    state->address = (__u64)next;
    barrier_compiler();
    /* Reading the task's address back from the map turns the pointer into a scalar. */
    return cpu_switch_to(state, state->address, (__u64)cgroup, cgroup->kn->id,
                         (__u64)cgroup->level);
}

/* Runs in the task that is leaving the CPU, when the run queue already names the next task. */
SEC("perf_event")
int counter_sw_out(void)
{
    const struct task_struct *task = (const struct task_struct *)bpf_get_current_task();
    struct counter_cpu *state = cpu_state(bpf_get_smp_processor_id());

    if (!state || state->address != (__u64)task || state->move.at ||
        !bpf_core_field_exists(task->se.cfs_rq))
        return 0;

    const struct task_struct *next = BPF_CORE_READ(task, se.cfs_rq, rq, curr);
    const struct cgroup *cgroup = BPF_CORE_READ(next, cgroups, dfl_cgrp);
    if (!cgroup)
        return 0;
    state->task = (__u64)BPF_CORE_READ(next, tgid) << 32 | (__u32)BPF_CORE_READ(next, pid);
    cpu_switch_to(state, (__u64)next, (__u64)cgroup, BPF_CORE_READ(cgroup, kn, id),
                  (__u64)BPF_CORE_READ(cgroup, level));
    return 0;
}

/* Watches a new cgroup before a task can enter it. The daemon drops those that no lease wants. */
SEC("tp_btf/cgroup_mkdir")
int counter_mkdir(const __u64 *arguments)
{
    const struct cgroup *cgroup = (const struct cgroup *)arguments[0];
    const __u32 depth = (__u32)cgroup->level;
    const __u64 id = cgroup->kn->id;

    if (!control.subscribers[BPF_FEATURE_NEW_CGROUPS] || cgroup->root->hierarchy_id != 0 ||
        depth >= COUNTER_LEVELS)
        return 0;

    struct cgroup_notice *notice = bpf_ringbuf_reserve(&cgroup_notices, sizeof *notice, 0);
    if (!notice) {
        control.lost_notifications++;
        return 0;
    }
    control.new_levels |= 1ULL << depth;
    notice->id = id;
    notice->depth = depth;
    notice->is_removed = false;
    notice->is_watched =
        !bpf_map_update_elem(&counter_totals, &id, (const void *)&constants.zero, BPF_NOEXIST);
    bpf_probe_read_kernel_str(notice->path, sizeof notice->path, (const char *)arguments[1]);
    bpf_ringbuf_submit(notice, 0);
    return 0;
}

SEC("tp_btf/cgroup_rmdir")
int counter_rmdir(const __u64 *arguments)
{
    const struct cgroup *cgroup = (const struct cgroup *)arguments[0];
    const __u64 id = cgroup->kn->id;

    if (!control.subscribers[BPF_FEATURE_NEW_CGROUPS] || cgroup->root->hierarchy_id != 0)
        return 0;

    struct cgroup_notice *notice =
        bpf_ringbuf_reserve(&cgroup_notices, __builtin_offsetof(struct cgroup_notice, path), 0);
    if (!notice) {
        control.lost_notifications++;
        return 0;
    }
    notice->id = id;
    notice->is_removed = true;
    bpf_ringbuf_submit(notice, 0);
    return 0;
}

/* Runs in the task that moved another task between cgroups, after the move. */
SEC("tp_btf/cgroup_attach_task")
int counter_move(const __u64 *arguments)
{
    const struct cgroup *destination = (const struct cgroup *)arguments[0];
    const __u64 task = task_ids((const struct task_struct *)arguments[2]);
    const __u64 mask = (__u8)arguments[3] ? ~0ULL << 32 : ~0ULL; /* a process, or one thread */
    const __u64 id = destination->kn->id;

    if (destination->root->hierarchy_id != 0)
        return 0; /* the move was in a cgroup v1 hierarchy */
    control.moves++;
    cpu_update(0, 0);
    for (__u32 cpu = 0; cpu < constants.n_cpus; cpu++)
        cpu_note_move(cpu, task, mask, id);
    return 0;
}

/* Returns the CPU's context switches since the last call, or 0 without sched_exit_tp. */
static __always_inline __u64 cpu_count_switches(struct counter_cpu *state)
{
    const struct task_struct *task = NULL;
    const __u64 before = state->switches;

    if (!control.has_switch_in || !bpf_core_field_exists(task->se.cfs_rq) ||
        !bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_get_current_task_btf))
        return 0;
    task = bpf_get_current_task_btf();
    state->switches = task->se.cfs_rq->rq->nr_switches;
    return state->switches - before;
}

/* Runs at three points: when a task has just got the CPU; after an exec, which can change who may
 * trace the task; and at an IPI, which perf sends when it moves the task to another cgroup. */
SEC("raw_tp")
int counter_recheck(void)
{
    const __u64 task = bpf_get_current_task();
    struct counter_cpu *state = cpu_state(bpf_get_smp_processor_id());

    if (!state || state->switching.busy)
        return 0;

    const __u64 switches = cpu_count_switches(state);

    if (switches && state->address == task)
        return 0;
    /* Some kernels run no program in certain tasks, and such a task has just left the CPU. */
    if (switches)
        state->address = task;
    /* More than two switches went through several such tasks, whose counts cannot be told apart. */
    if (switches > 2)
        state->has_baseline = 0;
    return switches || state->cgroup != bpf_get_current_cgroup_id() ||
                   (control.subscribers[BPF_FEATURE_OWNERS] &&
                    state->owner != (__u32)task_find_owner(task, state->had_mm))
               ? cpu_update(0, 0)
               : 0;
}

/* This program is never attached: the daemon runs it on a CPU with BPF_PROG_TEST_RUN. */
SEC("raw_tp")
int counter_flush(const __u64 *arguments)
{
    const __u64 task = bpf_get_current_task();
    struct counter_cpu *state = cpu_state(bpf_get_smp_processor_id());

    /*
     * The flush has interrupted a task that the hooks did not see arrive: no program runs in it, or
     * its sched_exit_tp is still to come. The counts since the last read are dropped.
     */
    if (state && control.has_switch_in && state->address != task && !state->switching.busy) {
        state->address = task;
        state->has_baseline = 0;
    }
    return cpu_update((__u32)arguments[0], (__u32)arguments[1]);
}

const char LICENSE[] SEC("license") = "Dual MIT/GPL";
