/* SPDX-License-Identifier: MIT */
/* What live.c and live_samplers.c share. */
#pragma once

#include "daemon/base/table.h"
#include "daemon/base/time.h"
#include "daemon/sim/state.h"

#define TURN (20 * MILLISECOND)

struct live {
    struct pmu pmu;
    struct samplers samplers; /* its descriptor ticks each turn while any sampler is open */
    struct sim *sim;
    pid_t *background; /* for each CPU */
    struct table by_thread;
    struct list stand_ins;
    size_t turn;
    bool must_seat;
    bool is_draining; /* those that are ready */
};

extern const struct samplers_ops live_samplers_ops;

/* Brings the machine up to the present, and gives its backend. */
struct pmu *live_catch_up(struct pmu *pmu);
