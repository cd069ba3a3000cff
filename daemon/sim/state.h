/* SPDX-License-Identifier: MIT */
/*
 * The simulator's data structures, which are private to this directory.
 *
 * Counts are not updated as time passes. A context's progress can be computed for any instant, and
 * an event adds the difference whenever it changes state or is read. Advancing the clock is
 * therefore free, except on CPUs that rotate events, sample or trace.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/time.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/pmu/tracer.h"
#include "daemon/sim/lbr.h"
#include "daemon/sim/stats.h"
#include "daemon/sim/workload.h"

/* The kernel's perf_event_mux_interval_ms with HZ=250. */
#define SIM_DEFAULT_ROTATION (4 * MILLISECOND)

/* Running totals from which all times and counts are derived. */
struct progress {
    uint64_t time; /* a task's running time, or a CPU's wall time */
    uint64_t work; /* see workload_work() */
};

/* A cgroup is kept after its removal, because events may refer to it and tests read its counts. */
struct sim_cgroup {
    struct cgroup cgroup; /* the name is the whole path */
    struct sim_cgroup *parent;
    uid_t owner;
    bool is_removed;
    struct cpuset cpus; /* cpuset.cpus, which is empty until it is written */
    /*
     * The progress of the tasks in and below the cgroup on each CPU, up to that CPU's
     * `cgroup_since`.
     */
    struct progress done[];
};

/*
 * The event groups of one task or of one CPU, oldest first, like the kernel's perf_event_context.
 */
struct context {
    struct list pinned, flexible;
    struct sim_task *task; /* NULL in a CPU's context */
    struct sched *sched;   /* where the events run now; NULL while the task sleeps */
    bool must_rotate;      /* a flexible group did not fit */
    bool was_displaced;    /* see sim_usage.was_displaced in sim.h */
};

/* The event scheduler of one CPU, or of one uncore PMU in one package. */
struct sched {
    int cpu, last_cpu; /* the package's range of CPUs for an uncore PMU; otherwise equal */
    bool is_uncore;
    struct context context;
    struct sim_task *task;        /* the running task; NULL while the CPU is idle */
    uint64_t work;                /* the work done on this CPU before `task` was switched in */
    struct sim_cgroup *cgroup;    /* the running task's cgroup; the root while the CPU is idle */
    struct progress cgroup_since; /* the CPU's progress when `cgroup` last changed */
    struct list rotating_link;
    uint64_t rotation;                /* the interval of this scheduler's rotation timer */
    uint64_t rotate_at;               /* the timer's next expiry, while it is running */
    unsigned debug_slots[SLOT_TYPES]; /* debug registers that CPU-wide events have reserved */
    unsigned opened;                  /* for sim_usage() */
    struct sim_event *watchdog;
    struct hw_events hw_events;
    struct lbr lbr;
};

/* The order is that of the kernel's enum perf_event_state, and the code compares states. */
enum event_state {
    EVENT_EXITED,
    EVENT_ERROR,
    EVENT_OFF,
    EVENT_INACTIVE,
    EVENT_ACTIVE,
};

struct event_totals {
    uint64_t count, enabled, running;
};

struct sim_event {
    struct event_constraint constraint;
    int cpu;
    unsigned flags;
    const struct sim_cgroup *cgroup; /* NULL unless the event was opened with PMU_CGROUP */
    unsigned bpf_references;         /* slots of the BPF counter that hold the event */
    enum event_state state;
    struct context *context; /* NULL once the task has exited or the CPU has gone offline */
    struct progress seen;    /* the context's progress when `own` was last updated */
    struct event_totals own, of_exited_copies;

    struct sim_event *leader; /* a leader points to itself */
    struct list link;         /* in the context for a leader, else in the leader's `siblings` */
    struct list siblings;
    size_t n_members;
    /* In a leader: the PMU of the group's hardware members, even disabled ones; else NULL. */
    const struct pmu_model *hw_pmu;

    struct sim_event *original; /* in an inherited copy: the event that was opened */
    struct list copies, copy_link;

    struct sampler *sampler; /* NULL in an inherited copy, which uses the original's */
    uint32_t tag;
    uint64_t since_sample; /* events since the last sample, or nanoseconds in frequency mode */

    bool has_slot;         /* the event has reserved a debug register */
    struct list slot_link; /* in the task's `breakpoints` */
};

/* Returns the member of a group after `member`, or NULL after the last. The leader is the first. */
static inline struct sim_event *group_next(const struct sim_event *member)
{
    const struct list *siblings = &member->leader->siblings;
    const struct list *next = member == member->leader ? siblings->next : member->link.next;

    return list_item(siblings, next, struct sim_event, link);
}

/* A thread. A process's first thread also holds the process's state, even after it has exited. */
struct sim_task {
    pid_t pid;
    bool alive;
    struct context context;
    struct workload workload;
    struct progress done; /* the thread's progress up to `switched_in_at` */
    uint64_t switched_in_at;
    uint64_t work_by_type[CORE_TYPES_MAX]; /* `done.work`, split by the core PMU that saw it */
    struct list breakpoints, breakpoint_tasks_link;
    struct list target_tasks; /* one entry for each followed target that covers this thread */
    struct sim_task *process;
    struct list thread_link;
    pid_t record_tid, record_pid; /* the ids that samples and fork and exit records carry */
    struct lbr_stack calls;       /* the LBR call stack, saved while the thread sleeps */

    /* These fields are used only in a process's first thread. */
    struct sim_cgroup *cgroup;
    uid_t uid;
    bool setuid;
    uint64_t born;
    struct sim_task *parent;
    struct list threads, children, child_link;
    struct list waiters; /* targets that end when this process does */
};

struct sim_tracers {
    struct tracers base;
    struct pmu *pmu; /* opens the tracers' events: the simulator's own, or realtime.c's wrapper */
    struct list sessions;
};

struct sim {
    struct pmu pmu;
    struct tasks tasks;
    struct samplers samplers;
    struct list open_samplers;
    uint64_t samplers_opened;
    struct sim_tracers tracers;
    struct cgroups *cgroups;
    struct bpf_counter *bpf_counter;
    struct machine machine;
    uint64_t now;
    uint64_t last_stamp;
    uint64_t call_cost, cpu_time;

    struct sched *scheds; /* indexed by CPU, and followed by those of the uncore PMUs */
    size_t n_scheds;
    struct list rotating;    /* schedulers whose rotation timer is running */
    uint64_t rotation;       /* perf_event_mux_interval_ms, which all core PMUs share */
    uint64_t saved_rotation; /* what shorten_rotation() is to put back, or 0 */
    struct cpuset online;
    unsigned changes;       /* the enum pmu_change flags for the next dispatch() */
    struct cpuset arrivals; /* CPUs that have come online and have not been reported */
    bool watchdog;
    unsigned lost_debug_registers;

    struct sim_task **by_pid; /* indexed by pid - 1 */
    size_t n_pids;
    struct sim_task broker_task; /* the broker's own thread, which runs to probe or visit a CPU */
    bool is_probing;
    struct sim_task *preempted;   /* the task that sleeps while the broker visits its CPU */
    struct list breakpoint_tasks; /* tasks that have reserved a debug register */
    struct list targets;
    struct list gone; /* targets that next_gone() is yet to return */

    struct sim_cgroup **by_cgroup_id; /* indexed by id - 1, so the root is the first */
    size_t n_cgroups;

    /* The simulator's table of file descriptors. */
    struct handle {
        struct sim_event *event;
        int next_free;
    } * handles;
    size_t n_handles, handle_limit;
    int first_free;

    /* The state of sim_fail_after(). */
    unsigned calls_to_failure;
    int failure;
    bool has_failed;

    struct sim_stats stats;
};

/*
 * Starts a backend call that can fail. Charges its CPU time, and returns the injected error or 0.
 */
int sim_begin_call(struct sim *sim);

/* Returns the time, made unique, so that forks and opens in the same instant have an order. */
uint64_t sim_stamp(struct sim *sim);

/* Returns the scheduler of a PMU's CPU-wide events on `cpu`. `pmu` is NULL for software events. */
struct sched *sim_find_sched(const struct sim *sim, const struct pmu_model *pmu, int cpu);

/* Returns the thread `pid` even if it has exited, or NULL if it is unknown. */
struct sim_task *sim_task_at(const struct sim *sim, pid_t pid);

/* Returns the thread `pid` if it is alive, or NULL. */
struct sim_task *sim_find_task(const struct sim *sim, pid_t pid);

/* Returns the cgroup `id` even if it has been removed, or NULL if there never was one. */
struct sim_cgroup *sim_cgroup_at(const struct sim *sim, uint64_t id);

/* Returns the cgroup's cpuset.cpus.effective. */
struct cpuset sim_effective_cpus(const struct sim *sim, const struct sim_cgroup *cgroup);

/* Returns the open event with this handle, or NULL. */
struct sim_event *sim_event_at(const struct sim *sim, int handle);

void sim_context_init(struct context *context, struct sim_task *task, struct sched *sched);
void sim_task_init(struct sim_task *task, pid_t pid);

struct progress sim_task_progress(const struct sim *sim, const struct sim_task *task);
struct progress sim_context_progress(const struct sim *sim, const struct context *context);

/* Returns what the tasks in and below `cgroup` have done on one CPU. */
struct progress sim_cgroup_progress(const struct sim *sim, const struct sim_cgroup *cgroup,
                                    const struct sched *sched);

/*
 * Returns the progress that an event counts from: its cgroup's if it has one, else its context's.
 */
struct progress sim_event_progress(const struct sim *sim, const struct sim_event *event);
