/* SPDX-License-Identifier: MIT */
#include "daemon/events/number.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

int number_scan(const char **text, unsigned base, uint64_t *value)
{
    const bool has_prefix = strncasecmp(*text, "0x", 2) == 0;
    const int first = (unsigned char)(*text)[has_prefix ? 2 : 0];
    char *end;

    *value = 0;
    /* strtoull() alone would also accept blanks, a sign, or "0x" with no digit after it. */
    if (has_prefix || base == 16 ? !isxdigit(first) : !isdigit(first))
        return -EINVAL;
    errno = 0;
    *value = strtoull(*text, &end, has_prefix ? 16 : (int)base);
    *text = end;
    return -errno;
}

int number_parse(const char *text, unsigned base, uint64_t *value)
{
    const int err = number_scan(&text, base, value);

    return *text ? -EINVAL : err;
}

int number_parse_scale(const char *text, double *scale)
{
    char *end;

    *scale = strtod(text, &end);
    return !*end && isfinite(*scale) && *scale > 0 ? 0 : -EINVAL;
}
