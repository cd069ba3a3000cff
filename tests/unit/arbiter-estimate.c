/* SPDX-License-Identifier: MIT */
/* The estimator's arithmetic, and that its interval is wide when it should be. */
#include <criterion/criterion.h>

#include "daemon/arbiter/estimate.h"
#include "daemon/base/time.h"
#include "proto/count.h"

static struct pmuc_count report(struct estimate *estimate)
{
    struct pmuc_count count = {0};

    estimate_report(estimate, &count);
    count_update_status(&count);
    return count;
}

Test(estimate, each_slice_is_scaled_by_its_own_times)
{
    struct estimate estimate = {0};

    /* The kernel's (count, enabled, running): (1000, 100, 50), then (1100, 200, 150). */
    estimate_add(&estimate, &(struct window){.count = 1000, .running = 50, .missed = 50});
    cr_assert_eq(report(&estimate).value, 2000);
    estimate_add(&estimate, &(struct window){.count = 100, .running = 100});

    const struct pmuc_count count = report(&estimate);
    cr_assert_eq(count.value, 2100);
    cr_assert(count.raw == 1100 && count.enabled_ns == 200 && count.running_ns == 150);
    cr_assert_eq(count.status, PMUC_SCALED);
}

Test(estimate, counter_that_never_ran_is_not_counted)
{
    struct estimate estimate = {0};

    estimate_add(&estimate, &(struct window){.missed = SECOND});
    cr_assert_eq(report(&estimate).status, PMUC_NOT_COUNTED);
}

Test(estimate, scaling_does_not_overflow_64_bits)
{
    struct estimate estimate = {0};

    estimate_add(&estimate, &(struct window){
                                .count = 30000000000, .running = 5 * SECOND, .missed = 5 * SECOND});
    cr_assert_eq(report(&estimate).value, 60000000000);
    estimate_add(&estimate, &(struct window){
                                .count = UINT64_MAX / 2, .running = SECOND, .missed = 9 * SECOND});
    cr_assert_eq(report(&estimate).value, UINT64_MAX);
}

Test(estimate, gap_is_filled_at_the_mean_of_its_neighbours)
{
    struct estimate estimate = {0};

    estimate_add(&estimate, &(struct window){.count = 1000, .running = MILLISECOND});
    estimate_add(&estimate, &(struct window){.missed = 2 * MILLISECOND});
    estimate_add(&estimate, &(struct window){.count = 3000, .running = MILLISECOND});
    cr_assert_eq(report(&estimate).value, 1000 + 4000 + 3000);
}

static struct pmuc_count after_slices(unsigned n, uint64_t even, uint64_t odd)
{
    struct estimate estimate = {0};

    for (unsigned i = 0; i < n; i++) {
        estimate_add(&estimate, &(struct window){.missed = 4 * MILLISECOND});
        estimate_add(&estimate,
                     &(struct window){.count = i % 2 ? odd : even, .running = 4 * MILLISECOND});
    }
    return report(&estimate);
}

static double relative_error(struct pmuc_count count)
{
    return count.error / (double)count.value;
}

Test(estimate, interval_is_wide_with_little_to_go_on)
{
    cr_assert_gt(relative_error(after_slices(1, 1000000, 1000000)), 1);
    cr_assert_lt(relative_error(after_slices(200, 1000000, 1000000)), 0.01);
    cr_assert_gt(after_slices(200, 0, 0).error, 1);
}

Test(estimate, interval_covers_a_burst_that_is_shorter_than_a_sample)
{
    struct estimate estimate = {0};

    /* One of the last of 30 samples catches 7 ms of an 11 ms burst, at one event a nanosecond. */
    for (int i = 1; i <= 30; i++)
        estimate_add(&estimate, &(struct window){.count = i == 29 ? 7 * MILLISECOND : 0,
                                                 .running = 16 * MILLISECOND,
                                                 .missed = 16 * MILLISECOND,
                                                 .cycle = 8 * MILLISECOND});

    const struct pmuc_count count = report(&estimate);
    cr_assert_eq(count.value, 14 * MILLISECOND);
    cr_assert_geq(count.error, 3 * MILLISECOND);
}

Test(estimate, interval_widens_with_the_swing_of_the_rate)
{
    cr_assert_gt(relative_error(after_slices(20, 0, 2000000)),
                 2 * relative_error(after_slices(20, 1000000, 1000000)));
}

Test(estimate, a_watchpoint_that_saw_no_hits_may_have_missed_a_burst)
{
    struct estimate estimate = {0};
    struct pmuc_count count = {0};

    estimate_add(&estimate, &(struct window){.running = 2 * MILLISECOND, .traps = true});
    estimate_add(&estimate, &(struct window){.missed = 2 * MILLISECOND, .traps = true});
    estimate_report(&estimate, &count);
    cr_assert_geq(count.error, 2 * MILLISECOND);
    for (int turn = 0; turn < 100; turn++) {
        estimate_add(&estimate,
                     &(struct window){.count = 10, .running = 2 * MILLISECOND, .traps = true});
        estimate_add(&estimate, &(struct window){.missed = 2 * MILLISECOND, .traps = true});
    }
    estimate_report(&estimate, &count);
    cr_assert_lt(count.error, 200);
}

/* Adds one read of two packs that the kernel rotates each millisecond. */
static void add_read(struct estimate *estimate, uint64_t ms, uint64_t count_per_ms)
{
    estimate_add(estimate, &(struct window){.count = count_per_ms * ms / 2,
                                            .running = ms * MILLISECOND / 2,
                                            .missed = ms * MILLISECOND / 2,
                                            .cycle = 2 * MILLISECOND});
}

Test(estimate, a_longer_turn_does_not_bias_the_rest_of_the_run)
{
    struct estimate estimate = {0};

    add_read(&estimate, 40, 0);
    estimate_add(&estimate, &(struct window){.count = 30000,
                                             .running = 30 * MILLISECOND,
                                             .missed = 10 * MILLISECOND,
                                             .cycle = 2 * MILLISECOND});
    cr_assert_eq(report(&estimate).value, 40000);
}

Test(estimate, interval_of_slow_phases_is_a_few_gaps)
{
    struct estimate estimate = {0};

    /* Seven steps of 1,000,000 a millisecond, in gaps of 1 ms, need a half-width of 1,500,000. */
    for (int i = 0; i < 40; i++)
        add_read(&estimate, 40, i / 5 % 2 ? 1000000 : 0);

    const double error = report(&estimate).error;
    cr_assert(error > 1.5e6 && error < 4e6, "%g", error);
}

static double error_after_brief_read(uint64_t brief_count_per_ms)
{
    struct estimate estimate = {0};

    for (int i = 0; i < 40; i++) {
        add_read(&estimate, 40, i % 2 ? 90000 : 110000);
        if (i == 20)
            add_read(&estimate, 2, brief_count_per_ms);
    }
    return report(&estimate).error;
}

Test(estimate, a_brief_read_at_a_high_rate_shows_steps_within_samples)
{
    cr_assert_gt(error_after_brief_read(500000), 2 * error_after_brief_read(100000));
}

Test(estimate, an_event_that_was_hardly_seen_may_have_had_a_burst_in_a_gap)
{
    struct estimate estimate = {0};

    for (int i = 0; i < 40; i++)
        add_read(&estimate, 40, i == 0 ? 10 : 0);
    cr_assert_geq(report(&estimate).error, MILLISECOND);
    for (int i = 0; i < 40; i++)
        add_read(&estimate, 40, 10);
    cr_assert_lt(report(&estimate).error, 1000);
}
