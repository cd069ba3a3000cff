/* SPDX-License-Identifier: MIT */
/*
 * The simulator implements the interfaces of daemon/pmu on a made-up machine, with the rules and
 * quirks of the kernel's perf_event. It owns the machine's events, tasks, cgroups and virtual time.
 * Nothing happens between calls, and the same calls always give the same results.
 *
 * Tests include this header, which brings in clock.h, task.h and cgroup.h to script the machine.
 * `pmubrokerd --simulate` uses realtime.h, which offers no cgroups.
 */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/sim/cgroup.h"
#include "daemon/sim/clock.h"
#include "daemon/sim/code.h"
#include "daemon/sim/stats.h"
#include "daemon/sim/task.h"

/* `machine` is a built-in name (intel-server, amd-zen, hybrid, arm-server, cpus-256) or a path. */
int sim_new(struct sim **sim, const char *machine, struct errmsg *errmsg);
void sim_free(struct sim *sim);

/* The simulator owns these objects, so their `free` operations do nothing. */
struct pmu *sim_pmu(struct sim *sim);
struct tasks *sim_tasks(struct sim *sim);
struct samplers *sim_samplers(struct sim *sim);
struct cgroups *sim_cgroups(struct sim *sim);
struct bpf_counter *sim_bpf_counter(struct sim *sim);
struct catalog *sim_catalog(struct sim *sim);

/* Sets what each backend call adds to cpu_time(); the default is 0. Calls never advance now(). */
void sim_set_call_cost(struct sim *sim, uint64_t nanoseconds);

/* ---- Faults. To act as an outsider, a test opens events through sim_pmu() itself. ---- */

/* A task that was running on the CPU goes to sleep. The next dispatch() reports the change. */
void sim_set_online(struct sim *sim, int cpu, bool online);
void sim_set_watchdog(struct sim *sim, bool on);

/* Makes dispatch() report a change of drivers. Call it after changing the catalog. */
void sim_announce_drivers(struct sim *sim);

/* Makes `n` counters of every core PMU pass validation but never count, as an erratum would. */
void sim_break_counters(struct sim *sim, unsigned n);

/*
 * Makes the kernel's accounting miss `n` debug registers, even reserved ones. Forks may then fail.
 */
void sim_lose_debug_registers(struct sim *sim, unsigned n);

/* Makes every running counter of a CPU jump backwards, as when a tool writes to the registers. */
void sim_corrupt(struct sim *sim, int cpu);

/*
 * Lets `calls` backend calls succeed, and fails the next with `error`. Only calls that can fail are
 * counted: the PMU's open, read, validate and probe; the tasks' open, list, follow and settled; the
 * cgroups' open and borrow; and the BPF counter's prepare, watch, attach and read.
 */
void sim_fail_after(struct sim *sim, unsigned calls, int error);

/* Cancels sim_fail_after(), and returns whether the failure had happened. */
bool sim_stop_failing(struct sim *sim);

/* Makes opens fail with -EMFILE while `limit` events are open. */
void sim_limit_handles(struct sim *sim, size_t limit);

/* ---- Inspection ---- */

struct sim_stats sim_stats(const struct sim *sim);

/* The demand for one PMU's counters on one CPU, at this instant. */
struct sim_usage {
    unsigned running;   /* events that have a counter */
    unsigned waiting;   /* events that are enabled and could run here, but have no counter */
    unsigned failed;    /* the waiting events that are pinned, and stay off until re-enabled */
    unsigned opened;    /* events of any PMU ever opened on this CPU, even to probe or validate */
    bool is_full;       /* every general counter is in use */
    bool overcommitted; /* the running and waiting events could not all have counters at once */
    /*
     * When the waiting events were last tried, a probe or a pinned group of a task or a cgroup was
     * on the PMU. The kernel does not try them again when that group leaves.
     */
    bool was_displaced;
};

/* `pmu_name` is a name from the machine file, or "breakpoint". */
struct sim_usage sim_usage(const struct sim *sim, const char *pmu_name, int cpu);
