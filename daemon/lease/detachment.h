/* SPDX-License-Identifier: MIT */
/* What a lease gains when its client detaches it. broker/detach.h describes detached leases. */
#pragma once

#include <stdbool.h>

#include "daemon/base/time.h"
#include "proto/records.h"

/* The exporter can read a lease's final rows for this long, as it can a removed cgroup's. */
#define EXPORTED_AFTER_END (120 * SECOND)

struct detachment {
    char *export_name, *note;
    uint8_t *metrics; /* a packet of metric records, or NULL */
    size_t metrics_size;
    uint64_t keep_ns;

    /* The lease itself forgets its target when it ends. */
    char *cgroup;
    pid_t target;

    uint64_t ended_at; /* 0 while the lease counts */
    bool is_released;  /* the lease remains only for those who read it as exported */
};

/* Copies its arguments. Returns NULL when out of memory. */
struct detachment *detachment_new(const struct record_detach *wanted, const char *cgroup);

/* Both accept NULL. */
void detachment_free(struct detachment *detachment);
size_t detachment_memory(const struct detachment *detachment);

bool detachment_is_exported(const struct detachment *detachment, uint64_t now);

/* Returns when an ended lease is to be released or, if it has been, freed. That may be NEVER. */
uint64_t detachment_deadline(const struct detachment *detachment);
