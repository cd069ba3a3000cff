/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/estimate.h"

#include <math.h>

#include "daemon/base/time.h"
#include "proto/count.h"

/* The kernel's rotations count as one slice for at most this long, in case its coverage drifts. */
#define POOLED_FOR (2 * SECOND)

#define TRAP_TAKES (10 * MICROSECOND) /* at most, as in a virtual machine */

enum {
    /* the slices with hits that show a watchpoint's hits to be spread out */
    TURNS_WITH_HITS_MIN = 4,
};

/* These weights were fitted together with those in variance.c. */
static const double few_weight = 6, prior_weight = 4, pooled_prior_weight = 20, tail_weight = 0.05;

/* Returns the count for `time` at a span's rate. The product passes 64 bits within seconds. */
static uint64_t span_scale(const struct span *span, uint64_t time)
{
    const unsigned __int128 scaled =
        ((unsigned __int128)span->count * time + span->running / 2) / span->running;

    return scaled > UINT64_MAX ? UINT64_MAX : (uint64_t)scaled;
}

static void span_add(struct span *span, const struct window *window)
{
    span->count = saturating_add(span->count, window->count);
    span->running = saturating_add(span->running, window->running);
    span->missed = saturating_add(span->missed, window->missed);
}

/* A few microseconds of counting, as just after a switch, cannot stand for milliseconds. */
static bool span_gives_a_rate(const struct span *span, uint64_t gap)
{
    return span->running &&
           (span->running >= (gap + span->missed) / 8 || span->running >= MILLISECOND);
}

/* Returns the estimate for the gap and the slice that are still open. */
static uint64_t estimate_open_fill(const struct estimate *estimate)
{
    const struct span *slice = &estimate->slice, *last = &estimate->last;

    if (!slice->running)
        return last->running ? span_scale(last, estimate->gap + slice->missed) : 0;
    const uint64_t early = last->running ? estimate->gap / 2 : 0;
    return saturating_add(early ? span_scale(last, early) : 0,
                          span_scale(slice, estimate->gap - early + slice->missed));
}

static void estimate_close_slice(struct estimate *estimate)
{
    if (estimate->slice.running) {
        estimate->filled = saturating_add(estimate->filled, estimate_open_fill(estimate));
        estimate->last = estimate->slice;
        estimate->gap = 0;
    } else {
        estimate->gap += estimate->slice.missed;
    }
    estimate->slice = (struct span){0};
}

/* Returns how long the counter is typically off at a time. */
static double estimate_gap_length(const struct estimate *estimate, double unseen)
{
    const double missed = (double)estimate->total.missed;

    return estimate->cycle ? fmin(unseen, (double)estimate->cycle * missed /
                                              (missed + (double)estimate->total.running))
                           : unseen;
}

static void estimate_sample(struct estimate *estimate, const struct window *window)
{
    struct span *sample = &estimate->sample;

    span_add(sample, window);
    if (!span_gives_a_rate(sample, 0) || sample->running + sample->missed < window->cycle)
        return;
    estimate->samples_with_events += sample->count > 0;
    variance_add(&estimate->model, &(struct variance_sample){
                                       .count = (double)sample->count,
                                       .running = (double)sample->running,
                                       .unseen = (double)sample->missed,
                                       .gap = estimate_gap_length(estimate, (double)sample->missed),
                                   });
    *sample = (struct span){0};
}

void estimate_add(struct estimate *estimate, const struct window *window)
{
    const bool is_gap = !window->running && !window->cycle;

    span_add(&estimate->total, window);
    estimate->lost = saturating_add(estimate->lost, window->lost);
    estimate->traps = window->traps;
    estimate->reasons |= window->lost ? window->reasons : 0;
    if (!window->running && !window->missed)
        return;
    if (window->blind)
        estimate->blind += window->missed;
    if (is_gap || window->cycle != estimate->cycle)
        estimate_close_slice(estimate);
    estimate->cycle = window->cycle;
    estimate_sample(estimate, window);
    if (is_gap) {
        estimate->gap += window->missed;
        return;
    }
    span_add(&estimate->slice, window);
    if (window->cycle ? estimate->slice.running + estimate->slice.missed >= POOLED_FOR
                      : span_gives_a_rate(&estimate->slice, estimate->gap))
        estimate_close_slice(estimate);
}

/* Returns the extra variance that is due to having few samples. It shrinks as more arrive. */
static double estimate_extra_variance(const struct estimate *estimate, double variance)
{
    const double running = (double)estimate->total.running, missed = (double)estimate->total.missed;
    const double n = (double)estimate->model.n_samples + 1;
    const double rate = (double)estimate->total.count / running;
    const double gap = estimate_gap_length(estimate, missed / fmax(1, n - 1));
    const double tail = estimate_gap_length(estimate, (double)estimate->sample.missed);

    /* The variance is itself an estimate, from few samples. */
    double extra = variance * few_weight / n;

    /* With very few samples, assume that the rate varies by as much as its mean from gap to gap. */
    const double prior = (estimate->cycle ? pooled_prior_weight : prior_weight) * gap * missed *
                         (1 + missed / running) / (n * n);
    extra += rate * rate * fmin(prior, 1.2 * missed * missed);

    /* No sample has followed the last gap yet, so the rate at its end is unknown. */
    if (estimate->model.n_samples)
        extra += tail_weight * estimate->model.squares / estimate->model.running * tail * tail;

    /* With its watchpoint off a burst runs at full speed, so a gap can hide a hit in each ns. */
    if (estimate->traps && estimate->samples_with_events < TURNS_WITH_HITS_MIN)
        extra += gap * gap / (COUNT_Z * COUNT_Z);
    return extra;
}

/* A target runs faster while its watchpoint is off, up to one event in each nanosecond. */
static double rate_without_traps(double rate)
{
    const double trapped = rate * (double)TRAP_TAKES;

    return trapped < 1 ? fmin(1, rate / (1 - trapped)) : fmax(1, rate);
}

void estimate_report(struct estimate *estimate, struct pmuc_count *count)
{
    const struct span *total = &estimate->total;
    double extra = 0;

    if (span_gives_a_rate(&estimate->slice, estimate->gap) &&
        estimate->slice.running + estimate->slice.missed >= estimate->cycle)
        estimate_close_slice(estimate);
    if (total->running && total->missed) {
        const double odds = (double)total->missed / (double)total->running;
        const double rate = (double)total->count / (double)total->running;

        /* Rare events come one by one, and seeing none is no proof that there were none. */
        const double counting = ((double)total->count + 1) * odds * (1 + odds);
        const double blind = rate * (double)estimate->blind / 2;
        const double trap_bias =
            estimate->traps ? (rate_without_traps(rate) - rate) * (double)total->missed / COUNT_Z
                            : 0;

        estimate->variance = fmax(estimate->variance, variance_settle(&estimate->model) + counting +
                                                          blind * blind + trap_bias * trap_bias);
        extra = estimate_extra_variance(estimate, estimate->model.settled);
    }
    count->raw = total->count;
    count->value = saturating_add(saturating_add(total->count, estimate->filled),
                                  estimate_open_fill(estimate));
    count->running_ns = total->running;
    count->lost_ns = estimate->lost;
    count->reasons = estimate->reasons;
    count->enabled_ns =
        saturating_add(saturating_add(total->running, total->missed), estimate->lost);
    count->variance = estimate->variance;
    count->error = COUNT_Z * sqrt(estimate->variance + extra);
}
