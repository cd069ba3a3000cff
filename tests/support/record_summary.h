/* SPDX-License-Identifier: MIT */
/* The records of a sampling lease, gathered for a test to look through. */
#ifndef TESTS_SUPPORT_RECORD_SUMMARY_H
#define TESTS_SUPPORT_RECORD_SUMMARY_H

#include <stdbool.h>

#include "pmuclient.h"

struct record_summary {
    uint64_t records[PMUC_RECORD_CGROUP + 1]; /* by type */
    uint64_t samples, lost;
    uint64_t in_kernel;        /* samples taken in the kernel */
    uint64_t kernel_addresses; /* kernel addresses seen in any field of a sample */
    uint64_t periods;          /* the sum of the samples' periods */
    uint64_t by_event[8];
    struct {
        pid_t pid;
        uint64_t samples;
    } processes[64]; /* the first processes to be sampled */
    size_t n_processes;
    char names[4096]; /* the names of the first commands and mappings, one on each line */
};

/* Adds all the records that the lease has now. */
void record_summary_gather(struct record_summary *summary, struct pmuc_lease *lease);
void record_summary_add(struct record_summary *summary, const struct pmuc_record *record);

uint64_t record_summary_samples_of(const struct record_summary *summary, pid_t pid);

#endif
