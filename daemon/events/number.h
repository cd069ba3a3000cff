/* SPDX-License-Identifier: MIT */
/* Numbers as event names and sysfs write them, whatever the locale. */
#pragma once

#include <stdint.h>

/*
 * Reads hex after "0x", else digits in `base` (10 or 16), and moves `*text` past them.
 * -EINVAL: no digit. -ERANGE: more than 64 bits.
 */
int number_scan(const char **text, unsigned base, uint64_t *value);

/* The same for a whole string. */
int number_parse(const char *text, unsigned base, uint64_t *value);

/* Reads a positive, finite factor such as "2.3283064365386962890625e-10". */
int number_parse_scale(const char *text, double *scale);
