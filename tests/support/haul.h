/* SPDX-License-Identifier: MIT */
/* The records of a sampling lease, gathered for a test to look through. */
#ifndef TESTS_SUPPORT_HAUL_H
#define TESTS_SUPPORT_HAUL_H

#include <stdbool.h>

#include "pmuclient.h"

/* All zero is empty. */
struct haul {
    uint64_t records[PMUC_RECORD_TRACE + 1]; /* by type */
    uint64_t samples, lost;
    uint64_t in_kernel;        /* samples taken there */
    uint64_t kernel_addresses; /* in any field of a sample */
    uint64_t periods;          /* their sum */
    uint64_t by_event[8];
    struct {
        pid_t pid;
        uint64_t samples;
    } processes[64]; /* the first to be sampled */
    size_t n_processes;
    char names[4096]; /* of the first commands and mappings, a line each */
};

/* Adds all the records that the lease has now. */
void haul_gather(struct haul *haul, struct pmuc_lease *lease);
void haul_add(struct haul *haul, const struct pmuc_record *record);

uint64_t haul_samples_of(const struct haul *haul, pid_t pid);

#endif
