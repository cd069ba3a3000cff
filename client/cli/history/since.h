/* SPDX-License-Identifier: MIT */
/* Reads a moment in the past as people type it. */
#pragma once

#include <stdint.h>
#include <time.h>

/*
 * Reads an age such as "2h", "1h30m" or "3 days ago"; "now", "today" or "yesterday"; a date, a time
 * of day or both, in local time unless a zone follows; or "@SECONDS". Returns 0 or -EINVAL.
 */
int since_parse(const char *text, struct timespec now, uint64_t *since_ns);
