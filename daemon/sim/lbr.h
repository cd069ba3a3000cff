/* SPDX-License-Identifier: MIT */
/* A CPU's branch recorder, as its driver runs it, and the made-up code that every task executes. */
#pragma once

#include "daemon/sim/need.h"
#include "pmuclient.h"

struct lbr_stack {
    unsigned n;
    struct pmuc_branch entries[SIM_BRANCHES]; /* newest first */
};

struct lbr {
    unsigned users;
    uint32_t filter; /* what the hardware is set to */
    struct lbr_stack stack;
};

struct seat;
struct sim_event;

/* The errno of perf_event_open for a filter on a PMU, which is NULL for a software event. */
int lbr_check(const struct unit *unit, uint32_t filter);

/* An event has just been given its counter, or has just lost it. */
void lbr_add(struct seat *seat, const struct sim_event *event);
void lbr_remove(struct seat *seat, const struct sim_event *event);

/* The seat's task is about to leave, or has arrived and had its events scheduled. */
void lbr_switch_out(struct seat *seat);
void lbr_switch_in(struct seat *seat);

/* Records what thread `tid` does between two points of its running time. */
void lbr_run(struct lbr *lbr, pid_t tid, uint64_t from, uint64_t to);

/* What the driver puts in a sample of an event with `filter`. */
struct lbr_stack lbr_read(const struct lbr *lbr, const struct unit *unit, uint32_t filter);

/* Where thread `tid` is, after running for so long. */
uint64_t code_address(pid_t tid, uint64_t ran, bool in_kernel);
