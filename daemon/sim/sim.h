/* SPDX-License-Identifier: MIT */
/*
 * A simulated machine: both halves of the backend, with the kernel's rules and quirks, on virtual
 * time. Nothing happens between calls, and the same calls give the same results.
 */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"

struct sim;

/* `machine` is a built-in name (intel-server, amd-zen, hybrid, arm-server, cpus-256) or a path. */
int sim_new(struct sim **sim, const char *machine, struct errmsg *errmsg);
void sim_free(struct sim *sim);

/* These belong to the sim; their `free` operations do nothing. */
struct pmu *sim_pmu(struct sim *sim);
struct tasks *sim_tasks(struct sim *sim);
struct samplers *sim_samplers(struct sim *sim);
struct catalog *sim_catalog(struct sim *sim);

/* ---- Time ---- */

void sim_advance(struct sim *sim, uint64_t nanoseconds);

/* The kernel's rotation timer fires early on a CPU, if it was running. */
void sim_rotate(struct sim *sim, int cpu);

/* What each backend call adds to cpu_time(). It is 0 until set, and never moves now(). */
void sim_set_call_cost(struct sim *sim, uint64_t nanoseconds);

/* ---- Tasks. A new one sleeps. A negative pid is an errno, as when a fork cannot inherit. ---- */

/* A child of thread `parent`, or of init if that is 0. Its gid equals its uid. */
pid_t sim_fork(struct sim *sim, pid_t parent, uid_t uid);
pid_t sim_start_thread(struct sim *sim, pid_t creator);
void sim_exec(struct sim *sim, pid_t task, bool setuid);

/* One thread. With the last, the process's children go to init. */
void sim_exit(struct sim *sim, pid_t task);

/* Puts a task on a CPU, and to sleep whoever was there. A `cpu` of -1 puts it to sleep. */
void sim_run(struct sim *sim, pid_t task, int cpu);

/*
 * A running task causes every event at a rate of that event's own, times the task's intensity,
 * which goes through these phases (copied) in a loop of its running time. Without any it is 1.
 */
struct sim_phase {
    uint64_t length;
    double intensity;
};

int sim_set_workload(struct sim *sim, pid_t task, const struct sim_phase *phases, size_t n);

/* What a perfect counter would have seen so far: in a thread (also after its exit) or on a CPU. */
uint64_t sim_task_truth(const struct sim *sim, pid_t task, const struct encoding *event);
uint64_t sim_cpu_truth(const struct sim *sim, int cpu, const struct encoding *event);

/* ---- Faults. An outsider simply opens events through sim_pmu() itself. ---- */

/* Whoever was running there goes to sleep. dispatch() then tells of it once. */
void sim_set_online(struct sim *sim, int cpu, bool online);
void sim_set_watchdog(struct sim *sim, bool on);

/* Has dispatch() tell that a driver may have changed. The caller has changed the catalog. */
void sim_announce_drivers(struct sim *sim);

/* Makes `n` counters of every core PMU pass validation but never count, as an erratum would. */
void sim_break_counters(struct sim *sim, unsigned n);

/* Hides `n` debug registers, taken or not, as the kernel's ledger can: forks may then fail. */
void sim_lose_debug_registers(struct sim *sim, unsigned n);

/* Every event that is on a CPU's PMU goes backwards, as when a tool writes the registers. */
void sim_corrupt(struct sim *sim, int cpu);

/*
 * Of the backend's calls that can fail, the one after the next `calls` fails with `error`. They are
 * open, read, validate and probe, and the tasks' open, list, follow and settled.
 */
void sim_fail_after(struct sim *sim, unsigned calls, int error);

/* Disarms that, and says whether it had happened. */
bool sim_stop_failing(struct sim *sim);

/* Opens fail with -EMFILE while this many handles are open. */
void sim_limit_handles(struct sim *sim, size_t limit);

/* ---- Inspection ---- */

enum {
    SIM_BRANCHES = 16, /* in a branch recorder */
};

/* An address in a sample tells whose code it is, and of a branch's end, what kind of branch. */
pid_t sim_address_thread(uint64_t address);
bool sim_address_passes(uint64_t address, uint32_t filter);
unsigned sim_address_depth(uint64_t address); /* of a call: 1 for the outermost */

struct sim_stats {
    size_t handles, targets; /* open now */
    uint64_t calls;          /* opens, closes, enables and reads so far */
    uint64_t pin_failures;   /* times that a pinned group found no counter, outside probe() */
};

struct sim_stats sim_stats(const struct sim *sim);

/* How many events need a counter on a CPU now: those that have one, and those enabled in vain. */
struct sim_usage {
    unsigned running, waiting;
    unsigned opened; /* all events ever opened with this CPU, probes and validations included */
};

/* `pmu` is a source's name. */
struct sim_usage sim_usage(const struct sim *sim, const char *pmu, int cpu);
