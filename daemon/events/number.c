/* SPDX-License-Identifier: MIT */
#include "daemon/events/number.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    if (c >= 'a' && c <= 'f')
        return (unsigned)(c - 'a' + 10);
    if (c >= 'A' && c <= 'F')
        return (unsigned)(c - 'A' + 10);
    return 16;
}

int number_scan(const char **text, unsigned base, uint64_t *value)
{
    const char *at = *text;
    bool overflow = false;

    *value = 0;
    if (at[0] == '0' && (at[1] == 'x' || at[1] == 'X')) {
        base = 16;
        at += 2;
    }
    if (digit_value(*at) >= base)
        return -EINVAL;
    for (; digit_value(*at) < base; at++)
        if (__builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit_value(*at), value))
            overflow = true;
    *text = at;
    return overflow ? -ERANGE : 0;
}

int number_parse(const char *text, unsigned base, uint64_t *value)
{
    const int err = number_scan(&text, base, value);

    return *text ? -EINVAL : err;
}

int number_parse_scale(const char *text, double *scale)
{
    const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    char *end;

    if (!plain)
        return -ENOMEM;
    *scale = strtod_l(text, &end, plain);
    freelocale(plain);
    return !*end && isfinite(*scale) && *scale > 0 ? 0 : -EINVAL;
}
