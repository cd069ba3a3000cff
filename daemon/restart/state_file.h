/* SPDX-License-Identifier: MIT */
/*
 * The memfd that outlives the serving process. It has a header, through which the keeper and that
 * process talk, and two sparse journals. The header's layout is part of the saved state's format.
 */
#pragma once

#include <limits.h>

#include "daemon/restart/journal.h"
#include "daemon/server/exchange.h"

enum upgrade {
    UPGRADE_NONE,
    UPGRADE_WANTED, /* the serving process has exited, so that the keeper executes `next_binary` */
    UPGRADE_TRYING, /* the new binary is not serving yet */
    UPGRADE_FAILED, /* the old binary is running again, and `failure` says why */
};

struct state_header {
    _Atomic uint64_t ends[2];
    _Atomic uint32_t current; /* which journal counts */

    /* The serving process sets these. */
    bool is_restored, is_ready, is_stopping;
    bool was_signalled; /* the fatal signal came from another process, so it shows no fault */
    volatile uint64_t lease_at_work;

    /* The keeper sets these. A fault is a crash or a hang that the process itself caused. */
    uint64_t restarts, crashes;
    uint64_t culprit;        /* the lease at work at the last fault that had one */
    uint32_t culprit_faults; /* how many faults in a row it has had */
    uint32_t other_faults;   /* recent faults with neither a lease nor a request at work */
    bool had_other_fault;    /* the last fault was one of those */

    _Atomic bool wants_reload;
    uint32_t upgrade;     /* enum upgrade */
    uint32_t old_version; /* the STATE_VERSION of the binary before the upgrade */

    /* These are descriptors, or -1. */
    int32_t next_binary, old_binary;
    int32_t ring_holder, next_ring_holder; /* pidfds; see ring_holder.h */
    int32_t keeper_fd;                     /* the one descriptor that the keeper uses itself */

    char path[PATH_MAX]; /* by which the first binary was started */
    struct errmsg failure;
    struct exchange exchange;
};

struct state_file {
    int fd;
    struct state_header *header;
    struct journal journals[2];
};

int state_file_create(struct state_file *file, struct errmsg *errmsg);

/* Opens the file that the keeper had before its exec. Returns -ENOENT if this is a first start. */
int state_file_inherit(struct state_file *file, struct errmsg *errmsg);

/* Names the file in the environment, for state_file_inherit(). */
int state_file_bequeath(const struct state_file *file);

static inline struct journal *state_file_journal(struct state_file *file)
{
    return &file->journals[file->header->current & 1];
}
