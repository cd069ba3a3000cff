/* SPDX-License-Identifier: MIT */
/*
 * watched SEED: writes the signal's slot at a steady pace in the busy phases. The pace comes from
 * its CPU clock, so the cost of a hit does not change it.
 *
 * Prints the true number of hits.
 */
#include "tests/bench/watched.h"

#include <err.h>
#include <inttypes.h>

#include "daemon/base/time.h"
#include "tests/bench/pattern.h"
#include "tests/programs/workload.h"

static const uint64_t pace = 100 * MICROSECOND;

static uint64_t clock_wait_until(uint64_t time)
{
    for (;;) {
        struct timespec clock;

        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);

        const uint64_t now = (uint64_t)clock.tv_sec * SECOND + (uint64_t)clock.tv_nsec;
        if (now >= time)
            return now;
    }
}

int main(int argc, char **argv)
{
    static struct pattern pattern;

    if (argc != 2)
        errx(2, "usage: watched SEED");
    pattern_make(&pattern, argument_number(argv[1]));
    slots_map();

    const unsigned slot = pattern.draws[0] % WATCHED_SLOTS;
    uint64_t end = clock_wait_until(0), hits = 0;

    for (size_t p = 0; p < pattern.n_phases; p++) {
        uint64_t due = end;

        end += pattern.phases[p].length;
        for (; pattern.phases[p].is_busy && due < end; due += pace, hits++) {
            clock_wait_until(due);
            slot_hit(slot, 1);
        }
    }
    clock_wait_until(end);
    printf("%" PRIu64 " hits\n", hits);
    return 0;
}
