/* SPDX-License-Identifier: MIT */
#include <criterion/criterion.h>
#include <errno.h>
#include <math.h>

#include "proto/count.h"

#define ROW(...) ((struct pmuc_count){__VA_ARGS__})

static struct pmuc_count judged(struct pmuc_count row)
{
    count_update_status(&row);
    return row;
}

Test(count, status_follows_the_times_with_no_tolerance)
{
    const uint64_t year = UINT64_C(31536000000000000);

    cr_assert_eq(judged(ROW(.status = PMUC_PARTIAL)).status, PMUC_EXACT);
    cr_assert_eq(judged(ROW(.enabled_ns = year, .running_ns = year)).status, PMUC_EXACT);
    cr_assert_eq(judged(ROW(.enabled_ns = year, .running_ns = year - 1)).status, PMUC_SCALED);
    cr_assert_eq(judged(ROW(.enabled_ns = 1)).status, PMUC_NOT_COUNTED);
    cr_assert_eq(judged(ROW(.enabled_ns = 9, .lost_ns = 1)).status, PMUC_PARTIAL);
    cr_assert_eq(judged(ROW(.enabled_ns = 9, .running_ns = 9, .gaps = 1)).status, PMUC_PARTIAL);
    cr_assert_eq(judged(ROW(.gaps = 1, .status = PMUC_NOT_SUPPORTED)).status, PMUC_NOT_SUPPORTED);
}

Test(count, the_error_agrees_with_libm)
{
    for (int exponent = -1000; exponent <= 1000; exponent += 7) {
        double variance = ldexp(1 + (exponent + 1000) / 2001.0, exponent);
        double error = judged(ROW(.enabled_ns = 2, .running_ns = 1, .variance = variance)).error;

        cr_assert_leq(fabs(error / (1.96 * sqrt(variance)) - 1), 1e-15, "variance %g", variance);
    }
    cr_assert_eq(judged(ROW(.variance = 100)).error, 0, "exact");
    cr_assert_eq(judged(ROW(.enabled_ns = 2, .running_ns = 1, .variance = -1)).error, 0);
    cr_assert_eq(judged(ROW(.enabled_ns = 2, .running_ns = 1, .variance = NAN)).error, 0);
}

Test(count, sums_saturate_and_add_variances)
{
    struct pmuc_count sum = {
        .value = UINT64_MAX - 1, .raw = 1, .enabled_ns = 4, .running_ns = 2, .variance = 9};

    count_add(&sum, &ROW(.value = 5, .raw = 2, .enabled_ns = 4, .running_ns = 1, .variance = 16));
    cr_assert_eq(sum.value, UINT64_MAX);
    cr_assert_eq(sum.raw, 3);
    cr_assert_eq(sum.enabled_ns, 8);
    cr_assert_eq(sum.running_ns, 3);
    cr_assert_eq(sum.status, PMUC_SCALED);
    cr_assert_float_eq(sum.error, 9.8, 1e-12);
}

static enum pmuc_status sum_status(struct pmuc_count a, struct pmuc_count b)
{
    struct pmuc_count forward = a;

    cr_assert_eq(pmuc_add(&forward, &b), 0);
    cr_assert_eq(pmuc_add(&b, &a), 0);
    cr_assert_eq(forward.status, b.status, "the order must not matter");
    return forward.status;
}

Test(count, a_sum_does_not_hide_a_part_that_was_never_counted)
{
    struct pmuc_count exact = judged(ROW(.value = 5, .raw = 5, .enabled_ns = 9, .running_ns = 9));
    struct pmuc_count never = judged(ROW(.enabled_ns = 9));
    struct pmuc_count absent = {.status = PMUC_NOT_SUPPORTED};
    struct pmuc_count zero = {0};

    cr_assert_eq(sum_status(exact, exact), PMUC_EXACT);
    cr_assert_eq(sum_status(exact, never), PMUC_PARTIAL);
    cr_assert_eq(sum_status(exact, absent), PMUC_PARTIAL);
    cr_assert_eq(sum_status(never, never), PMUC_NOT_COUNTED);
    cr_assert_eq(sum_status(zero, never), PMUC_NOT_COUNTED);
    cr_assert_eq(sum_status(zero, absent), PMUC_NOT_SUPPORTED);
}

Test(count, an_interval_has_its_own_status_and_error)
{
    struct pmuc_count first = {
        .value = 2000, .raw = 1000, .enabled_ns = 100, .running_ns = 50, .gaps = 1, .variance = 44};
    struct pmuc_count later = {.value = 2150,
                               .raw = 1100,
                               .enabled_ns = 200,
                               .running_ns = 150,
                               .gaps = 1,
                               .variance = 144};
    struct pmuc_count between;

    cr_assert_eq(pmuc_interval(&first, &later, &between), 0);
    cr_assert_eq(between.status, PMUC_EXACT);
    cr_assert_eq(between.value, 100, "an exact interval is what the counter saw");
    cr_assert_eq(between.error, 0);

    later.enabled_ns = 250;
    cr_assert_eq(pmuc_interval(&first, &later, &between), 0);
    cr_assert_eq(between.status, PMUC_SCALED);
    cr_assert_eq(between.value, 150);
    cr_assert_float_eq(between.error, 19.6, 1e-12);

    cr_assert_eq(pmuc_interval(&later, &first, &between), -EINVAL);
}
