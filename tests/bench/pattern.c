/* SPDX-License-Identifier: MIT */
#include "tests/bench/pattern.h"

#include <assert.h>
#include <err.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/base/time.h"
#include "tests/unit/dice.h"

static double dice_between(struct dice *dice, double low, double high)
{
    return low + (high - low) * dice_roll(dice, 1U << 30) / (1U << 30);
}

static double dice_log_between(struct dice *dice, double low, double high)
{
    return exp(dice_between(dice, log(low), log(high)));
}

/* Adds as much of the phase as the pattern has room for, and returns the new end. */
static uint64_t pattern_append(struct pattern *pattern, uint64_t end, double ms, bool is_busy)
{
    const uint64_t length = MIN((uint64_t)(ms * MILLISECOND), pattern->length - end);

    assert(pattern->n_phases < PATTERN_PHASES_MAX);
    if (length)
        pattern->phases[pattern->n_phases++] = (struct phase){length, is_busy};
    return end + length;
}

/* Starts busy, so that even a run shorter than its period has something to count. */
static void pattern_alternate(struct pattern *pattern, struct dice *dice, double longest_period,
                              double spread)
{
    const double period = dice_log_between(dice, 5, longest_period);
    const double duty = dice_between(dice, 0.15, 0.85);
    bool is_busy = true;

    for (uint64_t end = 0; end < pattern->length; is_busy = !is_busy) {
        const double mean = period * (is_busy ? duty : 1 - duty);

        end = pattern_append(pattern, end, mean * dice_between(dice, 1 - spread, 1 + spread),
                             is_busy);
    }
}

static void pattern_burst(struct pattern *pattern, struct dice *dice)
{
    const double whole = (double)pattern->length / MILLISECOND;
    const double burst = dice_log_between(dice, 5, 150);
    uint64_t end = pattern_append(pattern, 0, dice_between(dice, 0, whole - burst), false);

    end = pattern_append(pattern, end, burst, true);
    pattern_append(pattern, end, whole, false);
}

void pattern_make(struct pattern *pattern, unsigned seed)
{
    struct dice dice = {seed};

    pattern->n_phases = 0;
    pattern->draws[0] = dice_roll(&dice, 24);
    pattern->draws[1] = dice_roll(&dice, 24);
    switch (seed % 4) {
    case 1:
        pattern->family = "fixed";
        pattern->length = 1500 * MILLISECOND;
        pattern_alternate(pattern, &dice, 300, 0);
        break;
    case 2:
        pattern->family = "random";
        pattern->length = 1500 * MILLISECOND;
        pattern_alternate(pattern, &dice, 300, 0.75);
        break;
    case 3:
        pattern->family = "burst";
        pattern->length = SECOND;
        pattern_burst(pattern, &dice);
        break;
    default:
        pattern->family = "short";
        pattern->length = (uint64_t)(dice_between(&dice, 20, 200) * MILLISECOND);
        pattern_alternate(pattern, &dice, 40, 0);
    }
}

unsigned argument_number(const char *text)
{
    char *end;
    const unsigned long number = strtoul(text, &end, 10);

    if (end == text || *end || number >= UINT_MAX)
        errx(2, "'%s' is not a whole number", text);
    return (unsigned)number;
}
