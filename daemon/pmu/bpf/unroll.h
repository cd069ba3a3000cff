/* SPDX-License-Identifier: MIT */
/*
 * Unrolled loops for BPF programs. Linux 6.1 refuses some of the ways in which clang lays out a
 * loop with branches, and clang may ignore `#pragma unroll`.
 */
#pragma once

/* Each macro calls `step` with `n`, `n` + 1 and so on, until `step` returns false. */
#define EACH_OF_2(step, n, ...) (step(n, __VA_ARGS__) && step((n) + 1, __VA_ARGS__))
#define EACH_OF_4(step, n, ...)                                                                    \
    (EACH_OF_2(step, n, __VA_ARGS__) && EACH_OF_2(step, (n) + 2, __VA_ARGS__))
#define EACH_OF_8(step, n, ...)                                                                    \
    (EACH_OF_4(step, n, __VA_ARGS__) && EACH_OF_4(step, (n) + 4, __VA_ARGS__))
#define EACH_OF_16(step, n, ...)                                                                   \
    (EACH_OF_8(step, n, __VA_ARGS__) && EACH_OF_8(step, (n) + 8, __VA_ARGS__))
#define EACH_OF_32(step, n, ...)                                                                   \
    (EACH_OF_16(step, n, __VA_ARGS__) && EACH_OF_16(step, (n) + 16, __VA_ARGS__))
