/* SPDX-License-Identifier: MIT */
/* Parsers for the values that keys take. */
#pragma once

#include <stddef.h>

#include "daemon/base/errmsg.h"
#include "daemon/base/text.h"
#include "proto/cpuset.h"

enum {
    CONFIG_NAME_MAX = 63 /* bytes in a key, or in a section's name */
};

/* Cuts off a pair of quotes that encloses all of `text`, in place, and returns the new start. */
char *value_unquote(char *text);

/* Compares two words, ignoring letter case and the difference between - and _. */
bool value_is(const char *text, const char *word);

/* Returns the index of `text` in `words`, or says that it is not `what`. */
int value_choose(const char *text, const char *const *words, size_t n, const char *what,
                 struct errmsg *errmsg);

/* Checks that `text` may be the name of a section or an alias. */
int value_check_name(const char *text, struct errmsg *errmsg);

/* Returns 1 for yes, 0 for no, or -EINVAL. */
int value_bool(const char *text, struct errmsg *errmsg);
int value_integer(const char *text, int64_t min, int64_t max, int64_t *number,
                  struct errmsg *errmsg);
int value_duration(const char *text, int64_t *nanoseconds, struct errmsg *errmsg);
int value_size(const char *text, int64_t *bytes, struct errmsg *errmsg);
int value_cpus(const char *text, struct cpuset *cpus, struct errmsg *errmsg);

/* Cuts a final "%" off `text`, and tells whether there was one. */
bool value_cut_percent(char *text);
