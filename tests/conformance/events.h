/* SPDX-License-Identifier: MIT */
/* Short ways to use the rig's backend. Each fails the test unless it says otherwise. */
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
    CPU_WIDE = -1, /* as a task: whatever runs on CPU 0 */
};

/* Use this, not cr_skip_test(), after which Criterion does not clean up. */
void skip_test(const char *reason);

/* For what only Arm's driver does. agreement.c compares the x86 drivers with the simulator. */
void need_arm(void);

/* User-mode instructions, on one counter or on a chained pair. */
struct encoding plain(void);
struct encoding chained(void);
struct encoding cycles(void);
struct encoding watchpoint(void);

/* Returns the handle or the error. */
int try_open(struct encoding encoding, pid_t task, int cpu, int leader, unsigned flags);

int open_alone(struct encoding encoding, pid_t task, unsigned flags);
int open_sibling(struct encoding encoding, pid_t task, int leader, unsigned flags);

/* `n` plain events as one group; `handles` may be NULL. Returns the leader. */
int open_group(size_t n, pid_t task, unsigned flags, int *handles);
void close_group(const int *handles, size_t n);

void enable(int handle, bool on);
struct pmu_reading reading_of(int handle);

/* Whether a read says that the pin has lost its counter. */
bool is_lost(int handle);

/* Whether its first event counts while `task` works for a few rotations. */
bool counts_during(int handle, pid_t task);

/* Validates or probes `n` copies of an event on CPU 0. */
size_t validate_copies(struct encoding encoding, size_t n, int *refusal);
int probe_copies(struct encoding encoding, size_t n);
