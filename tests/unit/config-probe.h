/* SPDX-License-Identifier: MIT */
/* Helpers that parse a configuration and print the result as text for a test to compare. */
#pragma once

#include <stdio.h>

#include "daemon/config/config.h"

/* Prints a line for each setting that differs from its default. */
void settings_print(const struct settings *settings, FILE *out);

/* Frees `settings`, and returns what settings_print() gave. The next call reuses the buffer. */
const char *probe_take(struct settings *settings);

/* These parse a text, and return what probe_take() gives or else the error message. */
const char *probe_bytes(const char *text, size_t length);
const char *probe_text(const char *text);

#define expect_reads(text, wanted) cr_expect_str_eq(probe_text(text), wanted)
#define expect_refused(text, start)                                                                \
    cr_expect(strncmp(probe_text(text), "text:" start, strlen("text:" start)) == 0, "%s",          \
              probe_text(text))
