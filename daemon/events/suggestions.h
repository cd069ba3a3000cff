/* SPDX-License-Identifier: MIT */
/* Finds the known names that are nearest to a mistyped one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/base/errmsg.h"

enum {
    SUGGESTIONS_MAX = 3,
    SUGGESTION_LENGTH = 96, /* a longer name is neither matched nor offered */
};

/* The caller sets only `typed`, and then offers each known name. */
struct suggestions {
    const char *typed;
    char names[SUGGESTIONS_MAX][SUGGESTION_LENGTH + 1];
    size_t n_names;
    size_t distance; /* the edit distance that all of `names` share */
};

void suggestions_offer(struct suggestions *suggestions, const char *name);

/* Appends "; did you mean ...?", or returns false if no name was near. */
bool suggestions_append(const struct suggestions *suggestions, struct errmsg *errmsg);
