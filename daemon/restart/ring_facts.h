/* SPDX-License-Identifier: MIT */
/* The facts of a perf ring buffer: its event, and how far it had been read. */
#pragma once

#include "daemon/pmu/linux/ring.h"
#include "daemon/restart/recovery.h"

enum ring_fate {
    RING_IS_WHOLE,
    RING_HAS_HOLE, /* records that were read and not yet saved have been overwritten */
    RING_IS_NEW,   /* nothing kept the ring mapped, so it is empty and its writers are detached */
};

/* Saves a ring or maps it again. A descriptor that has gone fails the record. */
enum ring_fate ring_facts(struct facts *facts, struct ring *ring, int *fd);

/* Polls a loaded ring's event in an epoll set. */
void ring_poll(struct facts *facts, int epoll_fd, int fd);

/* Attaches a writer to a ring that is new. */
void ring_redirect(struct facts *facts, int writer, int ring_fd);
