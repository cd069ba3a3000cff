/* SPDX-License-Identifier: MIT */
/*
 * The guest's workload: user instructions in the busy phases, kernel work in the others.
 *
 *   phased calibrate         prints BYTES, the kernel work that takes a millisecond
 *   phased describe SEED     prints the family, the length in ms, the instructions that a dry run
 *                            leaves out, and the event lists: single, then packed
 *   phased 1|0 SEED BYTES    runs it; with 0, dry
 *
 * A dry run takes the same path with empty loops and empty system calls, so its count plus what it
 * left out is the truth, at almost no cost.
 */
#include <err.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/time.h"
#include "tests/bench/pattern.h"
#include "tests/programs/workload.h"

enum {
    TURN_NS = 16, /* the loop's two instructions, at shift 3 */
};

static struct pattern pattern;

/* Random bytes are nearly all arithmetic, which QEMU emulates much faster than stores. */
static void kernel_work(uint64_t bytes, unsigned scale)
{
    static char buffer[32768];

    while (bytes) {
        const uint64_t part = MIN(bytes, sizeof buffer);

        if (syscall(SYS_getrandom, buffer, part * scale, 1 << 2 /* GRND_INSECURE */) < 0)
            err(1, "getrandom");
        bytes -= part;
    }
}

static void phased_calibrate(void)
{
    const unsigned long bytes = 2000000, start = clock_ms(CLOCK_THREAD_CPUTIME_ID);

    kernel_work(bytes, 1);

    const unsigned long ms = clock_ms(CLOCK_THREAD_CPUTIME_ID) - start;
    printf("%lu\n", bytes / MAX(ms, 1));
}

static void phased_describe(void)
{
    struct event_text single, packed;
    uint64_t turns = 0;

    for (size_t p = 0; p < pattern.n_phases; p++)
        if (pattern.phases[p].is_busy)
            turns += pattern.phases[p].length / TURN_NS;
    printf("%s %" PRIu64 " %" PRIu64 " %s %s\n", pattern.family, pattern.length / MILLISECOND,
           2 * turns, pattern_events(&pattern, "instructions:u", false, &single),
           pattern_events(&pattern, "instructions:u", true, &packed));
}

static void phased_run(unsigned scale, unsigned bytes_per_ms)
{
    for (size_t p = 0; p < pattern.n_phases; p++) {
        const struct phase *phase = &pattern.phases[p];

        if (phase->is_busy)
            loop_run(2 + phase->length / TURN_NS * 2 * scale);
        else
            kernel_work(phase->length * bytes_per_ms / MILLISECOND, scale);
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "calibrate") == 0) {
        phased_calibrate();
    } else if (argc == 3 && strcmp(argv[1], "describe") == 0) {
        pattern_make(&pattern, argument_number(argv[2]));
        phased_describe();
    } else if (argc == 4) {
        pattern_make(&pattern, argument_number(argv[2]));
        phased_run(argument_number(argv[1]), argument_number(argv[3]));
    } else {
        errx(2, "usage: phased calibrate | describe SEED | 1|0 SEED BYTES");
    }
    return 0;
}
