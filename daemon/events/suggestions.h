/* SPDX-License-Identifier: MIT */
/* The known names that are nearest to a mistyped one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/base/errmsg.h"

enum {
    SUGGESTIONS_MAX = 3,
    SUGGESTION_LENGTH = 96, /* a longer name is neither matched nor offered */
};

/* Start with only `typed` set. */
struct suggestions {
    const char *typed;
    char names[SUGGESTIONS_MAX][SUGGESTION_LENGTH + 1];
    size_t n_names;
    size_t distance; /* of every one of `names` */
};

void suggestions_offer(struct suggestions *suggestions, const char *name);

/* Appends "; did you mean ...?", or returns false if no name was near. */
bool suggestions_append(const struct suggestions *suggestions, struct errmsg *errmsg);
