/* SPDX-License-Identifier: MIT */
/* What a cgroup pattern matches, and its limits. */
#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/pattern.h"
#include "tests/unit/heap.h"

static struct pattern_match match_of(const char *text, const char *path)
{
    AUTO(pattern_clear) struct pattern pattern = {0};
    AUTO(free_memory) char *names = strdup(path);
    struct pattern_match match;
    struct errmsg errmsg;

    cr_assert_eq(pattern_parse(&pattern, text, &errmsg), 0, "%s", errmsg.text);
    pattern_match_base(&pattern, &match);
    for (char *rest, *name = strtok_r(names, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        const struct pattern_match parent = match;
        const bool is_wanted = pattern_match_child(&pattern, &parent, name, &match);

        cr_assert_eq(is_wanted, match.matches || match.may_match_below);
    }
    return match;
}

Test(cgroup_pattern, matches)
{
    static const struct {
        const char *pattern, *path;
        bool matches, may_match_below;
    } cases[] = {
        {"", "", true, false},
        {"/", "", true, false},
        {"/", "a", false, false},
        {"/,a", "", true, true},
        {"*", "", false, true},
        {"*", ".a", true, false},
        {"*", "a/b", false, false},
        {"/a//./b/", "a/b", true, false},
        {"a/*,a", "a", true, true},
        {"a/x,b/y", "a/y", false, false},
        {"a/x,b/y", "b/y", true, false},
        {"pod-[0-9]?", "pod-1x", true, false},
        {"pod-[0-9]?", "pod-x1", false, false},
        {"a\\,b", "a,b", true, false},
        {"a\\,*", "a,b", true, false},
        {"a\\\\,b", "a\\", true, false},
        {"a\\*", "a*", true, false},
        {"a\\*", "ab", false, false},
        {"?\\*", "ab", false, false},
        {"a\\x2db.slice", "a\\x2db.slice", true, false},
        {"a\\x2d*", "a\\x2db.slice", true, false},
        {"*\\", "a\\", true, false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct pattern_match match = match_of(cases[i].pattern, cases[i].path);

        cr_expect(match.matches == cases[i].matches &&
                      match.may_match_below == cases[i].may_match_below,
                  "'%s' against '%s'", cases[i].pattern, cases[i].path);
    }
}

static void expect_refused(const char *text, int error, const char *words)
{
    struct errmsg errmsg = {""};

    cr_expect_eq(pattern_check(text, &errmsg), error, "%.80s", text);
    cr_expect(strstr(errmsg.text, words), "%s", errmsg.text);
}

Test(cgroup_pattern, bad_syntax)
{
    expect_refused("..", -EINVAL, "'..'");
    expect_refused("a,b/../c", -EINVAL, "'..'");
    expect_refused(",a", -EINVAL, "empty path");
    expect_refused("a,", -EINVAL, "empty path");
    expect_refused("a,,b", -EINVAL, "empty path");
}

/* Expects that `n` copies of `unit` followed by `last` are accepted, and `n` + 1 are not. */
static void expect_limit(const char *unit, size_t n, const char *last, const char *words)
{
    static char text[PATTERN_TEXT_MAX + 16];
    struct errmsg errmsg;
    char *end = text;

    for (size_t i = 0; i <= n; i++)
        end = stpcpy(end, unit);
    stpcpy(end, last);
    cr_expect_eq(pattern_check(text + strlen(unit), &errmsg), 0, "%s", errmsg.text);
    expect_refused(text, -E2BIG, words);
}

Test(cgroup_pattern, limits)
{
    expect_limit("a/", 32, "", "32 levels");
    expect_limit("a", 255, "", "255 bytes");
    expect_limit("a,", PATTERN_PATHS_MAX - 1, "a", "1024 paths");
    expect_limit("?", PATTERN_WILD_MAX - 2, ",b/a*", "1024 bytes");
    expect_limit("/", PATTERN_TEXT_MAX, "", "16384 bytes");
}

Test(cgroup_pattern, leaks_nothing_without_memory)
{
    const long blocks = heap_blocks();
    struct errmsg errmsg;
    bool failed = true;

    for (unsigned n = 0; failed; n++) {
        heap_fail_after(n, false);
        const int error = pattern_check("a/b/c*,/,d", &errmsg);
        failed = heap_stop_failing();
        cr_assert_eq(error, failed ? -ENOMEM : 0);
        cr_assert_eq(heap_blocks(), blocks);
    }
}
