/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/tally.h"

#include <math.h>

#include "daemon/base/time.h"
#include "proto/count.h"

/* The kernel's slices are taken together for at most this long, in case its coverage drifts. */
#define POOLED_FOR (2 * SECOND)

#define TRAP_TAKES (10 * MICROSECOND) /* at most, as in a virtual machine */

enum {
    TURNS_WITH_HITS_MIN = 4, /* fewer do not show that a watchpoint's hits are spread over time */
};

/* Fitted along with those in spread.c. */
static const double few_weight = 6, prior_weight = 4, pooled_prior_weight = 20, tail_weight = 0.05;

/* What `time` would have counted at a stretch's rate. The product passes 64 bits within seconds. */
static uint64_t stretch_scale(const struct stretch *stretch, uint64_t time)
{
    const unsigned __int128 scaled =
        ((unsigned __int128)stretch->count * time + stretch->running / 2) / stretch->running;

    return scaled > UINT64_MAX ? UINT64_MAX : (uint64_t)scaled;
}

static void stretch_add(struct stretch *stretch, const struct window *window)
{
    stretch->count = saturating_add(stretch->count, window->count);
    stretch->running = saturating_add(stretch->running, window->running);
    stretch->missed = saturating_add(stretch->missed, window->missed);
}

/* A few microseconds, as just after a switch, say too little to stand for milliseconds. */
static bool stretch_gives_a_rate(const struct stretch *stretch, uint64_t gap)
{
    return stretch->running &&
           (stretch->running >= (gap + stretch->missed) / 8 || stretch->running >= MILLISECOND);
}

/* The estimate for the gap and the slice that are still open. */
static uint64_t tally_open_fill(const struct tally *tally)
{
    const struct stretch *slice = &tally->slice, *last = &tally->last;

    if (!slice->running)
        return last->running ? stretch_scale(last, tally->gap + slice->missed) : 0;
    const uint64_t early = last->running ? tally->gap / 2 : 0;
    return saturating_add(early ? stretch_scale(last, early) : 0,
                          stretch_scale(slice, tally->gap - early + slice->missed));
}

static void tally_close_slice(struct tally *tally)
{
    if (tally->slice.running) {
        tally->filled = saturating_add(tally->filled, tally_open_fill(tally));
        tally->last = tally->slice;
        tally->gap = 0;
    } else {
        tally->gap += tally->slice.missed;
    }
    tally->slice = (struct stretch){0};
}

/* How long the counter is typically off at a time. */
static double tally_gap_length(const struct tally *tally, double unseen)
{
    const double missed = (double)tally->total.missed;

    return tally->cycle ? fmin(unseen, (double)tally->cycle * missed /
                                           (missed + (double)tally->total.running))
                        : unseen;
}

static void tally_sample(struct tally *tally, const struct window *window)
{
    struct stretch *sample = &tally->sample;

    stretch_add(sample, window);
    if (!stretch_gives_a_rate(sample, 0) || sample->running + sample->missed < window->cycle)
        return;
    tally->samples_with_events += sample->count > 0;
    spread_add(&tally->spread, &(struct spread_sample){
                                   .count = (double)sample->count,
                                   .running = (double)sample->running,
                                   .unseen = (double)sample->missed,
                                   .gap = tally_gap_length(tally, (double)sample->missed),
                               });
    *sample = (struct stretch){0};
}

void tally_add(struct tally *tally, const struct window *window)
{
    const bool is_gap = !window->running && !window->cycle;

    stretch_add(&tally->total, window);
    tally->lost = saturating_add(tally->lost, window->lost);
    tally->traps = window->traps;
    tally->reasons |= window->lost ? window->reasons : 0;
    if (!window->running && !window->missed)
        return;
    if (window->blind)
        tally->blind += window->missed;
    if (is_gap || window->cycle != tally->cycle)
        tally_close_slice(tally);
    tally->cycle = window->cycle;
    tally_sample(tally, window);
    if (is_gap) {
        tally->gap += window->missed;
        return;
    }
    stretch_add(&tally->slice, window);
    if (window->cycle ? tally->slice.running + tally->slice.missed >= POOLED_FOR
                      : stretch_gives_a_rate(&tally->slice, tally->gap))
        tally_close_slice(tally);
}

/* Doubts that more samples will lay to rest. */
static double tally_doubt(const struct tally *tally, double variance)
{
    const double running = (double)tally->total.running, missed = (double)tally->total.missed;
    const double n = (double)tally->spread.n_samples + 1;
    const double rate = (double)tally->total.count / running;
    const double gap = tally_gap_length(tally, missed / fmax(1, n - 1));
    const double tail = tally_gap_length(tally, (double)tally->sample.missed);

    /* The variance is itself an estimate, from few samples. */
    double doubt = variance * few_weight / n;

    /* With very few, suppose that the rate swings by as much as its mean from gap to gap. */
    const double prior = (tally->cycle ? pooled_prior_weight : prior_weight) * gap * missed *
                         (1 + missed / running) / (n * n);
    doubt += rate * rate * fmin(prior, 1.2 * missed * missed);

    /* Nothing has followed the last gap yet. */
    if (tally->spread.n_samples)
        doubt += tail_weight * tally->spread.squares / tally->spread.running * tail * tail;

    /* An unwatched burst takes no traps, so one gap can hide it whole: a hit in each nanosecond. */
    if (tally->traps && tally->samples_with_events < TURNS_WITH_HITS_MIN)
        doubt += gap * gap / (COUNT_Z * COUNT_Z);
    return doubt;
}

/* Unwatched, the target takes no traps and so runs faster: by up to an event each nanosecond. */
static double rate_without_traps(double rate)
{
    const double trapped = rate * (double)TRAP_TAKES;

    return trapped < 1 ? fmin(1, rate / (1 - trapped)) : fmax(1, rate);
}

void tally_report(struct tally *tally, struct pmuc_count *count)
{
    const struct stretch *total = &tally->total;
    double doubt = 0;

    if (stretch_gives_a_rate(&tally->slice, tally->gap) &&
        tally->slice.running + tally->slice.missed >= tally->cycle)
        tally_close_slice(tally);
    if (total->running && total->missed) {
        const double odds = (double)total->missed / (double)total->running;
        const double rate = (double)total->count / (double)total->running;

        /* Rare events come one by one, and seeing none is no proof that there were none. */
        const double counting = ((double)total->count + 1) * odds * (1 + odds);
        const double blind = rate * (double)tally->blind / 2;
        const double haste =
            tally->traps ? (rate_without_traps(rate) - rate) * (double)total->missed / COUNT_Z : 0;

        tally->variance = fmax(tally->variance, spread_settle(&tally->spread) + counting +
                                                    blind * blind + haste * haste);
        doubt = tally_doubt(tally, tally->spread.settled);
    }
    count->raw = total->count;
    count->value =
        saturating_add(saturating_add(total->count, tally->filled), tally_open_fill(tally));
    count->running_ns = total->running;
    count->lost_ns = tally->lost;
    count->reasons = tally->reasons;
    count->enabled_ns = saturating_add(saturating_add(total->running, total->missed), tally->lost);
    count->variance = tally->variance;
    count->error = COUNT_Z * sqrt(tally->variance + doubt);
}
