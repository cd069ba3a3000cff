/* SPDX-License-Identifier: MIT */
/* Loading a configuration in a test, and saying what it holds. */
#pragma once

#include <stdio.h>

#include "daemon/config/config.h"

/* A line for each thing that differs from the defaults, without origins. */
void settings_print(const struct settings *settings, FILE *out);

/* What settings_print() gives for `settings`, which this frees. Valid until the next call. */
const char *probe_take(struct settings *settings);

/* The same for a text, or else the sentence of its refusal. */
const char *probe_bytes(const char *text, size_t length);
const char *probe_text(const char *text);

#define expect_reads(text, wanted) cr_expect_str_eq(probe_text(text), wanted)
#define expect_refused(text, start)                                                                \
    cr_expect(strncmp(probe_text(text), "text:" start, strlen("text:" start)) == 0, "%s",          \
              probe_text(text))
