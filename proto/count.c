/* SPDX-License-Identifier: MIT */
#include "proto/count.h"

#include <float.h>
#include <string.h>

/* Newton's method, because sqrt() would make every user of the library link libm. */
static double square_root(double x)
{
    uint64_t bits;
    double root;

    if (!(x >= DBL_MIN))
        return 0;
    if (x > DBL_MAX)
        return x;
    /* Halving the exponent is right to 7%, and each step doubles the correct digits. */
    memcpy(&bits, &x, sizeof bits);
    bits = (bits >> 1) + (UINT64_C(1023) << 51);
    memcpy(&root, &bits, sizeof root);
    for (int step = 0; step < 5; step++)
        root = (root + x / root) / 2;
    return root;
}

static uint64_t saturating_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static enum pmuc_status count_status(const struct pmuc_count *count)
{
    if (count->status == PMUC_NOT_SUPPORTED)
        return PMUC_NOT_SUPPORTED;
    if (count->lost_ns || count->gaps)
        return PMUC_PARTIAL;
    if (count->running_ns >= count->enabled_ns)
        return PMUC_EXACT;
    return count->running_ns ? PMUC_SCALED : PMUC_NOT_COUNTED;
}

void count_judge(struct pmuc_count *count)
{
    count->status = count_status(count);
    count->error = count->status == PMUC_EXACT ? 0 : 1.96 * square_root(count->variance);
}

void count_add(struct pmuc_count *sum, const struct pmuc_count *part)
{
    sum->value = saturating_add(sum->value, part->value);
    sum->raw = saturating_add(sum->raw, part->raw);
    sum->enabled_ns = saturating_add(sum->enabled_ns, part->enabled_ns);
    sum->running_ns = saturating_add(sum->running_ns, part->running_ns);
    sum->lost_ns = saturating_add(sum->lost_ns, part->lost_ns);
    sum->gaps = saturating_add(sum->gaps, part->gaps);
    sum->variance += part->variance;
    count_judge(sum);
}
