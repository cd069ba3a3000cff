/* SPDX-License-Identifier: MIT */
/*
 * A cgroup pattern: paths divided by commas, whose components are fnmatch(3) patterns. A backslash
 * escapes one of , * ? [ ] \ and is otherwise itself, as in systemd's "a\x2db.slice". The component
 * ** stands for any number of levels, and at the end of a path for one or more.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/errmsg.h"
#include "daemon/pmu/cgroups.h"

enum {
    PATTERN_PATHS_MAX = 1024,
    PATTERN_PARTS_MAX = 8192, /* components in all paths: the most that the longest text can have */
    PATTERN_WILD_MAX = 1024,  /* bytes in all components with wildcards: bounds a match's cost */
};

struct pattern_part {
    char *text; /* for fnmatch if it is wild, else the name itself */
    bool is_wild;
    bool is_recursive;
};

struct pattern_path {
    struct pattern_part *parts;
    unsigned n_parts; /* 0 for the base */
    unsigned first;   /* how many parts the earlier paths have */
    bool is_wild;
};

struct pattern {
    struct pattern_path *paths;
    size_t n_paths;
};

/* How a directory at or below the base stands to a pattern. */
struct pattern_match {
    bool matches;                          /* a path names it */
    bool may_match_below;                  /* a path may name something below it */
    uint64_t next[PATTERN_PARTS_MAX / 64]; /* a bit for each part that a child may match */
};

/* "" is the base alone. -EINVAL, -E2BIG or -ENOMEM leave the pattern empty. */
int pattern_parse(struct pattern *pattern, const char *text, struct errmsg *errmsg);
void pattern_clear(struct pattern *pattern);

/* Whether pattern_parse() would accept it. */
int pattern_check(const char *text, struct errmsg *errmsg);

void pattern_match_base(const struct pattern *pattern, struct pattern_match *match);

/* False if neither the child `name` nor anything below it can match. */
bool pattern_match_child(const struct pattern *pattern, const struct pattern_match *parent,
                         const char *name, struct pattern_match *match);
