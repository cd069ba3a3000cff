/* SPDX-License-Identifier: MIT */
#include "client/cli/selection.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <mntent.h>
#include <regex.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/complain.h"

/* Adds `text`, with a backslash before each of `escaped`. */
static void selection_add(struct selection *selection, const char *text, const char *escaped)
{
    char *glob = complain_if_null(malloc(2 * strlen(text) + 1));

    selection->globs = complain_if_null(
        reallocarray(selection->globs, selection->n_globs + 1, sizeof *selection->globs));
    selection->globs[selection->n_globs++] = glob;
    for (; *text; text++) {
        if (strchr(escaped, *text))
            *glob++ = '\\';
        *glob++ = *text;
    }
    *glob = '\0';
}

static void selection_add_name(struct selection *selection, const char *name)
{
    selection_add(selection, name, "\\*?[,");
}

static int entry_is_child(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
           strcmp(entry->d_name, "..") != 0;
}

/* As in perf, it may match anywhere in a path, which has no leading slash; the top is "/". */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path is long */
static void selection_walk(struct selection *selection, const regex_t *regex, const char *path)
{
    const char *below = path + strlen(selection->mount);
    const char *name = *below ? below + 1 : "/";
    struct dirent **children = NULL;

    if (regexec(regex, name, 0, NULL, 0) == 0)
        selection_add_name(selection, name);

    /* One that has gone meanwhile, or is closed to this user, has nothing to offer. */
    int count = scandir(path, &children, entry_is_child, alphasort);
    for (int i = 0; i < count; i++) {
        char *child;

        if (asprintf(&child, "%s/%s", path, children[i]->d_name) < 0)
            child = NULL;
        selection_walk(selection, regex, complain_if_null(child));
        free(child);
        free(children[i]);
    }
    free(children);
}

static int selection_add_regex(struct selection *selection, const char *item)
{
    /* perf's are basic ones, whose operators have a backslash. */
    bool basic = strstr(item, "\\|") || strstr(item, "\\(") || strstr(item, "\\+");
    size_t before = selection->n_globs;
    regex_t regex;
    int code = regcomp(&regex, item, REG_NOSUB | (basic ? 0 : REG_EXTENDED));

    if (code != 0) {
        char why[128];

        regerror(code, &regex, why, sizeof why);
        return complain_and(-EINVAL, "--for-each-cgroup: '%s' is not a regular expression: %s",
                            item, why);
    }
    selection_walk(selection, &regex, selection->mount);
    regfree(&regex);
    if (selection->n_globs == before)
        return complain_and(-ENOENT,
                            "no cgroup under %s matches the regular expression '%s'; to wait for "
                            "cgroups, give a name or a glob",
                            selection->mount, item);
    return 0;
}

static int selection_add_item(struct selection *selection, char *item)
{
    size_t length = strlen(selection->mount);

    if (!*item)
        return complain_and(-EINVAL, "--for-each-cgroup has an empty name; '/' is the top cgroup");
    if (strpbrk(item, "^$|+()") || strstr(item, ".*"))
        return selection_add_regex(selection, item);

    if (strncmp(item, selection->mount, length) == 0 && (item[length] == '/' || !item[length]))
        item += length;
    item += strspn(item, "/");
    for (char *end = strchr(item, '\0'); end > item && end[-1] == '/';)
        *--end = '\0';
    /* systemd's names have backslashes, which only a glob takes for escapes. */
    if (strpbrk(item, "*?["))
        selection_add(selection, item, "");
    else
        selection_add_name(selection, *item ? item : "/");
    return 0;
}

int selection_make_at(struct selection *selection, const char *list, const char *mount)
{
    char *items = complain_if_null(strdup(list));
    int result = 0;
    size_t size;

    *selection = (struct selection){.mount = complain_if_null(strdup(mount))};
    for (char *rest = items; rest && result == 0;)
        result = selection_add_item(selection, strsep(&rest, ","));
    free(items);

    FILE *pattern = complain_if_null(open_memstream(&selection->pattern, &size));
    for (size_t i = 0; i < selection->n_globs; i++)
        fprintf(pattern, "%s%s", i ? "," : "", selection->globs[i]);
    fclose(pattern);
    complain_if_null(selection->pattern);
    return result;
}

int selection_make(struct selection *selection, const char *list)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry = NULL;

    *selection = (struct selection){0};
    while (table && (entry = getmntent(table)) && strcmp(entry->mnt_type, "cgroup2") != 0)
        continue;

    int result = entry ? selection_make_at(selection, list, entry->mnt_dir)
                       : complain_and(-ENOENT, "no cgroup2 file system is mounted here; mount one, "
                                               "as with 'mount -t cgroup2 none DIRECTORY'");
    if (table)
        endmntent(table);
    return result;
}

size_t selection_rank(const struct selection *selection, const char *cgroup)
{
    size_t rank = 0;

    while (rank < selection->n_globs &&
           fnmatch(selection->globs[rank], cgroup,
                   strstr(selection->globs[rank], "**") ? 0 : FNM_PATHNAME) != 0)
        rank++;
    return rank;
}

void selection_clear(struct selection *selection)
{
    for (size_t i = 0; i < selection->n_globs; i++)
        free(selection->globs[i]);
    free(selection->globs);
    free(selection->pattern);
    free(selection->mount);
    *selection = (struct selection){0};
}
