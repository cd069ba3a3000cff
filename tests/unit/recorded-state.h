/* SPDX-License-Identifier: MIT */
/*
 * Loads a journal whose machine is gone, for the recordings in tests/compat and for the fuzzer.
 *
 * A journal with a host record comes from a real broker. It is read with linux_facts, beside a
 * simulated PMU. Any other comes from the simulator, and is read with sim_stand_in_facts. A memfd,
 * an eventfd or a dummy event stands in for each descriptor and handle that the journal can name.
 */
#pragma once

#include "daemon/restart/store.h"
#include "daemon/sim/sim.h"

#define RECORDED_MACHINE "intel-server"

enum {
    RECORDED_FIRST_FD = 100, /* a recording names no lower descriptor */
    RECORDED_FDS = 128,
    RECORDED_HANDLES = 400,
    RECORDED_PIDS = 24,
    RECORDED_CLIENTS = 8,
};

struct recorded {
    struct sim *sim;
    struct backend backend;
    struct settings *settings;
    struct broker *broker;
    struct store store;
    struct recovery recovery;
    struct descriptors events, files;

    /* These are set for a real broker's journal. */
    struct server *server;
    struct host host;
};

/* Creates the processes and cgroups that the simulator's recording names. */
void recorded_populate(struct sim *sim);

/* Takes the first step of a restore. Call recorded_discard() afterwards, even on failure. */
int recorded_load(struct recorded *recorded, const uint8_t *bytes, size_t length,
                  struct errmsg *errmsg);

/* Takes the remaining steps, for a journal from the simulator. */
void recorded_resume(struct recorded *recorded);

/* Frees the memory, mappings and descriptors that the exit of a serving process would. */
void recorded_discard(struct recorded *recorded);
