/* SPDX-License-Identifier: MIT */
/* What the guest's workload and the program that measures it agree on. */
#pragma once

#include "tests/bench/pattern.h"

enum {
    LOOP_LENGTH = 64,    /* instructions in the workload's loop, and in the BPF program's */
    PROGRAM_LOOPS = 256, /* in one run of the BPF program */
    PROGRAM_FD = 100,    /* the workload inherits the BPF program */
};

/* Returns how many loops fill a phase, if an instruction takes 2^`shift` ns. */
static inline uint64_t phase_loops(const struct phase *phase, unsigned shift)
{
    return (phase->length >> shift) / LOOP_LENGTH;
}
