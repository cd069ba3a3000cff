/* SPDX-License-Identifier: MIT */
/*
 * watched SEED: writes the signal's slot at a steady pace in the busy phases. The pace comes from
 * its CPU clock, so the cost of a hit does not change it.
 *
 * Prints the family, the length in ms, the true hits, and what a model of the kernel's rotation
 * would make of those hits: with single events, then with two groups. It has to be a model, since
 * the kernel refuses more watchpoints than there are registers.
 */
#include "tests/bench/watched.h"

#include <err.h>
#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/time.h"
#include "tests/bench/pattern.h"
#include "tests/programs/workload.h"

static const uint64_t pace = 100 * MICROSECOND, tick = 4 * MILLISECOND;

/* A list of groups whose first `room` run, and whose first goes to the back at every tick. */
struct rotation {
    unsigned groups, room, position;
    uint64_t seen;
};

static bool rotation_is_on(const struct rotation *rotation, uint64_t time)
{
    const uint64_t turns = time / tick % rotation->groups;

    return (rotation->position + rotation->groups - turns) % rotation->groups < rotation->room;
}

static double rotation_estimate(const struct rotation *rotation, uint64_t length)
{
    uint64_t running = 0;

    for (uint64_t time = 0; time < length; time += tick)
        if (rotation_is_on(rotation, time))
            running += MIN(tick, length - time);
    return running ? (double)rotation->seen * (double)length / (double)running : 0;
}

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

    const unsigned slot = pattern.draw % WATCHED_SLOTS;
    struct rotation single = {WATCHED_SLOTS, WATCHED_REGISTERS, slot, 0};
    struct rotation packed = {WATCHED_SLOTS / WATCHED_REGISTERS, 1, slot / WATCHED_REGISTERS, 0};
    const uint64_t start = clock_wait_until(0);
    uint64_t end = start, hits = 0;

    for (size_t p = 0; p < pattern.n_phases; p++) {
        uint64_t due = end;

        end += pattern.phases[p].length;
        for (; pattern.phases[p].is_busy && due < end; due += pace, hits++) {
            const uint64_t time = clock_wait_until(due) - start;

            slot_hit(slot, 1);
            single.seen += rotation_is_on(&single, time);
            packed.seen += rotation_is_on(&packed, time);
        }
    }
    const uint64_t length = clock_wait_until(end) - start;
    printf("%s %" PRIu64 " %" PRIu64 " %.1f %.1f\n", pattern.family, pattern.length / MILLISECOND,
           hits, rotation_estimate(&single, length), rotation_estimate(&packed, length));
    return 0;
}
