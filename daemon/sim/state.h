/* SPDX-License-Identifier: MIT */
/*
 * The simulator's insides.
 *
 * Nothing is updated as time passes. Each context has an odometer that can be worked out for any
 * instant, and an event takes the difference whenever its state changes or it is read. So only
 * rotation costs anything, and only where groups are waiting.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/sim/bank.h"
#include "daemon/sim/lbr.h"
#include "daemon/sim/tracer.h"
#include "daemon/sim/workload.h"

struct odometer {
    uint64_t time; /* a task's running time, or a seat's wall time */
    uint64_t work;
};

/* The groups of one task or of one seat, oldest first. */
struct context {
    struct list pinned, flexible;
    struct sim_task *task; /* NULL for a seat's */
    struct seat *seat;     /* NULL while its task sleeps */
    bool must_rotate;
};

/* A place where events run: a CPU, or an uncore PMU in one package. */
struct seat {
    struct sim *sim;
    int cpu, last_cpu; /* the range that it serves */
    bool is_uncore;
    struct context context;
    struct sim_task *task;
    uint64_t work; /* up to the task's arrival */
    struct list rotating_link;
    unsigned debug_slots[DEBUG_BANKS];
    unsigned opened;
    struct sim_event *watchdog;
    struct bank bank;
    struct lbr lbr;
};

enum event_state {
    EVENT_EXITED,
    EVENT_ERROR,
    EVENT_OFF,
    EVENT_INACTIVE,
    EVENT_ACTIVE,
};

struct totals {
    uint64_t count, enabled, running;
};

struct sim_event {
    struct need need;
    int cpu;
    unsigned flags;
    enum event_state state;
    struct context *context; /* NULL once its task or its CPU has gone */
    struct odometer seen;
    struct totals own, of_dead_copies;

    struct sim_event *leader; /* itself, if it is one */
    struct list link;         /* in the context if a leader, else in the leader's `siblings` */
    struct list siblings;
    size_t n_members;
    const struct unit *home; /* a leader's: the PMU of its hardware members, enabled or not */

    struct sim_event *original; /* of an inherited copy */
    struct list copies, copy_link;

    struct sampler *sampler; /* an original's */
    uint32_t tag;
    uint64_t since_sample;

    bool has_slot;
    struct list slot_link; /* in its task's `breakpoints` */
};

/* Steps from the leader through its siblings, to NULL. */
static inline struct sim_event *group_next(const struct sim_event *member)
{
    const struct list *siblings = &member->leader->siblings;
    const struct list *next = member == member->leader ? siblings->next : member->link.next;

    return list_item(siblings, next, struct sim_event, link);
}

/* A thread. The first of a process also stands for the process, even after its own exit. */
struct sim_task {
    pid_t pid;
    bool alive;
    struct context context;
    struct workload workload;
    struct odometer done; /* up to `arrived` */
    uint64_t arrived;
    uint64_t work_by_type[CORE_TYPES_MAX];
    struct list breakpoints, debugged_link;
    struct list marks;
    struct sim_task *process;
    struct list thread_link;
    pid_t shown_as, process_shown_as; /* in records */
    struct lbr_stack calls;           /* saved while it sleeps */

    /* The process's. */
    uid_t uid;
    bool setuid;
    uint64_t born;
    struct sim_task *parent;
    struct list threads, children, child_link;
    struct list waiters; /* targets that await its end */
};

struct sim {
    struct pmu pmu;
    struct tasks tasks;
    struct samplers samplers;
    struct list open_samplers;
    struct sim_tracers tracers;
    struct machine machine;
    uint64_t now;
    uint64_t last_stamp;
    uint64_t call_cost, cpu_time;

    struct seat *seats; /* the CPUs, then the uncore's */
    size_t n_seats;
    struct list rotating;
    struct cpuset online;
    unsigned changes; /* enum pmu_change */
    struct cpuset arrivals;
    bool watchdog;
    unsigned lost_debug_registers;

    struct sim_task **by_pid;
    size_t n_pids;
    struct sim_task prober; /* the broker's own thread */
    struct list debugged;   /* tasks that have breakpoints */
    struct list targets, gone;

    struct handle {
        struct sim_event *event;
        int next_free;
    } * handles;
    size_t n_handles, handle_limit;
    int first_free;

    unsigned calls_to_failure;
    int failure;
    bool has_failed;
    struct sim_stats stats;
};

/* ---- sim.c ---- */

/* Charges for a call that can fail, and gives the injected error if its turn has come. */
int sim_begin_call(struct sim *sim);

/* Like now, but never the same twice, so that births and opens have an order. */
uint64_t sim_stamp(struct sim *sim);

/* Where a PMU's CPU-wide events for `cpu` run. `unit` may be NULL. */
struct seat *sim_seat(const struct sim *sim, const struct unit *unit, int cpu);

/* ---- seat.c: the kernel's scheduling of groups ---- */

void context_init(struct context *context, struct sim_task *task, struct seat *seat);
struct odometer context_odometer(const struct context *context);

/* Brings a group's tallies up to date. Call it before any change of state. */
void group_sync(struct sim_event *leader);
void group_stop(struct sim_event *leader);
void event_stop(struct sim_event *event);

/* Whether a group's CPU and core type let it run where its context is now. */
bool group_is_here(const struct sim_event *leader);

/* Reschedules what the kernel does when this group, or a member of it, has been enabled. */
void group_announce(struct sim_event *leader);
void seat_reschedule(struct seat *seat);

/* `task` is asleep, or NULL. */
void seat_switch(struct seat *seat, struct sim_task *task);

/* ---- event.c ---- */

/* `task` and `leader` may be NULL; those of `open` are ignored. */
int event_open(struct sim *sim, const struct pmu_open *open, struct sim_task *task,
               struct sim_event *leader, struct sim_event **event);
void event_close(struct sim *sim, struct sim_event *event);
void event_enable(struct sim_event *event, bool on);
int event_read(struct sim_event *leader, struct pmu_reading *reading);

int context_inherit(struct sim *sim, struct context *child, struct context *parent);
void context_exec(struct context *context);
void context_exit(struct sim *sim, struct context *context);
void context_go_offline(struct context *context);

/* ---- samples.c ---- */

extern const struct samplers_ops sim_samplers_ops;

/* Call it before `now` moves on by `length`. */
void samples_take(struct sim *sim, uint64_t length);

/* A fork or an exit. */
void samples_report_task(struct sim *sim, enum pmuc_record_type type, const struct sim_task *task,
                         const struct sim_task *parent);

/* ---- slots.c: the debug registers ---- */

int slot_take(struct sim *sim, struct sim_event *event);
void slot_release(struct sim *sim, struct sim_event *event);

/* ---- task.c ---- */

void task_init(struct sim_task *task, pid_t pid);

/* NULL unless it is alive. */
struct sim_task *sim_find_task(const struct sim *sim, pid_t pid);

/* Frees the record of a process that has exited, and that no target refers to. */
void sim_forget(struct sim *sim, pid_t pid);

/* ---- target.c ---- */

extern const struct tasks_ops sim_tasks_ops;

int marks_inherit(struct sim_task *child, const struct sim_task *parent);
void marks_drop(struct sim *sim, struct sim_task *task, bool escaping);
void waiters_wake(struct sim *sim, struct sim_task *process);
void targets_close(struct sim *sim);

/* ---- counters.c ---- */

extern const struct pmu_ops sim_pmu_ops;
