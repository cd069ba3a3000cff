/* SPDX-License-Identifier: MIT */
/* The memory through which a test controls trap.so, a library that it preloads into its broker. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* This variable names the file that both sides map. */
#define TRAP_VARIABLE "PMUBROKER_TEST_TRAP"

enum {
    TRAP_DESCRIPTORS = 4096
};

/* A field of 0 sets no trap. The traps apply only to the serving process. */
struct trap {
    /* Falls by 1 before and after each common system call. The step to 0 raises SIGKILL. */
    atomic_long countdown;

    atomic_int starts_aborted; /* this many more serving processes call abort() as they start */

    atomic_int target;        /* the pid whose perf events the next two fields apply to */
    atomic_int opens_aborted; /* this many more opens call abort() */
    atomic_bool aborts_reads;

    atomic_bool is_on_target[TRAP_DESCRIPTORS]; /* kept by the library */
};
