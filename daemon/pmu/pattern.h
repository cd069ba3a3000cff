/* SPDX-License-Identifier: MIT */
/*
 * A cgroup pattern is a comma-separated list of paths, whose components are fnmatch(3) patterns. A
 * backslash escapes one of , * ? [ ] \ and is otherwise literal, as in systemd's "a\x2db.slice".
 * The component ** matches any number of directories, and at the end of a path one or more.
 */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/pmu/cgroups.h"

enum {
    PATTERN_PATHS_MAX = 1024,
    PATTERN_PARTS_MAX = 8192, /* the most components that the longest pattern can have */
    PATTERN_WILD_MAX = 1024,  /* bytes in all wildcard components; bounds the cost of matching */
};

struct pattern_part {
    char *text; /* an fnmatch pattern if `is_wild`, else the literal name */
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

/* The result of matching a pattern against one directory at or below the base. */
struct pattern_match {
    bool matches;                          /* a path of the pattern names this directory */
    bool may_match_below;                  /* a path may name a cgroup below this directory */
    uint64_t next[PATTERN_PARTS_MAX / 64]; /* a bit for each part that a child may match */
};

/* "" names only the base. After -EINVAL, -E2BIG or -ENOMEM, the pattern is empty. */
int pattern_parse(struct pattern *pattern, const char *text, struct errmsg *errmsg);
void pattern_clear(struct pattern *pattern);

/* Returns what pattern_parse() would, without keeping the pattern. */
int pattern_check(const char *text, struct errmsg *errmsg);

void pattern_match_base(const struct pattern *pattern, struct pattern_match *match);

/* Returns false if neither the child `name` nor anything below it can match. */
bool pattern_match_child(const struct pattern *pattern, const struct pattern_match *parent,
                         const char *name, struct pattern_match *match);
