/* SPDX-License-Identifier: MIT */
/* The list that --for-each-cgroup gives, as a pattern for the broker to follow. */
#pragma once

#include <stddef.h>

/* All zero is empty. */
struct cgroup_pattern {
    char *mount; /* of cgroup2, which the globs are relative to */
    char **globs;
    size_t n_globs;
    char *text; /* all of the globs */
};

/* Call selection_clear() whatever the result. */
int cgroup_pattern_make(struct cgroup_pattern *pattern, const char *list);

/* The same for the hierarchy at `mount`. */
int cgroup_pattern_make_at(struct cgroup_pattern *pattern, const char *list, const char *mount);

/* The place of the first glob that matches, so that rows can come in the user's order. */
size_t cgroup_pattern_rank(const struct cgroup_pattern *pattern, const char *cgroup);

void cgroup_pattern_clear(struct cgroup_pattern *pattern);
