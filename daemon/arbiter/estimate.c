/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/estimate.h"

#include <math.h>

#include "daemon/base/time.h"
#include "proto/count.h"

/* The longest that a watchpoint hit stops its target, as in a virtual machine. */
#define TRAP_TAKES (10 * MICROSECOND)

enum {
    /*
     * A slice spans at least this many cycles of the kernel's rotation. With fewer, its running
     * time would depend on where the reads fall.
     */
    SLICE_CYCLES = 3,
    /* Events that were seen in this many samples are not taken for one burst. */
    SPREAD_OUT_SAMPLES = 4,
    /*
     * This is the assumed time between the events of a burst, in nanoseconds. If all the counted
     * events would fit in one gap at this spacing, they may be part of a burst that a gap hid.
     */
    BURST_SPACING = 100,
};

/* This constant was fitted together with the weights in variance.c. */
static const double prior_weight = 12;

/*
 * Returns the count for `time` at a span's rate. Count times time overflows 64 bits within seconds.
 */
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

/*
 * Returns whether a span is long enough to fill `gap` from. A few microseconds of counting, as just
 * after a switch, cannot stand for milliseconds.
 */
static bool span_gives_a_rate(const struct span *span, uint64_t gap)
{
    return span->running &&
           (span->running >= (gap + span->missed) / 8 || span->running >= MILLISECOND);
}

/*
 * Returns the count that is estimated for the latest gap and for the time missed in the current
 * slice.
 */
static uint64_t estimate_open_fill(const struct estimate *estimate)
{
    const struct span *slice = &estimate->slice, *last = &estimate->last;

    if (!slice->running)
        return last->running ? span_scale(last, estimate->gap + slice->missed) : 0;
    const uint64_t early = last->running ? estimate->gap / 2 : 0;
    return saturating_add(early ? span_scale(last, early) : 0,
                          span_scale(slice, estimate->gap - early + slice->missed));
}

/* Returns how long the counter is typically off at a time. */
static double estimate_gap_length(const struct estimate *estimate, double missed, double running)
{
    return estimate->cycle && missed > 0
               ? fmin(missed, (double)estimate->cycle * missed / (missed + running))
               : missed;
}

/* Returns the current slice, with the gap before it, as a sample. The slice must have run. */
static struct variance_sample estimate_open_sample(const struct estimate *estimate)
{
    const double running = (double)estimate->slice.running;
    const double missed = (double)(estimate->gap + estimate->slice.missed);

    return (struct variance_sample){.rate = (double)estimate->slice.count / running,
                                    .running = running,
                                    .missed = missed,
                                    .gap = estimate_gap_length(estimate, missed, running)};
}

static void estimate_close_slice(struct estimate *estimate)
{
    if (estimate->slice.running) {
        const struct variance_sample sample = estimate_open_sample(estimate);

        variance_add(&estimate->model, &sample);
        estimate->samples_with_events += estimate->slice.count > 0;
        estimate->longest_gap = fmax(estimate->longest_gap, sample.gap);
        estimate->filled = saturating_add(estimate->filled, estimate_open_fill(estimate));
        estimate->last = estimate->slice;
        estimate->gap = 0;
    } else {
        estimate->gap += estimate->slice.missed;
    }
    estimate->slice = (struct span){0};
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
    if (is_gap) {
        estimate->gap += window->missed;
        return;
    }
    span_add(&estimate->slice, window);
    if (window->running >= MILLISECOND / 2)
        variance_note_rate(&estimate->model, (double)window->count / (double)window->running);
    if (span_gives_a_rate(&estimate->slice, estimate->gap) &&
        estimate->slice.running + estimate->slice.missed >= SLICE_CYCLES * estimate->cycle)
        estimate_close_slice(estimate);
}

/* Returns the part of the variance that later windows may still revise. */
static double estimate_unsettled_variance(const struct estimate *estimate)
{
    const struct span *total = &estimate->total;
    const double open = (double)(estimate->gap + estimate->slice.missed);
    double gap = estimate->longest_gap;
    const double missed = (double)total->missed;
    struct variance_model model = estimate->model;
    double variance = 0;

    if (span_gives_a_rate(&estimate->slice, estimate->gap) || !model.n_samples) {
        const struct variance_sample sample = estimate_open_sample(estimate);

        variance_add(&model, &sample);
        variance += variance_settle(&model) - estimate->model.settled;
        gap = fmax(gap, sample.gap);
    } else {
        /*
         * No slice has followed the last gap yet, so the rate in that gap may be anything up to the
         * peak.
         */
        variance += model.peak * model.peak * open * open / 12;
        gap = fmax(gap, open);
    }

    /* Few samples say little, so at first the rate is assumed to swing fully from gap to gap. */
    const double prior = prior_weight * gap * missed / pow((double)model.n_samples, 3);
    variance += model.peak * model.peak * fmin(prior, 1.2 * missed * missed);

    /*
     * If few events have been seen, a gap may have hidden a burst of up to one event in each
     * nanosecond. For a watchpoint this holds at any count: it slows the bursts that it sees, so
     * those say nothing of the hidden ones.
     */
    if (estimate->samples_with_events < SPREAD_OUT_SAMPLES &&
        (estimate->traps || (double)total->count < gap / BURST_SPACING))
        variance += gap * gap / (COUNT_Z * COUNT_Z);
    return variance;
}

/*
 * Returns the rate that the target may reach while its watchpoint is off and no hit slows it. The
 * limit is one event in each nanosecond.
 */
static double rate_without_traps(double rate)
{
    const double trapped = rate * (double)TRAP_TAKES;

    return trapped < 1 ? fmin(1, rate / (1 - trapped)) : fmax(1, rate);
}

void estimate_report(struct estimate *estimate, struct pmuc_count *count)
{
    const struct span *total = &estimate->total;
    double extra = 0;

    if (total->running && total->missed) {
        const double odds = (double)total->missed / (double)total->running;
        const double rate = (double)total->count / (double)total->running;

        /*
         * This is the Poisson error of rare events. It adds 1 because seeing none does not prove
         * that there were none.
         */
        const double counting = ((double)total->count + 1) * odds * (1 + odds);
        const double blind = rate * (double)estimate->blind / 2;
        const double trap_bias =
            estimate->traps ? (rate_without_traps(rate) - rate) * (double)total->missed / COUNT_Z
                            : 0;

        estimate->variance = fmax(estimate->variance, variance_settle(&estimate->model) + counting +
                                                          blind * blind + trap_bias * trap_bias);
        extra = estimate_unsettled_variance(estimate);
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
