/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/tally.h"

#include <math.h>

#include "daemon/base/time.h"

static uint64_t saturating_add(uint64_t a, uint64_t b)
{
    return b > UINT64_MAX - a ? UINT64_MAX : a + b;
}

/* count x time / running, rounded. The product passes 64 bits within seconds. */
static uint64_t scale(uint64_t count, uint64_t time, uint64_t running)
{
    const unsigned __int128 scaled = ((unsigned __int128)count * time + running / 2) / running;

    return scaled > UINT64_MAX ? UINT64_MAX : (uint64_t)scaled;
}

static void window_add(struct window *sum, const struct window *window)
{
    sum->count = saturating_add(sum->count, window->count);
    sum->running = saturating_add(sum->running, window->running);
    sum->missed = saturating_add(sum->missed, window->missed);
    sum->lost = saturating_add(sum->lost, window->lost);
}

static void tally_close_sample(struct tally *tally)
{
    const struct window *sample = &tally->sample;
    const double rate = (double)sample->count / (double)sample->running;
    const double unseen = (double)tally->gap + (double)sample->missed;
    const uint64_t early = tally->n_samples ? tally->gap / 2 : 0;

    tally->filled = saturating_add(
        tally->filled, scale(sample->count, tally->gap - early + sample->missed, sample->running));
    if (tally->n_samples) {
        const double step = rate - (double)tally->last_count / (double)tally->last_running;

        tally->filled =
            saturating_add(tally->filled, scale(tally->last_count, early, tally->last_running));
        tally->variance += step * step * unseen * unseen / 4;
    }
    tally->variance += (double)sample->count * pow(unseen / (double)sample->running, 2);
    tally->squares += rate * rate * (double)sample->running;
    tally->n_samples++;
    tally->last_count = sample->count;
    tally->last_running = sample->running;
    tally->gap = 0;
    tally->sample = (struct window){0};
}

void tally_add(struct tally *tally, const struct window *window)
{
    struct window *sample = &tally->sample;

    window_add(&tally->total, window);
    if (window->running == 0) {
        if (window->missed && sample->running)
            tally_close_sample(tally);
        tally->gap += window->missed;
        return;
    }
    window_add(sample, window);
    if (sample->running >= (tally->gap + sample->missed) / 8 || sample->running >= 2 * MILLISECOND)
        tally_close_sample(tally);
}

void tally_report(const struct tally *tally, struct pmuc_count *count)
{
    struct tally now = *tally;
    const struct window *total = &tally->total;

    if (now.sample.running)
        tally_close_sample(&now);
    if (now.n_samples) {
        const double missed = (double)total->missed, samples = (double)now.n_samples;

        now.filled = saturating_add(now.filled, scale(now.last_count, now.gap, now.last_running));
        /* Seeing no event is no proof that there were none. */
        now.variance += pow(missed / (double)total->running, 2);
        /* With few samples, or none lately, the rate could have been almost anything. */
        now.variance += now.squares / (double)total->running *
                        (pow((double)now.gap, 2) + pow(missed / samples / samples, 2));
    }
    count->raw = total->count;
    count->value = saturating_add(total->count, now.filled);
    count->running_ns = total->running;
    count->lost_ns = total->lost;
    count->enabled_ns = saturating_add(saturating_add(total->running, total->missed), total->lost);
    count->variance = now.variance;
}
