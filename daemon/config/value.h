/* SPDX-License-Identifier: MIT */
/* The kinds of value that keys take. Nothing here depends on the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/errmsg.h"
#include "proto/cpuset.h"

enum {
    CONFIG_NAME_MAX = 63 /* bytes in a key, or in a section's name */
};

/* These two cut `text` in place. */
char *value_trim(char *text);
char *value_unquote(char *text);

/* Equal but for letter case, and for - against _. */
bool value_is(const char *text, const char *word);

/* The index of `text` in `words`; else -EINVAL, and a sentence that it is not `what`. */
int value_choose(const char *text, const char *const *words, size_t n, const char *what,
                 struct errmsg *errmsg);

/* Whether it is fit to name a section or an alias. */
int value_check_name(const char *text, struct errmsg *errmsg);

int value_switch(const char *text, bool *on, struct errmsg *errmsg);
int value_integer(const char *text, int64_t min, int64_t max, int64_t *number,
                  struct errmsg *errmsg);
int value_duration(const char *text, int64_t *nanoseconds, struct errmsg *errmsg);
int value_size(const char *text, int64_t *bytes, struct errmsg *errmsg);
int value_cpus(const char *text, struct cpuset *cpus, struct errmsg *errmsg);

/* Cuts a final "%" off `text`, and tells whether there was one. */
bool value_cut_percent(char *text);

/* A list's items. Commas divide them, and so do blanks outside quotes. Start with `rest` set. */
struct items {
    char *rest;
    char quote;
    bool any;
};

/* 1 with an item that is cut out in place, 0 at the end, or -EINVAL, as for an empty list. */
int items_next(struct items *items, char **item, struct errmsg *errmsg);
