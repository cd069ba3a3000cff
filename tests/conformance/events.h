/* SPDX-License-Identifier: MIT */
/* Helpers for the conformance tests. Each fails the test on an error, unless it says otherwise. */
#pragma once

#include <criterion/criterion.h>
#include <errno.h>

#include "tests/conformance/rig.h"
#include "tests/support/deadline.h"

static inline void conformance_begin(void)
{
    deadline_start();
    rig_begin();
}

#define CONFORMS(suite, name) Test(suite, name, .init = conformance_begin, .fini = rig_end)

#define COUNTERS (rig.counters)

enum {
    WATCHPOINTS = 4,
    CPU_WIDE = -1, /* in place of a task: count whatever runs on CPU 0 */
};

/* Use this in place of cr_skip_test(), after which Criterion does not run the test's cleanup. */
void skip_test(const char *reason);

/* Skips the test unless the driver is Arm's. agreement.c covers the x86 drivers. */
void need_arm(void);

/* plain() counts a task's user-mode work on one counter, and chained() on a pair of counters. */
struct encoding plain(void);
struct encoding chained(void);
struct encoding cycles(void);
struct encoding watchpoint(void);

/* Returns the handle or a negative errno, and never fails the test. */
int try_open(struct encoding encoding, pid_t task, int cpu, int leader, unsigned flags);

int open_alone(struct encoding encoding, pid_t task, unsigned flags);
int open_sibling(struct encoding encoding, pid_t task, int leader, unsigned flags);

/* Opens `n` plain events as one group, and returns the leader. `handles` may be NULL. */
int open_group(size_t n, pid_t task, unsigned flags, int *handles);
void close_group(const int *handles, size_t n);

void enable(int handle, bool on);
struct pmu_reading reading_of(int handle);

/* Whether a read of a pinned group reports that the group has lost its counters. */
bool is_lost(int handle);

/* Whether a group's leader counts while `task` works for a few rotation intervals. */
bool counts_during(int handle, pid_t task);

/* Validates or probes `n` copies of an event on CPU 0. */
size_t validate_copies(struct encoding encoding, size_t n, int *refusal);
int probe_copies(struct encoding encoding, size_t n);
