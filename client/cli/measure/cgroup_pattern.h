/* SPDX-License-Identifier: MIT */
/* Turns the names, globs and regexes of --for-each-cgroup into a request's `cgroup_pattern`. */
#pragma once

#include <stddef.h>

struct cgroup_pattern {
    char *mount; /* the cgroup2 mount point, to which the globs are relative */
    char **globs;
    size_t n_globs;
    char *text; /* the globs, joined with commas */
};

/* Takes over `mount`, which is NULL if there is none. Call cgroup_pattern_clear() in any case. */
int cgroup_pattern_make(struct cgroup_pattern *pattern, const char *list, char *mount);

/* Returns the index of the first matching glob, so that rows can follow the user's order. */
size_t cgroup_pattern_rank(const struct cgroup_pattern *pattern, const char *cgroup);

void cgroup_pattern_clear(struct cgroup_pattern *pattern);
