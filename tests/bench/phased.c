/* SPDX-License-Identifier: MIT */
/*
 * The guest's workload: user instructions in the busy phases, and a BPF program in the others.
 * Both are loops of instructions that do nothing, which QEMU counts but hardly needs to emulate.
 *
 *   phased 1|0 SEED SHIFT    runs a pattern; with 0, dry
 *   phased steady            prints the nanoseconds that 2^30 user instructions take
 *
 * A dry run takes the same path with one loop in each phase, so its count plus the loops that it
 * left out is the truth.
 */
#include "tests/bench/phased.h"

#include <err.h>
#include <inttypes.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/time.h"

#if defined(__x86_64__)
#define LOOP_END "dec %0; jnz 1b"
#else
#define LOOP_END "subs %0, %0, #1; b.ne 1b"
#endif

static void user_work(uint64_t loops)
{
    /* QEMU takes a slow path for a jump between pages, so the loop is aligned. */
    __asm__ volatile(".balign 256; 1: .rept %c1; nop; .endr; " LOOP_END
                     : "+r"(loops)
                     : "i"(LOOP_LENGTH - 2)
                     : "cc");
}

static void kernel_work(uint64_t loops)
{
    static const char packet[64];
    union bpf_attr attr = {.test = {.prog_fd = PROGRAM_FD,
                                    .data_in = (uintptr_t)packet,
                                    .data_size_in = sizeof packet,
                                    .repeat = (uint32_t)(loops / PROGRAM_LOOPS)}};

    if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &attr, sizeof attr.test) < 0)
        err(1, "cannot run the BPF program");
}

static uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

int main(int argc, char **argv)
{
    static struct pattern pattern;

    if (argc == 2 && strcmp(argv[1], "steady") == 0) {
        const uint64_t start = clock_now();

        user_work((1U << 30) / LOOP_LENGTH);
        printf("%" PRIu64 "\n", clock_now() - start);
        return 0;
    }
    if (argc != 4)
        errx(2, "usage: phased 1|0 SEED SHIFT | phased steady");

    const unsigned scale = argument_number(argv[1]), shift = argument_number(argv[3]);
    pattern_make(&pattern, argument_number(argv[2]));
    for (size_t p = 0; p < pattern.n_phases; p++) {
        const struct phase *phase = &pattern.phases[p];

        (phase->is_busy ? user_work : kernel_work)(1 + scale * phase_loops(phase, shift));
    }
    return 0;
}
