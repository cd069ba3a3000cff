/* SPDX-License-Identifier: MIT */
/* A CPU's branch recorder (LBR on x86, BRBE on Arm), with the behaviour of each vendor's driver. */
#pragma once

#include "daemon/sim/code.h"
#include "daemon/sim/hw_events.h"

struct lbr_stack {
    unsigned n;
    struct pmuc_branch entries[SIM_BRANCHES]; /* newest first */
};

struct lbr {
    unsigned users;  /* running events that have a branch filter */
    uint32_t filter; /* the filter that is programmed into the hardware */
    struct lbr_stack stack;
};

/* Returns perf_event_open's negative errno for a filter, or 0. A software event has no `pmu`. */
int lbr_check(const struct pmu_model *pmu, uint32_t filter);

/*
 * Call these just after an event with `filter` has been added to `hw_events`, or removed from it.
 */
void lbr_add(struct lbr *lbr, const struct hw_events *hw_events, uint32_t filter, bool has_run);
void lbr_remove(struct lbr *lbr, const struct hw_events *hw_events, uint32_t filter);

/* Saves a task's call stack in `calls`. Call it before the task's events leave the PMU. */
void lbr_switch_out(const struct lbr *lbr, struct lbr_stack *calls);

/* Restores the call stack or clears the recorder. Call it after the task's events have started. */
void lbr_switch_in(struct lbr *lbr, const struct lbr_stack *calls);

/* Records the branches that thread `tid` takes between two points of its running time. */
void lbr_run(struct lbr *lbr, pid_t tid, uint64_t from, uint64_t to);

/* Returns the branches that the driver puts in a sample of an event with `filter`. */
struct lbr_stack lbr_read(const struct lbr *lbr, const struct pmu_model *pmu, uint32_t filter);
