/* SPDX-License-Identifier: MIT */
/* Parses what pmuctl and perf print. The harness frees the results. */
#ifndef TESTS_SUPPORT_REPORT_H
#define TESTS_SUPPORT_REPORT_H

#include <jansson.h>

/* Parses `stat -j` into an array, which must have `count` rows. Other lines are skipped. */
json_t *report_rows(const char *output, size_t count);

/* One JSON document, such as the output of `status --json`. */
json_t *report_document(const char *output);

/* A member that must be there. perf prints some numbers as strings, and these are accepted. */
const char *report_string(const json_t *object, const char *key);
double report_number(const json_t *object, const char *key);

/* Returns one field of one line of `stat -x,`. Both are numbered from 0. */
const char *report_field(const char *output, unsigned line, unsigned field);

void report_free_all(void);

#endif
