/* SPDX-License-Identifier: MIT */
/*
 * A loop for BPF programs that is no loop. Linux 6.1 refuses some of the ways in which clang lays
 * out a loop with branches, and clang may decline a pragma that asks it to unroll one.
 */
#pragma once

#define EACH_OF_2(step, n, ...) (step(n, __VA_ARGS__) && step((n) + 1, __VA_ARGS__))
#define EACH_OF_8(step, n, ...)                                                                    \
    (EACH_OF_2(step, n, __VA_ARGS__) && EACH_OF_2(step, (n) + 2, __VA_ARGS__) &&                   \
     EACH_OF_2(step, (n) + 4, __VA_ARGS__) && EACH_OF_2(step, (n) + 6, __VA_ARGS__))

/* Calls `step` with 0 to 31 and the other arguments, until it returns false. */
#define EACH_OF_32(step, ...)                                                                      \
    (void)(EACH_OF_8(step, 0, __VA_ARGS__) && EACH_OF_8(step, 8, __VA_ARGS__) &&                   \
           EACH_OF_8(step, 16, __VA_ARGS__) && EACH_OF_8(step, 24, __VA_ARGS__))
