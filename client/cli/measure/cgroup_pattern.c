/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/cgroup_pattern.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <regex.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

/* Adds `text`, with a backslash before each of `escaped`. */
static void cgroup_pattern_add(struct cgroup_pattern *pattern, const char *text,
                               const char *escaped)
{
    char *glob = exit_if_null(malloc(2 * strlen(text) + 1));

    ARRAY_APPEND(pattern->globs, pattern->n_globs, glob);
    for (; *text; text++) {
        if (strchr(escaped, *text))
            *glob++ = '\\';
        *glob++ = *text;
    }
    *glob = '\0';
}

static void cgroup_pattern_add_name(struct cgroup_pattern *pattern, const char *name)
{
    cgroup_pattern_add(pattern, name, "\\*?[,");
}

static int entry_is_child(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
           strcmp(entry->d_name, "..") != 0;
}

/* As in perf, the regex may match anywhere in a path. Only the root, "/", starts with a slash. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path is long */
static void cgroup_pattern_walk(struct cgroup_pattern *pattern, const regex_t *regex,
                                const char *path)
{
    const char *below = path + strlen(pattern->mount);
    const char *name = *below ? below + 1 : "/";
    struct dirent **children = NULL;

    if (regexec(regex, name, 0, NULL, 0) == 0)
        cgroup_pattern_add_name(pattern, name);

    /* A cgroup that has just been removed, or that this user cannot list, is skipped. */
    int count = scandir(path, &children, entry_is_child, alphasort);
    for (int i = 0; i < count; i++) {
        char *child = xasprintf("%s/%s", path, children[i]->d_name);

        cgroup_pattern_walk(pattern, regex, child);
        free(child);
        free(children[i]);
    }
    free(children);
}

static int cgroup_pattern_add_regex(struct cgroup_pattern *pattern, const char *item)
{
    /* perf uses basic regular expressions, whose operators have a backslash. Accept both kinds. */
    bool basic = strstr(item, "\\|") || strstr(item, "\\(") || strstr(item, "\\+");
    size_t before = pattern->n_globs;
    regex_t regex;
    int code = regcomp(&regex, item, REG_NOSUB | (basic ? 0 : REG_EXTENDED));

    if (code != 0) {
        char why[128];

        regerror(code, &regex, why, sizeof why);
        return fail_with(-EINVAL, "--for-each-cgroup: '%s' is not a regular expression: %s", item,
                         why);
    }
    cgroup_pattern_walk(pattern, &regex, pattern->mount);
    regfree(&regex);
    if (pattern->n_globs == before)
        return fail_with(-ENOENT,
                         "no cgroup under %s matches the regular expression '%s'; to wait for "
                         "cgroups, give a name or a glob",
                         pattern->mount, item);
    return 0;
}

static int cgroup_pattern_add_item(struct cgroup_pattern *pattern, char *item)
{
    size_t length = strlen(pattern->mount);

    if (!*item)
        return fail_with(-EINVAL, "--for-each-cgroup has an empty name; '/' is the top cgroup");
    if (strpbrk(item, "^$|+()") || strstr(item, ".*"))
        return cgroup_pattern_add_regex(pattern, item);

    if (strncmp(item, pattern->mount, length) == 0 && (item[length] == '/' || !item[length]))
        item += length;
    item += strspn(item, "/");
    for (char *end = strchr(item, '\0'); end > item && end[-1] == '/';)
        *--end = '\0';
    /* systemd's names contain backslashes, which are escapes only if the item is a glob. */
    if (strpbrk(item, "*?["))
        cgroup_pattern_add(pattern, item, "");
    else
        cgroup_pattern_add_name(pattern, *item ? item : "/");
    return 0;
}

int cgroup_pattern_make(struct cgroup_pattern *pattern, const char *list, char *mount)
{
    pattern->mount = mount;
    if (!mount)
        return fail_with(-ENOENT, "no cgroup2 file system is mounted here; mount one, "
                                  "as with 'mount -t cgroup2 none DIRECTORY'");

    char *items = exit_if_null(strdup(list));
    int result = 0;

    for (char *rest = items; rest && result == 0;)
        result = cgroup_pattern_add_item(pattern, strsep(&rest, ","));
    free(items);

    for (size_t i = 0; i < pattern->n_globs; i++)
        comma_append(&pattern->text, "%s", pattern->globs[i]);
    return result;
}

size_t cgroup_pattern_rank(const struct cgroup_pattern *pattern, const char *cgroup)
{
    size_t rank = 0;

    while (rank < pattern->n_globs &&
           fnmatch(pattern->globs[rank], cgroup,
                   strstr(pattern->globs[rank], "**") ? 0 : FNM_PATHNAME) != 0)
        rank++;
    return rank;
}

void cgroup_pattern_clear(struct cgroup_pattern *pattern)
{
    for (size_t i = 0; i < pattern->n_globs; i++)
        free(pattern->globs[i]);
    free(pattern->globs);
    free(pattern->text);
    free(pattern->mount);
    *pattern = (struct cgroup_pattern){0};
}
