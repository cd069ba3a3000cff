/* SPDX-License-Identifier: MIT */
/* Parses the numbers in event names and sysfs files. The daemon never leaves the C locale. */
#pragma once

#include <stdint.h>

/*
 * Reads hex digits after "0x", or else digits in `base` (10 or 16), and moves `*text` past them.
 * Returns -EINVAL if there is no digit, or -ERANGE if the number needs more than 64 bits.
 */
int number_scan(const char **text, unsigned base, uint64_t *value);

/* Like number_scan(), but the number must be all of `text`. */
int number_parse(const char *text, unsigned base, uint64_t *value);

/* Reads a positive, finite factor such as "2.3283064365386962890625e-10". */
int number_parse_scale(const char *text, double *scale);
