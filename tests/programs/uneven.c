/* SPDX-License-Identifier: MIT */
/*
 * uneven ROUNDS INSTRUCTIONS: spends 75% of its time in three_quarters() and 25% in one_quarter(),
 * which runs about INSTRUCTIONS in a round. With 0 rounds it runs until it is killed.
 */
#include "tests/programs/workload.h"

/* Aligned alike, so that the two loops run at one speed. */
#define PROFILED __attribute__((noinline, flatten, aligned(64)))

/* A leaf function gets a stack frame only if it uses one. */
#define KEEP_FRAME() __asm__ volatile("" : : "r"(__builtin_frame_address(0)))

PROFILED void three_quarters(unsigned long instructions)
{
    KEEP_FRAME();
    loop_run(3 * instructions);
}

PROFILED void one_quarter(unsigned long instructions)
{
    KEEP_FRAME();
    loop_run(instructions);
}

PROFILED void one_round(unsigned long instructions)
{
    three_quarters(instructions);
    one_quarter(instructions);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: uneven ROUNDS INSTRUCTIONS\n", stderr);
        return 2;
    }

    const unsigned long rounds = strtoul(argv[1], NULL, 10);
    const unsigned long step = strtoul(argv[2], NULL, 10) / 32 * 2;

    puts("running");
    fflush(stdout);
    /* Rounds differ in length, so that no sampling period keeps step with them. */
    for (unsigned long round = 0; round < rounds || rounds == 0; round++)
        one_round(step * (8 + round * 7 % 17));
    return 0;
}
