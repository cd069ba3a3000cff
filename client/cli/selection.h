/* SPDX-License-Identifier: MIT */
/* The list that --for-each-cgroup gives, as a pattern for the broker to follow. */
#pragma once

#include <stddef.h>

/* All zero is empty. */
struct selection {
    char *mount; /* of cgroup2, which the globs are relative to */
    char **globs;
    size_t n_globs;
    char *pattern; /* all of the globs */
};

/* Call selection_clear() whatever the result. */
int selection_make(struct selection *selection, const char *list);

/* The same for the hierarchy at `mount`. */
int selection_make_at(struct selection *selection, const char *list, const char *mount);

/* The place of the first glob that matches, so that rows can come in the user's order. */
size_t selection_rank(const struct selection *selection, const char *cgroup);

void selection_clear(struct selection *selection);
